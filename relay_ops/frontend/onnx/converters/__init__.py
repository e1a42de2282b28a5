"""A converter for each ONNX operator, by family."""
