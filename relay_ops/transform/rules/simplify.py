"""Rewrites that remove work and change no bit of a result."""

from __future__ import annotations

import numpy as np

from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Tuple
from relay_ops.ir.operator import Pattern
from relay_ops.transform.flow import Flow, called, changed, like, name_of, operator_of, rules_for
from relay_ops.transform.rules.strides import is_reshape, permutation


def _neutral(flow: Flow, call: Call) -> Expr | None:
    """A product with one, or a sum with zero. For floats only -0.0 leaves every sum, -0.0 included, as it was."""
    name = name_of(call)
    for data, operand in (call.args, call.args[::-1])[: 1 + (name in ("add", "multiply"))]:
        if not isinstance(operand, Constant) or not flow.same_shape(data, call):
            continue
        values = operand.data
        if name in ("multiply", "divide"):
            if (values == 1).all():
                return data
        elif not values.any() and (values.dtype.kind != "f" or (np.signbit(values) == (name != "subtract")).all()):
            return data
    return None


def _cast(flow: Flow, call: Call) -> Expr | None:
    data = call.args[0]
    if flow.dtype(data) == call.attrs.dtype:
        return data
    # A cast that loses nothing, and the cast back.
    inner = called(data, "cast")
    if inner and flow.dtype(inner.args[0]) == call.attrs.dtype and _holds(inner.attrs.dtype, call.attrs.dtype):
        return inner.args[0]
    return None


def _holds(wide: str, narrow: str) -> bool:
    return np.can_cast(narrow, wide) and not ("float" in wide and narrow in ("int64", "uint64"))


def _clip(flow: Flow, call: Call) -> Expr | None:
    data, low, high, dtype = call.args[0], call.attrs.a_min, call.attrs.a_max, flow.dtype(call)
    if "int" in dtype and low <= np.iinfo(dtype).min and high >= np.iinfo(dtype).max:
        return data
    inner = called(data, "clip")
    if inner and inner.attrs.a_min <= inner.attrs.a_max and low <= high and flow.is_private(inner):
        low, high = (min(max(bound, low), high) for bound in (inner.attrs.a_min, inner.attrs.a_max))
        return changed(call, inner.args[0], a_min=low, a_max=high)
    return None


def _pad(flow: Flow, call: Call) -> Expr | None:
    return None if any(side for pair in call.attrs.pad_width for side in pair) else call.args[0]


def _slice(flow: Flow, call: Call) -> Expr | None:
    forwards = all(step > 0 for step in call.attrs.strides)
    return call.args[0] if forwards and flow.same_shape(call, call.args[0]) else None


def _concatenate(flow: Flow, call: Call) -> Expr | None:
    parts = call.args[0].fields if isinstance(call.args[0], Tuple) else ()
    return parts[0] if len(parts) == 1 else None


_BY_NAME = rules_for(
    {
        **dict.fromkeys(("add", "subtract", "multiply", "divide", "nn.bias_add"), _neutral),
        "copy": lambda flow, call: call.args[0],
        "cast": _cast,
        "clip": _clip,
        "nn.relu": lambda flow, call: called(call.args[0], "nn.relu"),
        "nn.pad": _pad,
        "strided_slice": _slice,
        "concatenate": _concatenate,
    }
)


def simplify(flow: Flow, call: Call) -> Expr | None:
    """Drop a call that does nothing, and join two of a kind."""
    if (axes := permutation(flow, call)) is not None:
        return call.args[0] if list(axes) == sorted(axes) else None
    if inverse := called(call, "layout_transform") and called(call.args[0], "layout_transform"):
        return inverse.args[0] if inverse.attrs.src_layout == call.attrs.dst_layout and _meet(inverse, call) else None
    if is_reshape(call) or called(call, "ensure_shape"):
        data = call.args[0]
        if flow.same_shape(call, data):
            return data
        if isinstance(data, Call) and is_reshape(data) and is_reshape(call) and scalar.known(*flow.shape(call)):
            return like(call, "reshape", data.args[0], newshape=flow.shape(call), allowzero=0 in flow.shape(call))
    return _BY_NAME(flow, call)


def _meet(first: Call, second: Call) -> bool:
    return bool(first.attrs.dst_layout == second.attrs.src_layout)


def before_reshape(flow: Flow, call: Call) -> Expr | None:
    """Do an elementwise operator before a reshape, where it can join the kernel that computes the data."""
    op = operator_of(call)
    if op.pattern > Pattern.BROADCAST or op.compute != "relay_ops.topi.tensor.elementwise:elementwise":
        return None
    others = [arg for arg in call.args if not (isinstance(arg, Constant) and arg.data.size == 1)]
    if len(others) != 1 or not isinstance(view := others[0], Call) or not is_reshape(view):
        return None
    if not flow.is_private(view) or not flow.is_private(view.args[0]) or not isinstance(view.args[0], Call):
        return None
    if flow.tensor(call).derived_values is not None or not flow.same_shape(view, call):
        return None
    scalars = [Constant(arg.data.reshape(())) if isinstance(arg, Constant) else view.args[0] for arg in call.args]
    return changed(view, call.with_children(scalars))
