"""Operators that ONNX and TFLite define alike, and Relay otherwise."""

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.common.node import Node
from relay_ops.ir.expr import Expr, TupleGetItem

_RANK_WOULD_CHANGE = (
    "the free axis {axis} has {{}} element, so it would be squeezed too and the rank would change; "
    "fix that dim with shapes= or --shape"
)


def top_k(node: Node, data: Expr, k: int | Expr, *, axis: int, **attrs: object) -> list[Expr]:
    """The values and their indices. A `k` of 0 picks nothing, where in Relay it picks all."""
    if isinstance(k, int) and k >= 1:
        both = node.call("topk", data, k=k, axis=axis, ret_type="both", **attrs)
        return [TupleGetItem(both, 0), TupleGetItem(both, 1)]
    count = build.shape_tensor(node, [k]) if isinstance(k, int) else build.reshape(node, k, [1])
    count = checks.within(node, build.cast(node, count, "int64"), "k", 0)
    both = node.call("dyn.topk", data, count, axis=axis, ret_type="both", **attrs)
    bounds = build.shape_tensor(node, [0]), count, build.shape_tensor(node, [1])
    return [node.call("dyn.strided_slice", TupleGetItem(both, field), *bounds, axes=[axis]) for field in range(2)]


def squeeze_ones(node: Node, data: Expr) -> Expr:
    """Without its dims of 1. A rank is fixed on import, so free dims stay, and a call in which one is 1 is refused."""
    dims = build.dims(node, data)
    for axis, dim in enumerate(dims):
        if isinstance(dim, Expr):
            stays = build.apply(node, "not_equal", dim, 1)
            data = checks.provided(node, data, stays, _RANK_WOULD_CHANGE.format(axis=axis), dim)
    ones = [axis for axis, dim in enumerate(dims) if isinstance(dim, int) and dim == 1]
    return node.call("squeeze", data, axis=ones) if ones else data


def coordinates_first(node: Node, indices: Expr) -> Expr:
    """The indices of a gather or a scatter, whose coordinates Relay has on the first axis and not on the last."""
    rank = node.rank(indices)
    return node.call("transpose", indices, axes=(rank - 1, *range(rank - 1))) if rank > 1 else indices


def scan(node: Node, op: str, data: Expr, axis: int, *, exclusive: bool, reverse: bool) -> Expr:
    """A running sum or product, which with `reverse` runs from the end."""
    if not reverse:
        return node.call(op, data, axis=axis, exclusive=exclusive)
    result = node.call(op, node.call("reverse", data, axis=axis), axis=axis, exclusive=exclusive)
    return node.call("reverse", result, axis=axis)
