"""Timing a kernel on this CPU with the caches as its model leaves them. Runs in a worker.

Called again and again, a kernel finds its weights in cache, and the knobs that suit that are not the best in a network.
So before each call the other layers' bytes are read, which pushes the weights as far out as they will be. Then the
threads write the kernel's data, as the layer before will have.
"""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.limits import MAX_TENSOR_BYTES, thread_limit
from relay_ops.schedules.machine import PORTABLE
from relay_ops.tuning.building import build_functions
from relay_ops.tuning.timing import SYMBOL, TURN_SECONDS, Arguments, Contest, Site, bytes_in, hold

# More than most caches hold of a core's data, and read in a millisecond or two.
_MOST_SWEPT = 48 * 2**20
# More than a core's own caches hold.
_NEAR_BYTES = 3 * 2**20
_LINE_BYTES = 64
_CALLS = 4


def clock_for(threads: int) -> Callable[[], float]:
    """A thread's own clock leaves out what other processes take, but also what other threads do."""
    return time.thread_time if threads == 1 else time.perf_counter


class _Neighbours(Site):
    def __init__(self, folder: Path) -> None:
        import tvm

        super().__init__(tvm.runtime.load_module, tvm.cpu(), thread_limit())
        libraries = (build_functions(_pass(writes=writes), PORTABLE, folder) for writes in (False, True))
        self._read, self._write = (self.load(library)[SYMBOL] for library in libraries)
        self._others = tvm.runtime.tensor(np.ones(_MOST_SWEPT, "uint8"))

    def turn(self, module: Any, call: Sequence[Any], contest: Contest, arguments: Arguments) -> Callable[[], float]:
        """Gives the least seconds of a few calls. Each has a copy of the weights, so one long sweep serves them all."""
        kernel, clock, rest = module[SYMBOL], clock_for(self.threads), (0, self.threads, MAX_TENSOR_BYTES)
        sizes = list(map(bytes_in, arguments.tensors))
        swept = min(max(contest.footprint - sum(sizes), 0), _MOST_SWEPT)
        # The output's memory was used a few layers ago, and the first input has just been made.
        written = [(call[n], sizes[n]) for n in reversed(range(len(sizes))) if n not in contest.constants]
        copied = [n for n in contest.constants if swept and sizes[n] < _MOST_SWEPT]
        copies = ([v.copyto(self.device) if n in copied else v for n, v in enumerate(call)] for _ in range(1, _CALLS))
        calls = [call, *copies]

        def turn() -> float:
            times = list[float]()
            for own in calls:
                self._read(self._others, min(swept, _NEAR_BYTES * self.threads) if times else swept, *rest)
                for tensor, size in written:
                    self._write(tensor, size, *rest)
                start = clock()
                kernel(*own)
                times.append(clock() - start)
                if sum(times) > TURN_SECONDS:
                    break
            return min(times)

        return turn


def _pass(*, writes: bool) -> dict[Any, Any]:
    """A function that has the threads read or write each line of a tensor's first bytes, and changes none."""
    from tvm import ir, tirx

    from relay_ops.codegen.dltensor import data_of
    from relay_ops.schedules.loops.builder import Builder
    from relay_ops.topi.arithmetic import ceil_divide, convert

    builder = Builder()
    # LLVM cannot know that `zero` is, and so keeps the loads and the stores.
    tensor, size, zero = tirx.Var("tensor", "handle"), tirx.Var("size", "int64"), tirx.Var("zero", "int64")
    with builder.block() as body:
        data = data_of(builder, tensor, "uint8")
        with builder.parallel(ceil_divide(size, _LINE_BYTES), cost=2 * size) as (start, stop):
            total = builder.cell(convert(zero, "uint8"))
            with builder.loop(start, stop) as line:
                value = data[line * _LINE_BYTES] ^ total.get()
                if writes:
                    data[line * _LINE_BYTES] = value
                else:
                    total.set(value)
            with builder.when(zero > 0):
                data[0] = total.get()
    function = tirx.PrimFunc([tensor, size, zero, builder.threads, builder.room], body[0])
    return {**builder.functions, ir.GlobalVar(SYMBOL): function.with_attr("global_symbol", SYMBOL)}


_site = functools.cache(_Neighbours)


def hold_among_neighbours(contest: Contest, folder: Path) -> np.ndarray:
    return hold(contest, _site(folder))
