"""Weights of a few bits, with a scale and a zero point for each block of a row."""

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, convert, index, rounded_product
from relay_ops.topi.nn.matmul import matmul


def real_weight(codes: te.Tensor, scale: te.Tensor, zero_point: te.Tensor, *, bits: int) -> te.Tensor:
    """As [units, depth]."""
    (units, blocks, size), per_byte = map(int, codes.shape), index(8 // bits)
    block_size = size * per_byte

    def element(unit: Expr, place: Expr) -> Expr:
        block, within = tirx.truncdiv(place, block_size), tirx.truncmod(place, block_size)
        byte = index(codes(unit, block, tirx.truncdiv(within, per_byte)))
        code = convert((byte >> (tirx.truncmod(within, per_byte) * bits)) & (2**bits - 1), "int32")
        steps = code - convert(zero_point(unit, block), "int32")
        return rounded_product(convert(steps, "float32"), scale(unit, block))

    return te.compute([index(units), blocks * block_size], element, name="real_weight")


def block_dense(data: te.Tensor, codes: te.Tensor, scale: te.Tensor, zero_point: te.Tensor, *, bits: int) -> te.Tensor:
    weight, shape = real_weight(codes, scale, zero_point, bits=bits), [*data.shape[:-1], codes.shape[0]]
    return matmul(data, weight, shape=shape, transpose_a=False, transpose_b=True, out_dtype="float32")
