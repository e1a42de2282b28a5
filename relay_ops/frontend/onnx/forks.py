"""An `If` whose branches differ in rank, which PyTorch writes for the `squeeze` of a free dim.

A tensor has one rank. So the rest of the graph is converted once for each branch, and joined where ranks agree again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.onnx import ragged
from relay_ops.frontend.onnx.converters.sequences import NOTHING
from relay_ops.frontend.onnx.node import Node
from relay_ops.ir.expr import Expr, If, Let, Tuple, TupleGetItem, Var


@dataclass(frozen=True)
class Fork:
    """The outputs of a node or a graph if `condition` holds, and if it does not."""

    node: Node
    condition: Expr
    sides: tuple[Outputs, Outputs]


# Or else why there are none.
Outputs: TypeAlias = Sequence[Expr] | Fork | ProgramError
# The value of each condition on the way to some outputs.
Route: TypeAlias = tuple[tuple[Expr, bool], ...]


def chosen(node: Node, condition: Expr, first: Outputs, second: Outputs) -> Outputs:
    """One list of outputs if their ranks allow it, or if only one side can be imported."""
    if isinstance(first, ProgramError):
        return first if isinstance(second, ProgramError) else _provided(node, condition, False, second, str(first))
    if isinstance(second, ProgramError):
        return _provided(node, condition, True, first, str(second))
    if isinstance(first, Fork) or isinstance(second, Fork):
        return Fork(node, condition, (first, second))
    first, second = zip(*map(partial(_alike, node), first, second), strict=True) if first else ((), ())
    if _ranks(node, first) != _ranks(node, second):
        return Fork(node, condition, (first, second))
    return _fields(If(condition, Tuple(first), Tuple(second)), first)


def continued(outputs: Outputs, rest: Callable[[Sequence[Expr], Route], Outputs], route: Route = ()) -> Outputs:
    """What `rest` makes of each side."""
    if not isinstance(outputs, Fork):
        return outputs if isinstance(outputs, ProgramError) else rest(outputs, route)
    sides = zip(outputs.sides, (True, False), strict=True)
    first, second = (continued(side, rest, (*route, (outputs.condition, holds))) for side, holds in sides)
    return chosen(outputs.node, outputs.condition, first, second)


def settled(outputs: Outputs, declared: Sequence[int | None]) -> Sequence[Expr]:
    """Those with the `declared` ranks, or else with those of the first side. A call that takes another is refused."""
    if isinstance(outputs, ProgramError):
        raise outputs
    if not isinstance(outputs, Fork):
        return outputs
    node = outputs.node
    found = [_ranks(node, side) for side in _leaves(outputs)]
    wanted = max(found, key=lambda ranks: sum(ours == theirs for ours, theirs in zip(ranks, declared, strict=False)))

    def kept(side: Sequence[Expr], _: Route) -> Outputs:
        if (ranks := _ranks(node, side)) == wanted:
            return side
        return ProgramError(
            f"the outputs would have ranks {ranks}, but were imported with {wanted}. "
            "PyTorch writes this for the squeeze of a free dim: fix that dim with shapes= or --shape"
        )

    return settled(continued(outputs, kept), declared)


def _leaves(outputs: Outputs) -> Iterator[Sequence[Expr]]:
    if isinstance(outputs, Fork):
        yield from (leaf for side in outputs.sides for leaf in _leaves(side))
    elif not isinstance(outputs, ProgramError):
        yield outputs


def _alike(node: Node, first: Expr, second: Expr) -> tuple[Expr, Expr]:
    """Sequences of two lengths join as one whose length varies."""
    if not (isinstance(first, Tuple) and isinstance(second, Tuple)) or NOTHING in (first, second):
        return first, second
    item = ragged.varying(node, first, second)
    return (ragged.as_ragged(node, first, item), ragged.as_ragged(node, second, item)) if item else (first, second)


def _ranks(node: Node, outputs: Sequence[Expr]) -> list[object]:
    return [_ranks(node, item.fields) if isinstance(item, Tuple) else node.rank(item) for item in outputs]


def _fields(whole: Expr, like: Sequence[Expr]) -> list[Expr]:
    """A sequence stays a `Tuple`, so that its length is known."""
    fields = [TupleGetItem(whole, number) for number in range(len(like))]
    return [
        ragged.like(y, _fields(x, y.fields)) if isinstance(y, Tuple) else x for x, y in zip(fields, like, strict=True)
    ]


def _provided(node: Node, condition: Expr, holds: bool, outputs: Outputs, reason: str) -> Outputs:
    test = condition if holds else node.call("logical_not", condition)
    message = f"its condition is {{}}, and on that branch {reason}"
    check = checks.provided(node, test, test, message, build.cast(node, condition, "int64"))

    def checked(item: Expr) -> Expr:
        if isinstance(item, Tuple):
            return ragged.like(item, map(checked, item.fields))
        # It goes first, or the other branch's own checks would refuse the call, and not say why.
        return Let(Var("checked"), check, item)

    if isinstance(outputs, Fork):
        first, second = (_provided(node, condition, holds, side, reason) for side in outputs.sides)
        return replace(outputs, sides=(first, second))
    return outputs if isinstance(outputs, ProgramError) else list(map(checked, outputs))
