"""The runtime that each kind of model file comes from, and OpenVINO, at their default optimisations."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

Inputs = Mapping[str, np.ndarray]


def onnx_session(model: bytes | str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Its workers spin within a run, as by default, but not on into the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options)


class OnnxRuntime:
    name = "ONNX Runtime"

    def __init__(self, path: Path, threads: int) -> None:
        self._path, self._session = path, onnx_session(str(path), threads)

    def is_quantised(self) -> bool:
        import onnx

        nodes = onnx.load(self._path, load_external_data=False).graph.node
        return any(word in node.op_type for node in nodes for word in ("QuantizeLinear", "QLinear"))

    def run(self, inputs: Inputs) -> list[np.ndarray]:
        return self._session.run(None, inputs)


class LiteRT:
    """With XNNPACK, its default delegate. It plans again only when a shape changes."""

    name = "LiteRT"

    def __init__(self, path: Path, threads: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(model_path=str(path), num_threads=threads)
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
        for index, array in arrays.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]


SOURCE_RUNTIMES = {".onnx": OnnxRuntime, ".tflite": LiteRT}


def source_runtime(path: Path, threads: int) -> OnnxRuntime | LiteRT:
    return SOURCE_RUNTIMES[path.suffix.lower()](path, threads)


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
