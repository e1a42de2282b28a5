"""Kernels whose items are independent, but each need statements that TE lacks. A target shares out the items."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, reduce

from tvm import tirx

from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, index, wrapping
from relay_ops.topi.tensor.sort import goes_before

# Runs its body for each of so many items.
Items = Callable[[Builder, Expr], AbstractContextManager[Expr]]

# Threefry-4x64-20 (Salmon, Moraes, Dror and Shaw, 2011).
_WORDS, _ROUNDS, _PARITY = 4, 20, 0x1BD11BDAA9FC1A22
_ROTATIONS = ((14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32))


def bisect(items: Items, builder: Builder, work: Work, config: Config) -> None:
    """Each step halves the range with no branch, as a search's turns cannot be predicted."""
    sequences, values = work.inputs
    length, per_row = sequences.shape[-1], values.shape[-1] if len(sequences.shape) > 1 else None
    steps = builder.let(64 - tirx.call_llvm_pure_intrin("int64", "llvm.ctlz", length, tirx.const(False, "bool")))
    with items(builder, values.size) as item:
        row = sequences.pointer + (0 if per_row is None else tirx.truncdiv(item, per_row) * length)
        value, passed = builder.let(values.pointer[item]), builder.cell(index(0))
        with builder.loop(steps) as step:
            before = passed.get()
            reach = builder.let(tirx.min(before + (index(1) << (steps - 1 - step)), length))
            passes = goes_before(builder.let(row[reach - 1]), value, work.parameters["right"])
            passed.set(tirx.Select(passes, reach, before))
        work.output.pointer[item] = passed.get()


def threefry(items: Items, builder: Builder, work: Work, config: Config) -> None:
    """Relay's stream, in which block `n` adds `n` to every word of the counter.

    It departs from the paper twice: a mix adds its second word again before the xor, and the last round adds no key.
    """
    state, size = work.inputs[0].pointer, builder.let(work.output.size)
    word, add = partial(constant, dtype="uint64"), partial(wrapping, operator.add)

    def mixed(a: Expr, b: Expr, rotation: int) -> tuple[Expr, Expr]:
        total = builder.let(add(a, b))
        return total, builder.let(add(total, b) ^ (b << word(rotation) | b >> word(64 - rotation)))

    with items(builder, ceil_divide(size, _WORDS)) as block:
        key, first = [builder.let(state[n]) for n in range(_WORDS)], builder.let(block * _WORDS)
        key.append(builder.let(reduce(operator.xor, key, word(_PARITY))))
        # A last block that is not whole counts on in the last word alone.
        is_whole = first + _WORDS <= size
        steps = [tirx.Select(is_whole, block, first if n == _WORDS - 1 else index(0)) for n in range(_WORDS)]
        x = [add(state[_WORDS + n], step.astype("uint64")) for n, step in enumerate(steps)]
        for number in range(_ROUNDS):
            if number % 4 == 0:
                x[-1] = add(x[-1], word(number // 4))
                x = [builder.let(add(value, key[(number // 4 + n) % len(key)])) for n, value in enumerate(x)]
            low, high = _ROTATIONS[number % len(_ROTATIONS)]
            (a, b), (c, d) = mixed(x[0], x[1], low), mixed(x[2], x[3], high)
            x = [a, d, c, b]
        for n, value in enumerate(x):
            with builder.when(first + n < size):
                work.output.pointer[first + n] = value
