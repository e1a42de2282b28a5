"""Converters for quantised models: QDQ, ONNX's integer operators, and those that ONNX Runtime's quantiser adds."""

from functools import partial

import numpy as np

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.converters import matmul, windows
from relay_ops.frontend.onnx.node import Node, converts, find_converter
from relay_ops.frontend.onnx.quantization import (
    centred,
    dequantized,
    is_single,
    per_element,
    quantized,
    ready_for_bias,
    requantized,
    rounded,
    with_row_axis,
)
from relay_ops.frontend.onnx.reading import NEWEST_OPSETS, read_computed_dtype
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr, Tuple
from relay_ops.operators.nn.convolution import one_row_attributes

_GRANULARITY = {"axis": kinds.integer(1), "block_size": kinds.integer_in(0, 2**62)(0), "output_dtype": kinds.integer(0)}


def _scale(node: Node, scale: Expr) -> Expr:
    if (dtype := node.type_of(scale).dtype) not in (*FLOATS, "int32"):
        raise ProgramError(f"the scale has dtype {dtype}; it must be a float")
    return scale if dtype in FLOATS else build.cast(node, scale, "float64")


def _dtype(node: Node, attribute: str, default: str) -> str:
    return read_computed_dtype(node.attrs[attribute], f"attribute {attribute}") if node.attrs[attribute] else default


# `saturate` only concerns 8-bit floats, which are refused as types.
@converts("com.microsoft.QuantizeLinear", **_GRANULARITY, precision=kinds.integer(0))
@converts("QuantizeLinear", **_GRANULARITY, precision=kinds.integer(0), saturate=kinds.flag(True))
def _quantize_linear(node: Node, data: Expr, scale: Expr, zero_point: Expr | None = None) -> Expr:
    scale, attrs = _scale(node, scale), node.attrs
    scale = build.cast(node, scale, _dtype(node, "precision", node.type_of(scale).dtype))
    return quantized(node, data, scale, zero_point, _dtype(node, "output_dtype", "uint8"), attrs.axis, attrs.block_size)


@converts("com.microsoft.DequantizeLinear", **_GRANULARITY)
@converts("DequantizeLinear", **_GRANULARITY)
def _dequantize_linear(node: Node, data: Expr, scale: Expr, zero_point: Expr | None = None) -> Expr:
    result = dequantized(node, data, _scale(node, scale), zero_point, node.attrs.axis, node.attrs.block_size)
    return build.cast(node, result, _dtype(node, "output_dtype", node.type_of(scale).dtype))


@converts("DynamicQuantizeLinear")
def _dynamic_quantize_linear(node: Node, data: Expr) -> list[Expr]:
    apply = partial(build.apply, node)
    if node.dtype_of(data) != "float32":
        raise ProgramError(f"the data is {node.type_of(data)}; it must be float32")

    def peak(dtype: str) -> Expr:
        # A reduction that keeps its axes can read the data in any layout.
        bits = node.call("max", node.call("reinterpret", data, dtype=dtype), keepdims=True)
        return build.reshape(node, node.call("reinterpret", bits, dtype="float32"), [])

    # Integers are compared in any order, and so in vectors. As unsigned ones, the bits of the most negative float are
    # the greatest, and as signed ones those of the most positive. NaN beats both, on the side of its sign.
    least, greatest = peak("uint32"), peak("int32")
    low, high = apply("minimum", least, 0), apply("maximum", greatest, 0)
    scale = apply("where", apply("equal", low, high), 1, apply("divide", apply("subtract", high, low), 255))
    zero_point = rounded(node, apply("negative", apply("divide", low, scale)), None, "uint8")
    return [quantized(node, data, scale, zero_point), scale, zero_point]


def _qnn_operands(node: Node, *zero_points: Expr | None) -> list[Expr]:
    """Relay's integer products take two zero points, and then two scales that they do not use."""
    points = [build.cast(node, point, "int32") if point else Constant(np.zeros((), "int32")) for point in zero_points]
    return [
        *(build.reshape(node, x, []) if is_single(node, x) else x for x in points),
        *[Constant(np.ones((), "float32"))] * 2,
    ]


def _uniform(node: Node, zero_point: Expr | None) -> Expr | None:
    """Symmetric weights have one zero point for each filter, all equal. As a scalar, it suits the fast kernels."""
    values = node.typer.value_of(zero_point) if zero_point else None
    return Constant(values.flat[0]) if values is not None and len(np.unique(values)) == 1 else zero_point


