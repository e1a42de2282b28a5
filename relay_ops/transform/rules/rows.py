"""Matrix products whose data an exporter has flattened to rows."""

from __future__ import annotations

from relay_ops.graph.plain_dims import PlainDims
from relay_ops.ir.dataflow_pattern import is_constant, is_op, wildcard
from relay_ops.ir.expr import Call, Expr
from relay_ops.transform.flow import Flow, changed
from relay_ops.transform.rule import rule
from relay_ops.transform.rules.strides import is_reshape

_ROWS = is_reshape(wildcard("data"), ...).has_rank(2).named("rows")
_LAYER = is_op("nn.matmul")(_ROWS, is_constant().has_rank(2)).where(Flow.is_private).named("layer")
_BIASED = _LAYER.optional(lambda x: is_op("nn.bias_add")(x, wildcard()).where(Flow.is_private).named("biased"))


@rule(is_reshape(_BIASED, ...))
def unflatten_layer(
    flow: Flow, call: Call, data: Expr, rows: Call, layer: Call, biased: Call | None = None
) -> Expr | None:
    """Without the reshapes around it, the activation or the residual after a layer can join its kernel."""
    shape, (_, depth), (_, units) = flow.shape(data), flow.shape(rows), flow.shape(layer)
    if len(shape) < 2 or layer.attrs.transpose_a or (biased and biased.attrs.axis not in (1, -1)):
        return None
    if not PlainDims().same([*shape, units], [*flow.shape(call)[:-1], depth, *flow.shape(call)[-1:]]):
        return None
    return changed(biased, changed(layer, data), axis=len(shape) - 1) if biased else changed(layer, data)
