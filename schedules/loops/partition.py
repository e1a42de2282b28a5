"""Cutting a loop where its branches change sides, as at the seams of a concatenation or the edges of a padding."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from relay_ops.schedules.loops.builder import Builder
from relay_ops.topi.arithmetic import Expr, element_dtype, index, static

Values = Mapping[Any, Expr]

# For `counter <op> bound`: the cut's distance from the bound, and whether the comparison holds below the cut.
_COMPARISONS = {tirx.LT: (0, True), tirx.LE: (1, True), tirx.GE: (0, False), tirx.GT: (1, False)}
_MIRRORED = {tirx.LT: tirx.GT, tirx.LE: tirx.GE, tirx.GE: tirx.LE, tirx.GT: tirx.LT}


class Segment:
    """A part of a loop that begins at `start` and holds no cut, so that its branches go as they do at `start`.

    It settles only the conditions that change at one of the loop's `cuts`. Others may come to light once a branch
    is settled, as the seam of a concatenation does inside a reflecting pad, and they stay branches.
    With no `cuts`, it collects them in `found`.
    """

    def __init__(self, start: Expr, cuts: Sequence[Expr] | None = None) -> None:
        self._start, self._cuts = start, cuts
        # The variables that are the loop's counter plus a number that no loop changes.
        self.shifts: dict[Expr, Expr] = {}
        self.found: list[Expr] = []

    def shift_of(self, expr: Expr, values: Values) -> Expr:
        """How far an index is from the counter, or None if that is not fixed."""
        if isinstance(expr, ir.Var):
            return self.shifts.get(values[expr]) if expr in values else None
        if isinstance(expr, tirx.Add | tirx.Sub):
            if _is_fixed(expr.b, values) and (shift := self.shift_of(expr.a, values)) is not None:
                return shift + index(expr.b) if isinstance(expr, tirx.Add) else shift - index(expr.b)
            if isinstance(expr, tirx.Add) and _is_fixed(expr.a, values):
                return None if (shift := self.shift_of(expr.b, values)) is None else shift + index(expr.a)
        return None

    def settled(self, condition: Expr, values: Values) -> Expr:
        """`condition`, without the comparisons of the counter that change at a cut."""
        if isinstance(condition, tirx.And | tirx.Or):
            join = tirx.all if isinstance(condition, tirx.And) else tirx.any
            return join(self.settled(condition.a, values), self.settled(condition.b, values))
        kind = type(condition)
        if kind in _COMPARISONS:
            for how, a, b in ((kind, condition.a, condition.b), (_MIRRORED[kind], condition.b, condition.a)):
                if _is_fixed(b, values) and (shift := self.shift_of(a, values)) is not None:
                    distance, below = _COMPARISONS[how]
                    self.found.append(cut := index(b) - shift + distance)
                    if self._cuts is None or any(tvm_ffi.structural_equal(cut, other) for other in self._cuts):
                        return self._start < cut if below else self._start >= cut
        return condition


def _is_fixed(expr: Expr, values: Values) -> bool:
    if isinstance(expr, tirx.expr.BinaryOpExpr):
        return _is_fixed(expr.a, values) and _is_fixed(expr.b, values)
    is_size = isinstance(expr, ir.Var) and expr not in values and element_dtype(expr) == "int64"
    return is_size or isinstance(expr, tirx.IntImm)


def segments(builder: Builder, cuts: Sequence[Expr], start: Expr, stop: Expr) -> Iterator[tuple[Segment, Expr, Expr]]:
    """For a Python `for`: each segment of a loop that counts up from 0 or more, and its bounds. Some may be empty.

    Cuts that are known give each segment code of its own, with no branch.
    """
    known = [number for cut in cuts if (number := static(cut)) is not None]
    if len(known) == len(cuts):
        firsts = [index(number) for number in sorted({0, *known}) if number >= 0]
        for first, last in zip(firsts, [*firsts[1:], stop], strict=True):
            if static(first < stop) != 0:
                yield Segment(first, cuts), builder.let(tirx.max(start, first)), builder.let(tirx.min(stop, last))
        return
    reached = builder.cell(start)
    with builder.loop(len(cuts) + 1):
        first = reached.get()
        reached.set(reduce(tirx.min, (tirx.Select(cut > first, cut, stop) for cut in cuts), stop))
        yield Segment(first, cuts), first, reached.get()
