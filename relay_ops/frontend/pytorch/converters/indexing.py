"""Converters for the operators that read or replace a regular part of a tensor."""

import itertools
from collections.abc import Sequence
from functools import partial

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.converters import views
from relay_ops.frontend.pytorch.node import Node, Operand, converts, is_fixed, per_axis
from relay_ops.frontend.pytorch.precision import computes
from relay_ops.ir.expr import Expr

_END = 2**63 - 1


@converts("slice.Tensor", "slice_copy.Tensor")
def sliced(node: Node, data: Expr, dim: int, start: Operand, end: Operand, step: Operand = 1) -> Expr:
    start, end, step = node.dims([0 if start is None else start, _END if end is None else end, step])
    if (start, end, step) == (0, _END, 1):
        return data
    axes = [node.axis(data, dim)]
    return build.call_twin(node, "strided_slice", data, begin=[start], end=[end], strides=[step], axes=axes)


def _from_start(node: Node, data: Expr, dim: int, index: Operand) -> Operand:
    """An index that may count from the end, as one that counts from the start."""
    if is_fixed(index) and index >= 0:
        return index
    place = node.count("add", index, node.count("multiply", node.count("less", index, 0), node.size(data, dim)))
    node.require(node.count("less_equal", 0, place), f"the index is before the start of axis {dim}")
    return place


@converts("narrow.default")
def _narrow(node: Node, data: Expr, dim: int, start: Operand, length: Operand) -> Expr:
    start = _from_start(node, data, dim, start)
    end = node.count("add", start, length)
    node.require(node.count("less_equal", 0, length), "the length is negative")
    node.require(node.count("less_equal", end, node.size(data, dim)), f"axis {dim} is too short to be narrowed so")
    return sliced(node, data, dim, start, end)


@converts("select.int", "select_copy.int")
def select(node: Node, data: Expr, dim: int, index: Operand) -> Expr:
    if not is_fixed(index):
        return node.call("take", data, index, axis=node.axis(data, dim), mode="signed")
    part = sliced(node, data, dim, index, None if index == -1 else index + 1)
    node.require(node.count("equal", node.size(part, dim), 1), f"axis {dim} has no index {index}")
    return node.call("squeeze", part, axis=[node.axis(data, dim)])


def _require_length(node: Node, data: Expr, dim: int, low: Operand, high: Operand) -> None:
    """The number of parts is that of the trace, and so limits the length of the axis."""
    message = f"axis {dim} does not split into {len(node.example)} parts, as it did in the export"
    node.require(node.count("less_equal", low, node.size(data, dim)), message)
    node.require(node.count("less_equal", node.size(data, dim), high), message)


@converts("unbind.int")
def _unbind(node: Node, data: Expr, dim: int) -> list[Expr]:
    _require_length(node, data, dim, len(node.example), len(node.example))
    return [select(node, data, dim, index) for index in range(len(node.example))]


def _parts(node: Node, data: Expr, dim: int, cuts: Sequence[Operand]) -> list[Expr]:
    return [sliced(node, data, dim, start, end) for start, end in itertools.pairwise([0, *cuts, None])]


@converts("split_with_sizes", "split.sizes", "unsafe_split_with_sizes")
def _split_with_sizes(node: Node, data: Expr, sizes: Sequence[Operand], dim: int) -> list[Expr]:
    *cuts, total = itertools.accumulate(sizes, partial(node.count, "add"))
    _require_length(node, data, dim, total, total)
    return _parts(node, data, dim, cuts)


@converts("split.Tensor", "unsafe_split.Tensor")
def _split(node: Node, data: Expr, size: Operand, dim: int) -> list[Expr]:
    *cuts, total = (node.count("multiply", size, number + 1) for number in range(len(node.example)))
    _require_length(node, data, dim, node.count("add", cuts[-1], 1) if cuts else 0, total)
    return _parts(node, data, dim, cuts)


@converts("chunk", "unsafe_chunk")
def _chunk(node: Node, data: Expr, chunks: int, dim: int) -> list[Expr]:
    size = node.count("floor_divide", node.count("add", node.size(data, dim), chunks - 1), chunks)
    return _split(node, data, size, dim)


