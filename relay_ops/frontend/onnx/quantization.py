"""Going between stored integers and the real numbers that they stand for.

Constant float32 scales give Relay's `qnn` operators, which the integer kernels know. Scales of other dtypes, for blocks
or from run time give plain arithmetic with the same results.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.integer_sums import sums_fit
from relay_ops.frontend.onnx.node import Node
from relay_ops.ir import operator
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.operators.qnn.quantization import EIGHT_BITS, QUANTIZED

_STORED = ("int8", "uint8", "int16", "uint16")
_ONE, _ZERO = np.ones((), "float32"), np.zeros((), "int32")
# Quantisers round the product of two scales in their own ways.
_BIAS_SCALE_TOLERANCE = 1e-6


class Stored(NamedTuple):
    """Integers with a scale and a zero point that are each a scalar, or a vector along `axis`."""

    data: Expr
    scale: np.ndarray
    zero_point: np.ndarray
    axis: int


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
    if values is None or values.dtype != "float32" or not _is_usable(values):
        return None
    return values.reshape(()) if values.size == 1 else values if values.ndim == 1 else None


def _is_usable(scale: np.ndarray) -> bool:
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
        direct = (source := _stored(data)) and _from_stored(node, source, known, dtype)
        return direct or node.call("qnn.quantize", data, *known, axis=axis, out_dtype=dtype, rounding="TOEVEN")
    steps = node.call("divide", data, per_element(node, scale, data, axis, block_size))
    return rounded(node, steps, zero_point and per_element(node, zero_point, data, axis, block_size), dtype)


def _from_stored(node: Node, source: Stored, wanted: tuple[Constant, Constant], dtype: str) -> Expr | None:
    """Values that are already stored as wanted, or the sums of a layer, need not pass through real numbers."""
    found = node.type_of(source.data).dtype
    if found == "int32" and not source.zero_point.any():
        return _rescaled(node, source.data, source.scale, source.axis, wanted, dtype)
    pairs = zip((source.scale, source.zero_point), wanted, strict=True)
    is_alike = found == dtype and not source.scale.ndim and all(np.array_equal(a, b.data) for a, b in pairs)
    return source.data if is_alike else None


def dequantized(
    node: Node, data: Expr, scale: Expr, zero_point: Expr | None, axis: int = 1, block_size: int = 0
) -> Expr:
    """In float32."""
    if not block_size and node.type_of(data).dtype in QUANTIZED and (known := _known(node, scale, zero_point)):
        return node.call("qnn.dequantize", data, *known, axis=axis)
    steps = centred(node, data, zero_point and per_element(node, zero_point, data, axis, block_size), "float32")
    return node.call("multiply", steps, build.cast(node, per_element(node, scale, data, axis, block_size), "float32"))


def _rescaled(
    node: Node, sums: Expr, scale: np.ndarray, axis: int, result: tuple[Constant, Constant], dtype: str
) -> Expr | None:
    if result[0].data.ndim:
        return None
    with np.errstate(all="ignore"):
        factor = np.asarray(scale / result[0].data)
    if not _is_usable(factor):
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
            if (fast := _rescaled(node, sums, lhs * rhs, axis, known, dtype)) is not None:
                return fast
    first, second, result = (build.cast(node, scale, "float32") for scale in scales)
    second = per_element(node, second, sums, axis) if node.type_of(second).rank == 1 else second
    factor = node.call("divide", node.call("multiply", first, second), build.reshape(node, result, []))
    steps = node.call("multiply", build.cast(node, sums, "float32"), factor)
    return rounded(node, steps, build.reshape(node, zero_point, []), dtype)


def _stored(real: Expr | None) -> Stored | None:
    """What `real` was dequantised from, if it was."""
    if not isinstance(real, Call) or real.op is not operator.get("qnn.dequantize"):
        return None
    data, scale, zero_point = real.args
    return Stored(data, scale.data, zero_point.data, real.attrs.axis)  # type: ignore[attr-defined]


def picked(node: Node, pick: Callable[[Expr], Expr], data: Expr) -> Expr:
    """`pick` only moves or compares elements, so it may work on the smaller values that `data` was dequantised from."""
    source = _stored(data)
    if not source or source.scale.ndim or node.type_of(source.data).dtype not in EIGHT_BITS:
        return pick(data)
    return node.call("qnn.dequantize", pick(source.data), Constant(source.scale), Constant(source.zero_point))


def in_integers(
    node: Node,
    product: Callable[..., Expr],
    data: Expr,
    weight: Expr,
    bias: Expr | None,
    axes: tuple[int, int],
    summed: tuple[int, ...] = (),
) -> Expr | None:
    """A layer of a QDQ model, whose operands were just dequantised, from its stored values. Else None.

    `product` takes the arguments of a `qnn` operator. `axes` are those of the filters in the weight and in the result.
    `summed` is as for `sums_fit`.
    """
    lhs, rhs, addend = _stored(data), _stored(weight), _stored(bias)
    if not lhs or not rhs or lhs.scale.ndim or rhs.zero_point.ndim:
        return None
    found = node.type_of(rhs.data)
    if not {node.type_of(lhs.data).dtype, found.dtype} <= set(EIGHT_BITS):
        return None
    if rhs.scale.ndim and (found.rank < 2 or (rhs.axis - axes[0]) % found.rank):
        return None
    with np.errstate(all="ignore"):
        scale = np.asarray(lhs.scale * rhs.scale)
    fits = partial(sums_fit, node, rhs.data, axes[0], rhs.zero_point, summed=summed)
    if not _is_usable(scale) or not fits(0):
        return None
    sums = product(lhs.data, rhs.data, *map(Constant, (lhs.zero_point, rhs.zero_point, lhs.scale, rhs.scale)))
    steps = node.typer.value_of(addend.data) if addend and _has_scale(node, addend, scale) else None
    if addend and steps is not None and fits(steps):
        sums, bias = node.call("nn.bias_add", sums, addend.data, axis=axes[1]), None
    result = node.call("qnn.dequantize", sums, Constant(scale), Constant(_ZERO), axis=axes[1])
    return result if bias is None else node.call("nn.bias_add", result, bias, axis=axes[1])


def _has_scale(node: Node, bias: Stored, scale: np.ndarray) -> bool:
    if node.type_of(bias.data).dtype != "int32" or bias.zero_point.any() or bias.scale.shape != scale.shape:
        return False
    return np.allclose(bias.scale, scale, rtol=_BIAS_SCALE_TOLERANCE, atol=0)
