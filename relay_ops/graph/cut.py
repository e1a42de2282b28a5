"""What a window rule sees of one call: a part of its result, for which the rule names the parts of the inputs."""

from __future__ import annotations

import enum
import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from relay_ops.errors import ProgramError, errors_about
from relay_ops.ir import scalar
from relay_ops.ir.operator import Operator
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType

# Whether the kernel is called on whole tensors, as it is for a small image.
IS_WHOLE = scalar.leaf("is_whole", "bool", None, 0)


class Span(NamedTuple):
    """The places from `start` up to `stop` along one axis."""

    start: Value
    stop: Value

    @property
    def length(self) -> Value:
        return self.stop - self.start


class Read(NamedTuple):
    """The part of an input that a compute is given. With a `ratio`, it is the result's span times that fraction."""

    axis: int
    span: Span
    ratio: tuple[int, int] | None


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) or (isinstance(value, scalar.Scalar) and value.dtype == "int64")


class Cut:
    """A `span` of a call's result along one `axis`. It is symbolic, never empty, and within the result.

    `parameters` are the compute's keywords, and `inputs` the types of its tensors, with tuples flattened. These types
    and `result` are the whole tensors'. An input that the rule neither reads nor follows is given whole.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any],
        inputs: Sequence[TensorType],
        result: TensorType,
        axis: int,
        span: Span,
        multiple_of: Callable[[int, int], int] = lambda number, axis: 1,
    ) -> None:
        self.parameters, self.inputs, self.result, self.axis, self.span = parameters, inputs, result, axis, span
        # For an input and its axis: the multiple at which an operator that is fused in must be cut.
        self._multiple_of = multiple_of
        self._reads: dict[int, Read] = {}
        self._asked: dict[int, Span] = {}
        self._multiple = self._preferred = 1
        self._slides = False

    def changes_by(self, op: Operator) -> Mapping[str, Any] | None:
        """Apply the operator's rule, if it has one. A user's rule is checked."""
        if op.window_rule is None or op.built_in:
            return op.window_rule and op.window_rule(self)
        with errors_about(f"{op.name}: its window rule"):
            changes = self._checked_changes(op.window_rule, op.compute)
            moved = Span(*(end + self._multiple for end in self.span))
            later = Cut(self.parameters, self.inputs, self.result, self.axis, moved, self._multiple_of)
            later._checked_changes(op.window_rule, op.compute)
            for number in self._asked.keys() & later._asked.keys():
                if any(
                    scalar.less(*ends) is True for ends in zip(later._asked[number], self._asked[number], strict=True)
                ):
                    raise ProgramError(f"it reads input {number} backwards; return None for such an axis")
        return changes

    def _checked_changes(self, rule: Callable[[Cut], Any], compute: Any) -> Mapping[str, Any] | None:
        try:
            changes = rule(self)
        except ProgramError:
            raise
        except Exception as error:
            raise ProgramError(f"it raised {type(error).__name__}: {error}") from error
        if changes is None:
            return None
        if not isinstance(changes, Mapping):
            raise ProgramError(f"it returned a {type(changes).__name__}; return a dict of changed keywords, or None")
        known = {*self.parameters, *(inspect.signature(compute).parameters if callable(compute) else changes)}
        if unknown := changes.keys() - known:
            raise ProgramError(f"it changes {unknown.pop()!r}, which is no keyword of the compute")
        return changes

    def _length(self, number: int, axis: int) -> Value:
        if number not in range(len(self.inputs)):
            raise ProgramError(f"it names input {number!r}; the compute's tensors are 0 to {len(self.inputs) - 1}")
        if axis not in range(rank := self.inputs[number].rank):
            raise ProgramError(f"it names axis {axis!r} of input {number}; that has axes 0 to {rank - 1}")
        if number in self._reads:
            raise ProgramError(f"it names input {number} twice; ask once, for all that the span needs of it")
        return self.inputs[number].shape[axis]

    def read(self, number: int, axis: int, start: Value, stop: Value) -> Span:
        """Say that the span needs input `number` from `start` up to `stop` along its `axis`.

        These may lie outside the input, and may not decrease as the span moves on. Returns the span that the compute is
        given. It lies within the input, holds all that was asked for of it and maybe more, and has at least one place
        unless the input has none.
        """
        length, self._slides = self._length(number, axis), True
        if not all(_is_integer(end) for end in (start, stop)):
            raise ProgramError(f"it reads from {start!r} to {stop!r}; both must be integers")
        self._asked[number] = Span(start, stop)
        if all(map(scalar.same, (start, stop, length), (*self.span, self.result.shape[self.axis]))):
            return self.follow(number, axis)
        multiple = self._multiple_of(number, axis)
        start = scalar.maximum(scalar.minimum(start, length - 1), 0)
        stop = scalar.minimum((scalar.maximum(stop, start + 1) + multiple - 1) // multiple * multiple, length)
        span = Span(scalar.select(IS_WHOLE, 0, start // multiple * multiple), scalar.select(IS_WHOLE, length, stop))
        self._reads[number] = Read(axis, span, None)
        return span

    def follow(self, number: int, axis: int, *, times: int = 1, per: int = 1) -> Span:
        """Say that the compute needs exactly `times` places of input `number` for every `per` of the span.

        The result is then cut only at multiples of `per`. An input that turns out to have one place is broadcast.
        """
        if not all(isinstance(count, int) and count > 0 for count in (times, per)):
            raise ProgramError(f"it follows with times={times!r} and per={per!r}; both must be fixed and at least 1")
        length, inner = self._length(number, axis), self._multiple_of(number, axis)
        self._multiple = math.lcm(self._multiple, per * inner // math.gcd(inner, times))
        span = self.span if times == per == 1 else Span(*(end // per * times for end in self.span))
        if times == per == 1 and not scalar.same(length, self.result.shape[self.axis]):
            is_one = scalar.equal(length, 1)
            span = Span(scalar.select(is_one, 0, span.start), scalar.select(is_one, 1, span.stop))
        if not scalar.same(length * per, self.result.shape[self.axis] * times):  # It may have places to spare.
            span = Span(span.start, scalar.select(IS_WHOLE, length, span.stop))
        self._reads[number] = Read(axis, span, (times, per))
        return span

    def prefer(self, multiple: int) -> None:
        """Say that the kernel wastes work on a span whose length is not a multiple of this."""
        self._preferred = math.lcm(self._preferred, multiple)


class Merge(enum.IntEnum):
    """How the results for the parts of an image give that for all of it."""

    SUM = 1
    MEAN = 2
    MAX = 3
    MIN = 4
    # The mean of the squared differences from the second input.
    VARIANCE = 5


@dataclass(frozen=True)
class Statistic:
    """A reduction of the first input over `axes`, whose compute, with the same keywords, suits any part of those.

    The other axes keep their order in the result. Any other input is the same all along `axes`.
    """

    axes: tuple[int, ...]
    merge: Merge
