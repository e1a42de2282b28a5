"""Rewrites that remove work and change no bit of a result."""

from __future__ import annotations

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS
from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import DFPattern, is_constant, is_op, is_op_that, is_tuple, wildcard
from relay_ops.ir.expr import Call, Constant, Expr, Tuple
from relay_ops.ir.operator import Pattern
from relay_ops.transform.flow import Flow, changed, like, name_of
from relay_ops.transform.rule import rule
from relay_ops.transform.rules.strides import is_reshape, permutation

ELEMENTWISE = "relay_ops.topi.tensor.elementwise:elementwise"
_DATA = wildcard("data")


def is_filled_with(value: float) -> DFPattern:
    """Its first element settles it for most constants, so a large one is seldom read."""
    return is_constant().where(lambda _, x: (x.data.flat[:1] == value).all() and (x.data == value).all())


def _keeps_order(flow: Flow, call: Call) -> bool:
    axes = permutation(flow, call)
    return axes is not None and list(axes) == sorted(axes)


def _covers_dtype(flow: Flow, clip: Call) -> bool:
    dtype = DTYPES[flow.dtype(clip)]
    return clip.attrs.a_min <= dtype.min and clip.attrs.a_max >= dtype.max


@rule(
    is_op("copy")(_DATA)
    | is_op("cast")(_DATA).where(lambda flow, cast: flow.dtype(cast.args[0]) == cast.attrs.dtype)
    | is_op("clip")(_DATA).has_dtype(*INTEGERS).where(_covers_dtype)
    | is_op("nn.pad")(_DATA, ...).where(lambda _, pad: not np.any(pad.attrs.pad_width))
    | is_op("transpose", "layout_transform")(_DATA).where(_keeps_order)
    | is_op("nn.relu")(is_op("nn.relu")(...).named("data"))
)
def _idle(flow: Flow, call: Call, data: Expr) -> Expr:
    return data


@rule(
    is_reshape(_DATA, ...)
    | is_op("ensure_shape")(_DATA)
    | is_op("multiply", "divide")(_DATA, is_filled_with(1))
    | is_op("strided_slice")(_DATA).where(lambda _, call: all(step > 0 for step in call.attrs.strides))
)
def _idle_if_same_shape(flow: Flow, call: Call, data: Expr) -> Expr | None:
    return data if flow.same_shape(call, data) else None


@rule(is_op("add", "subtract", "nn.bias_add")(_DATA, is_filled_with(0).named("zeros")))
def _plus_zero(flow: Flow, call: Call, data: Expr, zeros: Constant) -> Expr | None:
    """For floats only -0.0 leaves every sum, -0.0 included, as it was."""
    if flow.dtype(zeros) in FLOATS and (np.signbit(zeros.data) == (name_of(call) == "subtract")).any():
        return None
    return data if flow.same_shape(call, data) else None


@rule(is_op("concatenate")(is_tuple(name="parts")))
def _lone_part(flow: Flow, call: Call, parts: Tuple) -> Expr | None:
    return parts[0] if len(parts) == 1 else None


@rule(is_op("cast")(is_op("cast")(_DATA).named("inner")))
def _cast_and_back(flow: Flow, call: Call, inner: Call, data: Expr) -> Expr | None:
    own, between = flow.dtype(data), inner.attrs.dtype
    # NumPy counts float64 as wide enough for any integer.
    is_lossless = np.can_cast(own, between) and not (between in FLOATS and own in ("int64", "uint64"))
    return data if is_lossless and call.attrs.dtype == own else None


@rule(is_op("layout_transform")(is_op("layout_transform")(_DATA).named("inner")))
def _layout_and_back(flow: Flow, call: Call, inner: Call, data: Expr) -> Expr | None:
    there, back = inner.attrs, call.attrs
    return data if (there.src_layout, there.dst_layout) == (back.dst_layout, back.src_layout) else None


@rule(is_op("clip")(is_op("clip")(_DATA).where(Flow.is_private).named("inner")))
def _two_clips(flow: Flow, call: Call, inner: Call, data: Expr) -> Expr | None:
    low, high = call.attrs.a_min, call.attrs.a_max
    if not (inner.attrs.a_min <= inner.attrs.a_max and low <= high):
        return None
    a_min, a_max = (min(max(bound, low), high) for bound in (inner.attrs.a_min, inner.attrs.a_max))
    return changed(call, data, a_min=a_min, a_max=a_max)


@rule(is_reshape(is_reshape(_DATA, ...), ...))
def _two_reshapes(flow: Flow, call: Call, data: Expr) -> Expr | None:
    shape = flow.shape(call)
    return like(call, "reshape", data, newshape=shape, allowzero=0 in shape) if scalar.known(*shape) else None


# Drop a call that does nothing, and join two of a kind.
SIMPLIFY = (
    _idle,
    _idle_if_same_shape,
    _plus_zero,
    _lone_part,
    _cast_and_back,
    _layout_and_back,
    _two_clips,
    _two_reshapes,
)


def _is_number() -> DFPattern:
    return is_constant().where(lambda _, constant: constant.data.size == 1)


_is_elementwise = is_op_that(lambda op: op.pattern <= Pattern.BROADCAST and op.compute == ELEMENTWISE)
_COMPUTED = _DATA.where(lambda flow, data: isinstance(data, Call) and flow.is_private(data))
_VIEW = is_reshape(_COMPUTED, ...).where(Flow.is_private).named("view")


@rule(
    _is_elementwise(_VIEW)
    | _is_elementwise(_VIEW, _is_number())
    | _is_elementwise(_is_number(), _VIEW)
    | _is_elementwise(_VIEW, _is_number(), _is_number())
)
def before_reshape(flow: Flow, call: Call, view: Call, data: Call) -> Expr | None:
    """Do an elementwise operator before a reshape, where it can join the kernel that computes the data."""
    if flow.tensor(call).derived_values is not None or not flow.same_shape(view, call):
        return None
    operands = [Constant(arg.data.reshape(())) if isinstance(arg, Constant) else data for arg in call.args]
    return changed(view, call.with_children(operands))
