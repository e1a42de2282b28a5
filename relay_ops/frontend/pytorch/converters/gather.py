"""Converters for the operators that read or write where a tensor of indices says.

An index outside its axis is refused. As in PyTorch, only some operators let one count from the end.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.pytorch.converters import indexing, selecting, views
from relay_ops.frontend.pytorch.converters.elementwise import multiply
from relay_ops.frontend.pytorch.node import Node, Operand, converts
from relay_ops.frontend.pytorch.precision import computes
from relay_ops.ir.expr import Expr, Tuple

# Relay's names for the two rules.
_FROM_EITHER_END, _FROM_START = "signed", "fast"
_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _take(node: Node, data: Expr, dim: int, indices: Expr, mode: str = _FROM_START) -> Expr:
    return node.call("take", data, indices, axis=node.axis(data, dim), mode=mode)


@converts("take")
def _take_flat(node: Node, data: Expr, indices: Expr) -> Expr:
    return _take(node, views.flatten(node, data), 0, indices, _FROM_EITHER_END)


@converts("one_hot")
def _one_hot(node: Node, classes: Expr, count: Operand) -> Expr:
    node.require(node.count("less", 0, count), "num_classes must be given")
    bounds = node.tensor(0), node.tensor(node.count("subtract", count, 1))
    checked = node.call("ensure_range", classes, *bounds, what="a class")
    return node.call("equal", views.unsqueeze(node, checked, -1), node.positions(count))


@converts("index_select")
def _index_select(node: Node, data: Expr, dim: int, indices: Expr) -> Expr:
    return _take(node, data, dim, views.flatten(node, indices))


@converts("embedding")
def _embedding(node: Node, table: Expr, indices: Expr, *for_training: object) -> Expr:
    return _take(node, table, 0, indices)


@converts("gather")
def _gather(node: Node, data: Expr, dim: int, indices: Expr, sparse_grad: bool) -> Expr:
    return node.call("gather", data, indices, axis=dim, index_mode=_FROM_START)


def _is_mask(node: Node, index: Expr | None) -> bool:
    return index is not None and node.dtype_of(index) in ("bool", "uint8")


def _require_fit(node: Node, data: Expr, mask: Expr, first: int) -> None:
    for axis, size in enumerate(node.sizes(mask), first):
        node.require(node.count("equal", size, node.size(data, axis)), f"the mask does not fit axis {axis}")


def _without_masks(node: Node, data: Expr, indices: Sequence[Expr | None]) -> list[Expr | None]:
    """A mask stands for the coordinates of its true elements."""
    plain: list[Expr | None] = []
    for index in indices:
        if index is not None and _is_mask(node, index):
            node.require(node.rank(index), "a mask must have at least one axis")
            _require_fit(node, data, index, len(plain))
            plain += selecting.coordinates(node, index)
        else:
            plain.append(index)
    return plain


def _indexed(node: Node, indices: Sequence[Expr | None]) -> tuple[list[int], list[Expr]]:
    given = {axis: node.tensor(index, "int64") for axis, index in enumerate(indices) if index is not None}
    return list(given), list(given.values())


def _stacked(node: Node, indices: Sequence[Expr]) -> Expr:
    """Indices broadcast to one shape, along a new first axis."""
    sizes = node.sizes(reduce(partial(node.call, "add"), indices))
    return node.call("stack", Tuple(views.expand(node, index, sizes) for index in indices), axis=0)


def _place(axes: Sequence[int]) -> int:
    """As in NumPy, the indices' axes come first unless the axes that they index are neighbours."""
    return axes[0] if axes[-1] - axes[0] < len(axes) else 0


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(node: Node, data: Expr, indices: Sequence[Expr | None]) -> Expr:
    axes, given = _indexed(node, _without_masks(node, data, indices))
    if len(axes) == 1:
        return _take(node, data, axes[0], given[0], _FROM_EITHER_END)
    stacked = _stacked(node, given)
    picked = node.call("gather_nd", views.move_axes(node, data, axes, range(len(axes))), stacked)
    new = range(node.rank(stacked) - 1)
    return views.move_axes(node, picked, new, [_place(axes) + axis for axis in new])


@converts("index_put", "_unsafe_index_put")
def _index_put(node: Node, data: Expr, indices: Sequence[Expr | None], values: Expr, accumulate: bool) -> Expr:
    *before, mask = indices
    if mask is not None and _is_mask(node, mask) and not any(before) and set(node.type_of(values).shape) <= {1}:
        _require_fit(node, data, mask, len(before))
        after = node.rank(data) - len(before) - node.rank(mask)
        value = node.tensor(build.reshape(node, values, []))
        mask = node.call("expand_dims", mask, axis=node.rank(mask), num_newaxis=after)
        return node.call("where", mask, node.call("add", data, value) if accumulate else value, data)
    indices = _without_masks(node, data, indices)
    axes, given = _indexed(node, indices)
    stacked, first = _stacked(node, given), range(len(axes))
    new = range(node.rank(stacked) - 1)
    updates = views.expand(node, node.tensor(values), node.sizes(_index(node, data, indices)))
    updates = views.move_axes(node, updates, [_place(axes) + axis for axis in new], new)
    mode = "add" if accumulate else "update"
    result = node.call("scatter_nd", views.move_axes(node, data, axes, first), stacked, updates, mode=mode)
    return views.move_axes(node, result, first, axes)


