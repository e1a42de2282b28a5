"""The importers, with their weights as Relay gave them."""

from collections.abc import Callable
from typing import Any

from relay_ops import frontend
from relay_ops.executors.nd import NDArray
from relay_ops.ir.module import IRModule


def _importer(name: str) -> Callable[..., tuple[IRModule, dict[str, NDArray]]]:
    def imported(*args: Any, **kwargs: Any) -> tuple[IRModule, dict[str, NDArray]]:
        module, params = getattr(frontend, name)(*args, **kwargs)
        return module, {key: NDArray(value) for key, value in params.items()}

    return imported


from_onnx, from_pytorch, from_tflite = map(_importer, ("from_onnx", "from_pytorch", "from_tflite"))
