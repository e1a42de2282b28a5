"""Questions about a program, under Relay's names."""

from __future__ import annotations

import enum
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir import expr as ir
from relay_ops.ir import operator
from relay_ops.ir.expr import Call, Constant, Expr, Function, Let, Tuple, TupleWrapper, Var, binders, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.ir.structural import structural_hash
from relay_ops.ir.types import TensorType
from relay_ops.transform.flow import name_of
from relay_ops.transform.infer_type import InferTypeLocal
from relay_ops.transform.normal_forms import placed
from relay_ops.transform.passes import FuseOps

__all__ = [
    "Feature",
    "all_dtypes",
    "all_vars",
    "bound_vars",
    "check_basic_block_normal_form",
    "check_constant",
    "count_layers",
    "detect_feature",
    "extract_fused_functions",
    "extract_intermdeiate_expr",
    "free_vars",
    "get_total_mac_number",
    "list_op_freqs",
    "post_order_visit",
    "well_formed",
]


def _root(given: Expr | TupleWrapper | IRModule) -> Expr:
    root = (
        given["main"] if isinstance(given, IRModule) else given.astuple() if isinstance(given, TupleWrapper) else given
    )
    if not isinstance(root, Expr):
        raise ProgramError(f"relay.analysis takes an expression or a module, not a {type(given).__name__}")
    return root


