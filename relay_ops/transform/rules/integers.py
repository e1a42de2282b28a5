"""Keeping quantised data in 8 bits as it is moved, and integer layers in the forms that have templates."""

import numpy as np

from relay_ops.dtypes import BYTES, DTYPES
from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import DFPattern, is_constant, is_op, is_tuple, wildcard
from relay_ops.ir.expr import Call, Constant, Expr, Tuple, const
from relay_ops.transform.flow import Flow, changed, like, name_of
from relay_ops.transform.rule import rule

# Each takes its elements from its first argument alone.
_MOVES = (
    *("strided_slice", "dyn.strided_slice", "reshape", "dyn.reshape", "squeeze", "expand_dims", "transpose"),
    *("nn.batch_flatten", "nn.depth_to_space", "nn.space_to_depth", "take"),
)


def _is_number() -> DFPattern:
    return is_constant().has_rank(0)


def _is_bytes() -> DFPattern:
    return wildcard().has_dtype(*BYTES)


_DEQUANTIZED = is_op("qnn.dequantize")(_is_bytes(), _is_number(), _is_number())
_JOINED = is_op("concatenate")(is_tuple(name="parts")).where(Flow.is_private).named("joined")


@rule(is_op(*_MOVES)(_DEQUANTIZED.named("real"), ...))
def _moved_as_bytes(flow: Flow, call: Call, real: Call) -> Expr:
    return changed(real, changed(call, real.args[0]))


@rule(is_op("qnn.quantize")(_JOINED, _is_number(), _is_number()))
def _joined_as_bytes(flow: Flow, call: Call, joined: Call, parts: Tuple) -> Expr | None:
    if not any(_DEQUANTIZED.match(part, flow) for part in parts.fields):
        return None
    return changed(joined, Tuple([changed(call, part) for part in parts.fields]))


_LAYERS = is_op("qnn.conv2d", "qnn.conv2d_transpose", "qnn.dense", "qnn.batch_matmul")


def _filter_axes(flow: Flow, call: Call) -> tuple[int, int] | None:
    """That of the weight, and how many axes of the result come after its own."""
    attrs = call.attrs
    if "conv" not in name_of(call):
        return (0 if attrs.get("transpose_b", True) else 1, 0) if len(flow.shape(call.args[1])) == 2 else None
    layout = attrs.out_layout or attrs.data_layout
    is_plain = (layout + attrs.kernel_layout).isalpha()
    return (attrs.kernel_layout.index("O"), len(layout) - 1 - layout.index("C")) if is_plain else None


@rule(_LAYERS(_is_bytes(), _is_bytes(), wildcard().has_rank(0), wildcard().has_rank(1), ...).has_dtype("int32"))
def _one_weight_zero(flow: Flow, call: Call) -> Expr | None:
    """With a zero point for each filter: the layer with one for all, less the differences times each window's sum."""
    data, weight, data_zero, zeros = call.args[:4]
    shape, dtype = list(flow.shape(weight)), flow.dtype(weight)
    if (axes := _filter_axes(flow, call)) is None or not scalar.known(*shape):
        return None
    filters_axis, later = axes
    if scalar.same(flow.shape(zeros)[0], 1) or not scalar.same(flow.shape(zeros)[0], flow.shape(call)[-1 - later]):
        return None
    shared, one_filter = DTYPES[dtype].min + 128, {}
    if call.attrs.get("groups", 1) == 1:
        shape[filters_axis], one_filter = 1, {name: None for name in ("channels", "units") if name in call.attrs}
    totals = changed(call, data, Constant(np.ones(shape, "int8")), data_zero, const(0), **one_filter)
    differences = like(call, "reshape", like(call, "subtract", zeros, const(shared)), newshape=[-1, *[1] * later])
    sums = changed(call, data, weight, data_zero, const(shared))
    return like(call, "subtract", sums, like(call, "multiply", totals, differences))


KEEP_INTEGERS = (_moved_as_bytes, _joined_as_bytes, _one_weight_zero)
