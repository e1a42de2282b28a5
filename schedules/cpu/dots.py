"""Exact sums of products of small integers, in each int32 lane: of four bytes, or of two int16s."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from tvm import tirx

from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.loops.builder import Builder
from relay_ops.topi.arithmetic import Expr, constant, convert, lanes_of, vector_dtype

# Takes a total, values and weights, all as int32 lanes, and gives the next total.
Addition: TypeAlias = Callable[[Expr, Expr, Expr], Expr]


def quad_additions(builder: Builder, isa: Isa) -> Iterator[Sequence[Addition]]:
    """For a Python `for`, each in its branch: additions that together multiply unsigned bytes by signed ones.

    Without VNNI they take the even bytes and the odd ones, as x86's older sum of two products of bytes saturates.
    """
    return _branches(builder, isa, isa.vectors.add_quads, [partial(_add_even, isa), partial(_add_odd, isa)])


def pair_additions(builder: Builder, isa: Isa) -> Iterator[Sequence[Addition]]:
    """The same for int16s."""
    return _branches(builder, isa, isa.vectors.add_pairs, [partial(add_pairs, isa)])


def _branches(builder: Builder, isa: Isa, native: str, others: Sequence[Addition]) -> Iterator[Sequence[Addition]]:
    def add(total: Expr, values: Expr, weights: Expr) -> Expr:
        return tirx.call_pure_extern(str(total.ty.dtype), native, total, values, weights)

    return builder.choose((bool(native) and tirx.call_extern("int32", isa.vectors.has_vnni) > 0, [add]), (True, others))


def _shorts(words: Expr, kind: str = "int") -> Expr:
    return tirx.reinterpret(vector_dtype(f"{kind}16", 2 * lanes_of(words)), words)


def _add_even(isa: Isa, total: Expr, values: Expr, weights: Expr) -> Expr:
    byte, low = (constant(number, "int16", 2 * lanes_of(total)) for number in (8, 255))
    return total + _multiply_pairs(isa, _shorts(values) & low, (_shorts(weights) << byte) >> byte)


def _add_odd(isa: Isa, total: Expr, values: Expr, weights: Expr) -> Expr:
    lanes = 2 * lanes_of(total)
    high = convert(_shorts(values, "uint") >> constant(8, "uint16", lanes), "int16")
    return total + _multiply_pairs(isa, high, _shorts(weights) >> constant(8, "int16", lanes))


def add_pairs(isa: Isa, total: Expr, values: Expr, weights: Expr) -> Expr:
    return total + _multiply_pairs(isa, _shorts(values), _shorts(weights))


def _multiply_pairs(isa: Isa, a: Expr, b: Expr) -> Expr:
    lanes, vectors = lanes_of(a), isa.vectors
    if vectors.multiply_pairs and lanes * 2 == vectors.bytes:
        return tirx.call_llvm_pure_intrin(vector_dtype("int32", lanes // 2), vectors.multiply_pairs, a, b)
    products = [convert(a, "int32") * convert(b, "int32")]
    return tirx.Shuffle(products, list(range(0, lanes, 2))) + tirx.Shuffle(products, list(range(1, lanes, 2)))
