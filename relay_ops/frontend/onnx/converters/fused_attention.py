"""Converters for the attention that ONNX Runtime's optimiser and its builder of language models write."""

import itertools
from collections.abc import Sequence
from functools import partial

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import attention, checks
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.converters.attention import (
    COUNT,
    HEADS,
    ROTARY,
    SCALE,
    WINDOW,
    appended,
    in_heads,
    per_batch,
    rotated,
    with_pairs,
)
from relay_ops.frontend.onnx.converters.integer_operators import matmul_to_float
from relay_ops.frontend.onnx.node import OPTIONAL_LIST, Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr, Tuple
from relay_ops.operators.nn.normalization import standardized

_MULTI_HEAD = {
    "num_heads": HEADS(),
    "scale": SCALE,
    "mask_filter_value": kinds.real(-10000.0),
    "unidirectional": kinds.flag(False),
}
_PROJECTING = {**_MULTI_HEAD, "do_rotary": kinds.zero(0), "past_present_share_buffer": kinds.zero(0)}


def _kept_keys(node: Node, mask: Expr, batch: build.Dim, keys: build.Dim) -> Expr:
    """From flags for each key, or for each query and key; or from the ends of a batch's keys, and then any starts."""
    apply, rank = partial(build.apply, node), node.rank(node.of_rank(mask, "the mask", 1, 2, 3))
    if rank > 1:
        return node.call("expand_dims", apply("greater", mask, 0), axis=1, num_newaxis=4 - rank)
    count, twice = build.shape_tensor(node, build.dims(node, mask)), build.product(node, [batch, 2])
    fits = apply("logical_or", apply("equal", count, batch), apply("equal", count, twice))
    mask = checks.provided(node, mask, fits, "the mask has {} items; it must have one or two for each sequence", count)
    both = build.reshape(node, build.padded_to(node, mask, 0, twice), [2, batch])
    ends, starts = (per_batch(node, build.span(node, both, 0, row, row + 1)) for row in (0, 1))
    places = build.positions(node, keys)
    return apply("logical_and", apply("less_equal", starts, places), apply("less", places, ends))


def _multi_head(
    node: Node, heads: Sequence[Expr], past: tuple[Expr | None, Expr | None], mask: Expr | None, bias: Expr | None
) -> list[Expr]:
    """The result, the keys, the values and the scores. A masked key is only made unlikely, by `mask_filter_value`."""
    attrs, (query, *new) = node.attrs, heads
    key, value = appended(node, past, *new)
    (batch, _, queries, _), keys = build.dims(node, query), build.dims(node, key)[2]
    if mask:
        penalty = build.number(node, attrs.mask_filter_value, like=query)
        penalties = build.apply(node, "where", _kept_keys(node, mask, batch, keys), 0, penalty)
        bias = node.call("add", bias, penalties) if bias else penalties
    offset = build.dims(node, past[0])[2] if past[0] else 0
    visible = attention.window(node, queries, keys, offset, after=0 if attrs.unidirectional else -1)
    attended = attention.attention(node, query, key, value, scale=attrs.scale or None, bias=bias, visible=visible)
    return [attention.join_heads(node, attended.result), key, value, attended.masked]


def _parts(node: Node, data: Expr, widths: Sequence[build.Dim]) -> list[Expr]:
    """Of the last axis, which they must fill."""
    cuts = [0, *itertools.accumulate(widths, partial(build.total, node))]
    data = node.call("ensure_dim", data, build.positions(node, cuts[-1]), axis=-1, like_axis=0)
    return [build.span(node, data, node.rank(data) - 1, start, end) for start, end in itertools.pairwise(cuts)]


def _self_attention(node: Node, projected: Expr, mask: Expr | None, past: Expr | None, bias: Expr | None) -> list[Expr]:
    """`past` and the second output hold the keys and then the values."""
    third = build.quotient(node, build.dims(node, node.of_rank(projected, "the input", 3))[-1], 3)
    if len(widths := node.attrs.get("qkv_hidden_sizes") or [third] * 3) != 3:
        raise ProgramError(f"qkv_hidden_sizes is {list(widths)}; it must have 3 items")
    heads = [in_heads(node, part, "a projection", "num_heads") for part in _parts(node, projected, widths)]
    past = past and checks.with_length(node, node.of_rank(past, "past", 5), 0, 2)
    earlier = [past and node.call("squeeze", build.span(node, past, 0, n, n + 1), axis=[0]) for n in (0, 1)]
    result, key, value, _ = _multi_head(node, heads, (earlier[0], earlier[1]), mask, bias)
    return [result, node.call("stack", Tuple([key, value]), axis=0)][: node.outputs]