@converts("ConvInteger", **windows.CONVOLUTION)
def _conv_integer(
    node: Node, data: Expr, weight: Expr, data_zero: Expr | None = None, weight_zero: Expr | None = None
) -> Expr:
    rank, weight_zero = windows.spatial_rank(node, data), _uniform(node, weight_zero)
    attrs = windows.convolution_attributes(node, rank)
    if rank == 2:
        return node.call("qnn.conv2d", data, weight, *_qnn_operands(node, data_zero, weight_zero), **attrs)
    if rank == 1:
        images = with_row_axis(node, data), with_row_axis(node, weight)
        sums = node.call(
            "qnn.conv2d", *images, *_qnn_operands(node, data_zero, weight_zero), **one_row_attributes(attrs)
        )
        return node.call("squeeze", sums, axis=[2])
    # float64 holds these sums exactly.
    data = centred(node, data, data_zero and per_element(node, data_zero, data, 1), "float64")
    weight = centred(node, weight, weight_zero and per_element(node, weight_zero, weight, 0), "float64")
    return build.cast(node, windows.conv(node, data, weight), "int32")


@converts("QLinearConv", **windows.CONVOLUTION)
def _qlinear_conv(
    node: Node,
    data: Expr,
    data_scale: Expr,
    data_zero: Expr,
    weight: Expr,
    weight_scale: Expr,
    weight_zero: Expr,
    scale: Expr,
    zero_point: Expr,
    bias: Expr | None = None,
) -> Expr:
    sums = _conv_integer(node, data, weight, data_zero, weight_zero)
    if bias:
        sums = node.call("nn.bias_add", *ready_for_bias(node, sums, bias, weight, 0, weight_zero))
    return requantized(node, sums, (build.reshape(node, data_scale, []), weight_scale, scale), zero_point, axis=1)


def _by_row(node: Node, parameter: Expr) -> Expr:
    """A vector beside the left operand of a product has one item for each row."""
    is_vector = node.type_of(parameter).rank == 1 and not is_single(node, parameter)
    return node.call("expand_dims", parameter, axis=1) if is_vector else parameter


@converts("MatMulInteger")
def _matmul_integer(
    node: Node, lhs: Expr, rhs: Expr, lhs_zero: Expr | None = None, rhs_zero: Expr | None = None
) -> Expr:
    lhs_zero, rhs_zero = _uniform(node, lhs_zero), _uniform(node, rhs_zero)
    if all(point is None or is_single(node, point) for point in (lhs_zero, rhs_zero)):
        return node.call("qnn.batch_matmul", lhs, rhs, *_qnn_operands(node, lhs_zero, rhs_zero), transpose_b=False)
    if rhs_zero and (node.rank(rhs), node.rank(rhs_zero)) == (2, 1) and (lhs_zero is None or is_single(node, lhs_zero)):
        return node.call("qnn.dense", lhs, node.call("transpose", rhs), *_qnn_operands(node, lhs_zero, rhs_zero))
    # float64 holds these sums exactly.
    lhs = centred(node, lhs, lhs_zero and _by_row(node, lhs_zero), "float64")
    return build.cast(node, node.call("nn.matmul", lhs, centred(node, rhs, rhs_zero, "float64")), "int32")


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    node: Node,
    lhs: Expr,
    rhs: Expr,
    lhs_scale: Expr,
    rhs_scale: Expr,
    lhs_zero: Expr | None = None,
    rhs_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    sums = build.cast(node, _matmul_integer(node, lhs, rhs, lhs_zero, rhs_zero), node.dtype_of(lhs_scale))
    result = node.call("multiply", sums, node.call("multiply", lhs_scale, rhs_scale))
    return node.call("add", result, bias) if bias else result


