"""Scaled dot-product attention, in one form for every importer: product, scale, mask, softmax, product.

Queries are [batch, heads, queries, size], and keys and values [batch, heads, keys, size].
"""

import math
from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.builders import Dim
from relay_ops.frontend.common.node import Node
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, Tuple


class Attended(NamedTuple):
    """The result, and the scores [batch, heads, queries, keys] after each step."""

    result: Expr
    scaled: Expr
    capped: Expr
    masked: Expr
    weights: Expr


def attention(
    node: Node,
    query: Expr,
    key: Expr,
    value: Expr,
    *,
    scale: float | Expr | None = None,
    softcap: float = 0.0,
    bias: Expr | None = None,
    visible: Expr | None = None,
    sink: Expr | None = None,
    zeros_if_blind: bool = False,
) -> Attended:
    """Neighbouring heads of the query share a head of the keys, if those have fewer.

    Args:
        scale: By default, one over the root of the size.
        bias: Is added to the scores.
        visible: Bools, which say which keys a query sees.
        sink: The score of one more key, whose value is zero.
        zeros_if_blind: Whether a query that the masks leave no key gives zeros, and not NaN.
    """
    apply = partial(build.apply, node)
    products = node.call("nn.matmul", query, _for_each_head(node, key, query), transpose_b=True)
    scaled = apply("multiply", products, _inverse_root(node, query) if scale is None else scale)
    capped = build.scaled(node, apply("tanh", apply("divide", scaled, softcap)), softcap) if softcap > 0 else scaled
    masked = capped if bias is None else apply("add", capped, bias)
    masked = masked if visible is None else apply("where", visible, masked, -math.inf)
    if sink is None:
        weights: Expr = node.call("nn.softmax", masked, axis=-1)
    else:
        column = build.broadcast_to(node, sink, [*build.dims(node, masked)[:-1], 1])
        weights = node.call("nn.softmax", node.call("concatenate", Tuple([masked, column]), axis=-1), axis=-1)
        weights = node.call("strided_slice", weights, begin=[0], end=[-1], axes=[-1])
    result = node.call("nn.matmul", weights, _for_each_head(node, value, query))
    if zeros_if_blind and (seen := all_of(node, [visible, bias and apply("not_equal", bias, -math.inf)])):
        sees = node.call("any", seen, axis=[-1], keepdims=True) if node.rank(seen) else seen
        result, weights = (apply("where", sees, item, 0) for item in (result, weights))
    return Attended(result, scaled, capped, masked, weights)


def _inverse_root(node: Node, query: Expr) -> float | Expr:
    size = build.dims(node, query)[-1]
    if isinstance(size, int):
        return 1 / math.sqrt(max(size, 1))
    return node.call("rsqrt", build.cast(node, size, node.dtype_of(query)))


def _for_each_head(node: Node, data: Expr, query: Expr) -> Expr:
    """Keys or values, repeated for the heads that share them. Fused attention reads them with no copy."""
    if scalar.same(*(node.typer.evaluate(item).type.shape[1] for item in (data, query))):
        return data
    (batch, groups, *matrix), heads = build.dims(node, data), build.dims(node, query)[1]
    shape = [batch, groups, build.quotient(node, heads, groups), *matrix]
    spread = build.broadcast_to(node, node.call("expand_dims", data, axis=2), shape)
    return build.reshape(node, spread, [batch, heads, *matrix])


def all_of(node: Node, masks: Iterable[Expr | None]) -> Expr | None:
    """Where every mask that is given holds."""
    given = [mask for mask in masks if mask is not None]
    return reduce(partial(node.call, "logical_and"), given) if given else None


def window(node: Node, queries: Dim, keys: Dim, offset: Dim, *, before: int = -1, after: int = -1) -> Expr | None:
    """The keys from so many `before` a query's place to so many `after` it, where -1 is no limit.

    The first query's place is `offset`, which may be a tensor that broadcasts over the scores.
    """
    apply, columns = partial(build.apply, node), build.positions(node, keys)
    places = apply("add", node.call("expand_dims", build.positions(node, queries), axis=1), offset)
    before, after = min(before, 2**62), min(after, 2**62)  # so that no sum overflows
    earliest = apply("greater_equal", columns, apply("subtract", places, before)) if before >= 0 else None
    latest = apply("less_equal", columns, apply("add", places, after)) if after >= 0 else None
    return all_of(node, (earliest, latest))


def split_heads(node: Node, data: Expr, heads: Dim) -> Expr:
    """From [batch, length, heads * size]."""
    batch, length, width = build.dims(node, data)
    split = build.reshape(node, data, [batch, length, heads, build.quotient(node, width, heads)])
    return node.call("transpose", split, axes=(0, 2, 1, 3))


def join_heads(node: Node, data: Expr) -> Expr:
    """To [batch, length, heads * size]."""
    batch, heads, length, size = build.dims(node, data)
    moved = node.call("transpose", data, axes=(0, 2, 1, 3))
    return build.reshape(node, moved, [batch, length, build.product(node, [heads, size])])


def rotated(node: Node, data: Expr, cos: Expr, sin: Expr, pairs: Dim, *, interleaved: bool) -> Expr:
    """A rotary embedding of the first `pairs` pairs of each head. Their two parts are neighbours, or `pairs` apart.

    `cos` and `sin` are [batch, length, pairs].
    """
    apply, (*outer, size) = partial(build.apply, node), build.dims(node, data)
    width = build.product(node, [pairs, 2])
    cos, sin = (node.call("expand_dims", build.cast(node, x, node.dtype_of(data)), axis=1) for x in (cos, sin))
    turning, axis = build.span(node, data, 3, 0, width), 4 if interleaved else 3
    halves = build.reshape(node, turning, [*outer, *([pairs, 2] if interleaved else [2, pairs])])
    x, y = (node.call("squeeze", build.span(node, halves, axis, part, part + 1), axis=[axis]) for part in (0, 1))
    real = apply("subtract", apply("multiply", x, cos), apply("multiply", y, sin))
    imaginary = apply("add", apply("multiply", x, sin), apply("multiply", y, cos))
    parts = Tuple(node.call("expand_dims", part, axis=axis) for part in (real, imaginary))
    turned = build.reshape(node, node.call("concatenate", parts, axis=axis), [*outer, width])
    if isinstance(size, int) and size == width:
        return turned
    return node.call("concatenate", Tuple([turned, build.span(node, data, 3, width, size)]), axis=3)
