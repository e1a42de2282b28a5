"""Which branch of which `if` each expression of a function's body belongs to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from relay_ops.ir.expr import Expr, Function, If, Let, post_order


@dataclass(frozen=True, eq=False)
class Scope:
    """One branch of `owner`, or the whole body when there is no parent."""

    parent: Scope | None = None
    owner: If | None = None
    taken_when: bool = True
    depth: int = 0


def operands(expr: Expr) -> tuple[Expr, ...]:
    """What is evaluated before `expr`. A function's body waits until the function is called."""
    return () if isinstance(expr, Function) else expr.children


def evaluation_order(root: Expr, done: Container[Expr]) -> tuple[list[Expr], dict[Expr, Scope]]:
    """The expressions under `root`, down to those that are `done`, with their scopes.

    What a recursive function shares with the code around it, or with another, comes before it, and so is computed once.
    """
    shared: dict[Expr, tuple[Expr, ...]] = {}

    def needs(expr: Expr) -> tuple[Expr, ...]:
        return shared.get(expr) or operands(expr)

    while True:
        order = post_order(root, children=lambda expr: () if expr in done else needs(expr))
        lets = [expr for expr in order if isinstance(expr, Let) and isinstance(expr.value, Function)]
        found = _shared([let for let in lets if let not in done], set(order), done) if lets else {}
        if found == shared:
            return order, assign_scopes(order, needs)
        shared = found


def _shared(lets: Sequence[Let], outer: set[Expr], done: Container[Expr]) -> dict[Expr, tuple[Expr, ...]]:
    def inside(let: Let, is_outside: Callable[[Expr], bool]) -> list[Expr]:
        return post_order(*let.value.children, children=lambda e: () if e in done or is_outside(e) else e.children)

    bodies = {let: inside(let, outer.__contains__) for let in lets}
    uses = Counter(expr for let, body in bodies.items() if let.var in body for expr in body)

    def is_shared(expr: Expr) -> bool:
        return bool(expr.children) and (expr in outer or uses[expr] > 1) and expr not in done

    recursive = [let for let, body in bodies.items() if let.var in body]
    found = {let.value: tuple(filter(is_shared, inside(let, is_shared))) for let in recursive}
    return {function: exprs for function, exprs in found.items() if exprs}


def _enclosing(a: Scope, b: Scope) -> Scope:
    if a.parent is None:  # as for an input that every branch of a long chain reads
        return a
    while a is not b:
        a, b = (a.parent or a, b) if a.depth >= b.depth else (a, b.parent or b)
    return a


def assign_scopes(order: list[Expr], needs: Callable[[Expr], Sequence[Expr]] = operands) -> dict[Expr, Scope]:
    """The innermost scope that holds every use of each expression, given them in post-order."""
    scopes = {order[-1]: Scope()}
    for expr in reversed(order):
        scope = scopes[expr]
        uses = [(child, scope) for child in needs(expr)]
        if isinstance(expr, If):
            uses[1:] = [
                (branch, Scope(scope, expr, taken_when, scope.depth + 1))
                for branch, taken_when in ((expr.true_branch, True), (expr.false_branch, False))
            ]
        for child, used_in in uses:
            scopes[child] = _enclosing(scopes.get(child, used_in), used_in)
    return scopes
