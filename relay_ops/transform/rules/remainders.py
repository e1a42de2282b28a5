"""Proving that values depend on a length only through its remainder by a stride."""

from __future__ import annotations

from collections.abc import Sequence

from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.scalar_text import LEAVES, rebuilt

_MAX_STRIDE = 64
_MAX_SCALARS = 256


def by_remainder(values: Sequence[Value], length: Value, stride: int) -> dict[int, tuple[int, ...]] | None:
    """The numbers that `values` are, for each remainder that `length` may leave. None if that does not settle them."""
    if scalar.known(length):
        return {length % stride: tuple(values)} if scalar.known(*values) else None
    # A sum dissolves in the sums that it is part of, so one of its terms is what gets replaced.
    terms = length.operands[1:] if length.op == "sum" else (length, 1)
    term = next((term for term, factor in zip(terms[::2], terms[1::2], strict=True) if factor == 1), None)
    if term is None or stride > _MAX_STRIDE or (order := _above(values, term)) is None:
        return None
    cases: dict[int, tuple[Value, ...]] = {}
    quotient = scalar.leaf("dim", "int64", object(), 0)
    for remainder in range(stride):
        new: dict[Scalar, Value] = {term: quotient * stride + remainder - (length - term)}
        for value in order:
            if parts := _as_quotient_of(term, value):
                new[value] = (new[term] + parts[0]) // parts[1]
            else:
                operands = [new.get(x, x) if isinstance(x, Scalar) else x for x in value.operands]
                new[value] = rebuilt(value.op, value.dtype, operands)
        cases[remainder] = tuple(new.get(value, value) for value in values)
    return cases if all(scalar.known(*case) for case in cases.values()) else None


def _as_quotient_of(term: Scalar, value: Scalar) -> tuple[int, int] | None:
    """`a` and `b`, if `value` is `(term + a) // b`, whose two divisions the normal form has joined."""
    if value.op == term.op == "floor_divide" and scalar.known(value.operands[1], term.operands[1]):
        (outer, whole), (inner, part) = value.operands, term.operands
        if part > 0 and whole % part == 0 and scalar.known(shift := outer - inner) and shift % part == 0:
            return shift // part, whole // part
    return None


def _above(values: Sequence[Value], term: Scalar) -> list[Scalar] | None:
    """The scalars of `values` that may be made of `term`, as they were made after it, operands first."""
    found: set[Scalar] = set()
    pending = list(values)
    while pending and len(found) <= _MAX_SCALARS:
        value = pending.pop()
        if isinstance(value, Scalar) and value.serial > term.serial and value.op not in LEAVES and value not in found:
            found.add(value)
            pending += value.operands
    return None if pending else sorted(found, key=lambda value: value.serial)
