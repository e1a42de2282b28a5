"""Lists of axes, which later opsets take as inputs, so that they may come only at run time."""

from collections.abc import Sequence

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.node import Integers, Node
from relay_ops.ir.expr import Constant, Expr


def vector(items: Integers) -> Expr:
    return items if isinstance(items, Expr) else Constant(np.array(items, "int64"))


def known(node: Node, axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """The axes, counted from the start."""
    checked = tuple(node.axis(axis, rank) for axis in axes)
    if len(set(checked)) < len(checked):
        raise ProgramError(f"axes is {list(axes)}; it must name no axis twice")
    return checked


def _each(node: Node, axes: Integers, rank: int) -> list[Expr]:
    if isinstance(axes, Expr):
        checked: Expr = build.apply(node, "floor_mod", node.call("ensure_axes", axes, rank=rank), rank)
    else:
        checked = vector(known(node, axes, rank))
    return [build.item(node, checked, number) for number in range(node.length(axes))]


def spread(node: Node, axes: Integers, values: Integers, default: int, rank: int) -> Expr:
    """A vector with an item for every axis: its own of `values` if `axes` names it, else `default`."""
    result, positions = vector((default,) * rank), vector(tuple(range(rank)))
    for number, axis in enumerate(_each(node, axes, rank)):
        value = build.item(node, vector(values), number)
        result = node.call("where", node.call("equal", positions, axis), value, result)
    return result


def _named(node: Node, axes: Expr, rank: int) -> Expr:
    return spread(node, axes, (1,) * node.length(axes), 0, rank)


def conditions(node: Node, axes: Expr, rank: int) -> list[Expr]:
    """For each axis, a bool scalar that says whether `axes` names it."""
    named = build.cast(node, _named(node, axes, rank), "bool")
    return [build.reshape(node, build.item(node, named, axis), []) for axis in range(rank)]


def dims_at(node: Node, data: Expr, positions: Expr) -> Expr:
    """The dims of `data` at these positions, and 1 where there is none."""
    shape, result = node.call("shape_of", data, dtype="int64"), vector((1,) * node.length(positions))
    for axis in range(node.rank(data)):
        result = node.call("where", build.apply(node, "equal", positions, axis), build.item(node, shape, axis), result)
    return result


def _counted(node: Node, named: Expr, axis: int, positions: Expr) -> Expr:
    """1 at the positions from `axis` on if it is named, else 0."""
    reached = build.cast(node, build.apply(node, "less", axis - 1, positions), "int64")
    return node.call("multiply", reached, build.item(node, named, axis))


def squeeze(node: Node, data: Expr, axes: Integers) -> Expr:
    rank = node.rank(data)
    if not isinstance(axes, Expr):
        return node.call("squeeze", data, axis=known(node, axes, rank))
    named, sources = _named(node, axes, rank), vector(tuple(range(rank - node.length(axes))))
    for axis in range(rank):
        sources = node.call("add", sources, _counted(node, named, axis, sources))
    return node.call("dyn.reshape", data, dims_at(node, data, sources), allowzero=True)


def unsqueeze(node: Node, data: Expr, axes: Integers) -> Expr:
    rank = node.rank(data) + node.length(axes)
    if not isinstance(axes, Expr):
        for axis in sorted(known(node, axes, rank)):
            data = node.call("expand_dims", data, axis=axis)
        return data
    named = _named(node, axes, rank)
    sources = positions = vector(tuple(range(rank)))
    for axis in range(rank):
        sources = node.call("subtract", sources, _counted(node, named, axis, positions))
    sources = build.apply(node, "where", build.cast(node, named, "bool"), -1, sources)
    return node.call("dyn.reshape", data, dims_at(node, data, sources), allowzero=True)
