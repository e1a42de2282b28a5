"""How a flow holds a recursive function. Its body is part of the one graph, so every rule applies inside it too.

None of these nodes is a `Call`, so no rule matches one, and none leaves the flow.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

from relay_ops.graph.nodes import Nested
from relay_ops.graph.values import public_type
from relay_ops.ir.expr import Call, Expr, Function, Let, Tuple, Var, post_order, rebuilt


class Region(Expr):
    """`value` is what it evaluates to."""

    value: Nested
    _children: tuple[Expr, ...]

    def __init__(self, value: Nested, children: Sequence[Expr], **fields: object) -> None:
        self._set(value=value, _children=tuple(children), **fields)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self._children

    def with_children(self, children: Sequence[Expr]) -> Region:
        new = copy.copy(self)
        new._set(_children=tuple(children))
        return new

    def in_relay(self, children: Sequence[Expr]) -> Expr:
        raise NotImplementedError


class Checked(Region):
    """Its second child, once the first has made its checks."""

    def in_relay(self, children: Sequence[Expr]) -> Expr:
        return Let(Var("checked"), children[0], children[1])


class Again(Region):
    """A call of the function `name` from within it. Its children are the arguments."""

    name: Var

    def in_relay(self, children: Sequence[Expr]) -> Expr:
        return Call(self.name, children)


class Loop(Region):
    """A function and its first call. Its children are a tuple of what it captures, the arguments, and the body."""

    name: Var
    params: Sequence[Var]

    def in_relay(self, children: Sequence[Expr]) -> Expr:
        captured, *arguments, body = children
        function = Function(self.params, body, public_type(self.value))
        return evaluated_before(captured.children, Let(self.name, function, Call(self.name, arguments)))


def evaluated_before(captured: Sequence[Expr], loop: Expr) -> Expr:
    """An expression that only a function's body used would belong to that body."""
    return Let(Var("captured"), Tuple(captured), loop) if captured else loop


def without_regions(root: Expr) -> Expr:
    new: dict[Expr, Expr] = {}
    for expr in post_order(root):
        children = [new[child] for child in expr.children]
        new[expr] = expr.in_relay(children) if isinstance(expr, Region) else rebuilt(expr, children)
    return new[root]
