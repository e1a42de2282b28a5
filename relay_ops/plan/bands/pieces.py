"""A kernel that makes any part of a step's result from parts of its inputs, by the window rules of its operators."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from relay_ops.dtypes import item_bytes
from relay_ops.graph.cut import IS_WHOLE, Cut, Span, Statistic
from relay_ops.graph.nodes import Tensor, flatten, map_nested
from relay_ops.graph.substitute import substituted
from relay_ops.ir import scalar
from relay_ops.ir.operator import Pattern
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.window_rules import broadcasting, replaced
from relay_ops.plan.kernel import Kernel, describe_group
from relay_ops.plan.memory import bytes_of
from relay_ops.plan.steps import Step

# The three ways in which a tensor is cut.
IMAGES, ROWS, COLUMNS = WAYS = range(3)
# The part of its result that a kernel is asked for.
ASKED = tuple(Span(*(scalar.leaf(end, "int64", None, way) for end in Span._fields)) for way in WAYS)

# For each way, the axis of a tensor that is cut so, if any.
Axes: TypeAlias = tuple[int | None, ...]
# The same with the span of each.
_Part: TypeAlias = tuple[tuple[int, Span] | None, ...]
_UNCUT = (None,) * len(WAYS)


class Box(NamedTuple):
    """A tensor as [images, outer, rows, middle, columns, inner], of which the last counts bytes."""

    lengths: tuple[Value, ...]
    outer: Value
    middle: Value
    inner: Value

    @staticmethod
    def of(given: TensorType, axes: Axes) -> Box:
        lengths, between, start = [], [], 0
        for axis in axes:
            lengths.append(1 if axis is None else given.shape[axis])
            between.append(1 if axis is None else scalar.product(given.shape[start:axis]))
            start = start if axis is None else axis + 1
        inner = scalar.product([item_bytes(given.dtype), *given.shape[start:]])
        return Box(tuple(lengths), between[ROWS], between[COLUMNS], inner)


@dataclass(frozen=True)
class Operand:
    """The part of a tensor that a kernel is given."""

    tensor: Tensor
    axes: Axes = _UNCUT
    spans: tuple[Span, ...] = (Span(0, 1),) * len(WAYS)

    @staticmethod
    def of(tensor: Tensor, part: _Part) -> Operand:
        axes = tuple(None if taken is None else taken[0] for taken in part)
        return Operand(tensor, axes, tuple(Span(0, 1) if taken is None else taken[1] for taken in part))

    @functools.cached_property
    def box(self) -> Box:
        return Box.of(self.tensor.type, self.axes)

    @property
    def is_in_order(self) -> bool:
        """Whether a `Box` can describe it."""
        cut = [axis for axis in self.axes if axis is not None]
        return cut == sorted(set(cut)) and not self.axes[IMAGES]


@dataclass(frozen=True)
class Piece:
    """A step's kernel, with the operands and scalars that give the part `ASKED` of its `frame`.

    The frame is the result, or for a statistic the tensor that is reduced.
    """

    step: Step
    kernel: Kernel
    operands: Sequence[Operand]
    scalars: Sequence[Value]
    frame: Operand
    # For each way, where the frame may be cut. Then the rows that the kernel would rather have a multiple of.
    multiples: tuple[int, ...] = (1,) * len(WAYS)
    preferred: int = 1
    statistic: Statistic | None = None

    @staticmethod
    def whole(step: Step) -> Piece:
        assert step.kernel
        return Piece(step, step.kernel, list(map(Operand, step.inputs)), step.scalars, Operand(step.output))

    @property
    def is_cut(self) -> bool:
        return self.frame.axes != _UNCUT

    @property
    def weight_bytes(self) -> int:
        return sum(bytes_of(each.tensor) for each in self.operands if each.tensor.data is not None)

    def on_whole_tensors(self) -> Step:
        """The step that it stands for, with its kernel."""
        leaves: dict[Value, Value] = {IS_WHOLE: True}
        for span, length in zip(ASKED, self.frame.box.lengths, strict=True):
            leaves |= {span.start: 0, span.stop: length}
        inputs = [operand.tensor for operand in self.operands]
        return replace(self.step, kernel=self.kernel, inputs=inputs, scalars=substituted(self.scalars, leaves))


def members_of(step: Step) -> list[Tensor]:
    """The tensors that its kernel computes, in order."""
    found, pending, inputs = {step.output}, [step.output], set(step.inputs)
    while pending:
        node = pending.pop().node
        assert node
        pending += (new := {tensor for tensor in flatten(node.inputs) if tensor not in inputs} - found)
        found |= new
    return sorted(found, key=lambda tensor: tensor.position)


def statistic_of(tensor: Tensor) -> Statistic | None:
    node = tensor.node
    if not (node and node.op and node.op.statistic_rule):
        return None
    return node.op.statistic_rule(node.parameters, [each.type for each in flatten(node.inputs)])


class Cutter:
    """Cuts the kernel of one step. With a `statistic`, its last operator is that, and the axes are of its input."""

    def __init__(self, step: Step, statistic: Statistic | None = None) -> None:
        self.step, self.statistic, self._members = step, statistic, members_of(step)
        assert step.output.node
        self.frame = step.output.node.inputs[0] if statistic else step.output
        self._multiples: dict[tuple[Tensor, int], int] = {}
        self._probes: dict[int, _Trace | None] = {}

    def reads(self, axis: int) -> list[tuple[Tensor, int]] | None:
        """The inputs and their axes that are cut with this axis of the frame, or None if it cannot be."""
        if (trace := self._probe(axis)) is None:
            return None
        parts = (pair for reads in trace.reads.values() for pair in reads)
        return [(tensor, taken[0]) for tensor, part in parts if (taken := part[ROWS]) and tensor not in self._members]

    def sliding_axes(self) -> list[int]:
        """Those over which a convolution, a pool or a resize moves its window."""
        if not any(map(_takes_work, self._members)):
            return []
        return [axis for axis in range(self.frame.type.rank) if (trace := self._probe(axis)) and trace.slides]

    def _probe(self, axis: int) -> _Trace | None:
        if axis not in self._probes:
            is_long = not scalar.same(self.frame.type.shape[axis], 1)
            self._probes[axis] = self._trace((None, axis, None)) if is_long else None
        return self._probes[axis]

    def piece(self, axes: Axes) -> Piece | None:
        if (trace := self._trace(axes)) is None:
            return None
        parts: dict[tuple[Tensor, _Part], Tensor] = {}
        operands: dict[Tensor, Operand] = {}
        members = []
        for member in self._members:
            assert member.node
            for tensor, part in trace.reads[member]:
                if (tensor, part) not in parts:
                    parts[tensor, part] = tensor if part == _UNCUT else Tensor(_type_of(tensor, part))
                    operands[parts[tensor, part]] = Operand.of(tensor, part)
            given = map(parts.__getitem__, trace.reads[member])
            inputs = map_nested(lambda _: next(given), member.node.inputs)  # noqa: B023 (it is called at once)
            node = replace(member.node, inputs=inputs, parameters=trace.parameters[member])
            parts[member, trace.parts[member]] = Tensor(_type_of(member, trace.parts[member]), node=node)
            members.append(parts[member, trace.parts[member]])
        kernel, inputs, scalars = describe_group(members)
        frame, taken = Operand.of(self.frame, _asked(axes)), [operands[tensor] for tensor in inputs]
        if not all(operand.is_in_order for operand in (frame, *taken)):
            return None
        return Piece(self.step, kernel, taken, scalars, frame, tuple(trace.multiples), trace.preferred, self.statistic)

    def _trace(self, axes: Axes) -> _Trace | None:
        last = self._members[-1]
        trace = _Trace({last: _asked(axes)}, {}, {}, [1] * len(WAYS))
        for member in reversed(self._members):
            assert member.node
            inputs, parameters = flatten(member.node.inputs), member.node.parameters
            reads: list[list[Any]] = [list(_UNCUT) for _ in inputs]
            for way, taken in enumerate(trace.parts[member]):
                if taken is None:
                    continue
                if (found := self._apply(member, parameters, *taken)) is None:
                    return None
                cut, parameters = found
                for number, read in cut._reads.items():
                    reads[number][way] = read.axis, read.span
                trace.slides |= cut._slides and _takes_work(member)
                if member is last:
                    trace.multiples[way] = cut._multiple
                if way == ROWS and taken[1] == ASKED[ROWS]:
                    trace.preferred = max(trace.preferred, cut._preferred)
            trace.parameters[member] = parameters
            trace.reads[member] = list(zip(inputs, map(tuple, reads), strict=True))
            for tensor, part in trace.reads[member]:
                if tensor in self._members and trace.parts.setdefault(tensor, part) != part:
                    return None
        if self.statistic:
            kept = (None if taken and taken[0] in self.statistic.axes else taken for taken in trace.parts[last])
            trace.parts[last] = tuple(kept)
        return trace

    def _apply(
        self, member: Tensor, parameters: Mapping[str, Any], axis: int, span: Span
    ) -> tuple[Cut, Mapping[str, Any]] | None:
        """The rule of one operator along one axis, and the keywords that it leaves."""
        node = member.node
        assert node and node.op
        inputs, statistic = flatten(node.inputs), self.statistic if member is self.step.output else None
        types, result = [tensor.type for tensor in inputs], self.frame.type if statistic else member.type
        cut = Cut(parameters, types, result, axis, span, lambda number, at: self._multiple(inputs[number], at))
        if (changed := broadcasting(cut) if statistic else cut.changes_by(node.op)) is None:
            return None
        shape = node.parameters.get("shape")
        is_own = isinstance(shape, tuple | list) and tuple(shape) == tuple(member.type.shape)
        if is_own and not (statistic and axis in statistic.axes):
            changed = {"shape": replaced(parameters["shape"], axis, span.length), **changed}
        return cut, {**parameters, **changed}

    def _multiple(self, tensor: Tensor, axis: int) -> int:
        if tensor not in self._members:
            return 1
        if (tensor, axis) not in self._multiples:
            assert tensor.node
            found = self._apply(tensor, tensor.node.parameters, axis, ASKED[ROWS])
            self._multiples[tensor, axis] = found[0]._multiple if found else 1
        return self._multiples[tensor, axis]


@dataclass
class _Trace:
    """By each member of a kernel: its part, its keywords, and its inputs with their parts."""

    parts: dict[Tensor, _Part]
    parameters: dict[Tensor, Mapping[str, Any]]
    reads: dict[Tensor, list[tuple[Tensor, _Part]]]
    multiples: list[int]
    preferred: int = 1
    slides: bool = False


def _takes_work(tensor: Tensor) -> bool:
    node = tensor.node
    return bool(node and node.op and (node.op.pattern >= Pattern.OUT_ELEMWISE_FUSABLE or node.template))


def _asked(axes: Axes) -> _Part:
    return tuple(None if axis is None else (axis, span) for axis, span in zip(axes, ASKED, strict=True))


def _type_of(tensor: Tensor, part: _Part) -> TensorType:
    shape = tensor.type.shape
    for axis, span in filter(None, part):
        shape = replaced(shape, axis, span.length)
    return TensorType(shape, tensor.type.dtype)