@converts("scatter.src", "scatter.value")
def _scatter(node: Node, data: Expr, dim: int, indices: Expr, source: Operand, reduction: str = "update") -> Expr:
    updates = node.filling(source)
    if node.rank(updates):
        updates = node.call("slice_like", updates, indices)
    updates = views.expand(node, updates, node.sizes(indices))
    return node.call(
        "scatter_elements", node.tensor(data), indices, updates, axis=dim, reduction=reduction, index_mode=_FROM_START
    )


computes("scatter_add")(partial(_scatter, reduction="add"))


@computes("scatter.reduce", "scatter.value_reduce")
def _scatter_joining(node: Node, data: Expr, dim: int, indices: Expr, source: Operand, reduce: str) -> Expr:
    return _scatter(node, data, dim, indices, source, "add" if reduce == "add" else "mul")


def _neutral(node: Node, reduction: str) -> Operand:
    """The value that a reduction ignores."""
    low, high = (-math.inf, math.inf) if node.dtype in FLOATS else (DTYPES[node.dtype].min, DTYPES[node.dtype].max)
    return {"add": 0, "mul": 1, "max": low, "min": high}[reduction]


@computes("scatter_reduce")
def _scatter_reduce(
    node: Node, data: Expr, dim: int, indices: Expr, source: Expr, how: str, include_self: bool
) -> Expr:
    if node.dtype == "bool":
        how = "amin" if how in ("prod", "amin") else "amax"
        return _scatter_reduce(node.working_in("uint8"), data, dim, indices, source, how, include_self)
    reduction = _REDUCTIONS[how]
    start = data if include_self else _scatter(node, data, dim, indices, _neutral(node, reduction))
    result = _scatter(node, start, dim, indices, source, reduction)
    if how != "mean":
        return result
    counts = _scatter(node, build.full_like(node, result, include_self), dim, indices, 1, "add")
    return node.apply("divide" if node.dtype in FLOATS else "floor_divide", result, node.apply("maximum", counts, 1))


@computes("index_reduce")
def _index_reduce(node: Node, data: Expr, dim: int, indices: Expr, source: Expr, how: str, include_self: bool) -> Expr:
    spread = views.expand(node, build.along(node, indices, dim, node.rank(source)), node.sizes(source))
    return _scatter_reduce(node, data, dim, spread, source, how, include_self)


@computes("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(node: Node, table: Expr, indices: Expr, offsets: Expr, *settings: Operand) -> Expr:
    _, mode, _, weights, has_end, *padding = settings
    whole, length = partial(node.apply, dtype="int64"), node.size(indices, 0)
    offsets = checks.within(node, node.tensor(offsets, "int64"), "an offset", 0, *node.dims([length]))
    first = node.call("sum", indexing.sliced(node, offsets, 0, 0, 1))
    node.require(node.count("equal", first, 0), "the first offset must be 0")
    count = node.count("subtract", node.size(offsets, 0), int(has_end))
    bags = whole("subtract", node.call("searchsorted", offsets, node.positions(length), right=True, dtype="int64"), 1)
    if padding and padding[0] is not None and padding[0] >= 0:
        # These go to a spare bag.
        bags = node.call("where", whole("equal", indices, padding[0]), node.tensor(count, "int64"), bags)
    rows = _take(node, table, 0, indices)
    rows = rows if weights is None else multiply(node, rows, views.unsqueeze(node, weights, 1))
    zeros = views.expand(node, node.tensor(0), [node.count("add", count, 1), node.size(table, 1)])
    joined = _index_reduce(node, zeros, 0, bags, rows, ("sum", "mean", "amax")[mode], False)
    return indexing.sliced(node, joined, 0, 0, count)


def _put_slices(node: Node, data: Expr, dim: int, indices: Expr, source: Expr, *, accumulate: bool) -> Expr:
    """PyTorch's own decompositions of these would let an index count from the end."""
    bounds = node.tensor(0, "int64"), node.tensor(node.count("subtract", node.size(data, dim), 1), "int64")
    checked = node.call("ensure_range", node.tensor(views.flatten(node, indices), "int64"), *bounds, what="an index")
    return _index_put(node, data, [*[None] * node.axis(data, dim), checked], source, accumulate)


converts("index_copy")(partial(_put_slices, accumulate=False))


@converts("index_fill")
def _index_fill(node: Node, data: Expr, dim: int, indices: Expr, value: Operand) -> Expr:
    return _index_put(node, data, [*[None] * node.axis(data, dim), indices], node.filling(value), False)


@computes("index_add")
def _index_add(node: Node, data: Expr, dim: int, indices: Expr, source: Expr, alpha: Operand) -> Expr:
    return _put_slices(node, node.tensor(data), dim, indices, multiply(node, source, alpha), accumulate=True)
