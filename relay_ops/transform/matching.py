"""Finding a pattern's matches in a user's expression, to rewrite them or to make functions of them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from relay_ops.dtypes import INTEGERS
from relay_ops.errors import ProgramError
from relay_ops.ir import dataflow_pattern as patterns
from relay_ops.ir.dataflow_pattern import DFPattern, NodeMap
from relay_ops.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    TupleGetItem,
    TupleWrapper,
    Var,
    binders,
    post_order,
    rebuilt,
)
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.ir.structural import structural_equal
from relay_ops.transform.infer_type import typed_expression, types_in

_MAX_ROUNDS = 100
_PARTITIONED = "PartitionedFromPattern"


class Subject:
    """The expression in which a pattern is sought: the context of each match. It works out only what it is asked."""

    regroups = True

    def __init__(self, root: Expr, module: IRModule | None = None) -> None:
        self._root, self._module = root, module

    @functools.cached_property
    def order(self) -> list[Expr]:
        return post_order(self._root)

    @functools.cached_property
    def users(self) -> dict[Expr, list[Expr]]:
        users: dict[Expr, list[Expr]] = defaultdict(list)
        for expr in self.order:
            for child in expr.children:
                users[child].append(expr)
        return users

    @functools.cached_property
    def _types(self) -> Callable[[Expr], Any]:
        try:
            return types_in(self._root, self._module)
        except ProgramError:  # The part that a pattern asks about may yet have a type.
            return lambda expr: None

    def type_of(self, expr: Any) -> Any:
        if not isinstance(expr, Expr):
            return None
        return expr._checked_type_ or self._types(expr) or types_in(expr, self._module)(expr)

    def holds_integers(self, expr: Expr) -> bool:
        """As far as is known."""
        return getattr(expr._checked_type_ or self._types(expr), "dtype", None) in INTEGERS

    @functools.cached_property
    def _positions(self) -> dict[Expr, int]:
        return {expr: position for position, expr in enumerate(self.order)}

    @functools.cached_property
    def _dominators(self) -> dict[Expr, Expr]:
        """For each node, the first at which all its uses meet."""
        nearest, positions = dict[Expr, Expr](), self._positions

        def meeting(a: Expr, b: Expr) -> Expr:
            while a != b:
                a, b = (nearest[a], b) if positions[a] < positions[b] else (a, nearest[b])
            return a

        for expr in reversed(self.order[:-1]):
            nearest[expr] = functools.reduce(meeting, self.users[expr])
        return nearest

    def dominates(self, later: Expr, earlier: Expr) -> bool:
        """Whether every way from `earlier` to the result leads through `later`."""
        while self._positions[earlier] < self._positions[later]:
            earlier = self._dominators[earlier]
        return earlier is later


@dataclass
class _Match:
    # The nodes that each part of the pattern has matched.
    nodes: dict[DFPattern, list[Any]]
    # What it takes from the rest of the graph, in the pattern's order.
    inputs: list[Expr]
    # Its own nodes, the root last.
    members: list[Expr]


def _matches(pattern: DFPattern, subject: Subject) -> dict[Expr, _Match]:
    """By their roots. None overlaps another, and one that is nearer to the result wins."""
    parts = post_order(pattern, children=lambda part: part._parts())  # type: ignore[arg-type, attr-defined]
    matches: dict[Expr, _Match] = {}
    taken: set[Expr] = set()
    for expr in reversed(subject.order):
        if expr in taken:
            continue
        if isinstance(expr, Function) and _PARTITIONED in expr.attrs:
            taken.update(post_order(expr))
        elif found := next(pattern._node_maps(expr, subject, {}), None):
            match = _extent(expr, found, parts)  # type: ignore[arg-type]
            own = [item for item in match.members if not isinstance(item, Constant | Function | GlobalVar)]
            if match.members and taken.isdisjoint(own) and _is_self_contained(own, expr, subject):
                matches[expr] = match
                taken.update(own)
    return matches


def _extent(root: Expr, found: NodeMap, parts: list[DFPattern]) -> _Match:
    nodes: dict[DFPattern, list[Any]] = defaultdict(list)
    for key, node in found.items():
        part = patterns.part_of(key)
        nodes[part].append(node)
        if isinstance(part, patterns.CallPattern) and part.op not in found:
            nodes[part.op] = [node.op]
    inside: set[Expr] = set()
    for part in parts:
        if isinstance(part, patterns.DominatorPattern):
            inside.update(nodes.get(part.parent, ()), nodes.get(part.path, ()))
        elif isinstance(part, patterns.FunctionPattern):
            inside.update(post_order(*nodes.get(part, ())))
        elif isinstance(part, patterns.LetPattern):
            inside.update(variable for let in nodes.get(part, ()) for variable in binders(let))
    taken = [item for part in parts for node in nodes.get(part, ()) for item in _left_open(part, node)]
    inputs = dict.fromkeys(e for e in taken if e not in inside and not isinstance(e, Operator | Function | GlobalVar))
    order = post_order(root, children=lambda e: () if e in inputs or isinstance(e, Function) else e.children)
    return _Match(dict(nodes), list(inputs), [expr for expr in order if expr not in inputs])


def _left_open(part: DFPattern, node: Any) -> Iterator[Any]:
    """What this part of a pattern lets in without describing it. A constant that it asks for stays inside."""
    match part:
        case patterns.CallPattern(args=args, takes_more=takes_more) if args is None or takes_more:
            yield from node.args[len(args or ()) :]
        case patterns.TuplePattern(fields=None):
            yield from node.fields
        case patterns.WildcardPattern(pattern=None) | patterns.VarPattern():
            yield node
        case patterns.ExprPattern() if not isinstance(node, Constant):
            yield node


def _is_self_contained(members: list[Expr], root: Expr, subject: Subject) -> bool:
    """Whether what it computes on the way is needed for nothing but its own result."""
    own = set(members)
    outsiders = (user for member in members if member is not root for user in subject.users[member] if user not in own)
    return all(subject.dominates(root, user) for user in outsiders)


def _checked(owner: str, pattern: object, expr: object) -> Expr:
    expr = expr.astuple() if isinstance(expr, TupleWrapper) else expr
    if not isinstance(pattern, DFPattern):
        raise ProgramError(f"{owner}: the pattern is {pattern!r}; make one with is_op, wildcard and their kin")
    if not isinstance(expr, Expr):
        raise ProgramError(f'{owner} takes an expression, such as module["main"], not a {type(expr).__name__}')
    return expr


def partition(
    pattern: DFPattern, expr: Expr, attrs: Mapping[str, Any] | None = None, check: Callable[[Expr], bool] | None = None
) -> Expr:
    """`expr`, with each match that `check` accepts as the call of a local function.

    That has `attrs`, and `PartitionedFromPattern`, which lists its operators.
    """
    return partitioned(pattern, Subject(_checked("partition", pattern, expr)), attrs or {}, check)


def partitioned(
    pattern: DFPattern, subject: Subject, attrs: Mapping[str, Any], check: Callable[[Expr], bool] | None
) -> Expr:
    matches = _matches(pattern, subject)
    numbers = {root: number for number, root in enumerate(matches)}
    new: dict[Expr, Expr] = {}
    for expr in subject.order:
        if expr in matches and not isinstance(expr, Function) and (check is None or check(expr)):
            function = _outlined(matches[expr], numbers[expr]).with_attrs(attrs)
            new[expr] = Call(function, [new[item] for item in matches[expr].inputs], span=expr.span)
        else:
            new[expr] = rebuilt(expr, [new[child] for child in expr.children])
    return new[subject.order[-1]]


def _outlined(match: _Match, number: int) -> Function:
    params = [Var(f"FunctionVar_{number}_{index}") for index in range(len(match.inputs))]
    local: dict[Expr, Expr] = dict(zip(match.inputs, params, strict=True))
    for member in match.members:
        is_opaque = isinstance(member, Function)
        local[member] = member if is_opaque else member.with_children([local[child] for child in member.children])
    body = local[match.members[-1]]
    return Function(params, body, attrs={_PARTITIONED: "".join(map(_word, post_order(body)))})


def _word(expr: Expr) -> str:
    """A node's part in the name that Relay gives to a partition."""
    match expr:
        case Call(op=Operator() as op):
            return f"{op.name}_"
        case TupleGetItem():
            return f"TupleGetItem{expr.index}_"
        case Function():
            return "Function"
    return "" if isinstance(expr, Var | GlobalVar | Constant) else f"{type(expr).__name__}_"


