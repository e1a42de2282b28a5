"""Converters for matrix products and determinants."""

from functools import partial

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.loops import counted_loop
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, Tuple, const

GEMM = {"alpha": kinds.real(1.0), "transA": kinds.flag(False), "transB": kinds.flag(False)}


@converts("MatMul")
def _matmul(node: Node, lhs: Expr, rhs: Expr) -> Expr:
    return node.call("nn.matmul", lhs, rhs)


@converts("Gemm", 7, **GEMM, beta=kinds.real(1.0))
def gemm(node: Node, lhs: Expr, rhs: Expr, addend: Expr | None = None) -> Expr:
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


@converts("Det", 11)
def _det(node: Node, data: Expr) -> Expr:
    """Gaussian elimination, with the largest pivot of each column. Rows are marked as used, and not swapped."""
    apply, found = partial(build.apply, node), node.type_of(data)
    if found.rank < 2 or found.dtype not in FLOATS:
        raise ProgramError(f"X is {found}; it must hold square matrices of floats")
    dtype, rows = DTYPES[found.dtype].accumulator, found.rank - 2
    data = node.call("ensure_dim", build.cast(node, data, dtype), data, axis=-1, like_axis=-2)
    *batch, size, _ = build.dims(node, data)

    def eliminate(step: Expr, matrix: Expr, is_free: Expr, product: Expr) -> list[Expr]:
        column, places = node.call("take", matrix, step, axis=-1), build.positions(node, size)
        sizes = apply("where", is_free, apply("abs", column), -1)
        best = build.cast(node, node.call("argmax", sizes, axis=[-1], keepdims=True), "int64")
        row = node.call("take", matrix, best, axis=rows, batch_dims=rows)
        pivot = node.call("take", row, step, axis=-1)
        passed = build.cast(node, apply("logical_and", is_free, apply("less", places, best)), "int64")
        is_odd = apply("equal", apply("bitwise_and", node.call("sum", passed, axis=[-1], keepdims=True), 1), 1)
        factors = apply("where", apply("equal", pivot, 0), 0, apply("divide", column, pivot))
        return [
            apply("subtract", matrix, apply("multiply", node.call("expand_dims", factors, axis=rows + 1), row)),
            apply("logical_and", is_free, apply("not_equal", places, best)),
            apply("multiply", product, apply("where", is_odd, apply("negative", pivot), pivot)),
        ]

    state = [
        data,
        build.broadcast_to(node, const(True), [*batch, size]),
        build.broadcast_to(node, const(1, dtype), [*batch, 1]),
    ]
    product = counted_loop(node.typer, build.shape_tensor(node, [size]), state, eliminate)[2]
    return build.cast(node, build.reshape(node, product, batch), found.dtype)
