"""The window rules that many operators share, and the parts of which others are made."""

from collections.abc import Mapping, Sequence
from typing import Any

from relay_ops.graph.cut import Cut
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value


def replaced(items: Sequence[Value], place: int, item: Value) -> tuple[Value, ...]:
    return (*items[:place], item, *items[place + 1 :])


def broadcasting(cut: Cut) -> Mapping[str, Any]:
    """For an operator that works on each element alone, with NumPy's broadcasting."""
    for number, given in enumerate(cut.inputs):
        axis = cut.axis - cut.result.rank + given.rank
        if axis >= 0 and not scalar.same(given.shape[axis], 1):
            cut.follow(number, axis)
    return {}


def slid(cut: Cut, axis: int, *, stride: int, reach: int, before: Value) -> Value:
    """Read the first input under a window that slides along its `axis`. Returns the padding before what is given."""
    first, last = (place * stride - before for place in (cut.span.start, cut.span.stop - 1))
    return cut.read(0, axis, first, last + reach).start - first
