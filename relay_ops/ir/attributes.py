"""The kinds of operator attribute. A kind checks a value and returns its one canonical form."""

from __future__ import annotations

import math
import numbers
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.errors import ProgramError

REQUIRED: Any = ...


@dataclass(frozen=True)
class Kind:
    """`convert` returns the canonical value, or raises ValueError for one that is not `accepted`."""

    accepted: str
    convert: Callable[[Any], Any]
    # Whether it takes only single numbers. Relay's JSON spells a number as it does a reference to a list.
    is_number: bool = False

    def __call__(self, default: Any = REQUIRED) -> Attribute:
        return Attribute(self, default if default is REQUIRED else self.convert(default))


@dataclass(frozen=True)
class Attribute:
    kind: Kind
    default: Any = REQUIRED
    # For one to which Relay's own parser gives no default.
    is_always_printed: bool = False


def _kind(accepted: str, test: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Kind:
    def checked(value: Any) -> Any:
        if not test(value):
            raise ValueError(accepted)
        return convert(value)

    return Kind(accepted, checked, is_number=convert in (int, float, bool))


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


integer = _kind("a 64-bit integer", _is_integer, int)
real = _kind("a number", lambda v: isinstance(v, float | np.floating) or _is_integer(v), float)
flag = _kind("True or False", lambda v: isinstance(v, int | np.integer | np.bool_) and v in (0, 1), bool)
text = _kind("a string", lambda v: isinstance(v, str), str)


def choice(*options: str) -> Kind:
    return _kind(f"one of {', '.join(map(repr, options))}", lambda v: isinstance(v, str) and v in options, str)


def list_of(item: Kind, *lengths: int) -> Kind:
    """A list, of one of `lengths` if any are given. Stored as a tuple."""
    count = f" {' or '.join(map(str, lengths))} items," if lengths else " items,"
    return _kind(
        f"a list of{count} each {item.accepted}",
        lambda v: _is_list(v) and (not lengths or len(v) in lengths),
        lambda v: tuple(map(item.convert, v)),
    )


def optional(kind: Kind) -> Kind:
    return Kind(f"None or {kind.accepted}", lambda v: None if v is None else kind.convert(v), kind.is_number)


dtype = choice(*DTYPES)
integers = list_of(integer)
finite = _kind("a finite number", lambda v: math.isfinite(real.convert(v)), float)
zero = _kind("0", lambda v: real.convert(v) == 0, int)
empty = _kind("an empty list", lambda v: v is None or (_is_list(v) and len(v) == 0), lambda v: ())


def either(first: Kind, second: Kind) -> Kind:
    def convert(value: Any) -> Any:
        try:
            return first.convert(value)
        except ValueError:
            return second.convert(value)

    return Kind(f"{first.accepted}, or {second.accepted}", convert)


# Relay prints a dtype that is left to the arguments as an empty string.
dtype_or_same = either(dtype, _kind("None", lambda v: v is None or (isinstance(v, str) and not v), lambda v: ""))
# For what Relay stores twice, as an argument and as an attribute. The argument is the one that it computes with.
restated = Kind("anything", lambda v: None)


def integer_in(low: int, high: int) -> Kind:
    return _kind(f"an integer from {low} to {high}", lambda v: low <= integer.convert(v) <= high, int)


def or_float_zero(kind: Kind) -> Kind:
    """For an integer that the first release wrote into programs as `0f`."""
    return replace(kind, convert=lambda v: kind.convert(0 if isinstance(v, float) and v == 0 else v))


def fits(value: float, element_dtype: str) -> bool:
    """Whether a tensor of this dtype can hold `value`, floats to within rounding."""
    if element_dtype in FLOATS:
        return True
    limits = DTYPES[element_dtype]
    return value.is_integer() and limits.min <= value <= limits.max


def checked(owner: str, name: str, kind: Kind, value: Any) -> Any:
    """The canonical form of `value`, or an error that names it and what is accepted."""
    try:
        return kind.convert(value)
    except ValueError:
        shown = repr(value[:80]) if isinstance(value, str) else reprlib.repr(value)
        raise ProgramError(f"{owner}: {name} is {shown}; it must be {kind.accepted}") from None


def like(default: Any) -> Attribute:
    """An attribute whose kind is that of its default."""
    if isinstance(default, Attribute):
        return default
    if _is_list(default):
        return list_of(integer if all(map(_is_integer, default)) else real)(default)
    kinds: dict[type, Kind] = {bool: flag, int: integer, float: real, str: text}
    if type(default) not in kinds:
        raise ValueError("a bool, an int, a float, a string or a list of numbers")
    return kinds[type(default)](default)