class DFPatternCallback:
    """A rewrite. A subclass sets `self.pattern`, and defines `callback`.

    Args:
        require_type: Whether `pre` must have its `checked_type`.
        rewrite_once: Whether to stop after the first round that changes something.
    """

    pattern: Any = None
    require_type = rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def callback(self, pre: Expr, post: Expr, node_map: Mapping[DFPattern, list[Expr]]) -> Expr:
        """What replaces a match: `pre` as it was, or `post` with its inputs rewritten.

        `node_map[part][0]` is the rewritten node that a part of the pattern has matched.
        """
        raise NotImplementedError(f"{type(self).__name__} has no method callback")

    def rewrite(self, expr: Expr) -> Expr:
        """As the function `rewrite`, with this callback alone."""
        return rewrite(self, expr)


def rewrite(
    callbacks: DFPatternCallback | Iterable[DFPatternCallback], expr: Expr, mod: IRModule | None = None
) -> Expr:
    """Apply each callback to all its matches, round after round until nothing changes, or fail after 100 rounds.

    `mod` holds the global functions that `expr` calls, for their types.
    """
    active = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in active:
        expr = _checked(f"rewrite with {type(callback).__name__}", getattr(callback, "pattern", None), expr)
    for _ in range(_MAX_ROUNDS):
        first, changing = None, []
        for callback in list(active):
            before = typed_expression(expr, mod) if callback.require_type else expr
            first = before if first is None else first
            expr = _rewritten(callback, Subject(before, mod))
            if not _is_same(before, expr):
                changing.append(type(callback).__name__)
                if callback.rewrite_once:
                    active.remove(callback)
        if not changing or _is_same(first, expr):
            return expr
    advice = "a callback's result must not match again, unless it has rewrite_once=True"
    raise ProgramError(f"rewrite: {', '.join(changing)} still changes the graph after {_MAX_ROUNDS} rounds; {advice}")


def _is_same(before: Expr | None, after: Expr) -> bool:
    return before is after or structural_equal(before, after)


def _rewritten(callback: DFPatternCallback, subject: Subject) -> Expr:
    matches = _matches(callback.pattern, subject)
    new: dict[Expr, Expr] = {}
    for expr in subject.order:
        new[expr] = rebuilt(expr, [new[child] for child in expr.children])
        if expr in matches:
            nodes = {part: [new.get(node, node) for node in found] for part, found in matches[expr].nodes.items()}
            result: object = callback.callback(expr, new[expr], nodes)
            result = result.astuple() if isinstance(result, TupleWrapper) else result
            if not isinstance(result, Expr):
                owner = type(callback).__name__
                raise ProgramError(f"{owner}.callback returned {result!r}; return an expression, or post to decline")
            new[expr] = result
    return new[subject.order[-1]]
