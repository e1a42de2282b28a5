"""Recognising the statistics of a normalisation that an exporter has written out."""

from __future__ import annotations

from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import is_op, wildcard
from relay_ops.ir.expr import Call, Expr
from relay_ops.operators.tensor.reduction import reduced_axes
from relay_ops.transform.flow import Flow, like
from relay_ops.transform.rule import rule
from relay_ops.transform.rules.simplify import is_filled_with

_DATA, _CENTRE = wildcard("data"), wildcard("centre")
_DISTANCE = (_DATA - _CENTRE) | (_CENTRE - _DATA)
_SQUARED = (_DISTANCE * _DISTANCE) | is_op("power")(_DISTANCE, is_filled_with(2))


@rule(is_op("mean")(_SQUARED.named("squared")).has_dtype("float32"))
def as_variance(flow: Flow, call: Call, squared: Call, data: Expr, centre: Expr) -> Expr | None:
    """The mean of squared distances, which one kernel then adds up without writing them to memory."""
    shape, dims = flow.shape(data), flow.shape(centre)
    if not flow.same_shape(data, squared) or len(dims) != len(shape):
        return None
    axes = reduced_axes(call.attrs, len(shape))
    kept = [1 if axis in axes else dim for axis, dim in enumerate(shape)]
    return like(call, "variance", data, centre, **call.attrs) if all(map(scalar.same, dims, kept)) else None