@computes("glu")
def _gated_linear_unit(node: Node, data: Expr, dim: int) -> Expr:
    node.require(node.count("equal", node.count("floor_mod", node.size(data, dim), 2), 0), f"axis {dim} must be even")
    value, gate = _parts(node, data, dim, [node.count("floor_divide", node.size(data, dim), 2)])
    return node.call("multiply", value, node.call("sigmoid", gate))


@converts("roll")
def roll(node: Node, data: Expr, shifts: Sequence[Operand], dims: Sequence[int]) -> Expr:
    if not dims:
        return views.reshape(node, roll(node, views.flatten(node, data), shifts, [0]), node.sizes(data))
    for shift, dim in zip(per_axis(shifts, 1), per_axis(dims, 1), strict=True):
        sources = node.apply("subtract", node.positions(node.size(data, dim)), shift, dtype="int64")
        data = node.call("take", data, sources, axis=dim, mode="wrap")
    return data


@converts("unfold")
def unfold(node: Node, data: Expr, dim: int, size: int, step: int) -> Expr:
    spare = node.count("subtract", node.size(data, dim), size)
    node.require(node.count("less_equal", 0, spare), f"axis {dim} is shorter than a window of {size}")
    starts = node.positions(node.count("add", node.count("floor_divide", spare, step), 1))
    sources = node.call("add", views.unsqueeze(node, build.scaled(node, starts, step), 1), node.positions(size))
    return views.move_axes(node, node.call("take", data, sources, axis=dim), node.axis(data, dim) + 1, -1)


@converts("diagonal.default", "diagonal_copy")
def _diagonal(node: Node, data: Expr, offset: int, first: int, second: int) -> Expr:
    matrices = views.move_axes(node, data, [first, second], [-2, -1])
    matrices = sliced(node, sliced(node, matrices, -2, max(-offset, 0), None), -1, max(offset, 0), None)
    rows, columns = node.sizes(matrices)[-2:]
    steps = node.positions(node.count("minimum", rows, columns))
    places = node.apply("multiply", steps, node.count("add", columns, 1), dtype="int64")
    return node.call("take", views.flatten(node, matrices, -2), places, axis=-1)


@converts("slice_scatter")
def _slice_scatter(node: Node, data: Expr, part: Expr, dim: int, start: Operand, end: Operand, step: Operand) -> Expr:
    head, length, total = sliced(node, data, dim, 0, start or 0), node.size(part, dim), node.size(data, dim)
    start = node.size(head, dim)
    if is_fixed(start, length, total, step) and step == 1:
        pieces = [head, part, sliced(node, data, dim, start + length, None)]
        return views.concatenate(node, [piece for piece in pieces if node.size(piece, dim)] or [data], dim)
    if is_fixed(length) and length == 0:
        return data
    whole = partial(node.apply, dtype="int64")
    offsets = whole("subtract", node.positions(total), start)
    sources = whole("maximum", whole("minimum", whole("floor_divide", offsets, step), whole("subtract", length, 1)), 0)
    replaced, part = whole("equal", whole("multiply", sources, step), offsets), node.tensor(part)
    if not is_fixed(length):  # It may be 0, and nothing can be taken from an empty axis.
        replaced = node.call("logical_and", replaced, whole("greater", length, 0))
        widths = [(0, int(axis == node.axis(data, dim))) for axis in range(node.rank(data))]
        part = node.call("nn.pad", part, node.tensor(0), pad_width=widths)
    replaced = build.along(node, replaced, dim, node.rank(data))
    return node.call("where", replaced, node.call("take", part, sources, axis=dim), data)


@converts("select_scatter")
def _select_scatter(node: Node, data: Expr, part: Expr, dim: int, index: Operand) -> Expr:
    return _slice_scatter(node, data, views.unsqueeze(node, part, node.axis(data, dim)), dim, index, None, 1)


def _triangle(node: Node, data: Expr, diagonal: Operand, *, upper: bool) -> Expr:
    return node.call("trilu", data, node.tensor(diagonal, "int64"), upper=upper)


converts("tril")(partial(_triangle, upper=False))
converts("triu")(partial(_triangle, upper=True))
