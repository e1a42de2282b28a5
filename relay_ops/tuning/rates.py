"""How fast a core of this machine multiplies and reads. It is measured once, and the cache keeps it."""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from relay_ops.codegen.choices import this_device
from relay_ops.dtypes import BYTES
from relay_ops.runtime.weights import aligned_zeros
from relay_ops.schedules.machine import Machine
from relay_ops.store.cache import Cache, make_key
from relay_ops.tuning.building import build_functions

if TYPE_CHECKING:
    from relay_ops.schedules.loops.builder import Builder, Pointer
    from relay_ops.topi.arithmetic import Expr

# From what a first cache holds to more than any cache holds of a core's data.
WORKING_SETS = tuple(2**power for power in range(14, 28))
# Enough independent sums to hide the latency of each, and streams to keep the memory busy.
_SUMS, _STREAMS = 12, 4
_STEPS = 100_000
_LEAST_READ = 2**24
_REPEATS = 5


@dataclass(frozen=True)
class Rates:
    """Of one core, in a second."""

    float_products: float
    byte_products: float
    # The bytes read from each of `WORKING_SETS`.
    reads: tuple[float, ...]

    def products(self, dtype: str) -> float:
        """Multiply-adds of factors of this type."""
        return self.byte_products if dtype in BYTES else self.float_products / (2 if dtype == "float64" else 1)

    def read(self, working_set: float) -> float:
        """The bytes that it reads when it goes through so many again and again."""
        return self.reads[max(int(np.searchsorted(WORKING_SETS, working_set, "right")) - 1, 0)]


@functools.cache
def rates_of(machine: Machine) -> Rates:
    """For a CPU target that this machine can run. The first call takes about a second."""
    cache, key = Cache(), make_key(rates=this_device(machine).cpu, target=machine.name)
    if stored := cache.read(key):
        floats, integers, reads = json.loads(stored)
        return Rates(floats, integers, tuple(reads))
    with cache.scratch() as folder:
        rates = _measure(machine, folder)
    cache.write(key, json.dumps(astuple(rates)).encode(), f"{machine.name} rates of this CPU")
    return rates


def _measure(machine: Machine, folder: Path) -> Rates:
    import tvm

    functions = dict(_probe(each, machine) for each in (_floats, _bytes, _reads))
    probes = tvm.runtime.load_module(build_functions(functions, machine, folder))
    memory, lanes = aligned_zeros(WORKING_SETS[-1]).view("float32"), machine.isa.lanes("float32")
    memory.fill(0)  # Untouched pages would all be one.

    def seconds(probe: Callable[..., Any], steps: int, passes: int = 1) -> float:
        """The thread's own clock leaves out other processes, and the least of several their effect on the caches."""
        times = []
        for _ in range(_REPEATS):
            start = time.thread_time()
            probes[probe.__name__](memory, steps, passes)
            times.append(max(time.thread_time() - start, 1e-6) / passes)
        return min(times)

    reads, arithmetic = [], []
    for size in WORKING_SETS:
        reads.append(size / seconds(_reads, size // (_STREAMS * 4 * lanes), max(_LEAST_READ // size, 1)))
        # A core's clock drifts, so its best is looked for all the while.
        arithmetic.append([seconds(_floats, _STEPS), seconds(_bytes, _STEPS), seconds(_floats, 0)])
    *both, of_a_call = np.min(arithmetic, axis=0)
    floats, integers = (float(_STEPS * _SUMS * lanes / max(taken - of_a_call, taken / 2)) for taken in both)
    # A smaller set is never the slower to read, whatever disturbed its timing.
    steady = np.maximum.accumulate(reads[::-1])[::-1].tolist()
    return Rates(floats, integers * (4 if machine.isa.vectors.add_quads else 2), tuple(steady))


def _probe(write: Callable[[Builder, Machine, Pointer, Expr], Iterator[Expr]], machine: Machine) -> tuple[Any, Any]:
    """A function of an array, a number of steps and a number of passes. It stores the totals, so that they count."""
    from tvm import ir, tirx

    from relay_ops.codegen.dltensor import data_of
    from relay_ops.schedules.loops.builder import Builder

    builder, lanes = Builder(), machine.isa.lanes("float32")
    handle, steps, passes = tirx.Var("array", "handle"), tirx.Var("steps", "int64"), tirx.Var("passes", "int64")
    with builder.block() as body:
        array = data_of(builder, handle, "float32")
        with builder.loop(passes):
            for number, total in enumerate(write(builder, machine, array, steps)):
                array.store(number * lanes, tirx.reinterpret(f"float32x{lanes}", total))
    function = tirx.PrimFunc([handle, steps, passes], body[0])
    return ir.GlobalVar(write.__name__), function.with_attr("global_symbol", write.__name__)


def _floats(builder: Builder, machine: Machine, array: Pointer, steps: Expr) -> Iterator[Expr]:
    lanes = machine.isa.lanes("float32")
    factor, *sums = (builder.cell(array.load(n * lanes, lanes)) for n in range(_SUMS + 1))
    with builder.loop(steps):
        for cell in sums:
            cell.set(factor.get() * cell.get() + cell.get())
    return (cell.get() for cell in sums)


def _bytes(builder: Builder, machine: Machine, array: Pointer, steps: Expr) -> Iterator[Expr]:
    """With the instructions that 8-bit kernels take on this CPU."""
    from tvm import tirx

    from relay_ops.schedules.cpu.dots import pair_additions, quad_additions

    isa, lanes = machine.isa, machine.isa.lanes("float32")
    words = (tirx.reinterpret(f"int32x{lanes}", array.load(n * lanes, lanes)) for n in range(_SUMS + 1))
    factor, *sums = map(builder.cell, words)
    for additions in (quad_additions if isa.vectors.add_quads else pair_additions)(builder, isa):
        with builder.loop(steps):
            for add in additions:
                for cell, other in zip(sums, [*sums[1:], sums[0]], strict=True):
                    cell.set(add(cell.get(), other.get(), factor.get()))
    return (cell.get() for cell in sums)


def _reads(builder: Builder, machine: Machine, array: Pointer, steps: Expr) -> Iterator[Expr]:
    from tvm import tirx

    lanes = machine.isa.lanes("float32")

    def load(at: Expr) -> Expr:
        return tirx.reinterpret(f"int32x{lanes}", array.load(at * lanes, lanes))

    sums = [builder.cell(load(n)) for n in range(_STREAMS)]
    with builder.loop(steps) as step:
        for n, cell in enumerate(sums):
            cell.set(cell.get() + load(n * steps + step))
    return (cell.get() for cell in sums)
