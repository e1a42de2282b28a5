"""Converters for quantising and dequantising.

PyTorch multiplies by the inverse of a scale where `qnn.quantize` divides, and the two round some values differently.
"""

from collections.abc import Callable
from functools import partial

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.node import Node, Operand, converts, is_fixed
from relay_ops.ir.expr import Expr


def _quantize(
    node: Node, data: Expr, scale: Operand, zero: Operand, low: Operand, high: Operand, *dtype: object
) -> Expr:
    apply = partial(node.apply, dtype="float32")
    inverse = 1 / scale if is_fixed(scale) else node.apply("divide", 1, scale, dtype=node.dtype_of(scale))
    steps = apply("add", apply("round_even", apply("multiply", data, inverse)), zero)
    return apply("minimum", apply("maximum", steps, low), high)


def _dequantize(
    node: Node, data: Expr, scale: Operand, zero: Operand, *stored: object, out_dtype: object = None
) -> Expr:
    apply = partial(node.apply, dtype="float64" if node.dtype == "float64" else "float32")
    return apply("multiply", data if zero is None else apply("subtract", data, zero), scale)


def _round_trip(node: Node, data: Expr, scale: Operand, zero: Operand, low: int, high: int) -> Expr:
    scale = node.tensor(scale, "float32")
    return _dequantize(node, _quantize(node, data, scale, zero, low, high), scale, zero)


def _per_channel(
    convert: Callable[..., Expr],
    node: Node,
    data: Expr,
    scale: Expr,
    zero: Expr | None,
    axis: int,
    *rest: object,
    **more: object,
) -> Expr:
    vectors = (vector and build.along(node, vector, axis, node.rank(data)) for vector in (scale, zero))
    return convert(node, data, *vectors, *rest, **more)


for _name, _convert in (("quantize", _quantize), ("dequantize", _dequantize)):
    converts(f"quantized_decomposed::{_name}_per_tensor")(_convert)
    converts(f"quantized_decomposed::{_name}_per_channel")(partial(_per_channel, _convert))
for _name, _fake in (("tensor", partial(_round_trip)), ("channel", partial(_per_channel, _round_trip))):
    converts(f"fake_quantize_per_{_name}_affine", f"fake_quantize_per_{_name}_affine_cachemask")(_fake)
