"""Converters for matrix products and attention."""

import math
from collections.abc import Sequence

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.converters import views
from relay_ops.frontend.pytorch.converters.elementwise import multiply, where
from relay_ops.frontend.pytorch.node import Node, Operand, converts
from relay_ops.frontend.pytorch.precision import computes, wide_sums, widened
from relay_ops.ir.expr import Expr, Tuple


@converts("matmul", "mm.default", "bmm.default", "mv", "dot")
def _matmul(node: Node, lhs: Expr, rhs: Expr) -> Expr:
    return node.call("nn.matmul", lhs, rhs)


@converts("einsum")
def _einsum(node: Node, equation: str, operands: Sequence[Expr], path: object) -> Expr:
    return node.call("einsum", Tuple(map(node.tensor, operands)), equation=equation.replace(" ", ""))


@converts("linear")
def _linear(node: Node, data: Expr, weight: Expr, bias: Expr | None) -> Expr:
    op = "nn.dense" if node.rank(weight) == 2 else "nn.matmul"
    if bias is None:
        return node.call(op, data, weight)
    return widened(node).apply("add", node.call(op, data, weight, **wide_sums(node)), bias)


@converts("addmm.default", "baddbmm.default", "addmv")
def _add_product(node: Node, addend: Expr, lhs: Expr, rhs: Expr, beta: Operand, alpha: Operand) -> Expr:
    """With a `beta` of 0 the addend is not read, so a NaN in it does not spread."""
    wide = widened(node)
    product = multiply(wide, node.call("nn.matmul", lhs, rhs, **wide_sums(node)), alpha)
    return product if beta == 0 else node.call("add", product, multiply(wide, addend, beta))


@computes("scaled_dot_product_attention")
def _attention(
    node: Node,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    dropout: float,
    is_causal: bool,
    scale: Operand,
    enable_gqa: bool,
) -> Expr:
    if enable_gqa:
        key, value = (
            views.repeat_each(node, item, node.count("floor_divide", node.size(query, -3), node.size(item, -3)), -3)
            for item in (key, value)
        )
    scale = node.apply("rsqrt", node.size(query, -1)) if scale is None else scale
    scores: Expr = node.call("nn.matmul", multiply(node, query, scale), key, transpose_b=True)
    if is_causal:
        rows, columns = (build.positions(node, length) for length in build.dims(node, scores)[-2:])
        scores = where(node, node.call("less_equal", columns, views.unsqueeze(node, rows, 1)), scores, -math.inf)
    if mask is None:
        return _matmul(node, node.call("nn.softmax", scores, axis=-1), value)
    is_flag = node.dtype_of(mask) == "bool"
    scores = where(node, mask, scores, -math.inf) if is_flag else node.apply("add", scores, mask)
    # A query that may see no key gives zeros, where softmax alone would give NaN.
    is_blind = node.apply("equal", node.call("max", scores, axis=[-1], keepdims=True), -math.inf)
    return where(node, is_blind, 0, _matmul(node, node.call("nn.softmax", scores, axis=-1), value))
