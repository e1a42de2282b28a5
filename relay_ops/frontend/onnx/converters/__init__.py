"""A converter for each ONNX operator, by family."""

from relay_ops.operators import import_modules

import_modules(__name__)
