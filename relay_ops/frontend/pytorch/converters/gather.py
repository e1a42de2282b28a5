"""Converters for the operators that read or write where a tensor of indices says.

An index outside its axis is refused. As in PyTorch, only some operators let one count from the end.
"""

from collections.abc import Sequence
from functools import partial, reduce

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.converters import views
from relay_ops.frontend.pytorch.converters.elementwise import multiply
from relay_ops.frontend.pytorch.node import Node, Operand, converts
from relay_ops.frontend.pytorch.precision import computes
from relay_ops.ir.expr import Expr, Tuple

# Relay's names for the two rules.
_FROM_EITHER_END, _FROM_START = "signed", "fast"


def _take(node: Node, data: Expr, dim: int, indices: Expr, mode: str = _FROM_START) -> Expr:
    return node.call("take", data, indices, axis=node.axis(data, dim), mode=mode)


@converts("take")
def _take_flat(node: Node, data: Expr, indices: Expr) -> Expr:
    return _take(node, views.flatten(node, data), 0, indices, _FROM_EITHER_END)


@converts("one_hot")
def _one_hot(node: Node, classes: Expr, count: Operand) -> Expr:
    node.require(node.count("less", 0, count), "num_classes must be given, or a size would depend on the data")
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


def _indexed(node: Node, indices: Sequence[Expr | None]) -> tuple[list[int], list[Expr]]:
    if any(_is_mask(node, index) for index in indices):
        raise ProgramError("it indexes with a mask, so a size would depend on the data; use torch.where")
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
    axes, given = _indexed(node, indices)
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
        after = node.rank(data) - len(before) - node.rank(mask)
        value = node.tensor(build.reshape(node, values, []))
        mask = node.call("expand_dims", mask, axis=node.rank(mask), num_newaxis=after)
        return node.call("where", mask, node.call("add", data, value) if accumulate else value, data)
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
