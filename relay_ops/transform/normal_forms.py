"""Writing one program with lets or as a graph, and with calls of functions or without."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Call, Expr, Function, GlobalVar, If, Let, Var, binders, bound_vars, post_order, rebuilt
from relay_ops.transform.flow import name_of


@dataclass(frozen=True, eq=False)
class _Block:
    """A function's body or a branch."""

    parent: _Block | None = None
    depth: int = 0

    def enclosing(self, other: _Block) -> _Block:
        a, b = self, other
        while a is not b:
            a, b = (a.parent or a, b) if a.depth >= b.depth else (a, b.parent or b)
        return a


def _bodies(expr: Expr) -> Sequence[int]:
    """Which of its children are blocks."""
    return (1, 2) if isinstance(expr, If) else (len(expr.params),) if isinstance(expr, Function) else ()


def placed(order: Sequence[Expr]) -> tuple[dict[Expr, _Block], dict[tuple[Expr, int], _Block]]:
    """Of nodes in post-order: the innermost block that holds all uses of each, and the children that are blocks."""
    homes, blocks = {order[-1]: _Block()}, dict[tuple[Expr, int], _Block]()
    for expr in reversed(order):
        for index, child in enumerate(expr.children):
            block = homes[expr]
            if index in _bodies(expr):
                block = blocks[expr, index] = _Block(block, block.depth + 1)
            homes[child] = homes.get(child, block).enclosing(block)
    return homes, blocks


def with_lets(root: Expr) -> Expr:
    """A-normal form: a let names each node, in the innermost block that holds all its uses."""
    order = post_order(root)
    homes, blocks = placed(order)
    lets = {expr.var: expr for expr in order if isinstance(expr, Let)}
    names = {let.value: let.var for let in reversed(lets.values()) if not isinstance(let.value, Var | GlobalVar | Let)}
    statements: dict[_Block, list[tuple[Var, Expr]]] = defaultdict(list)
    atoms: dict[Expr, Expr] = {}

    def closed(block: _Block | None, result: Expr) -> Expr:
        for variable, value in reversed(statements[block] if block else ()):
            result = Let(variable, value, result)
        return result

    for number, expr in enumerate(order):
        if isinstance(expr, Let):
            atoms[expr] = atoms[expr.body]
        elif isinstance(expr, Var | GlobalVar):
            atoms[expr] = expr
            if isinstance(expr, Var) and expr in lets and names.get(lets[expr].value) is not expr:
                statements[homes[lets[expr]]].append((expr, atoms[lets[expr].value]))
        else:
            children = [closed(blocks.get((expr, i)), atoms[child]) for i, child in enumerate(expr.children)]
            if expr is root and isinstance(expr, Function):
                return expr.with_children(children)
            atoms[expr] = variable = names.get(expr) or Var(f"x_{number}")
            statements[homes[expr]].append((variable, expr.with_children(children)))
    return closed(homes[root], atoms[root])


def without_lets(root: Expr) -> Expr:
    """Graph normal form. A let stays only for a function that calls itself, or for a check that nothing reads."""
    order = post_order(root)
    positions = {expr: position for position, expr in enumerate(order)}
    lets = [expr for expr in order if isinstance(expr, Let) and name_of(expr.value) != "ensure_sizes"]
    values = {let.var: let.value for let in lets if positions[let.value] < positions[let.var]}
    new: dict[Expr, Expr] = {}
    for expr in order:
        if isinstance(expr, Var) and expr in values:
            new[expr] = new[values[expr]]
        elif isinstance(expr, Let) and expr.var in values:
            new[expr] = new[expr.body]
        else:
            new[expr] = rebuilt(expr, [new[child] for child in expr.children])
    return new[root]


def inlined(root: Expr, function_of: Callable[[Expr], Function | None]) -> Expr:
    """`root`, with the body in place of each call for whose callee `function_of` gives a function."""
    new: dict[Expr, Expr] = {}
    for expr in post_order(root):
        new[expr] = call = rebuilt(expr, [new[child] for child in expr.children])
        if isinstance(call, Call) and isinstance(call.op, Expr) and (function := function_of(call.op)):
            new[expr] = _applied(function, call.args)
    return new[root]


def _applied(function: Function, args: Sequence[Expr]) -> Expr:
    if len(args) != len(binders(function)):
        raise ProgramError(f"a function takes {len(function.params)} arguments, but got {len(args)}")
    # Each copy binds variables of its own.
    new: dict[Expr, Expr] = {item: Var(item.name_hint, item.type_annotation) for item in bound_vars(function.body)}
    new.update(zip(function.params, args, strict=True))
    for expr in post_order(function.body):
        if expr not in new:
            new[expr] = rebuilt(expr, [new[child] for child in expr.children])
    return new[function.body]
