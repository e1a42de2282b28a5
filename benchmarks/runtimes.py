"""The peers of whole models: the runtime that each kind of file comes from, and OpenVINO."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.verification.runtimes import SOURCE_RUNTIMES, Inputs, OnnxRuntime, onnx_session, source_runtime

__all__ = ["SOURCE_RUNTIMES", "Inputs", "OnnxRuntime", "OpenVino", "onnx_session", "source_runtime"]


@functools.cache
def _openvino_core() -> Any:
    """It is kept, as it owns this thread's signal stack: freed from another thread, it leaves the next signal none."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would report the import to its makers.
    import openvino

    return openvino.Core()


class OpenVino:
    """Held to float32, and fixed at the shapes of `inputs`, which is its fastest form."""

    name = "OpenVINO"

    def __init__(self, path: Path, threads: int, inputs: Inputs) -> None:
        core = _openvino_core()
        model = core.read_model(path)
        model.reshape({name: list(array.shape) for name, array in inputs.items()})
        options = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        self._request = core.compile_model(model, "CPU", options).create_infer_request()

    def run(self, inputs: Inputs) -> list[np.ndarray]:
        return list(self._request.infer(dict(inputs), share_inputs=True, share_outputs=True).to_tuple())
