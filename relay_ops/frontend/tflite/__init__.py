"""The TFLite importer: `reader` decodes a file, `operators` converts each node, and `walk` joins them."""

from relay_ops.frontend.tflite.importer import declared_shapes, from_tflite, load_tflite
from relay_ops.frontend.tflite.operators import supported_operators

__all__ = ["declared_shapes", "from_tflite", "load_tflite", "supported_operators"]
