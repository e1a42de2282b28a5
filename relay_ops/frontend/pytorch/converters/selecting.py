"""Converters for the operators that search a tensor's elements. The size of most results depends on what they find."""

from functools import partial

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.pytorch.converters import image, indexing, views
from relay_ops.frontend.pytorch.node import Node, Operand, converts, is_fixed
from relay_ops.frontend.pytorch.precision import common_dtype
from relay_ops.ir.expr import Expr

# Rows are sorted by one column after another.
_MAX_SORTED_COLUMNS = 256


@converts("nonzero", "argwhere")
def _nonzero(node: Node, data: Expr) -> Expr:
    if not node.rank(data):
        return indexing.sliced(node, _nonzero(node, views.flatten(node, data)), 1, 0, 0)
    return node.call("cast", node.call("argwhere", data), dtype="int64")


@converts("nonzero_numpy", "where.default")
def coordinates(node: Node, data: Expr) -> list[Expr]:
    """On each axis, where the elements that are not zero lie."""
    rows = _nonzero(node, data if node.rank(data) else views.flatten(node, data))
    return [node.call("take", rows, node.tensor(axis, "int64"), axis=1) for axis in range(node.size(rows, 1))]


@converts("nonzero_static")
def _nonzero_static(node: Node, data: Expr, size: Operand, fill_value: int) -> Expr:
    rows = indexing.sliced(node, _nonzero(node, data), 0, 0, size)
    padded = image.pad(node, rows, [0, 0, 0, node.count("subtract", size, node.size(rows, 0))], "constant", fill_value)
    return views.reshape(node, padded, [size, node.rank(data)])


def _picked(node: Node, data: Expr, places: Expr, axis: int = 0) -> Expr:
    """For places that are known to lie on the axis."""
    return node.call("take", data, places, axis=axis, mode="clip")


def _flat_together(node: Node, data: Expr, mask: Expr) -> tuple[list[Operand], Expr, Expr]:
    sizes = node.sizes(node.call("where", mask, data, data))
    data, mask = (views.flatten(node, views.expand(node, item, sizes)) for item in (data, mask))
    return sizes, data, mask


@converts("masked_select")
def _masked_select(node: Node, data: Expr, mask: Expr) -> Expr:
    _, data, mask = _flat_together(node, data, mask)
    return _picked(node, data, coordinates(node, mask)[0])


@converts("masked_scatter")
def _masked_scatter(node: Node, data: Expr, mask: Expr, source: Expr) -> Expr:
    sizes, data, mask = _flat_together(node, data, mask)
    ones, source = node.tensor(mask, "int64"), views.flatten(node, source)
    is_enough = node.count("less_equal", node.call("sum", ones), node.size(source, 0))
    node.require(is_enough, "the source has fewer elements than the mask picks")
    places = node.call("cumsum", ones, axis=0, exclusive=True)
    values = _picked(node, image.pad(node, source, [0, 1], "constant"), places)
    return views.reshape(node, node.call("where", mask, values, data), sizes)


def _runs(node: Node, data: Expr, axis: int) -> list[Expr]:
    """The first of each run of equal slices, the number of the run that each slice is in, and the runs' lengths."""
    whole, length = partial(node.apply, dtype="int64"), node.size(data, axis)
    places, rows = node.positions(length), views.move_axes(node, data, axis, 0)
    rows = node.tensor(rows, "uint8") if node.dtype_of(rows) == "bool" else rows
    differs: Expr = node.call("not_equal", rows, _picked(node, rows, whole("subtract", places, 1)))
    if node.rank(rows) > 1:
        differs = node.call("any", differs, axis=list(range(1, node.rank(rows))))
    is_first = node.call("logical_or", whole("equal", places, 0), differs)
    [starts] = coordinates(node, is_first)
    ends = views.concatenate(node.working_in("int64"), [starts, node.vector([length])], 0)
    numbers = whole("subtract", node.call("cumsum", node.tensor(is_first, "int64"), axis=0), 1)
    ends = _picked(node, ends, whole("add", node.positions(node.size(starts, 0)), 1))
    return [_picked(node, data, starts, axis), numbers, whole("subtract", ends, starts)]