def post_order_visit(expr: Expr, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` once with each node, parts first. A call's operator counts as a part of it."""

    def parts(node: Any) -> tuple[Any, ...]:
        return (node.op, *node.args) if isinstance(node, Call) else node.children if isinstance(node, Expr) else ()

    for node in post_order(_root(expr), children=parts):
        fvisit(node)


def free_vars(expr: Expr) -> list[Var]:
    """The variables that it uses and does not bind, in order of first use."""
    return ir.free_vars(_root(expr))


def bound_vars(expr: Expr) -> list[Var]:
    """The variables that its lets and functions bind, in the order in which they are written."""
    return ir.bound_vars(_root(expr))


def all_vars(expr: Expr) -> list[Var]:
    """Both kinds, in the order in which they are written."""
    order = post_order(_root(expr), children=lambda node: (*binders(node), *node.children))
    return [node for node in order if isinstance(node, Var)]


def well_formed(expr: Expr) -> bool:
    """Whether each variable is bound at most once, and is used only within what binds it."""
    order = post_order(_root(expr))
    bound = [variable for node in order for variable in binders(node)]
    bits = {variable: 1 << number for number, variable in enumerate(bound)}
    # For each node, the bound variables that are free in it.
    escaping: dict[Expr, int] = {}
    for node in order:
        free = bits.get(node, 0) if isinstance(node, Var) else 0
        for child in node.children:
            free |= escaping[child]
        escaping[node] = free & ~sum(bits[variable] for variable in binders(node))
    return len(bits) == len(bound) and not escaping[order[-1]]


def check_basic_block_normal_form(expr: Expr) -> bool:
    """Whether each node that a branch or a local function shares with what is outside it is named by a let."""
    order = post_order(_root(expr))
    homes, blocks = placed(order)
    return all(
        blocks.get((node, index), homes[node]) is homes[child]
        for node in order
        for index, child in enumerate(node.children)
        if child.children
    )


class Feature(enum.IntEnum):
    """What a program may use: a kind of node, `fGraph` for a shared node, or `fLetRec` for a recursive let."""

    fVar, fGlobalVar, fConstant, fTuple, fTupleGetItem, fFunction, fOp, fCall, fLet, fIf = range(10)
    fGraph, fLetRec = 15, 16


def detect_feature(a: Expr | IRModule, b: IRModule | None = None) -> set[Feature]:
    """The features that expressions or modules use."""
    given = [item for item in (a, b) if item is not None]
    roots = [root for x in given for root in (x.functions.values() if isinstance(x, IRModule) else [_root(x)])]
    order = post_order(*roots)
    positions = {node: position for position, node in enumerate(order)}
    uses = Counter(child for node in order for child in node.children if child.children)
    others = {
        Feature.fOp: any(map(name_of, order)),
        Feature.fGraph: any(count > 1 for count in uses.values()),
        Feature.fLetRec: any(positions[e.var] < positions[e.value] for e in order if isinstance(e, Let)),
    }
    return {Feature[f"f{type(node).__name__}"] for node in order} | {key for key, holds in others.items() if holds}


def check_constant(expr: Expr) -> bool:
    """Whether it is a constant, or a tuple of nothing else."""
    return all(isinstance(node, Constant | Tuple) for node in post_order(_root(expr)))


def all_dtypes(expr: Expr) -> set[str]:
    """The dtypes of those of its nodes that have types."""
    types = [node._type for node in post_order(_root(expr))]
    for found in types:  # which grows as tuples are opened
        types += getattr(found, "fields", ())
    return {found.dtype for found in types if isinstance(found, TensorType)}


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    """How many calls of each operator `main` holds."""
    return dict(Counter(filter(None, map(name_of, post_order(_root(mod))))))


def count_layers(expr: Expr | IRModule, valid_ops: Iterable[str]) -> int:
    """The most calls of these operators that lie on one path through it."""
    counted = set(map(operator.resolve, valid_ops))
    depths: dict[Expr, int] = {}
    for node in post_order(_root(expr)):
        below = max((depths[child] for child in node.children), default=0)
        depths[node] = below + (isinstance(node, Call) and node.op in counted)
    return max(depths.values())


def get_total_mac_number(expr: Expr) -> int:
    """The multiply-adds of its convolutions, dense layers and matrix products, whose dims must be fixed."""
    root = _root(expr)
    InferTypeLocal(root)
    return sum(_multiply_adds(node) for node in post_order(root) if isinstance(node, Call))


def _multiply_adds(call: Call) -> int:
    name = name_of(call).partition(".")[2]
    if name not in ("dense", "matmul", "batch_matmul") and not (
        name.startswith("conv") and "kernel_layout" in call.attrs
    ):
        return 0
    data, weight, result = (node.checked_type.shape for node in (*call.args[:2], call))
    if not all(isinstance(dim, int) for dim in (*data, *weight, *result)):
        raise ProgramError(f"get_total_mac_number: {name_of(call)} takes {data} and {weight}; fix the dims that are ?")
    if not name.startswith("conv"):
        return int(math.prod(result) * data[-2 if call.attrs.get("transpose_a") else -1])
    layout = call.attrs.get("out_layout") or call.attrs.data_layout
    axes = [axis for axis in layout if axis.isalpha()]
    filters = math.prod(dim for axis, dim in zip(axes, result, strict=True) if axis in "Cc")
    return int(math.prod(result) * math.prod(weight) // max(filters, 1))


def extract_fused_functions(mod: IRModule) -> dict[str, Function]:
    """The distinct functions that `FuseOps` makes of `main`, by their hashes."""
    functions = (node for node in post_order(FuseOps()(mod)["main"]) if isinstance(node, Function))
    return {str(structural_hash(function)): function for function in functions if function.attrs.get("Primitive")}


def extract_intermdeiate_expr(mod: IRModule, expr_id: int) -> IRModule:
    """A module that computes only what `main` prints as `%expr_id`. The name is spelled as in Relay."""
    body = mod["main"].body
    numbered = [node for node in post_order(body) if node.children or isinstance(node, Call)]
    if any(isinstance(node, Let | Function | ir.If) for node in numbered):
        raise ProgramError("extract_intermdeiate_expr takes a plain graph, with no let, if or local function")
    if expr_id not in range(len(numbered)):
        raise ProgramError(f"expr_id is {expr_id!r}; it must be from 0 to {len(numbered) - 1}")
    chosen = numbered[expr_id]
    calls_functions = any(isinstance(node, Call) and not isinstance(node.op, Operator) for node in numbered)
    return IRModule.from_expr(chosen, mod.functions if calls_functions else None)
