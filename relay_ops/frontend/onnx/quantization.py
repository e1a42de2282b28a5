"""Going between stored integers and the real numbers that they stand for.

Constant float32 scales give Relay's `qnn` operators, which the integer kernels know. Scales of other dtypes, for blocks
or from run time give plain arithmetic with the same results.
"""

from functools import partial

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.integer_sums import sums_fit
from relay_ops.frontend.onnx.node import Node
from relay_ops.ir.expr import Constant, Expr
from relay_ops.operators.qnn.quantization import QUANTIZED

_STORED = ("int8", "uint8", "int16", "uint16")
_ONE, _ZERO = np.ones((), "float32"), np.zeros((), "int32")


def is_single(node: Node, parameter: Expr) -> bool:
    return all(dim == 1 for dim in node.type_of(parameter).shape)


def per_element(node: Node, parameter: Expr, data: Expr, axis: int, block_size: int = 0) -> Expr:
    """A scale or a zero point, in a shape that broadcasts over `data`."""
    if is_single(node, parameter):
        return build.reshape(node, parameter, [])
    rank = node.type_of(data).rank
    axis = node.axis(axis, rank)
    if block_size:
        return _from_blocks(node, parameter, build.dims(node, data)[axis], axis, block_size)
    if node.type_of(parameter).rank != 1:
        raise ProgramError(f"a scale or zero point is {node.type_of(parameter)}; it must be a scalar or a vector")
    return build.along(node, node.call("ensure_dim", parameter, data, axis=0, like_axis=axis), axis, rank)


def _from_blocks(node: Node, parameter: Expr, length: build.Dim, axis: int, block_size: int) -> Expr:
    apply = partial(build.apply, node)
    count = apply("floor_divide", apply("add", build.shape_tensor(node, [length]), block_size - 1), block_size)
    parameter = node.call("ensure_dim", parameter, build.positions(node, count), axis=axis, like_axis=0)
    return node.call("take", parameter, apply("floor_divide", build.positions(node, length), block_size), axis=axis)


def _known_scale(node: Node, scale: Expr) -> np.ndarray | None:
    values = node.typer.value_of(scale)
    if values is None or values.dtype != "float32" or not is_usable(values):
        return None
    return values.reshape(()) if values.size == 1 else values if values.ndim == 1 else None


def is_usable(scale: np.ndarray) -> bool:
    return bool(scale.size and np.all((scale > 0) & np.isfinite(scale)))


def _known(node: Node, scale: Expr, zero_point: Expr | None) -> tuple[Constant, Constant] | None:
    """Symmetric weights have a zero point for each filter, all equal. As a scalar, it suits the fast kernels."""
    scales, zeros = _known_scale(node, scale), node.typer.value_of(zero_point) if zero_point else _ZERO
    if scales is None or zeros is None or zeros.dtype.name not in QUANTIZED:
        return None
    if zeros.size != 1 and zeros.shape != scales.shape:
        return None
    return Constant(scales), Constant(np.array(zeros.flat[0] if len(np.unique(zeros)) == 1 else zeros, "int32"))


def _checked(dtype: str) -> str:
    if dtype not in _STORED:
        raise ProgramError(f"it quantises to {dtype}; that must be {' or '.join(_STORED)}")
    return dtype


def rounded(node: Node, steps: Expr, zero_point: Expr | None, dtype: str) -> Expr:
    """`steps` rounded to even and moved to the zero point. The cast saturates."""
    whole = build.cast(node, node.call("round_even", steps), "float32")
    moved = node.call("add", whole, build.cast(node, zero_point, "float32")) if zero_point else whole
    return build.cast(node, moved, _checked(dtype))


def centred(node: Node, data: Expr, zero_point: Expr | None, dtype: str) -> Expr:
    wide = build.cast(node, data, dtype)
    return node.call("subtract", wide, build.cast(node, zero_point, dtype)) if zero_point else wide


