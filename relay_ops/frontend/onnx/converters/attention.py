"""Converters for the standard's attention, rotary embedding and update of a cache."""

import math
from functools import partial

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import attention, checks
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.node import OPTIONAL_INTEGER, Node, converts
from relay_ops.frontend.onnx.reading import read_computed_dtype
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr, Tuple

HEADS = kinds.integer_in(1, 2**31)
COUNT = kinds.integer_in(0, 2**31)
SCALE = kinds.optional(kinds.real)(None)
WINDOW = kinds.integer_in(-1, 2**62)(-1)


def in_heads(node: Node, data: Expr, name: str, attribute: str) -> Expr:
    """[batch, heads, length, size], from that or from [batch, length, heads * size]."""
    if node.rank(node.of_rank(data, name, 3, 4)) == 4:
        return data
    heads, width = node.attrs[attribute], node.type_of(data).shape[-1]
    if not heads or (isinstance(width, int) and width % heads):
        raise ProgramError(f"{attribute} is {heads}, and {name} is {node.type_of(data)}; it must divide the last dim")
    return attention.split_heads(node, data, heads)


def appended(node: Node, past: tuple[Expr | None, Expr | None], key: Expr, value: Expr) -> list[Expr]:
    """The keys and values, after those of earlier calls."""
    if past[0] is None and past[1] is None:
        return [key, value]
    if past[0] is None or past[1] is None:
        raise ProgramError("it has only one of past_key and past_value; it needs both or neither")
    return [node.call("concatenate", Tuple(pair), axis=2) for pair in ((past[0], key), (past[1], value))]


def per_batch(node: Node, vector: Expr) -> Expr:
    """Integers, one for each item of the batch, in a shape that broadcasts over the scores."""
    return build.reshape(
        node, build.cast(node, vector, "int64"), [build.product(node, build.dims(node, vector)), 1, 1, 1]
    )


def _to_all_keys(node: Node, mask: Expr, keys: build.Dim) -> Expr:
    """A mask that is too short hides the keys after its end."""
    rank, hidden = (
        node.rank(node.of_rank(mask, "attn_mask", 1, 2, 3, 4)),
        0 if node.dtype_of(mask) == "bool" else -math.inf,
    )
    return build.padded_to(node, mask, rank - 1, keys, hidden)


@converts(
    "Attention",
    23,
    is_causal=kinds.flag(False),
    q_num_heads=kinds.optional(HEADS)(None),
    kv_num_heads=kinds.optional(HEADS)(None),
    qk_matmul_output_mode=kinds.integer_in(0, 3)(0),
    scale=SCALE,
    softcap=kinds.real(0.0),
    softmax_precision=OPTIONAL_INTEGER,
    left_window_size=WINDOW,
    right_window_size=WINDOW,
)
def _attention(
    node: Node,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    lengths: Expr | None = None,
) -> list[Expr]:
    attrs, dtype, is_joined = node.attrs, node.dtype_of(query), node.rank(query) == 3
    if lengths and past_key:
        raise ProgramError("it has both nonpad_kv_seqlen and past_key; it may have one")
    query = in_heads(node, query, "Q", "q_num_heads")
    new = (in_heads(node, item, name, "kv_num_heads") for item, name in ((key, "K"), (value, "V")))
    key, value = appended(node, (past_key, past_value), *new)
    queries, keys = build.dims(node, query)[2], build.dims(node, key)[2]
    offset, masks = build.dims(node, past_key)[2] if past_key else 0, list[Expr | None]()
    if lengths:
        lengths = per_batch(node, checks.within(node, lengths, "nonpad_kv_seqlen", 0, keys))
        offset = build.apply(node, "subtract", lengths, queries)
        masks.append(node.call("less", build.positions(node, keys), lengths))
    after = 0 if attrs.is_causal else attrs.right_window_size
    masks.append(attention.window(node, queries, keys, offset, before=attrs.left_window_size, after=after))
    # Half floats are widened in any case.
    precision = attrs.softmax_precision and read_computed_dtype(attrs.softmax_precision, "attribute softmax_precision")
    widen = partial(build.cast, node, dtype="float64" if precision == "float64" else dtype)
    bias = mask and _to_all_keys(node, mask, keys)
    if bias and node.dtype_of(bias) == "bool":
        bias, masks = None, [*masks, bias]
    result, *scores = attention.attention(
        node,
        *map(widen, (query, key, value)),
        scale=attrs.scale,
        softcap=attrs.softcap,
        bias=bias and widen(bias),
        visible=attention.all_of(node, masks),
        zeros_if_blind=bool(mask or lengths) or attrs.left_window_size >= 0,
    )
    result = build.cast(node, attention.join_heads(node, result) if is_joined else result, dtype)
    return [result, key, value, build.cast(node, scores[attrs.qk_matmul_output_mode], dtype)]