@converts("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    node: Node, lhs: Expr, rhs: Expr, rhs_scale: Expr, rhs_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    stored, scale, zero_point = _dynamic_quantize_linear(node, lhs)
    return matmul_to_float(node, stored, rhs, scale, rhs_scale, zero_point, rhs_zero, bias)


@converts("QLinearMatMul")
def _qlinear_matmul(
    node: Node,
    lhs: Expr,
    lhs_scale: Expr,
    lhs_zero: Expr,
    rhs: Expr,
    rhs_scale: Expr,
    rhs_zero: Expr,
    scale: Expr,
    zero_point: Expr,
) -> Expr:
    sums = _matmul_integer(node, lhs, rhs, lhs_zero, rhs_zero)
    return requantized(node, sums, (_by_row(node, lhs_scale), rhs_scale, scale), zero_point, axis=-1)


@converts("com.microsoft.QGemm", **matmul.GEMM)
def _qgemm(
    node: Node,
    lhs: Expr,
    lhs_scale: Expr,
    lhs_zero: Expr,
    rhs: Expr,
    rhs_scale: Expr,
    rhs_zero: Expr,
    bias: Expr | None = None,
    scale: Expr | None = None,
    zero_point: Expr | None = None,
) -> Expr:
    lhs = node.call("transpose", lhs) if node.attrs.transA else lhs
    sums = _matmul_integer(node, lhs, node.call("transpose", rhs) if node.attrs.transB else rhs, lhs_zero, rhs_zero)
    if bias:
        sums = node.call("add", *ready_for_bias(node, sums, bias, rhs, 0 if node.attrs.transB else 1, rhs_zero))
    lhs_scale = build.scaled(node, lhs_scale, node.attrs.alpha)
    if scale and zero_point:
        return requantized(node, sums, (lhs_scale, rhs_scale, scale), zero_point, axis=-1)
    return dequantized(node, sums, node.call("multiply", lhs_scale, rhs_scale), None, axis=-1)


def _one_operand(
    op_type: str,
    node: Node,
    data: Expr,
    data_scale: Expr,
    data_zero: Expr | None = None,
    scale: Expr | None = None,
    zero_point: Expr | None = None,
) -> Expr:
    if scale is None:
        raise ProgramError("input 3 (scale) is missing")
    # Only the softmax says which opset it follows. The others follow the newest.
    converter = find_converter(op_type, node.attrs.get("opset", NEWEST_OPSETS[""]))
    result = converter.build(node, dequantized(node, data, data_scale, data_zero))
    return quantized(node, result, scale, zero_point, node.type_of(data).dtype)


def _two_operands(
    op: str,
    node: Node,
    lhs: Expr,
    lhs_scale: Expr,
    lhs_zero: Expr | None = None,
    rhs: Expr | None = None,
    rhs_scale: Expr | None = None,
    rhs_zero: Expr | None = None,
    scale: Expr | None = None,
    zero_point: Expr | None = None,
) -> Expr:
    if rhs is None or rhs_scale is None or scale is None:
        raise ProgramError("it needs two operands, and a scale for each and for the result")
    result = node.call(op, dequantized(node, lhs, lhs_scale, lhs_zero), dequantized(node, rhs, rhs_scale, rhs_zero))
    return quantized(node, result, scale, zero_point, node.type_of(lhs).dtype)


_CHANNELS_FIRST = {"channels_last": kinds.zero(0)}
_ONE_OPERAND = {
    "AveragePool": {**windows.POOL, **_CHANNELS_FIRST, "count_include_pad": kinds.flag(False)},
    "GlobalAveragePool": _CHANNELS_FIRST,
    "LeakyRelu": {"alpha": kinds.real(0.01)},
    "Sigmoid": {},
    "Softmax": {"axis": kinds.integer(-1), "opset": kinds.integer()},
}
for _name, _attributes in _ONE_OPERAND.items():
    converts(f"com.microsoft.QLinear{_name}", **_attributes)(partial(_one_operand, _name))
converts("com.microsoft.QLinearAdd")(partial(_two_operands, "add"))
converts("com.microsoft.QLinearMul")(partial(_two_operands, "multiply"))


@converts("com.microsoft.QLinearWhere")
def _qlinear_where(node: Node, condition: Expr, *operands: Expr) -> Expr:
    if len(operands) != 8:
        raise ProgramError(f"it has {len(operands) + 1} inputs; it needs 9")
    sides = (dequantized(node, operands[at], operands[at + 1], operands[at + 2]) for at in (0, 3))
    return quantized(node, node.call("where", condition, *sides), operands[6], operands[7])


@converts("com.microsoft.QLinearConcat", axis=kinds.integer())
def _qlinear_concat(node: Node, scale: Expr, zero_point: Expr, *operands: Expr) -> Expr:
    if len(operands) % 3:
        raise ProgramError(f"it has {len(operands) + 2} inputs; each tensor needs a scale and a zero point")
    parts = (dequantized(node, x, own, zero) for x, own, zero in zip(*(operands[n::3] for n in range(3)), strict=True))
    return node.call("concatenate", Tuple([quantized(node, x, scale, zero_point) for x in parts]), axis=node.attrs.axis)
