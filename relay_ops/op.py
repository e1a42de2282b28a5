"""Operator records, and what a user's own type relation and schedule template need."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.graph.cut import Cut, Merge, Statistic
from relay_ops.graph.site import CallSite
from relay_ops.ir.operator import Operator as Op
from relay_ops.ir.operator import Pattern, register, register_op_attr
from relay_ops.ir.operator import resolve as get
from relay_ops.ir.scalar import all_of, any_of, cast, equal, maximum, minimum, select
from relay_ops.schedules.custom import Loops, custom_template
from relay_ops.transform.legalize import register_legalize
from relay_ops.transform.mixed_precision import register_mixed_precision_conversion

__all__ = [
    "CallSite",
    "Cut",
    "Loops",
    "Merge",
    "Op",
    "OpPattern",
    "Pattern",
    "Statistic",
    "all_of",
    "any_of",
    "cast",
    "equal",
    "get",
    "maximum",
    "minimum",
    "register",
    "register_legalize",
    "register_mixed_precision_conversion",
    "register_op_attr",
    "select",
    "template",
]

OpPattern = Pattern  # as Relay names it


def template(emit: Callable[[Loops, Mapping[str, Any]], None], *, knobs: Mapping[str, Sequence[Any]]) -> object:
    """A schedule for `register(..., template=...)`, which `relay.tune` can search.

    Args:
        emit: Takes a `Loops` and one value of each knob, and writes all of the operator's result.
            Knobs may change its speed, but never its result.
        knobs: The values of each knob, the default first: numbers, strings or truth values.
    """
    if not callable(emit) or not isinstance(knobs, Mapping):
        raise ProgramError("a template takes a function and a mapping, as in template(emit, knobs={'lanes': (8, 16)})")
    for name, values in knobs.items():
        listed = isinstance(name, str) and isinstance(values, tuple | list | range) and len(values) > 0
        if not listed or not all(isinstance(value, int | float | str) for value in values):
            raise ProgramError(f"knob {name!r} is {values!r}; it must list numbers, strings or truth values")
    return custom_template(emit, {name: tuple(values) for name, values in knobs.items()})
