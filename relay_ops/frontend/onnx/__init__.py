"""The ONNX importer."""

from relay_ops.frontend.onnx.importer import from_onnx, load_onnx

__all__ = ["from_onnx", "load_onnx"]