def _order_of_slices(node: Node, data: Expr, axis: int) -> Expr:
    rows = views.flatten(node, views.unsqueeze(node, views.move_axes(node, data, axis, 0), -1), 1)
    length, columns = node.sizes(rows)
    if not is_fixed(columns) or columns > _MAX_SORTED_COLUMNS:
        raise ProgramError(f"each slice must have a fixed number of elements, at most {_MAX_SORTED_COLUMNS}")
    rows, order = node.tensor(rows, "uint8") if node.dtype_of(rows) == "bool" else rows, node.positions(length)
    for column in reversed(range(columns)):
        keys = _picked(node, _picked(node, rows, node.tensor(column, "int64"), 1), order)
        order = _picked(node, order, node.call("argsort", keys, dtype="int64"))
    return order


def _distinct(node: Node, data: Expr, dim: int | None, *, sort: bool) -> list[Expr]:
    """The values, which of them each element is, and how often each occurs."""
    slices, axis = (views.flatten(node, data), 0) if dim is None else (data, node.axis(data, dim))
    if sort:
        order = _order_of_slices(node, slices, axis)
        values, numbers, counts = _runs(node, _picked(node, slices, order, axis), axis)
        numbers = node.call("scatter_elements", numbers, order, numbers, index_mode="clip")
    else:
        values, numbers, counts = _runs(node, slices, axis)
    return [values, views.reshape(node, numbers, node.sizes(data)) if dim is None else numbers, counts]


@converts("_unique2", "_unique")
def _unique(node: Node, data: Expr, *wanted: bool) -> list[Expr]:
    """On a CPU, PyTorch sorts them whether or not it is asked to."""
    return _distinct(node, data, None, sort=True)


@converts("unique_dim")
def _unique_slices(node: Node, data: Expr, dim: int, *wanted: bool) -> list[Expr]:
    return _distinct(node, data, dim, sort=True)


@converts("unique_consecutive")
def _unique_consecutive(node: Node, data: Expr, with_inverse: bool, with_counts: bool, dim: int | None) -> list[Expr]:
    return _distinct(node, data, dim, sort=False)


@converts("repeat_interleave.Tensor")
def _repeated_places(node: Node, repeats: Expr, output_size: Operand) -> Expr:
    repeats = checks.within(node, node.tensor(repeats, "int64"), "a number of repeats", 0)
    total: Operand = node.call("sum", repeats)
    if output_size is not None:
        node.require(node.count("equal", total, output_size), "output_size is not the sum of the repeats")
        total = output_size
    ends = node.call("cumsum", repeats, axis=0)
    return node.call("searchsorted", ends, node.positions(total), right=True, dtype="int64")


@converts("repeat_interleave.self_Tensor")
def _repeat_each(node: Node, data: Expr, repeats: Expr, dim: int | None, output_size: Operand) -> Expr:
    data, axis = (views.flatten(node, data), 0) if dim is None else (data, node.axis(data, dim))
    repeats = views.expand(node, repeats, [node.size(data, axis)])
    return _picked(node, data, _repeated_places(node, repeats, output_size), axis)


def _class_count(node: Node, classes: Expr) -> Operand:
    """One more than the greatest of some integers, or 0 if there are none."""
    following = node.apply("add", views.flatten(node, classes), 1, dtype="int64")
    return node.call("max", image.pad(node.working_in("int64"), following, [0, 1], "constant"))


@converts("bincount")
def _bincount(node: Node, classes: Expr, weights: Expr | None, least: Operand) -> Expr:
    classes = checks.within(node, node.tensor(classes, "int64"), "an element", 0)
    zeros = views.expand(node, node.tensor(0), [node.count("maximum", _class_count(node, classes), least)])
    updates = build.full_like(node, node.tensor(classes), 1) if weights is None else node.tensor(weights)
    return node.call("scatter_elements", zeros, classes, updates, reduction="add", index_mode="clip")


@converts("searchsorted")
def _search(
    node: Node, sequence: Expr, values: Operand, out_int32: bool, right: bool, side: str | None, sorter: Expr | None
) -> Expr:
    if sorter is not None:
        sequence = node.call("gather", sequence, sorter, axis=-1, index_mode="fast")
    operands = (node.tensor(item, common_dtype(node)) for item in (sequence, values))
    return node.call("searchsorted", *operands, right=right or side == "right", dtype=node.dtype)


@converts("bucketize")
def _bucketize(node: Node, values: Operand, boundaries: Expr, out_int32: bool, right: bool) -> Expr:
    return _search(node, boundaries, values, out_int32, right, None, None)
