"""Patterns over expressions, with the names of Relay's `dataflow_pattern`.

A pattern that occurs twice in a larger one matches the same node in both places.

>>> import relay_ops as relay
>>> x, y, base = relay.var("x"), relay.var("y"), wildcard()
>>> (base * base).match(x * x), (base * base).match(x * y)
(True, False)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

from relay_ops.ir import operator
from relay_ops.ir.expr import Call, Constant, Expr, Tuple
from relay_ops.ir.operator import Operator

# The node that each part of a pattern has matched.
NodeMap: TypeAlias = Mapping["DFPattern", Expr]
# Takes the context of the match, whose `type_of` gives the type of a tensor, and a node.
Condition: TypeAlias = Callable[[Any, Any], object]

_COMMUTATIVE = ("add", "multiply")


class DFPattern:
    name = ""

    def _ways(self, expr: Expr, context: Any, found: NodeMap) -> Iterator[NodeMap]:
        """Each way in which its parts fit `expr`, added to what is already `found`."""
        raise NotImplementedError

    def may_call(self, op: Operator) -> bool:
        """Whether its root could be a call of `op`."""
        raise NotImplementedError

    def node_maps(self, expr: Expr, context: Any, found: NodeMap) -> Iterator[NodeMap]:
        if self not in found:
            for way in self._ways(expr, context, found):
                yield {**way, self: expr}
        elif found[self] is expr:
            yield found

    def captures(self, expr: Expr, context: Any = None) -> Iterator[dict[str, Any]]:
        """The nodes of its named parts, for each way in which it matches."""
        for found in self.node_maps(expr, context, {}):
            yield {part.name: node for part, node in found.items() if part.name}

    def match(self, expr: Expr, context: Any = None) -> bool:
        return any(self.node_maps(expr, context, {}))

    def named(self, name: str) -> DFPattern:
        """A rule gets the node that this matches as the argument `name`."""
        return _Qualified(self, name=name)

    def where(self, condition: Condition) -> DFPattern:
        return _Qualified(self, condition)

    def has_attr(self, attrs: Mapping[str, object]) -> DFPattern:
        return self.where(lambda _, call: isinstance(call, Call) and attrs.items() <= call.attrs.items())

    def has_dtype(self, *dtypes: str) -> DFPattern:
        return self.where(lambda context, expr: context.type_of(expr).dtype in dtypes)

    def has_rank(self, rank: int) -> DFPattern:
        return self.where(lambda context, expr: context.type_of(expr).rank == rank)

    def optional(self, around: Callable[[DFPattern], DFPattern]) -> DFPattern:
        """This pattern, with or without what `around` puts around it."""
        return around(self) | self

    def __or__(self, other: DFPattern) -> DFPattern:
        return _Either(self, other)

    def __add__(self, other: DFPattern) -> DFPattern:
        return is_op("add")(self, other)

    def __sub__(self, other: DFPattern) -> DFPattern:
        return is_op("subtract")(self, other)

    def __mul__(self, other: DFPattern) -> DFPattern:
        return is_op("multiply")(self, other)

    def __truediv__(self, other: DFPattern) -> DFPattern:
        return is_op("divide")(self, other)


@dataclass(eq=False)
class _OfKind(DFPattern):
    kind: type[Expr]
    name: str

    def _ways(self, expr: Expr, context: Any, found: NodeMap) -> Iterator[NodeMap]:
        if isinstance(expr, self.kind):
            yield found

    def may_call(self, op: Operator) -> bool:
        return self.kind is Expr


@dataclass(eq=False)
class _Qualified(DFPattern):
    inner: DFPattern
    condition: Condition | None = None
    name: str = ""

    def _ways(self, expr: Expr, context: Any, found: NodeMap) -> Iterator[NodeMap]:
        for way in self.inner.node_maps(expr, context, found):
            if self.condition is None or self.condition(context, expr):
                yield way

    def may_call(self, op: Operator) -> bool:
        return self.inner.may_call(op)


@dataclass(eq=False)
class _Either(DFPattern):
    first: DFPattern
    second: DFPattern

    def _ways(self, expr: Expr, context: Any, found: NodeMap) -> Iterator[NodeMap]:
        yield from self.first.node_maps(expr, context, found)
        yield from self.second.node_maps(expr, context, found)

    def may_call(self, op: Operator) -> bool:
        return self.first.may_call(op) or self.second.may_call(op)


@dataclass(eq=False)
class _Called(DFPattern):
    accepts: Callable[[Operator], bool]
    args: Sequence[DFPattern]
    takes_more: bool

    def _ways(self, expr: Expr, context: Any, found: NodeMap) -> Iterator[NodeMap]:
        if not isinstance(expr, Call) or not isinstance(expr.op, Operator) or not self.may_call(expr.op):
            return
        yield from _pairwise(self.args, expr.args, context, found)
        if self.args and expr.op.name in _COMMUTATIVE and expr.args[0] is not expr.args[1]:
            yield from _pairwise(self.args, expr.args[::-1], context, found)

    def may_call(self, op: Operator) -> bool:
        spare = len(op.arguments) - len(self.args)
        return (spare >= 0 if self.takes_more else spare == 0) and self.accepts(op)


def _pairwise(patterns: Sequence[DFPattern], exprs: Sequence[Expr], context: Any, found: NodeMap) -> Iterator[NodeMap]:
    if not patterns:
        yield found
        return
    for way in patterns[0].node_maps(exprs[0], context, found):
        yield from _pairwise(patterns[1:], exprs[1:], context, way)


@dataclass(frozen=True)
class OpPattern:
    """Some operators. Call it with a pattern for each argument, of which a last `...` stands for all the rest."""

    accepts: Callable[[Operator], bool]

    def __call__(self, *args: DFPattern | EllipsisType) -> DFPattern:
        listed = [arg for arg in args if isinstance(arg, DFPattern)]
        return _Called(self.accepts, listed, takes_more=len(listed) < len(args))


def is_op(*names: str) -> OpPattern:
    """Any of these operators. The arguments of `add` and `multiply` match in either order."""
    return OpPattern(frozenset(map(operator.get, names)).__contains__)


def is_op_that(test: Callable[[Operator], bool]) -> OpPattern:
    """Any built-in operator whose record passes `test`. A rule can know nothing of a user's."""
    return OpPattern(lambda op: op.built_in and test(op))


def wildcard(name: str = "") -> DFPattern:
    return _OfKind(Expr, name)


def is_constant(name: str = "") -> DFPattern:
    return _OfKind(Constant, name)


def is_tuple(*, name: str = "") -> DFPattern:
    """A tuple that is written out, with any fields."""
    return _OfKind(Tuple, name)
