"""Converters for matrix products."""

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, Tuple

GEMM = {"alpha": kinds.real(1.0), "transA": kinds.flag(False), "transB": kinds.flag(False)}


@converts("MatMul")
def _matmul(node: Node, lhs: Expr, rhs: Expr) -> Expr:
    return node.call("nn.matmul", lhs, rhs)


@converts("Gemm", 7, **GEMM, beta=kinds.real(1.0))
def _gemm(node: Node, lhs: Expr, rhs: Expr, addend: Expr | None = None) -> Expr:
    attrs, found = node.attrs, node.type_of(lhs)
    rhs = node.of_rank(rhs, "B", 2)
    if found.dtype not in FLOATS and not (attrs.alpha.is_integer() and attrs.beta.is_integer()):
        raise ProgramError(f"alpha and beta are {attrs.alpha} and {attrs.beta}; for {found.dtype} they must be whole")
    sides = {"transpose_a": attrs.transA and found.rank > 1, "transpose_b": attrs.transB}
    result = build.scaled(node, node.call("nn.matmul", lhs, rhs, **sides), attrs.alpha)
    if not addend or not attrs.beta:
        return result
    total = node.call("add", result, build.scaled(node, addend, attrs.beta))
    # C may not enlarge the product.
    for axis in range(-min(node.rank(addend), node.rank(result)), 0):
        if not scalar.same(*(node.typer.evaluate(item).type.shape[axis] for item in (total, result))):
            total = node.call("ensure_dim", total, result, axis=axis, like_axis=axis)
    return total


@converts("Einsum", equation=kinds.text())
def _einsum(node: Node, first: Expr, *others: Expr) -> Expr:
    return node.call("einsum", Tuple([first, *others]), equation=node.attrs.equation)
