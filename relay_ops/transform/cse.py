"""Common subexpression elimination. It needs no types, and keeps lets and functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from relay_ops.graph.scopes import Scope, assign_scopes, operands
from relay_ops.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    post_order,
    rebuilt,
)
from relay_ops.ir.operator import Operator


def _key(expr: Expr, scope: Scope | None) -> Hashable:
    match expr:
        case Constant():
            return expr.checked_type, expr.digest
        # The repr tells 0.0 from -0.0.
        case Call(op=Operator() as op):
            return scope, op, repr(expr.attrs), expr.args
        case Call() | Tuple():
            return scope, type(expr).__name__, expr.children
        case TupleGetItem():
            return scope, expr.index, expr.children
        case GlobalVar():
            return expr.name_hint
    return expr


def without_duplicates(root: Expr, skip: Callable[[Expr], bool] | None = None) -> Expr:
    """`root`, with equal expressions as one. Those in different branches stay apart: one would be checked in both."""
    order = post_order(root)
    scopes: dict[Expr, Scope] = {}
    for body in [*(expr.body for expr in order if isinstance(expr, Function)), root]:
        scopes |= assign_scopes(post_order(body, children=operands))
    bound = {expr.var: expr.value for expr in order if isinstance(expr, Let)}
    new: dict[Expr, Expr] = {}
    first: dict[Hashable, Expr] = {}
    for old in order:
        if isinstance(old, Let):
            new[old] = rebuilt(old, [new[old.value], old.var, new[old.body]])
        elif isinstance(old, Var) and old in bound and new.get(bound[old]) is not None and old.type_annotation is None:
            # Two lets of one value give one variable.
            new[old] = first.setdefault((scopes.get(old), Var, new[bound[old]]), old)
        else:
            expr = rebuilt(old, [new[child] for child in old.children])
            skipped = skip is not None and isinstance(expr, Call) and skip(expr)
            new[old] = expr if skipped else first.setdefault(_key(expr, scopes.get(old)), expr)
    return new[root]
