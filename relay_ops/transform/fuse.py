"""Writing each group of operators that share a kernel as a call of a local function."""

from __future__ import annotations

from collections.abc import Sequence

from relay_ops.graph.elaborate import public_type
from relay_ops.graph.nodes import Tensor, flatten
from relay_ops.ir.expr import Call, Constant, Expr, Function, Tuple, Var, post_order
from relay_ops.plan.fusion import fuse
from relay_ops.transform.flow import Flow, name_of


def fused(flow: Flow, *, apart: bool) -> Expr:
    """The root of a flow that no rule has rewritten. With `apart`, every operator is a group of its own."""
    order = post_order(flow.root)
    calls = {flow.tensor(expr): expr for expr in order if isinstance(expr, Call) and name_of(expr) != "ensure_sizes"}
    kept = set(calls) if apart else {tensor for expr in order for tensor in _needed_whole(flow, expr)}
    groups = {calls[group[-1]]: [calls[tensor] for tensor in group] for group in fuse(list(calls), kept)}
    new: dict[Expr, Expr] = {}
    for expr in order:
        if expr in groups:
            function, arguments = _outlined(flow, groups[expr])
            new[expr] = Call(function, [new[argument] for argument in arguments])
        else:
            new[expr] = expr.with_children([new[child] for child in expr.children])
    return new[flow.root]


def _needed_whole(flow: Flow, expr: Expr) -> set[Tensor]:
    """The tensors that `expr` takes other than as a kernel's data, as `shape_of` and `if` do, and results."""
    if isinstance(expr, Tuple) and expr is not flow.root:
        return set()
    taken = {tensor for child in expr.children for tensor in flatten(flow.tensor(child))}
    if isinstance(expr, Call) and name_of(expr) != "ensure_sizes":
        return taken.difference(flatten(flow.tensor(expr).node.inputs))
    return taken


def _outlined(flow: Flow, members: Sequence[Call]) -> tuple[Function, list[Expr]]:
    """The function that computes the last of `members`, and its arguments. Scalar constants stay inside."""
    params: dict[Expr, Var] = {}
    inside: dict[Expr, Expr] = {}

    def local(expr: Expr) -> Expr:
        if isinstance(expr, Tuple):
            return Tuple(map(local, expr.fields))
        if expr in inside or (isinstance(expr, Constant) and not expr.data.ndim):
            return inside.get(expr, expr)
        return params.setdefault(expr, Var(f"p{len(params)}", public_type(flow.tensor(expr))))

    for member in members:
        inside[member] = member.with_children(list(map(local, member.args)))
    return Function(params.values(), inside[members[-1]], attrs={"Primitive": 1}), list(params)
