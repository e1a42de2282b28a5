"""Converters for matrix products."""

from __future__ import annotations

from functools import partial

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.frontend.onnx.quantization import in_integers
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, Tuple

GEMM = {"alpha": kinds.real(1.0), "transA": kinds.flag(False), "transB": kinds.flag(False)}


@converts("MatMul")
def _matmul(node: Node, lhs: Expr, rhs: Expr) -> Expr:
    product = partial(node.call, "qnn.batch_matmul", transpose_b=False)
    depth = max(node.rank(rhs) - 2, 0)
    return in_integers(node, product, lhs, rhs, None, (-1, -1), (depth,)) or node.call("nn.matmul", lhs, rhs)


@converts("Gemm", 7, **GEMM, beta=kinds.real(1.0))
def _gemm(node: Node, lhs: Expr, rhs: Expr, addend: Expr | None = None) -> Expr:
    attrs, found = node.attrs, node.type_of(lhs)
    if node.rank(rhs) != 2:
        raise ProgramError(f"B is {node.type_of(rhs)}; it must have rank 2")
    if found.dtype not in FLOATS and not (attrs.alpha.is_integer() and attrs.beta.is_integer()):
        raise ProgramError(f"alpha and beta are {attrs.alpha} and {attrs.beta}; for {found.dtype} they must be whole")
    sides = {"transpose_a": attrs.transA and found.rank > 1, "transpose_b": attrs.transB}
    filters = 0 if attrs.transB else 1
    is_bias = addend is None or node.type_of(addend).shape == (node.type_of(rhs).shape[filters],)
    if is_bias and attrs.alpha == attrs.beta == 1:
        product = partial(node.call, "qnn.batch_matmul", **sides)
        if exact := in_integers(node, product, lhs, rhs, addend, (filters, -1)):
            return exact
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
