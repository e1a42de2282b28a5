"""Winograd's F(n, 3), as in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from numpy.polynomial import Polynomial

from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder
from relay_ops.topi.arithmetic import Expr, constant, lanes_of

Transform: TypeAlias = Callable[[Sequence[Expr]], list[Expr]]

# Each side interpolates at 0, at infinity, and at plus and minus these. For 4, they round less than the usual 1 and 2.
# A side of 6 would gain a tenth, and round five times more.
POINTS = {2: (1.0,), 4: (0.5**0.5, 2**0.5)}
_MOST_BETWEEN = (max(POINTS) + 2) ** 2 * 16


def _sum(factors: Iterable[float], values: Sequence[Expr]) -> Expr:
    """Of the products. It starts from a factor of 1, if there is one, so that the rest are fused multiply-adds."""
    total = None
    for factor, value in sorted(zip(factors, values, strict=True), key=lambda term: not math.isclose(term[0], 1)):
        if total is not None and math.isclose(factor, -1):
            total -= value
            continue
        if not math.isclose(factor, 1):
            value *= constant(factor, "float32", lanes_of(value))
        total = value if total is None else value + total
    return total


def _vanishing(points: Iterable[float]) -> Polynomial:
    """The polynomial in x^2 whose roots are plus and minus `points`."""
    return math.prod((Polynomial([-(point**2), 1]) for point in points), start=Polynomial([1]))


def data(lender: int, d: Sequence[Expr]) -> list[Expr]:
    """For weights that were transformed for a side of `lender`.

    A smaller side takes the first of its points. Their weights are then off by a factor, which the data makes up for.
    """
    count = len(d) // 2 - 1
    points, unused, middle = POINTS[lender][:count], _vanishing(POINTS[lender][count:]), []
    for point in points:
        others = (_vanishing(other for other in points if other != point) * float(unused(point**2))).coef
        odd, even = _sum(others, d[1:-1:2]), _sum(others, d[2:-1:2])
        middle += [_sum((1, signed), (even, odd)) for signed in (point, -point)]
    ends = _vanishing(points)
    return [_sum((ends * float(unused(0))).coef, d[::2]), *middle, _sum(ends.coef, d[1::2])]


def weights(side: int, g: Sequence[Expr]) -> list[Expr]:
    points, middle = POINTS[side], []
    for point in points:
        scale = 1 / (2 * point**2 * _vanishing(other for other in points if other != point)(point**2))
        even = _sum((scale, scale * point**2), g[::2])
        middle += [_sum((1, scale * signed), (even, g[1])) for signed in (point, -point)]
    return [_sum([1 / _vanishing(points)(0)], g[:1]), *middle, g[2]]


def result(lender: int, m: Sequence[Expr]) -> list[Expr]:
    side, pairs = len(m) - 2, list(zip(m[1:-1:2], m[2:-1:2], strict=True))
    parities = [a + b for a, b in pairs], [a - b for a, b in pairs]
    outputs = []
    for power in range(side):
        ends = m[:1] if power == 0 else m[-1:] if power == side - 1 else []
        factors = [*(point**power for point in POINTS[lender][: side // 2]), *[1] * len(ends)]
        outputs.append(_sum(factors, [*parities[power % 2], *ends]))
    return outputs


def both_ways(
    builder: Builder,
    transform: Transform,
    size: int,
    load: Callable[[Expr, int], Expr],
    *,
    unrolled: bool = True,
    lines: Expr = None,
    watch: Callable[[Expr, Sequence[Expr]], None] | None = None,
) -> Iterator[tuple[Expr, list[Expr]]]:
    """Transform a square of `size` by `size` vectors along the second index of `load`, and then along the first.

    For a Python `for`, as one loop: each second index, or the first `lines` of them, with its vectors.
    `watch` sees each first index with the vectors that were loaded.
    """
    between = builder.stack("float32", _MOST_BETWEEN)
    with builder.loop(size) if unrolled else rolled(builder, 0, size) as first:
        loaded = [builder.bind(load(first, second)) for second in range(size)]
        if watch:
            watch(first, loaded)
        values = transform(loaded)
        lanes = lanes_of(values[0])
        for second, value in enumerate(values):
            between.store((second * size + first) * lanes, value)
    with builder.loop(len(values)) if lines is None else rolled(builder, 0, lines) as second:
        loaded = [builder.bind(between.load((second * size + first) * lanes, lanes)) for first in range(size)]
        yield second, [builder.bind(value) for value in transform(loaded)]
