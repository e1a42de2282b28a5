"""Operations on vectors that TIR has no operator for."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from tvm import tirx

from relay_ops.schedules.loops.builder import Builder
from relay_ops.topi.arithmetic import Expr, add_up, ceil_divide, element_dtype, index, lanes_of, static


def rolled(builder: Builder, start: Expr, stop: Expr) -> AbstractContextManager[Expr]:
    """A loop whose length LLVM cannot know. Unrolled, a large body would only take longer to compile."""
    return builder.loop(start, stop if static(index(stop) - index(start)) == 1 else builder.hidden(stop))


def pieces(builder: Builder, length: Expr, lanes: int, *, masks: bool = False) -> Iterator[tuple[Expr, int, Expr]]:
    """For a Python `for`, as one loop: the start, the lanes and any count of vectors that cover `length` elements.

    The last vector overlaps the one before it. A short run takes narrower vectors, or with `masks` one partial
    vector. So does a run of unknown length.
    """
    known = static(length)
    if known is None:
        with builder.loop(ceil_divide(length, lanes)) as number:
            yield builder.let(number * lanes), lanes, builder.let(length - number * lanes) if lanes > 1 else None
    elif masks and known < lanes and known.bit_count() > 1:
        yield index(0), 2 ** known.bit_length(), index(known)
    elif known:
        lanes = min(lanes, 2 ** (known.bit_length() - 1))
        with builder.loop(ceil_divide(known, lanes)) as number:
            start = tirx.min(number * lanes, known - lanes) if known % lanes else number * lanes
            yield builder.let(index(start)), lanes, None


def total(builder: Builder, count: Expr, term: Callable[[Expr], Expr], zero: Expr) -> Expr:
    """`term(0) + term(1) + ...`, added in that order."""
    if static(count) in range(1, 5):
        return builder.let(add_up(map(term, builder.each(count))))
    running = builder.cell(zero)
    with builder.loop(count) as k:
        running.set(running.get() + term(k))
    return running.get()


def fold(builder: Builder, vector: Expr, join: Callable[[Expr, Expr], Expr], width: int = 0) -> Expr:
    """Every lane of the result joins all lanes of `vector`, or those of its run of `width`, a power of two."""
    lanes = lanes_of(vector)
    for bit in range((width or lanes).bit_length() - 1):
        vector = builder.let(join(vector, tirx.Shuffle([vector], [lane ^ (1 << bit) for lane in range(lanes)])))
    return vector


def extreme(vector: Expr, which: str) -> Expr:
    """The `min` or `max` of a vector of signed integers."""
    return tirx.call_llvm_pure_intrin(element_dtype(vector), f"llvm.vector.reduce.s{which}", vector)
