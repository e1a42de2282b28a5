"""Converters for weights of a few bits, which are packed into bytes and have a scale for each block."""

from functools import partial

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.frontend.onnx.quantization import dequantized
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr

_SIZE = kinds.integer_in(1, 2**31)


def _per_byte(node: Node) -> int:
    if node.attrs.bits not in (2, 4, 8):
        raise ProgramError(f"bits is {node.attrs.bits}; it must be 2, 4 or 8")
    return 8 // node.attrs.bits


def _unpacked(node: Node, packed: Expr) -> Expr:
    """Along the last axis, with the low bits of a byte first."""
    count, bits, (*outer, length) = _per_byte(node), node.attrs.bits, build.dims(node, packed)
    if node.dtype_of(packed) != "uint8":
        raise ProgramError(f"packed data is {node.type_of(packed)}; it must hold uint8")
    shifts, mask = np.arange(0, 8, bits, dtype="uint8"), np.uint8(2**bits - 1)
    if isinstance(packed, Constant):
        codes: Expr = Constant(packed.data[..., None] >> shifts & mask)
    else:
        shifted = node.call("right_shift", node.call("expand_dims", packed, axis=len(outer) + 1), Constant(shifts))
        codes = node.call("bitwise_and", shifted, Constant(np.array(mask)))
    return build.reshape(node, codes, [*outer, build.product(node, [length, count])])


@converts(
    "com.microsoft.MatMulNBits",
    K=_SIZE(),
    N=_SIZE(),
    bits=kinds.integer(4),
    block_size=_SIZE(),
    accuracy_level=kinds.integer_in(0, 4)(0),  # the least precision that is allowed
    weight_prepacked=kinds.zero(0),
)
def _matmul_n_bits(
    node: Node,
    data: Expr,
    weight: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    attrs, shape = node.attrs, [node.attrs.N, -(-node.attrs.K // node.attrs.block_size)]
    if node.dtype_of(weight) != "uint8":
        raise ProgramError(f"packed data is {node.type_of(weight)}; it must hold uint8")
    is_stored = all(item is None or isinstance(item, Constant) for item in (weight, zero_points))
    weight = build.reshape(node, weight, [*shape, attrs.block_size // _per_byte(node)])
    scales = build.cast(node, build.reshape(node, scales, shape), node.dtype_of(data))
    if zero_points is None:
        zero_points = Constant(np.full(shape, 2 ** (attrs.bits - 1), "uint8"))
    elif node.dtype_of(zero_points) == "uint8":
        zero_points = build.span(node, _unpacked(node, build.reshape(node, zero_points, [attrs.N, -1])), 1, 0, shape[1])
    is_regular = groups is None and attrs.K % attrs.block_size == 0 and node.dtype_of(zero_points) == "uint8"
    if is_regular and node.dtype_of(data) == "float32" and is_stored:
        result = node.call("qnn.block_dense", data, weight, scales, zero_points, bits=attrs.bits)
    else:
        result = node.call("nn.matmul", data, _real_weight(node, weight, scales, zero_points, groups), transpose_b=True)
    return node.call("add", result, bias) if bias else result


def _real_weight(node: Node, weight: Expr, scales: Expr, zero_points: Expr, groups: Expr | None) -> Expr:
    attrs, blocks, real = (
        node.attrs,
        build.dims(node, scales)[1],
        partial(build.cast, node, dtype=node.dtype_of(scales)),
    )
    codes = real(build.reshape(node, _unpacked(node, weight), [attrs.N, blocks, attrs.block_size]))
    factors = [real(build.reshape(node, item, [attrs.N, blocks, 1])) for item in (zero_points, scales)]
    if groups:
        codes = build.span(node, build.reshape(node, codes, [attrs.N, -1, 1]), 1, 0, attrs.K)
        factors = [node.call("take", x, build.span(node, groups, 0, 0, attrs.K), axis=1, mode="fast") for x in factors]
    rows = build.reshape(
        node, node.call("multiply", node.call("subtract", codes, factors[0]), factors[1]), [attrs.N, -1]
    )
    return build.span(node, rows, 1, 0, attrs.K)


@converts(
    "com.microsoft.GatherBlockQuantized",
    bits=kinds.integer(4),
    block_size=_SIZE(128),
    gather_axis=kinds.integer(0),
    quantize_axis=kinds.integer(1),
)
def _gather_block_quantized(
    node: Node, data: Expr, indices: Expr, scales: Expr, zero_points: Expr | None = None
) -> Expr:
    """The table stays as it is stored. An index out of range gives zeros."""
    apply, attrs, rank = partial(build.apply, node), node.attrs, node.rank(data)
    axis, blocked = node.axis(attrs.gather_axis, rank), node.axis(attrs.quantize_axis, rank)
    is_packed = data not in node.four_bit and _per_byte(node) > 1
    if is_packed and (axis, blocked) != (0, rank - 1 or None):
        raise ProgramError("for packed bytes gather_axis must be the first axis, and quantize_axis a later last one")
    shape, length = build.dims(node, indices), build.dims(node, data)[axis]
    picks = build.reshape(node, build.cast(node, indices, "int64"), [build.product(node, shape)])
    picks = apply("where", apply("less", picks, 0), apply("add", picks, length), picks)
    is_inside = apply("logical_and", apply("less_equal", 0, picks), apply("less", picks, length))
    of_blocks = apply("floor_divide", picks, attrs.block_size) if axis == blocked else picks
    codes: Expr = node.call("take", data, picks, axis=axis)
    scales = node.call("take", scales, of_blocks, axis=axis)
    zero_points = zero_points and node.call("take", zero_points, of_blocks, axis=axis)
    if is_packed:
        codes = _unpacked(node, codes)
        zero_points = zero_points and build.span(
            node, _unpacked(node, zero_points), blocked, 0, build.dims(node, scales)[-1]
        )
    if zero_points is None and data not in node.four_bit:
        zero_points = build.number(node, 2 ** (attrs.bits - 1), like=codes)
    rows = dequantized(node, codes, scales, zero_points, blocked, 1 if axis == blocked else attrs.block_size)
    rows, dims = apply("where", build.along(node, is_inside, axis, rank), rows, 0), build.dims(node, codes)
    return build.cast(node, build.reshape(node, rows, [*dims[:axis], *shape, *dims[axis + 1 :]]), node.dtype_of(scales))
