"""Sequences whose length is known only at run time, such as one that a loop appends to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.common.node import Node
from relay_ops.ir.expr import Constant, Expr, Tuple
from relay_ops.ir.types import Any, TensorType


class Ragged(Tuple):
    """The elements of all items in one vector, and a matrix with the shape of each. `item` holds for every one.

    A loop appends to both in place.
    """

    item: TensorType

    def __init__(self, fields: Iterable[Expr], item: TensorType) -> None:
        super().__init__(fields)
        self._set(item=item)


def like(sequence: Tuple, fields: Iterable[Expr]) -> Tuple:
    """A sequence of the same form, with other tensors."""
    return Ragged(fields, sequence.item) if isinstance(sequence, Ragged) else Tuple(fields)


def item_type(node: Node, *sequences: Tuple) -> TensorType | None:
    """What the items of these sequences have in common. None if there are none."""
    types: list[TensorType] = []
    for sequence in sequences:
        types += [sequence.item] if isinstance(sequence, Ragged) else map(node.type_of, sequence.fields)
    return reduce(_common, types) if types else None


def varying(node: Node, first: Tuple, second: Tuple) -> TensorType | None:
    """The type of an item of a sequence that is one or the other, unless its length is fixed."""
    is_fixed = len(first) == len(second) and not isinstance(first, Ragged) and not isinstance(second, Ragged)
    return None if is_fixed else item_type(node, first, second)


def _common(a: TensorType, b: TensorType) -> TensorType:
    if (a.rank, a.dtype) != (b.rank, b.dtype):
        raise ProgramError(f"a sequence whose length varies holds {a} and {b}; they must have one rank and dtype")
    return TensorType(
        [x if isinstance(x, int) and x == y else Any() for x, y in zip(a.shape, b.shape, strict=True)], a.dtype
    )


def as_ragged(node: Node, sequence: Tuple, item: TensorType) -> Ragged:
    if isinstance(sequence, Ragged):
        return Ragged(sequence.fields, item)
    if not sequence.fields:
        return Ragged([Constant(np.zeros(0, item.dtype)), Constant(np.zeros((0, item.rank), "int64"))], item)
    elements = [_flat(node, each) for each in sequence.fields]
    shapes = [node.call("expand_dims", build.shape_tensor(node, build.dims(node, x)), axis=0) for x in sequence.fields]
    return Ragged([_joined(node, elements), _joined(node, shapes)], item)


def loosened(node: Node, sequence: Expr, *others: Tuple) -> Ragged:
    """As a ragged one, which could hold the items of the `others` too."""
    if not isinstance(sequence, Tuple) or (item := item_type(node, sequence, *others)) is None:
        raise ProgramError("an input is a tensor or an empty sequence; it must be a sequence with some items")
    return as_ragged(node, sequence, item)


def _flat(node: Node, data: Expr) -> Expr:
    return build.reshape(node, data, [build.product(node, build.dims(node, data))])


def _joined(node: Node, parts: Sequence[Expr]) -> Expr:
    return parts[0] if len(parts) == 1 else node.call("concatenate", Tuple(parts), axis=0)


def length(node: Node, sequence: Ragged) -> Expr:
    """With shape (1,)."""
    return build.shape_tensor(node, build.dims(node, sequence[1])[:1])


def _place(node: Node, sequence: Ragged, position: Expr, *, may_be_end: bool = False) -> Expr:
    """A position that may count from the end, as one that counts from the start."""
    apply, count = partial(build.apply, node), length(node, sequence)
    place = build.reshape(node, build.cast(node, position, "int64"), [1])
    place = checks.within(node, place, "position", apply("negative", count), apply("subtract", count, not may_be_end))
    return apply("where", apply("less", place, 0), place + count, place)


def _between(node: Node, sequence: Ragged, first: build.Dim, stop: build.Dim) -> Ragged:
    def offset(place: build.Dim) -> Expr:
        before = build.span(node, sequence[1], 0, 0, place)
        return node.call("sum", node.call("prod", before, axis=[1]), keepdims=True)

    elements = build.span(node, sequence[0], 0, offset(first), offset(stop))
    return Ragged([elements, build.span(node, sequence[1], 0, first, stop)], sequence.item)


def chained(node: Node, *parts: Tuple) -> Ragged:
    item = item_type(node, *parts)
    assert item, "one of them is ragged, or has an item"
    columns = zip(*(as_ragged(node, part, item).fields for part in parts), strict=True)
    return Ragged([_joined(node, column) for column in columns], item)


def _shape_at(node: Node, sequence: Ragged, place: build.Dim) -> list[build.Dim]:
    row = node.call("sum", build.span(node, sequence[1], 0, place, build.total(node, place, 1)), axis=[0])
    return [dim if isinstance(dim, int) else build.item(node, row, n) for n, dim in enumerate(sequence.item.shape)]


def at(node: Node, sequence: Ragged, position: Expr) -> Expr:
    place = _place(node, sequence, position)
    elements = _between(node, sequence, place, build.total(node, place, 1))[0]
    return build.reshape(node, elements, _shape_at(node, sequence, place))


def inserted(node: Node, sequence: Ragged, data: Expr, position: Expr | None) -> Ragged:
    if position is None:
        return chained(node, sequence, Tuple([data]))
    place = _place(node, sequence, position, may_be_end=True)
    before, after = _between(node, sequence, 0, place), _between(node, sequence, place, length(node, sequence))
    return chained(node, before, Tuple([data]), after)


def erased(node: Node, sequence: Ragged, position: Expr) -> Ragged:
    place = _place(node, sequence, position)
    after = _between(node, sequence, build.total(node, place, 1), length(node, sequence))
    return chained(node, _between(node, sequence, 0, place), after)


def _sources(node: Node, sizes: Expr, outer: build.Dim, total: build.Dim) -> Expr:
    """Of parts with these `sizes` along an axis that lie one after another: where each run of their whole starts.

    A run is what follows that axis. The whole has `outer` times `total` of them.
    """
    ends, places = node.call("cumsum", sizes, axis=0), build.positions(node, total)
    part = node.call("searchsorted", ends, places, right=True, dtype="int64")
    size = node.call("take", sizes, part, axis=0)
    start = node.call("take", ends, part, axis=0) - size
    within = node.call("expand_dims", build.positions(node, outer), axis=1) * size + (places - start)
    return _flat(node, build.apply(node, "multiply", start, outer) + within)


def concatenated(node: Node, sequence: Ragged, axis: int, *, is_new: bool) -> Expr:
    """Along an axis that counts from the start."""
    apply, (elements, shapes), count = partial(build.apply, node), sequence.fields, length(node, sequence)
    shapes = checks.provided(node, shapes, apply("less", 0, count), "the sequence has {} items; it needs one", count)
    shape = _shape_at(node, Ragged([elements, shapes], sequence.item), 0)
    counts = Constant(np.array([is_new or other != axis for other in range(len(shape))], "int64"))
    differences = (shapes - build.shape_tensor(node, shape)) * counts
    spread = node.call("sum", node.call("abs", differences), keepdims=True)
    message = "the dims of its items differ by {} in all; they may differ only along the axis"
    elements = checks.provided(node, elements, apply("equal", spread, 0), message, spread)
    if is_new:
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
        return node.call("transpose", build.reshape(node, elements, [count, *shape]), axes=order)
    sizes = node.call("take", shapes, Constant(np.array(axis)), axis=1)
    total, outer = node.call("sum", sizes, keepdims=True), build.product(node, shape[:axis])
    if outer != 1:
        runs = build.reshape(
            node, elements, [build.product(node, [outer, total]), build.product(node, shape[axis + 1 :])]
        )
        elements = node.call("take", runs, _sources(node, sizes, outer, total), axis=0)
    return build.reshape(node, elements, [*shape[:axis], total, *shape[axis + 1 :]])


def split(node: Node, data: Expr, axis: int, given: Expr | None, *, keeps_axis: bool) -> Ragged:
    """Into parts of length 1, or of the `given` length or lengths."""
    apply, shape, found = partial(build.apply, node), build.dims(node, data), node.type_of(data)
    total, outer = shape[axis], build.product(node, shape[:axis])
    if given is None:
        part = [*shape[:axis], *[1] * keeps_axis, *shape[axis + 1 :]]
        elements = node.call("transpose", data, axes=[axis, *range(axis), *range(axis + 1, len(shape))])
        shapes = build.broadcast_to(node, build.shape_tensor(node, part), [total, len(part)])
        return Ragged(
            [_flat(node, elements), shapes], TensorType([d if isinstance(d, int) else Any() for d in part], found.dtype)
        )
    sizes = checks.within(node, build.cast(node, given, "int64"), "the length of a part", int(not node.rank(given)))
    whole = build.shape_tensor(node, [total])
    if not node.rank(given):
        size = build.reshape(node, sizes, [1])
        count = apply("floor_divide", apply("subtract", whole + size, 1), size)
        sizes = apply("minimum", whole - build.positions(node, count) * size, size)
    summed = node.call("sum", sizes, keepdims=True)
    sizes = checks.provided(node, sizes, apply("equal", summed, whole), "split adds up to {}, not to its axis", summed)
    if outer != 1:
        runs = build.reshape(node, data, [build.product(node, [outer, total]), build.product(node, shape[axis + 1 :])])
        data = node.call("take", runs, node.call("invert_permutation", _sources(node, sizes, outer, total)), axis=0)
    is_cut = Constant(np.arange(len(shape)) == axis)
    shapes = node.call("where", is_cut, node.call("expand_dims", sizes, axis=1), build.shape_tensor(node, shape))
    item = TensorType([Any() if n == axis else dim for n, dim in enumerate(found.shape)], found.dtype)
    return Ragged([_flat(node, data), shapes], item)
