"""Stating outright what a call takes from the type of an argument. A compile has expanded these operators already."""

from __future__ import annotations

import numpy as np

from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import is_op, is_op_that, wildcard
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.ir.operator import Pattern
from relay_ops.transform.flow import Flow, like, name_of
from relay_ops.transform.rule import rule

_FILLS = ("zeros", "ones", "full", "zeros_like", "ones_like", "full_like")


@rule(is_op("cast_like")(wildcard("data"), ...))
def _cast_like(flow: Flow, call: Call, data: Expr) -> Expr:
    return like(call, "cast", data, dtype=flow.dtype(call))


@rule(is_op("zeros_like", "ones_like", "full_like", "reshape_like", "broadcast_to_like")(...))
def _of_fixed_shape(flow: Flow, call: Call) -> Expr | None:
    name, shape = name_of(call).removesuffix("_like"), flow.shape(call)
    if not scalar.known(*shape):
        return None
    if name == "reshape":
        return like(call, name, call.args[0], newshape=shape, allowzero=0 in shape)
    if name == "broadcast_to":
        return like(call, name, call.args[0], shape=shape)
    return like(call, name, *call.args[1:], shape=shape, dtype=flow.dtype(call))


_is_broadcasting = is_op_that(lambda op: op.pattern == Pattern.BROADCAST and not op.expansion and not op.attributes)
_FILL, _OTHER = is_op(*_FILLS)(...).named("fill"), wildcard("other")


@rule(_is_broadcasting(_OTHER, _FILL) | _is_broadcasting(_FILL, _OTHER))
def _filled_operand(flow: Flow, call: Call, fill: Call, other: Expr) -> Expr | None:
    """One number will do, where the other operand gives the result its shape."""
    name, dtype = name_of(fill), flow.dtype(fill)
    value = fill.args[-1] if name.startswith("full") else Constant(np.array(name.startswith("ones"), dtype))
    if fill is other or not flow.same_shape(call, other) or flow.shape(value) or flow.dtype(value) != dtype:
        return None
    return call.with_children([value if arg is fill else arg for arg in call.args])


CONCRETIZE = (_cast_like, _of_fixed_shape, _filled_operand)
