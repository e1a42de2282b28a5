"""Products of float32 on tensor cores, to float32's precision.

Tensor cores read 11 of a float's 24 bits. So each factor is split into a high part and a low one, and three products
are taken: all but that of the two low parts. They truncate their sums, so each sums only a *turn* of terms, and CUDA
cores add up the turns. A factor that is not finite, or is over 2^115, makes NaN of the sums that it is in.

A warp's threads form groups and members as in `tensor_cores`. A member gives `TERMS` of a turn's terms for each of its
lines: any of them, so long as the two operands agree.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tvm import tirx

from relay_ops.schedules.cuda.gemm.tensor_cores import MEMBERS
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.schedules.machine import Machine
from relay_ops.topi.arithmetic import Expr, constant, convert, rounded_product

TERMS = 4
TURN = MEMBERS * TERMS
# The others' tensor cores are less than three times as fast at this as their CUDA cores.
_FAST_ARCHS = (80, 90, 100)
_LOW_PART = 2.0**13


def is_fast(machine: Machine) -> bool:
    return machine.cuda_arch in _FAST_ARCHS


class Parts(NamedTuple):
    high: Pointer
    low: Pointer

    def after(self, count: Expr) -> Parts:
        return Parts(self.high + count, self.low + count)


def split(gpu: Thread, values: Pointer, count: int) -> Parts:
    """By Veltkamp's method, whose high part is rounded to the nearest."""
    parts = Parts(*(gpu.registers("float32", count) for _ in Parts._fields))
    with gpu.unrolled(count) as i:
        value = gpu.let(convert(values[i], "float32"))
        scaled = rounded_product(value, constant(_LOW_PART + 1, "float32"))
        parts.high[i] = tirx.call_pure_extern("float32", "fmaf", value, constant(-_LOW_PART, "float32"), scaled)
        parts.low[i] = value - parts.high[i]
    return parts


def multiply(gpu: Thread, rows: Parts, columns: Parts, count: int) -> Pointer:
    """A turn of a thread's two `rows` by `count` of its `columns`, each of which is that of one instruction.

    Each instruction leaves two rows of two sums.
    """
    sums = gpu.registers("float32", 4 * count, 0)
    for a, b in ((rows.low, columns.high), (rows.high, columns.low), (rows.high, columns.high)):
        with gpu.unrolled(TERMS // 2) as step, gpu.unrolled(count) as j:
            words = [a[2 * step + n] for n in (0, TERMS, 1, TERMS + 1)]
            gpu.mma(sums + 4 * j, 2, words, [b[j * TERMS + 2 * step + n] for n in range(2)])
    return sums


def is_finite(value: Expr) -> Expr:
    return tirx.abs(convert(value, "float32")) < constant(math.inf, "float32")