@converts("com.microsoft.Attention", **_PROJECTING, qkv_hidden_sizes=OPTIONAL_LIST, rotary_embedding_dim=COUNT(0))
def _attention(
    node: Node,
    data: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
) -> list[Expr]:
    projected = node.call("nn.matmul", data, node.of_rank(weights, "weights", 2))
    return _self_attention(node, node.call("add", projected, bias) if bias else projected, mask, past, attention_bias)


@converts("com.microsoft.QAttention", **_PROJECTING)
def _quantized_attention(
    node: Node,
    data: Expr,
    weights: Expr,
    bias: Expr,
    data_scale: Expr,
    weight_scale: Expr,
    mask: Expr | None = None,
    data_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    past: Expr | None = None,
) -> list[Expr]:
    projected = matmul_to_float(node, data, weights, data_scale, weight_scale, data_zero, weight_zero, bias)
    return _self_attention(node, projected, mask, past, None)


def _unpacked(node: Node, packed: Expr, count: int) -> list[Expr]:
    """Tensors [batch, length, heads * size], from [batch, length, heads, count, size]."""
    batch, length, heads, _, size = build.dims(node, node.of_rank(packed, "an input that holds several", 5))
    parts = (build.span(node, checks.with_length(node, packed, 3, count), 3, n, n + 1) for n in range(count))
    return [build.reshape(node, part, [batch, length, build.product(node, [heads, size])]) for part in parts]


@converts("com.microsoft.MultiHeadAttention", **_MULTI_HEAD)
def _multi_head_attention(
    node: Node,
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
) -> list[Expr]:
    inputs = (
        [query, key, value]
        if key and value
        else [query, *_unpacked(node, key, 2)]
        if key
        else _unpacked(node, query, 3)
    )
    heads = [in_heads(node, item, "an input", "num_heads") for item in inputs]
    if bias:
        widths = [build.product(node, build.dims(node, item)[1::2]) for item in heads]
        # Keys and values that come in heads are from a cache, and have had their bias.
        for number, part in enumerate(_parts(node, bias, widths)):
            if node.rank(inputs[number]) == 3:
                heads[number] = in_heads(node, node.call("add", inputs[number], part), "an input", "num_heads")
    return _multi_head(node, heads, (past_key, past_value), mask, attention_bias)


@converts("com.microsoft.RotaryEmbedding", **ROTARY, scale=kinds.real(1.0), is_packed_batching=kinds.zero(0))
def _rotary_embedding(node: Node, data: Expr, position_ids: Expr, cos: Expr, sin: Expr) -> Expr:
    """One position is that of the first token. ONNX Runtime does not use `scale`."""
    if node.rank(data) == 3 and not node.attrs.num_heads:
        size = build.product(node, [build.dims(node, node.of_rank(cos, "cos_cache", 2))[1], 2])
        heads = attention.split_heads(node, data, build.quotient(node, build.dims(node, data)[2], size))
    else:
        heads = in_heads(node, data, "the input", "num_heads")
    if node.rank(node.of_rank(position_ids, "position_ids", 0, 1, 2)) < 2:
        steps = build.positions(node, build.dims(node, heads)[2])
        position_ids = node.call("add", build.reshape(node, build.cast(node, position_ids, "int64"), [1, 1]), steps)
    cos, sin = (with_pairs(node, table, heads) for table in (cos, sin))
    result = rotated(node, heads, cos, sin, position_ids, interleaved=node.attrs.interleaved)
    return attention.join_heads(node, result) if node.rank(data) == 3 else result


def _cached(node: Node, past: Expr | None, new: Expr, starts: Expr, total: Expr) -> Expr:
    """The cache, with `new` from `starts` on and then zeros. Its length is the greater of `total` and its old one."""
    if past is None:
        return build.padded_to(node, new, 2, total)
    apply, room, count = partial(build.apply, node), build.dims(node, past)[2], build.dims(node, new)[2]
    places, starts = build.positions(node, apply("maximum", total, room)), node.call("expand_dims", starts, axis=1)
    steps = apply("subtract", places, starts)
    sources = apply("where", apply("less", steps, 0), places, apply("add", steps, room))
    both = node.call("concatenate", Tuple([past, new]), axis=2)
    written = node.call("expand_dims", node.call("expand_dims", apply("less", steps, count), axis=1), axis=3)
    return apply("where", written, node.call("take", both, sources, axis=2, batch_dims=1, mode="clip"), 0)