def quantized(
    node: Node,
    data: Expr,
    scale: Expr,
    zero_point: Expr | None,
    dtype: str = "uint8",
    axis: int = 1,
    block_size: int = 0,
) -> Expr:
    """The zero point's dtype goes before `dtype`."""
    dtype = _checked(node.type_of(zero_point).dtype if zero_point else dtype)
    data = build.cast(node, data, node.type_of(scale).dtype)
    if not block_size and (known := _known(node, scale, zero_point)):
        return node.call("qnn.quantize", data, *known, axis=axis, out_dtype=dtype, rounding="TOEVEN")
    steps = node.call("divide", data, per_element(node, scale, data, axis, block_size))
    return rounded(node, steps, zero_point and per_element(node, zero_point, data, axis, block_size), dtype)


def dequantized(
    node: Node, data: Expr, scale: Expr, zero_point: Expr | None, axis: int = 1, block_size: int = 0
) -> Expr:
    """In float32."""
    if not block_size and node.type_of(data).dtype in QUANTIZED and (known := _known(node, scale, zero_point)):
        return node.call("qnn.dequantize", data, *known, axis=axis)
    steps = centred(node, data, zero_point and per_element(node, zero_point, data, axis, block_size), "float32")
    return node.call("multiply", steps, build.cast(node, per_element(node, scale, data, axis, block_size), "float32"))


def with_row_axis(node: Node, data: Expr) -> Expr:
    """The data or the weight of a convolution along one axis, as an image of one row. A constant stays one."""
    return Constant(data.data[:, :, None]) if isinstance(data, Constant) else node.call("expand_dims", data, axis=2)


def rescaled(
    node: Node, sums: Expr, scale: np.ndarray, axis: int, result: tuple[Constant, Constant], dtype: str
) -> Expr | None:
    """The sums of a layer, which have this scale, stored with the scale and the zero point of `result`."""
    if result[0].data.ndim:
        return None
    with np.errstate(all="ignore"):
        factor = np.asarray(scale / result[0].data)
    if not is_usable(factor):
        return None
    arguments = (*map(Constant, (factor, _ZERO, _ONE)), result[1])
    return node.call("qnn.requantize", sums, *arguments, axis=axis, out_dtype=dtype, rounding="TOEVEN")


def ready_for_bias(node: Node, sums: Expr, bias: Expr, weight: Expr, axis: int, zero_point: Expr) -> tuple[Expr, Expr]:
    """The sums of a layer and its bias: in float64 if adding them could leave int32. `axis` is that of the filters."""
    steps = node.typer.value_of(bias)
    if steps is not None and sums_fit(node, weight, axis, node.typer.value_of(zero_point), steps):
        return sums, bias
    return build.cast(node, sums, "float64"), build.cast(node, bias, "float64")


def requantized(node: Node, sums: Expr, scales: tuple[Expr, Expr, Expr], zero_point: Expr, axis: int) -> Expr:
    """ONNX Runtime's order: one float32 factor, from the scales of the two operands and of the result.

    The first scale broadcasts over `sums`, and so does the second unless it is a vector along `axis`.
    """
    dtype, known = _checked(node.type_of(zero_point).dtype), _known(node, scales[2], zero_point)
    lhs, rhs = (_known_scale(node, scale) for scale in scales[:2])
    if known and lhs is not None and rhs is not None and not lhs.ndim and node.type_of(sums).dtype == "int32":
        with np.errstate(all="ignore"):
            if (fast := rescaled(node, sums, lhs * rhs, axis, known, dtype)) is not None:
                return fast
    first, second, result = (build.cast(node, scale, "float32") for scale in scales)
    second = per_element(node, second, sums, axis) if node.type_of(second).rank == 1 else second
    factor = node.call("divide", node.call("multiply", first, second), build.reshape(node, result, []))
    steps = node.call("multiply", build.cast(node, sums, "float32"), factor)
    return rounded(node, steps, build.reshape(node, zero_point, []), dtype)
