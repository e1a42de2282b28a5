"""Removing what is computed twice, or for nothing. Neither needs types, and both keep lets and functions."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence

from relay_ops.graph.scopes import Scope, assign_scopes, operands
from relay_ops.ir.expr import Call, Constant, Expr, Function, GlobalVar, Let, Tuple, TupleGetItem, Var, post_order
from relay_ops.ir.operator import Operator
from relay_ops.transform.flow import name_of


def _rebuilt(expr: Expr, children: Sequence[Expr]) -> Expr:
    same = all(a is b for a, b in zip(children, expr.children, strict=True))
    return expr if same else expr.with_children(children)


def _key(expr: Expr, scope: Scope | None) -> Hashable:
    match expr:
        case Constant():
            return expr.data.shape, expr.data.dtype, hashlib.sha256(expr.data.data).digest()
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
            new[old] = _rebuilt(old, [new[old.value], old.var, new[old.body]])
        elif isinstance(old, Var) and old in bound and new.get(bound[old]) is not None and old.type_annotation is None:
            # Two lets of one value give one variable.
            new[old] = first.setdefault((scopes.get(old), Var, new[bound[old]]), old)
        else:
            expr = _rebuilt(old, [new[child] for child in old.children])
            skipped = skip is not None and isinstance(expr, Call) and skip(expr)
            new[old] = expr if skipped else first.setdefault(_key(expr, scopes.get(old)), expr)
    return new[root]


def without_dead_code(function: Function, inline_once: bool) -> Function:
    """`function` without the lets whose variables nothing needs, and the fields of tuples that nothing reads."""
    order = post_order(function)
    lets = {expr.var: expr for expr in order if isinstance(expr, Let)}

    def needs(expr: Expr) -> Sequence[Expr]:
        if isinstance(expr, Let):
            return [expr.var, expr.body] if name_of(expr.value) == "ensure_sizes" else [expr.body]
        if (field := _field(expr)) is not None:
            return [field]
        return [lets[expr].value] if isinstance(expr, Var) and expr in lets else expr.children

    live = post_order(function, children=needs)
    uses = dict.fromkeys(live, 0)
    for child in (child for expr in live for child in needs(expr)):
        uses[child] += 1
    inlined = {
        var
        for var, let in lets.items()
        if inline_once and uses.get(var) == 1 and var.type_annotation is None and name_of(let.value) != "ensure_sizes"
    }
    new: dict[Expr, Expr] = {}
    for old in (expr for expr in order if expr in uses):
        if isinstance(old, Let) and (old.var not in uses or old.var in inlined):
            new[old] = new[old.body]
        elif isinstance(old, Var) and old in inlined:
            new[old] = new[lets[old].value]
        elif (field := _field(old)) is not None:
            new[old] = new[field]
        else:
            new[old] = _rebuilt(old, [new[child] for child in old.children])
    result = new[function]
    assert isinstance(result, Function)
    return result


def _field(expr: Expr) -> Expr | None:
    if isinstance(expr, TupleGetItem) and isinstance(fields := expr.tuple_value, Tuple):
        return fields[expr.index] if 0 <= expr.index < len(fields) else None
    return None
