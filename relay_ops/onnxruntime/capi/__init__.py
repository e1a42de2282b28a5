"""Where ONNX Runtime's users find its exceptions."""

from relay_ops.onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state
