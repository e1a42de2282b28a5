"""Removing what is computed for nothing. It needs no types, and keeps functions and the other lets."""

from collections import Counter
from collections.abc import Sequence

from relay_ops.ir.expr import Expr, Function, Let, Tuple, TupleGetItem, Var, post_order, rebuilt
from relay_ops.transform.flow import name_of


def without_dead_code(function: Function, inline_once: bool) -> Function:
    """`function` without the lets whose variables nothing needs, and the fields of tuples that nothing reads."""
    order = post_order(function)
    lets = {expr.var: expr for expr in order if isinstance(expr, Let)}

    def needs(expr: Expr) -> Sequence[Expr]:
        if isinstance(expr, Let):
            return [expr.var, expr.body] if _is_check(expr) else [expr.body]
        if (field := _field(expr)) is not None:
            return [field]
        return [lets[expr].value] if isinstance(expr, Var) and expr in lets else expr.children

    live = post_order(function, children=needs)
    uses = Counter([function, *(child for expr in live for child in needs(expr))])
    movable = [var for var, let in lets.items() if var.type_annotation is None and not _is_check(let)]
    inlined = {var for var in movable if inline_once and uses[var] == 1}
    new: dict[Expr, Expr] = {}
    for old in (expr for expr in order if expr in uses):
        if isinstance(old, Let) and (old.var not in uses or old.var in inlined):
            new[old] = new[old.body]
        elif isinstance(old, Var) and old in inlined:
            new[old] = new[lets[old].value]
        elif (field := _field(old)) is not None:
            new[old] = new[field]
        else:
            new[old] = rebuilt(old, [new[child] for child in old.children])
    result = new[function]
    assert isinstance(result, Function)
    return result


def _is_check(let: Let) -> bool:
    return name_of(let.value) == "ensure_sizes"


def _field(expr: Expr) -> Expr | None:
    if isinstance(expr, TupleGetItem) and isinstance(fields := expr.tuple_value, Tuple):
        return fields[expr.index] if 0 <= expr.index < len(fields) else None
    return None
