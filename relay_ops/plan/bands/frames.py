"""Finding the images, rows and columns of a plan's tensors, and so the steps that can run in bands.

A convolution, a pool or a resize knows its own. From those they spread through the window rules of the others.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from relay_ops.graph.nodes import Tensor
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.plan.bands.pieces import COLUMNS, IMAGES, ROWS, WAYS, Axes, Cutter, Piece, members_of, statistic_of
from relay_ops.plan.fusion import base_of
from relay_ops.plan.kernel import describe_group
from relay_ops.plan.memory import bytes_of
from relay_ops.plan.steps import Step

Item = TypeVar("Item", bound=Hashable)
# An axis as its length and its stride, which views keep.
_Line: TypeAlias = tuple[Value, Value]

# The element types of the statistics that can be merged.
MERGED_DTYPES = ("float32", "float64", "int32", "int8", "uint8")
_PIXEL_DTYPES, _MOST_CHANNELS = ("uint8", "uint16"), 4
# A step of a fixed size whose tensors are all smaller keeps its kernel, which knows its sizes.
_SMALL_BYTES = 2**20
# Rows of a fixed size up to this are never cut, for the same reason.
_SHORT_ROW_BYTES = 2**18


def groups_of(items: Iterable[Item], pairs: Iterable[tuple[Item, Item]]) -> list[list[Item]]:
    """The items that the pairs connect, in their order."""
    leaders = {item: item for item in items}

    def leader(item: Item) -> Item:
        while leaders[item] is not item:
            leaders[item] = item = leaders[leaders[item]]
        return item

    for first, second in pairs:
        leaders[leader(first)] = leader(second)
    groups: dict[Item, list[Item]] = {}
    for item in leaders:
        groups.setdefault(leader(item), []).append(item)
    return list(groups.values())


def cut_steps(steps: Sequence[Step], *, even_small: bool) -> list[Step | Piece]:
    """The steps, with a piece for each that can pass rows to another. What follows a statistic is a step of its own."""
    candidates = {step.output: _Candidate.of(step) for step in steps if _may_cut(step, even_small)}
    frames = _Frames(candidates)
    if not frames.spread():
        return list(steps)
    pieces = frames.pieces(even_small)
    found: list[Step | Piece] = []
    for step in steps:
        piece = pieces.get(step.output)
        found += [piece or step] if piece is None or piece.step is step else [piece, _rest(step, piece.step)]
    return found


def _may_cut(step: Step, even_small: bool) -> bool:
    if not step.kernel or max(tensor.type.rank for tensor in (step.output, *step.inputs)) < 2:
        return False
    sizes = [bytes_of(tensor) for tensor in (step.output, *step.inputs) if tensor.data is None]
    return even_small or not scalar.known(*sizes) or max(sizes) >= _SMALL_BYTES


def _step_of(members: Sequence[Tensor], guard: Value) -> Step:
    kernel, inputs, scalars = describe_group(members)
    return Step(members[-1], inputs, guard, kernel, scalars)


def _rest(step: Step, first: Step) -> Step:
    taken = members_of(first)
    return _step_of([member for member in members_of(step) if member not in taken], step.guard)


@dataclass
class _Candidate:
    """The ways to cut a step: as a statistic, and along its result. Then the one that is chosen, with its axes."""

    cutters: list[Cutter]
    cutter: Cutter | None = None
    axes: Axes = ()

    @staticmethod
    def of(step: Step) -> _Candidate:
        cutters = [Cutter(step)]
        for member in members_of(step):
            if member.type.dtype in MERGED_DTYPES and (statistic := statistic_of(member)):
                own = step if member is step.output else _step_of(members_of(replace(step, output=member)), step.guard)
                cutters.append(Cutter(own, statistic))
        return _Candidate(cutters)

    def lines(self) -> list[_Line | None]:
        assert self.cutter
        return [None if axis is None else _line(self.cutter.frame, axis) for axis in self.axes]

    def read_lines(self, way: int) -> list[tuple[Tensor, _Line]]:
        assert self.cutter
        return [] if (axis := self.axes[way]) is None else _read_lines(self.cutter, axis)

    def take(self, cutter: Cutter, axes: Sequence[int | None]) -> bool:
        """Keeps as many of the axes as can be cut together, if the rows can."""
        images, rows, columns = (None if axis is None or cutter.reads(axis) is None else axis for axis in axes)
        if cutter.statistic:
            rows, columns = (axis if axis in cutter.statistic.axes else None for axis in (rows, columns))
        if rows is None:
            return False
        columns = columns if columns is not None and columns > rows else None
        self.cutter, self.axes = cutter, (0 if images == 0 and rows else None, rows, columns)
        return True


def _line(tensor: Tensor, axis: int) -> _Line:
    return tensor.type.shape[axis], scalar.product(tensor.type.shape[axis + 1 :])


def _read_lines(cutter: Cutter, axis: int) -> list[tuple[Tensor, _Line]]:
    return [(base_of(tensor), _line(tensor, along)) for tensor, along in cutter.reads(axis) or ()]


def _axis_reading(cutter: Cutter, source: Tensor, line: _Line | None) -> int | None:
    axes = range(cutter.frame.type.rank) if line else ()
    return next((axis for axis in axes if (source, line) in _read_lines(cutter, axis)), None)


def _looks_like_a_photo(given: TensorType) -> bool:
    """Any other type must be of RGB images. Masks and the like would get chains that they have no use for."""
    is_rgb = given.rank == 4 and any(scalar.same(given.shape[axis], 3) for axis in (1, 3))
    return given.dtype in _PIXEL_DTYPES or is_rgb


def _take_photo(candidate: _Candidate) -> bool:
    """Where no window leads to a step, the rows and columns are those of an input that looks like a photo."""
    cutter = candidate.cutters[0]
    for given in cutter.step.inputs:
        source, shape = base_of(given), given.type.shape
        if source.name and _looks_like_a_photo(source.type) and len(shape) >= 2:
            axes = [axis for axis, dim in enumerate(shape) if not scalar.known(dim) or dim > _MOST_CHANNELS][-2:]
            found = [_axis_reading(cutter, source, _line(given, axis)) for axis in axes]
            if len(found) == 2 and found[0] is not None and candidate.take(cutter, (0, *found)):
                return True
    return False


class _Frames:
    def __init__(self, candidates: dict[Tensor, _Candidate]) -> None:
        self._candidates = candidates

    def spread(self) -> bool:
        """Whether any step has rows."""
        self._forwards()
        self._both_ways()
        if [candidate for candidate in self._candidates.values() if not candidate.cutter and _take_photo(candidate)]:
            self._forwards()
            self._both_ways()
        return any(candidate.cutter for candidate in self._candidates.values())

    def _both_ways(self) -> None:
        for candidate in reversed(self._candidates.values()):
            self._backwards(candidate)
        self._forwards()

    def _gives_rows(self, tensor: Tensor) -> bool:
        candidate = self._candidates.get(tensor)
        return bool(candidate and candidate.cutter and not candidate.cutter.statistic)

    def _forwards(self) -> None:
        for candidate in self._candidates.values():
            if candidate.cutter or any(candidate.take(*option) for option in self._inherited(candidate)):
                continue
            if len(axes := candidate.cutters[0].sliding_axes()) >= 2:
                candidate.take(candidate.cutters[0], (0, *axes[:2]))

    def _inherited(self, candidate: _Candidate) -> Iterator[tuple[Cutter, list[int | None]]]:
        for cutter in candidate.cutters:
            for source in filter(self._gives_rows, map(base_of, cutter.step.inputs)):
                yield cutter, [_axis_reading(cutter, source, line) for line in self._candidates[source].lines()]

    def _backwards(self, reader: _Candidate) -> None:
        for source, _ in reader.read_lines(ROWS) if reader.cutter else ():
            if (candidate := self._candidates.get(source)) and not candidate.cutter:
                own = {_line(source, axis): axis for axis in range(source.type.rank)}
                lines = [dict(reader.read_lines(way)).get(source) for way in WAYS]
                candidate.take(candidate.cutters[0], [own.get(line) if line else None for line in lines])

    def pieces(self, even_small: bool) -> dict[Tensor, Piece]:
        """Steps that pass rows to each other are cut in the ways that suit them all."""
        cut = {tensor: candidate for tensor, candidate in self._candidates.items() if candidate.cutter}
        edges = [
            (source, tensor)
            for tensor, candidate in cut.items()
            for source, line in candidate.read_lines(ROWS)
            if self._gives_rows(source) and cut[source].lines()[ROWS] == line
        ]
        pieces: dict[Tensor, Piece] = {}
        for group in (group for group in groups_of(cut, edges) if len(group) > 1):
            within = set(group)
            own = [(cut[source], source, cut[reader]) for source, reader in edges if reader in within]
            ways = [
                way
                for way in (IMAGES, COLUMNS)
                if all((source, giver.lines()[way]) in reader.read_lines(way) for giver, source, reader in own)
            ]
            if COLUMNS in ways and not even_small and all(_has_short_rows(cut[tensor]) for tensor in group):
                ways.remove(COLUMNS)
            for kept in dict.fromkeys([(ROWS, *ways), (ROWS, *(way for way in ways if way == IMAGES)), (ROWS,)]):
                found = {tensor: piece for tensor in group if (piece := _piece(cut[tensor], kept))}
                if len(found) == len(group):
                    break
            pieces |= found
        return pieces


def _has_short_rows(candidate: _Candidate) -> bool:
    assert candidate.cutter
    frame, rows = candidate.cutter.frame, candidate.axes[ROWS]
    size = bytes_of(Tensor(replace(frame.type, shape=frame.type.shape[rows + 1 :])))  # type: ignore[operator]
    return scalar.known(size) and size <= _SHORT_ROW_BYTES


def _piece(candidate: _Candidate, ways: Sequence[int]) -> Piece | None:
    assert candidate.cutter
    return candidate.cutter.piece(tuple(axis if way in ways else None for way, axis in enumerate(candidate.axes)))