def rotated(node: Node, data: Expr, cos: Expr, sin: Expr, places: Expr | None, *, interleaved: bool) -> Expr:
    """Each head turns as many pairs as the tables have columns. With no `places` they have a row for each token."""
    cos, sin = (node.of_rank(table, "a cache of cos or sin", 2 if places else 3) for table in (cos, sin))
    if places:
        cos, sin = (node.call("take", table, places, axis=0, mode="fast") for table in (cos, sin))
    return attention.rotated(node, data, cos, sin, build.dims(node, cos)[-1], interleaved=interleaved)


def with_pairs(node: Node, table: Expr, data: Expr) -> Expr:
    """The table, which must have a column for each pair that `rotary_embedding_dim` asks for."""
    width = node.attrs.rotary_embedding_dim or build.dims(node, data)[-1]
    if isinstance(width, int) and width % 2:
        raise ProgramError(f"{width} elements of each head are to be rotated; that number must be even")
    return node.call("ensure_dim", table, build.positions(node, build.quotient(node, width, 2)), axis=-1, like_axis=0)


ROTARY = {"interleaved": kinds.flag(False), "num_heads": COUNT(0), "rotary_embedding_dim": COUNT(0)}


@converts("RotaryEmbedding", 23, **ROTARY)
def _rotary_embedding(node: Node, data: Expr, cos: Expr, sin: Expr, position_ids: Expr | None = None) -> Expr:
    heads, places = (
        in_heads(node, data, "X", "num_heads"),
        position_ids and node.of_rank(position_ids, "position_ids", 2),
    )
    cos, sin = (with_pairs(node, table, heads) for table in (cos, sin))
    result = rotated(node, heads, cos, sin, places, interleaved=node.attrs.interleaved)
    return attention.join_heads(node, result) if node.rank(data) == 3 else result


@converts("TensorScatter", 24, axis=kinds.integer(-2), mode=kinds.choice("linear", "circular")("linear"))
def _tensor_scatter(node: Node, cache: Expr, update: Expr, starts: Expr | None = None) -> Expr:
    apply, rank = partial(build.apply, node), node.rank(cache)
    if not (axis := node.axis(node.attrs.axis, rank)):
        raise ProgramError("axis is that of the batch; it must be a later one")
    node.of_rank(update, "update", rank)
    for other in set(range(rank)) - {axis}:
        update = node.call("ensure_dim", update, cache, axis=other, like_axis=other)
    shape, room = build.dims(node, update), build.dims(node, cache)[axis]
    count = checks.within(node, build.shape_tensor(node, [shape[axis]]), "the length of update", 0, room)
    places = build.along(node, build.positions(node, count), axis, rank)
    if starts:
        starts = checks.within(node, node.of_rank(starts, "write_indices", 1), "a write index", 0)
        places = apply("add", places, build.along(node, starts, 0, rank))
    if node.attrs.mode == "circular":
        places = apply("floor_mod", places, room)
    return node.call("scatter_elements", cache, build.broadcast_to(node, places, shape), update, axis=axis)
