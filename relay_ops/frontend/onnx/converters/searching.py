"""Converters for the operators that sift or count elements by their values."""

from functools import partial

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.loops import counted_loop
from relay_ops.frontend.onnx.node import OPTIONAL_INTEGER, Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr, Tuple, TupleGetItem, const

_MAX_SKIPS = 64


def _along_axis(node: Node, data: Expr) -> tuple[Expr, int]:
    """With no axis, the data is flattened."""
    if node.attrs.axis is None:
        return build.reshape(node, data, [build.product(node, build.dims(node, data))]), 0
    return data, node.axis(node.attrs.axis, node.rank(data))


@converts("Compress", 9, axis=OPTIONAL_INTEGER)
def _compress(node: Node, data: Expr, condition: Expr) -> Expr:
    data, axis = _along_axis(node, data)
    flags = build.span(node, node.of_rank(condition, "condition", 1), 0, 0, build.dims(node, data)[axis])
    return node.call("take", data, node.call("squeeze", node.call("argwhere", flags), axis=[1]), axis=axis)


def _ranks(node: Node, vector: Expr) -> Expr:
    """For each element, how many distinct ones are less."""
    return build.cast(node, TupleGetItem(node.call("unique", vector), 2), "int64")


def _slice_ranks(node: Node, data: Expr, axis: int) -> Expr:
    """The same for the slices along an axis, in the order of a dictionary. Each element in turn refines the ranks."""
    apply, order = partial(build.apply, node), [axis, *(other for other in range(node.rank(data)) if other != axis)]
    rows = build.flatten(node, node.call("transpose", data, axes=order), 1)
    count, width = (build.shape_tensor(node, [dim]) for dim in build.dims(node, rows))

    def refined(column: Expr, ranks: Expr) -> list[Expr]:
        finer = _ranks(node, node.call("take", rows, column, axis=1))
        return [_ranks(node, apply("add", apply("multiply", ranks, count), finer))]

    return counted_loop(
        node.typer, width, [build.broadcast_to(node, const(0, "int64"), build.dims(node, rows)[:1])], refined
    )[0]


@converts("Unique", 11, axis=OPTIONAL_INTEGER, sorted=kinds.flag(True))
def _unique(node: Node, data: Expr) -> list[Expr]:
    data, axis = _along_axis(node, data)
    keys = data if node.rank(data) == 1 else _slice_ranks(node, data, axis)
    found = node.call("unique", keys, sorted=node.attrs.sorted, return_counts=True)
    firsts, inverse, count, counts = (build.cast(node, TupleGetItem(found, field), "int64") for field in range(1, 5))
    firsts, counts = (build.span(node, item, 0, 0, count) for item in (firsts, counts))
    return [node.call("take", data, firsts, axis=axis), firsts, inverse, counts]


@converts(
    "TfIdfVectorizer",
    9,
    mode=kinds.choice("TF", "IDF", "TFIDF")(),
    min_gram_length=kinds.integer_in(1, 2**31)(),
    max_gram_length=kinds.integer_in(1, 2**31)(),
    max_skip_count=kinds.integer_in(0, _MAX_SKIPS)(),
    ngram_counts=kinds.integers(),
    ngram_indexes=kinds.list_of(kinds.integer_in(0, 2**31))(),
    pool_int64s=kinds.integers(),
    weights=kinds.list_of(kinds.real)(()),
)
def _tf_idf_vectorizer(node: Node, data: Expr) -> Expr:
    attrs, pool = node.attrs, np.array(node.attrs.pool_int64s, "int64")
    tokens = build.cast(node, node.of_rank(data, "X", 1, 2), "int64")
    axis, grams = node.rank(data) - 1, np.split(pool, attrs.ngram_counts[1:])
    sizes = [len(gram) / length for length, gram in enumerate(grams, 1)]
    if not all(size.is_integer() for size in sizes) or not 0 < sum(sizes) == len(attrs.ngram_indexes):
        raise ProgramError("ngram_counts must cut the pool into whole n-grams, one for each of ngram_indexes")
    parts = [_occurrences(node, tokens, gram.reshape(-1, length)) for length, gram in enumerate(grams, 1) if gram.size]
    counts = node.call("concatenate", Tuple(parts), axis=axis)
    shape = [*build.dims(node, counts)[:axis], max(attrs.ngram_indexes) + 1]
    places = build.broadcast_to(node, const(attrs.ngram_indexes, "int64"), build.dims(node, counts))
    zeros = build.broadcast_to(node, const(0, "float32"), shape)
    counts = node.call("scatter_elements", zeros, places, counts, axis=axis, reduction="add")
    result = build.apply(node, "minimum", counts, 1) if attrs.mode == "IDF" else counts
    return (
        node.call("multiply", result, const(attrs.weights, "float32"))
        if attrs.weights and attrs.mode != "TF"
        else result
    )


def _occurrences(node: Node, tokens: Expr, grams: np.ndarray) -> Expr:
    """How often each row of `grams` is among the tokens of the last axis, with its items evenly spaced."""
    apply, attrs, axis, length = partial(build.apply, node), node.attrs, node.rank(tokens) - 1, grams.shape[1]
    *batch, count = build.dims(node, tokens)
    if not attrs.min_gram_length <= length <= attrs.max_gram_length:
        return build.broadcast_to(node, const(0, "float32"), [*batch, len(grams)])
    gaps = np.arange(1, attrs.max_skip_count + 2 if length > 1 else 2)
    steps = Constant((gaps[:, None] * np.arange(length))[:, None])
    places = apply("add", build.along(node, build.positions(node, count), 0, 4), steps)
    matches = apply("equal", node.call("take", tokens, places, axis=axis), Constant(grams))
    found = node.call("all", apply("logical_and", matches, apply("less", places, count)), axis=[-1])
    return node.call("sum", build.cast(node, found, "float32"), axis=[axis, axis + 1])
