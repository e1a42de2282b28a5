"""What a type relation sees of one call."""

from __future__ import annotations

import string
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.graph.nodes import MAX_VALUE_ELEMENTS, Check, Nested, Tensor
from relay_ops.graph.requirements import Range, Requirement
from relay_ops.ir import scalar
from relay_ops.ir.operator import Attrs, check_template_name
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.types import TensorType


class BranchError(ProgramError):
    """A call would be refused, in a branch that may not be taken."""


class CallSite:
    """One call of an operator: its attributes, its arguments' types and, for small ones, their values."""

    def __init__(
        self,
        label: str,
        arguments: Mapping[str, Nested],
        attrs: Attrs,
        *,
        guard: Value,
        checks: list[Check],
        typing_only: bool,
        size_named: Callable[[str, bool], Value | None] = lambda name, or_unknown: None,
    ) -> None:
        self.attrs = attrs
        self._label = label
        self._arguments = arguments
        self._guard = guard
        self._checks = checks
        self._typing_only = typing_only
        self._size_named = size_named
        self._inputs = tuple(arguments.values())
        self._parameters: Mapping[str, Any] = attrs
        self._template: str | None = None
        self._requirements: list[Requirement] = []

    def _tensor(self, name: str) -> Tensor:
        argument = self._arguments[name]
        if not isinstance(argument, Tensor):
            self.refuse(f"{name} is not a tensor, but must be one")
        return argument

    def _fields(self, name: str) -> tuple[Tensor, ...]:
        argument = self._arguments[name]
        if not isinstance(argument, tuple) or not all(isinstance(item, Tensor) for item in argument):
            self.refuse(f"{name} must be a tuple of tensors")
        return argument

    def type(self, name: str, *, rank: int | None = None, dtypes: Collection[str] | None = None) -> TensorType:
        """The type of an argument, which is refused unless it has this rank and one of these dtypes."""
        found = self._tensor(name).type
        if rank is not None and found.rank != rank:
            self.refuse(f"{name} is {found}, of rank {found.rank}; it must have rank {rank}")
        if dtypes is not None and found.dtype not in dtypes:
            self.refuse(f"{name} has dtype {found.dtype}; it must be {' or '.join(dtypes)}")
        return found

    def field_types(self, name: str) -> list[TensorType]:
        """The types in an argument that is a tuple of tensors."""
        return [tensor.type for tensor in self._fields(name)]

    def value(
        self, name: str, *, shape: tuple[int, ...] | None = None, dtypes: Collection[str] | None = None
    ) -> np.ndarray:
        """The elements of a small argument, as an array of numbers and symbolic scalars."""
        found = self.type(name, rank=None if shape is None else len(shape), dtypes=dtypes)
        if shape is not None and not all(map(scalar.same, found.shape, shape)):
            self.refuse(f"{name} is {found}; it must have shape {shape}")
        return self._values(name, self._tensor(name))

    def constant(self, name: str) -> np.ndarray | None:
        """The data of an argument of any size, if it is a constant."""
        return self._tensor(name).data

    def field_values(self, name: str) -> list[np.ndarray]:
        """The elements of each small tensor in an argument that is a tuple."""
        return [self._values(name, tensor) for tensor in self._fields(name)]

    def _values(self, name: str, tensor: Tensor) -> np.ndarray:
        if not tensor.is_small:
            self.refuse(f"{name} is {tensor.type}; it must have a fixed shape of at most {MAX_VALUE_ELEMENTS} elements")
        return tensor.values()

    def refuse(self, reason: str) -> NoReturn:
        """Raise a `relay.Error` that names this call and gives `reason`."""
        raise ProgramError(f"{self._label}: {reason}")

    def require(self, condition: Value, message: str, *values: Value) -> None:
        """Refuse the call unless `condition` holds: now if that is known, else before any kernel runs.

        Each `{}` in `message` stands for the next of `values`: a value, a tuple of them, or text.
        """
        if scalar.known(condition) and condition:
            return
        check = self._check(condition, message, values)
        if scalar.known(condition):
            raise (ProgramError if self._guard is True else BranchError)(_said(check))
        self._checks.append(check)

    def require_within(self, name: str, ranges: Sequence[Range], *, axis: int | None = None) -> None:
        """Refuse the call unless the elements of an argument, of any size, lie in a range. See `Requirement`."""
        if ranges:
            self._requirements.append(Requirement(self._tensor(name), ranges, axis))

    def require_nonzero(self, name: str, message: str, *, unless: Value = False) -> None:
        """Refuse the call if an argument, of any size, holds a zero."""
        self._requirements.append(Requirement(self._tensor(name), [Range(1, 1, message)], None, True, unless))

    def _checks_within(self, found: Iterable[tuple[Range, Value, Value]], unless: Value) -> list[Check]:
        """That each least and greatest value lie in their range. In a branch, even a known failure waits for a call."""
        checks = []
        for allowed, least, greatest in found:
            above, below = scalar.less_equal(allowed.low, least), scalar.less_equal(greatest, allowed.high)
            if (condition := scalar.any_of(unless, scalar.all_of(above, below))) is not True:
                shown = scalar.select(above, greatest, least), allowed.low, allowed.high
                checks.append(self._check(condition, allowed.message, shown))
                if checks[-1].condition is False:
                    raise ProgramError(_said(checks[-1]))
        return checks

    def _check(self, condition: Value, message: str, values: Sequence[Value]) -> Check:
        pieces: list[Value] = [f"{self._label}: "]
        remaining = iter(values)
        for text, field, _, _ in string.Formatter().parse(message):
            pieces += [text] if field is None else [text, *_spell(next(remaining))]
        parts, unknown = [""], []
        for piece in pieces:
            if isinstance(piece, Scalar):
                parts.append("")
                unknown.append(piece)
            else:
                parts[-1] += str(piece)
        return Check(scalar.any_of(scalar.negate(self._guard), condition), tuple(parts), tuple(unknown))

    def size(self, given: int | str) -> Value:
        """A size that an attribute gives: a number, or the name of a `relay.Dim` of the inputs."""
        if not isinstance(given, str):
            return given
        if (found := self._size_named(given, self._typing_only)) is None:
            self.refuse(f"a size is the dim {given}; it must be a number, or a named dim of an input")
        return found

    def dynamic(self, dim: Value) -> Value:
        """A dim that users see as `Any` even where it is known, as Relay types its `dyn` operators."""
        return scalar.hidden(dim) if self._typing_only else dim

    def compute_with(self, *tensors: str, **parameters: Any) -> None:
        """Give the compute these arguments and keywords, in place of all arguments and attributes.

        Symbolic scalars in the keywords, also within tuples and dataclasses, arrive as TIR expressions.
        """
        self._inputs = tuple(self._arguments[name] for name in tensors)
        self._parameters = parameters

    def use_template(self, name: str) -> None:
        """Schedule this call with a built-in template other than the one that its operator names."""
        check_template_name(self._label, name)
        self._template = name


def _said(check: Check) -> str:
    """Its message, before any call."""
    return "?".join(check.parts)


def _spell(value: Value) -> list[Value]:
    if not isinstance(value, tuple | list):
        return [value]
    return ["(", *[piece for item in value for piece in (", ", *_spell(item))][1:], ")"]
