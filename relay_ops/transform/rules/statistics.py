"""Recognising the statistics of a normalisation that an exporter has written out."""

from __future__ import annotations

from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.operators.tensor.reduction import reduced_axes
from relay_ops.transform.flow import Flow, called, like


def as_variance(flow: Flow, call: Call) -> Expr | None:
    """The mean of squared distances, which one kernel then adds up without writing them to memory."""
    if not called(call, "mean") or flow.dtype(call) != "float32":
        return None
    base = _squared(call.args[0])
    difference = called(base, "subtract") if base else None
    if not difference or not flow.same_shape(difference, call.args[0]):
        return None
    shape = flow.shape(difference)
    axes = reduced_axes(call.attrs, len(shape))
    kept = [1 if axis in axes else dim for axis, dim in enumerate(shape)]
    for data, centre in (difference.args, difference.args[::-1]):
        dims = flow.shape(centre)
        if flow.same_shape(data, difference) and len(dims) == len(kept) and all(map(scalar.same, dims, kept)):
            return like(call, "variance", data, centre, **call.attrs)
    return None


def _squared(expr: Expr) -> Expr | None:
    if call := called(expr, "multiply", "power"):
        base, other = call.args
        is_square = (
            other is base if called(call, "multiply") else isinstance(other, Constant) and (other.data == 2).all()
        )
        return base if is_square else None
    return None