@converts(
    "com.microsoft.GroupQueryAttention",
    num_heads=HEADS(),
    kv_num_heads=HEADS(),
    scale=SCALE,
    softcap=kinds.real(0.0),
    causal=kinds.integer_in(1, 1)(1),
    local_window_size=WINDOW,
    do_rotary=kinds.flag(False),
    rotary_interleaved=kinds.flag(False),
    smooth_softmax=kinds.integer_in(-1, 1)(-1),
    qk_output=kinds.integer_in(0, 2)(0),
    qk_norm_epsilon=kinds.real(1e-6),
    sliding_window_cache=kinds.zero(0),
    k_quant_type=kinds.choice("NONE")("NONE"),
    v_quant_type=kinds.choice("NONE")("NONE"),
)
def _group_query_attention(
    node: Node,
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    last_places: Expr | None = None,
    total: Expr | None = None,
    cos: Expr | None = None,
    sin: Expr | None = None,
    position_ids: Expr | None = None,
    bias: Expr | None = None,
    sink: Expr | None = None,
    key_scale: Expr | None = None,
    value_scale: Expr | None = None,
    query_norm: Expr | None = None,
    key_norm: Expr | None = None,
) -> list[Expr]:
    apply, attrs = partial(build.apply, node), node.attrs
    if last_places is None or total is None:
        raise ProgramError("it needs seqlens_k and total_sequence_length")
    if key_scale or value_scale:
        raise ProgramError("it has k_scale or v_scale; the cache must hold floats")
    query, key, value = _grouped_heads(node, query, key, value)
    query, key = _normalized(node, query, query_norm), _normalized(node, key, key_norm)
    batch, _, queries, _ = build.dims(node, query)
    total = build.reshape(node, build.cast(node, total, "int64"), [1])
    total = checks.within(node, total, "total_sequence_length", queries)
    # A first prompt may be padded at its end. Later tokens follow those of their own sequence.
    is_first = apply("equal", total, queries)
    room = build.dims(node, past_key)[2] if past_key else 0
    low = apply("where", is_first, 0, build.shape_tensor(node, [build.total(node, queries, -1)]))
    high = apply("subtract", apply("minimum", apply("maximum", total, room), build.total(node, room, queries)), 1)
    last_places = checks.within(node, build.reshape(node, last_places, [batch]), "an item of seqlens_k", low, high)
    lengths = apply("add", build.cast(node, last_places, "int64"), 1)
    starts = apply("where", is_first, 0, apply("subtract", lengths, queries))
    if attrs.do_rotary:
        if cos is None or sin is None:
            raise ProgramError("do_rotary is set, so it needs cos_cache and sin_cache")
        places = position_ids or apply("add", node.call("expand_dims", starts, axis=1), build.positions(node, queries))
        query, key = (rotated(node, x, cos, sin, places, interleaved=attrs.rotary_interleaved) for x in (query, key))
    key, value = (_cached(node, past, new, starts, total) for past, new in ((past_key, key), (past_value, value)))
    keys, before = build.dims(node, key)[2], max(attrs.local_window_size - 1, -1)
    near = attention.window(node, queries, keys, per_batch(node, starts), before=before, after=0)
    if sink or attrs.smooth_softmax == 1:
        sink = build.along(node, sink, 1, 4) if sink else build.number(node, 0, like=query)
    attended = attention.attention(
        node,
        query,
        key,
        value,
        scale=attrs.scale or None,
        softcap=attrs.softcap,
        bias=bias and build.resized(node, node.of_rank(bias, "attention_bias", 4), 3, keys),
        visible=attention.all_of(node, [near, apply("less", build.positions(node, keys), per_batch(node, lengths))]),
        sink=sink,
        zeros_if_blind=before >= 0,
    )
    weights = [build.span(node, attended.weights, 3, 0, total)] if attrs.qk_output == 2 else []
    return [attention.join_heads(node, attended.result), key, value, *weights]


def _grouped_heads(node: Node, query: Expr, key: Expr | None, value: Expr | None) -> list[Expr]:
    """With no key and no value, the query holds all three."""
    counts = node.attrs.num_heads, node.attrs.kv_num_heads, node.attrs.kv_num_heads
    if counts[0] % counts[1]:
        raise ProgramError(f"num_heads is {counts[0]}; it must be a multiple of kv_num_heads, {counts[1]}")
    width = build.dims(node, node.of_rank(query, "query", 3))[2]
    if key and value:
        parts = [query, key, value]
    else:
        size = build.quotient(node, width, sum(counts))
        parts = _parts(node, query, [build.product(node, [size, count]) for count in counts])
    names = (("query", "num_heads"), ("key", "kv_num_heads"), ("value", "kv_num_heads"))
    return [in_heads(node, part, *named) for part, named in zip(parts, names, strict=True)]


def _normalized(node: Node, heads: Expr, weight: Expr | None) -> Expr:
    if weight is None:
        return heads
    unit = standardized(heads, node.dtype_of(heads), [3], node.attrs.qk_norm_epsilon, centred=False).result
    return node.call("multiply", unit, weight)
