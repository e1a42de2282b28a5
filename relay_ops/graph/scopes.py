"""Which branch of which `if` each expression of a function's body belongs to."""

from __future__ import annotations

from dataclasses import dataclass

from relay_ops.ir.expr import Expr, Function, If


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


def _enclosing(a: Scope, b: Scope) -> Scope:
    if a.parent is None:  # as for an input that every branch of a long chain reads
        return a
    while a is not b:
        a, b = (a.parent or a, b) if a.depth >= b.depth else (a, b.parent or b)
    return a


def assign_scopes(order: list[Expr]) -> dict[Expr, Scope]:
    """The innermost scope that holds every use of each expression, given them in post-order."""
    scopes = {order[-1]: Scope()}
    for expr in reversed(order):
        scope = scopes[expr]
        uses = [(child, scope) for child in operands(expr)]
        if isinstance(expr, If):
            uses[1:] = [
                (branch, Scope(scope, expr, taken_when, scope.depth + 1))
                for branch, taken_when in ((expr.true_branch, True), (expr.false_branch, False))
            ]
        for child, used_in in uses:
            scopes[child] = _enclosing(scopes.get(child, used_in), used_in)
    return scopes
