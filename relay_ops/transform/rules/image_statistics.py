"""Putting the statistics of a large image in the forms that can be gathered band by band."""

from __future__ import annotations

from relay_ops.graph.plain_dims import PlainDims
from relay_ops.ir.dataflow_pattern import is_op, wildcard
from relay_ops.ir.expr import Call, Expr, const
from relay_ops.operators.tensor.reduction import reduced_axes
from relay_ops.transform.flow import Flow, changed, like
from relay_ops.transform.rule import rule
from relay_ops.transform.rules.norms import may_be_a_large_image
from relay_ops.transform.rules.strides import is_reshape

_MERGED = ("float32", "float64")


@rule(is_op("sum", "mean", "max", "min", "variance")(is_reshape(wildcard("image"), ...).named("flat"), ...))
def unflatten_statistic(flow: Flow, call: Call, image: Expr, flat: Call) -> Expr | None:
    """As of `x.view(n, c, -1).mean(2)`, whose data has no rows."""
    shape, last = flow.shape(image), len(flow.shape(flat)) - 1
    if flow.dtype(image) not in _MERGED or reduced_axes(call.attrs, last + 1) != (last,):
        return None
    if not (may_be_a_large_image(shape[last:]) and PlainDims().same(shape[:last], flow.shape(flat)[:last])):
        return None
    axes = tuple(range(last, len(shape)))
    centre = [like(call, "expand_dims", given, axis=last, num_newaxis=len(axes) - 1) for given in call.args[1:]]
    result = changed(call, image, *centre, axis=axes, exclude=False, keepdims=False)
    return like(call, "expand_dims", result, axis=last) if call.attrs.keepdims else result


@rule(is_op("variance")(wildcard("image"), wildcard("centre")).where(lambda _, call: call.attrs.unbiased))
def rescale_variance(flow: Flow, call: Call, image: Expr, centre: Expr) -> Expr | None:
    """An unbiased variance, as PyTorch's is by default, from the plain one."""
    shape = flow.shape(image)
    reduced = [shape[axis] for axis in reduced_axes(call.attrs, len(shape))]
    if flow.dtype(image) not in _MERGED or not may_be_a_large_image(reduced):
        return None
    pixels, places = (like(call, "ndarray_size", each, dtype="int64").astype("float64") for each in (image, centre))
    count = pixels / places
    return changed(call, unbiased=False) * (count / (count - const(1, "float64"))).astype(flow.dtype(call))
