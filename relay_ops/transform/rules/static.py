"""Giving a `dyn` operator whose operands are known its static form."""

from __future__ import annotations

from typing import Any

import numpy as np

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.graph.nodes import flatten
from relay_ops.ir import operator, scalar
from relay_ops.ir.dataflow_pattern import is_op_that
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Operator
from relay_ops.ir.scalar import Value
from relay_ops.transform.flow import Flow, name_of, operator_of
from relay_ops.transform.rule import rule

# Where the static operator's attribute is not named as the dynamic one's argument.
_ATTRIBUTES = {("dyn.nn.conv2d_transpose", "size"): "output_size", ("dyn.qnn.conv2d_transpose", "size"): "output_size"}


def _has_static_form(op: Operator) -> bool:
    plain = op.name.removeprefix("dyn.")
    if plain == op.name or plain not in operator.registered():
        return False
    static = operator.get(plain)
    return static.built_in and set(static.arguments) <= set(op.arguments)


@rule(is_op_that(_has_static_form)(...))
def to_static(flow: Flow, call: Call) -> Expr | None:
    """Each argument that the static operator lacks becomes its attribute of that name."""
    name = name_of(call)
    static = operator.get(name.removeprefix("dyn."))
    given = dict(zip(operator_of(call).arguments, call.args, strict=True))
    attrs: dict[str, Any] = {key: value for key, value in call.attrs.items() if key in static.attributes}
    for key in (key for key in given if key not in static.arguments):
        values = _slice_bounds(flow, call, given, key) if name == "dyn.strided_slice" else flow.known(given[key])
        if values is None:
            return None
        if key == "size" and (values == np.floor(values)).all() and (abs(values) < 2**31).all():  # It may be floats.
            values = values.astype("int64")
        attrs[_ATTRIBUTES.get((name, key), key)] = values.tolist()
    try:
        if "scale_dtypes" in static.attributes:
            return _upsampling(flow, call, attrs)
        result = Call(static, [given[key] for key in static.arguments], attrs, span=call.span)
        return result if _keeps_dims(flow, result, call) else None
    except ProgramError:  # The static operator takes less, as with an attribute of a narrower range.
        return None


def _slice_bounds(flow: Flow, call: Call, given: dict[str, Expr], key: str) -> np.ndarray | None:
    """Relay's importers clamp each start to its axis, and end an axis that is kept at its length. So does the slice."""
    values, strides = flow.values(given[key]), flow.known(given["strides"])
    forwards = strides is not None and (strides >= 1).all()
    if values is None or not forwards or (call.attrs.slice_mode, call.attrs.axes) != ("end", None):
        return flow.known(given[key])

    def plain(bound: Value, length: Value) -> Value:
        if scalar.known(bound):
            return bound
        limit = bound.operands[-1] if bound.op == "select" else None
        if isinstance(limit, int) and limit >= 0 and bound is scalar.select(length <= limit, length, limit):
            return limit
        return 2**63 - 1 if bound is length else bound

    bounds = list(map(plain, values, flow.shape(given["data"])))
    return np.array(bounds, "int64") if scalar.known(*bounds) else None


def _keeps_dims(flow: Flow, new: Call, old: Call) -> bool:
    """Whether both have the dims that are known of either."""
    results, expected = ([tensor.type for tensor in flatten(flow.tensor(call))] for call in (new, old))
    if [(a.rank, a.dtype) for a in results] != [(b.rank, b.dtype) for b in expected]:
        return False
    pairs = (pair for a, b in zip(results, expected, strict=True) for pair in zip(a.shape, b.shape, strict=True))
    return all(scalar.same(x, y) or not scalar.known(y) for x, y in pairs)


def _upsampling(flow: Flow, call: Call, attrs: dict[str, Any]) -> Call:
    """The two forms round a size differently. Unless they provably agree, the static one is told the dynamic rule."""
    name, data, scales = name_of(call).removeprefix("dyn."), call.args[0], call.args[1:]
    dtypes = [dtype if dtype in FLOATS else "float64" for dtype in map(flow.dtype, scales)]
    whole = all(float(np.asarray(flow.known(scale))).is_integer() for scale in scales)
    plain = Call(name, [data], attrs, span=call.span)
    try:
        if (whole and set(dtypes) == {"float64"}) or flow.same_shape(plain, call):
            return plain
    except ProgramError:  # The static rule rounds half a pixel down to none.
        pass
    return Call(name, [data], {**attrs, "scale_dtypes": dtypes}, span=call.span)
