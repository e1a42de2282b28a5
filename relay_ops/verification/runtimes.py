"""The runtime that each kind of model file comes from. They are only ever compared with.

This file imports nothing of ours, so that a benchmark can time a process that starts one of them.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

Inputs = Mapping[str, np.ndarray]


class Runtime(Protocol):
    def run(self, inputs: Inputs) -> list[np.ndarray]: ...


def onnx_session(model: bytes | str, threads: int, *, plain: bool = False) -> Any:
    """With `plain`, it runs each node as it is written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # It raises its errors too.
    if plain:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Its workers spin within a run, as by default, but not on into the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxRuntime:
    name = "ONNX Runtime"

    def __init__(self, model: Path | bytes, threads: int, *, plain: bool = False) -> None:
        self._model = model if isinstance(model, bytes) else str(model)
        self._session = onnx_session(self._model, threads, plain=plain)

    def is_quantised(self) -> bool:
        import onnx

        content = self._model if isinstance(self._model, bytes) else Path(self._model).read_bytes()
        nodes = onnx.ModelProto.FromString(content).graph.node
        return any(word in node.op_type for node in nodes for word in ("QuantizeLinear", "QLinear"))

    def run(self, inputs: Inputs) -> list[np.ndarray]:
        return self._session.run(None, inputs)


class LiteRT:
    """With XNNPACK, its default delegate, unless it is `plain`. It plans again only when a shape changes."""

    name = "LiteRT"

    def __init__(self, model: Path | bytes, threads: int, *, plain: bool = False) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        source = {"model_content": model} if isinstance(model, bytes) else {"model_path": str(model)}
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if plain else OpResolverType.AUTO
        self._interpreter = Interpreter(**source, num_threads=threads, experimental_op_resolver_type=kernels)
        self._interpreter.allocate_tensors()
        self._shapes = {found["index"]: tuple(found["shape"]) for found in self._interpreter.get_input_details()}
        self._outputs = [found["index"] for found in self._interpreter.get_output_details()]

    def is_quantised(self) -> bool:
        return any(found["quantization_parameters"]["scales"].size for found in self._interpreter.get_tensor_details())

    def run(self, inputs: Inputs) -> list[np.ndarray]:
        interpreter, arrays = self._interpreter, dict(zip(self._shapes, inputs.values(), strict=True))
        shapes = {index: array.shape for index, array in arrays.items()}
        if shapes != self._shapes:
            for index, shape in shapes.items():
                interpreter.resize_tensor_input(index, shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        interpreter.reset_all_variables()  # A recurrent layer starts afresh in each of our calls.
        for index, array in arrays.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]


SOURCE_RUNTIMES: dict[str, type[OnnxRuntime | LiteRT]] = {".onnx": OnnxRuntime, ".tflite": LiteRT}


def source_runtime(path: Path, threads: int) -> OnnxRuntime | LiteRT:
    return SOURCE_RUNTIMES[path.suffix.lower()](path, threads)
