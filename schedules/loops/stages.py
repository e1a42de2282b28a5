"""Plain loops for any TE compute: the schedule of every operator that has no template.

Stages are inlined into their readers, except reductions and those tagged `stage`. The innermost loop runs
over as many trailing axes as it can. It is cut where its branches change sides, and written in vectors where it
reads evenly spaced elements, since LLVM's own vectoriser leaves short rows of channels to scalar code.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tvm import te, tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.loops.builder import Array, Builder, unravel
from relay_ops.schedules.loops.evaluator import Evaluator, identity
from relay_ops.schedules.loops.lane_evaluator import LaneEvaluator
from relay_ops.schedules.loops.partition import Segment, segments
from relay_ops.schedules.loops.vector_evaluator import LEAST_LANES, NotVector, VectorEvaluator
from relay_ops.schedules.machine import Machine
from relay_ops.topi.arithmetic import Expr, ceil_divide, convert, index, product, static


class UnsupportedCompute(Exception):
    """A TE operation that is not a plain `te.compute`."""


def merged_axes(extents: Sequence[Expr], flat: Expr) -> tuple[list[Expr], list[tuple[Expr, Expr]]]:
    """For axes that `flat` walks as one: what stands for the index of each, and the run that an `Evaluator` takes."""
    moving = [axis for axis, extent in enumerate(extents) if static(extent) != 1]
    indices = [index(0)] * len(extents)
    for axis in moving:
        indices[axis] = flat if len(moving) == 1 else tirx.Var("merged", "int64")
    return indices, [(indices[axis], extents[axis]) for axis in moving]


class Stage:
    """Writes `tensor`, or parts of it, to `destination`. `arrays` holds the tensors already in memory."""

    def __init__(
        self, builder: Builder, machine: Machine, tensor: te.Tensor, destination: Array, arrays: Mapping[Any, Array]
    ) -> None:
        self._builder, self._tensor, self._destination, self._arrays = builder, tensor, destination, arrays
        self._isa, shape = machine.isa, destination.shape
        self._first_merged = next((axis for axis in range(len(shape) - 1) if self._merges(axis)), len(shape) - 1)
        # Trailing axes of length 1 leave the innermost loop to the axis before them.
        if moving := [axis for axis, dim in enumerate(shape) if static(dim) != 1]:
            self._first_merged = min(self._first_merged, moving[-1])
        # With one element, LLVM may vectorise the reduction that gives it.
        in_vectors = machine.isa.vectorises_loops and static(destination.size) != 1
        self._lanes = machine.isa.lanes(destination.dtype) if in_vectors else 1
        self._masks = all(machine.isa.has_masks(array.dtype) for array in (destination, *arrays.values()))
        self._in_place = any(array.pointer.buffer.same_as(destination.pointer.buffer) for array in arrays.values())
        self._cuts = self._find_cuts() if shape else []

    def _merges(self, first: int) -> bool:
        """Whether one loop can walk all the axes from `first` on, with no use for their separate indices."""
        outer = [tirx.Var("outer", "int64") for _ in range(first)]
        with self._builder.block() as trial:
            variables = self._write(outer, tirx.Var("flat", "int64"))
        used = set(tirx.analysis.undefined_vars(trial[0]))
        return not any(variable in used for variable in variables)

    def _find_cuts(self) -> list[Expr]:
        outer = [tirx.Var("outer", "int64") for _ in range(self._first_merged)]
        segment = Segment(tirx.Var("start", "int64"))
        with self._builder.block():
            self._write(outer, tirx.Var("flat", "int64"), segment)
        return segment.found

    def _write(
        self, outer: Sequence[Expr], flat: Expr, segment: Segment | None = None, lanes: int = 1, count: Expr = None
    ) -> list[Expr]:
        """Write from element `flat` of the axes after `outer`. Returns the variables that stood for those axes."""
        destination = self._destination
        # A variable of its own, by which the evaluator tells it from the other indices.
        flat = self._builder.cell(flat).get()
        inner, run = merged_axes(destination.shape[len(outer) :], flat)
        indices = [*(self._builder.let(index(i)) for i in outer), *inner]
        context = (self._builder, self._arrays, run, flat, None, segment)
        if lanes == 1:
            value = LaneEvaluator(*context, isa=self._isa).define(self._tensor, indices)
        else:
            evaluator = VectorEvaluator(*context, isa=self._isa, varying=[v for v, _ in run], lanes=lanes, count=count)
            value = evaluator.vector(self._tensor, indices)
        offset = Evaluator(*context).offset(destination, indices)
        destination.pointer.store(offset, convert(value, destination.pointer.dtype), count)
        return [variable for variable, _ in run if variable is not flat]

    def _write_run(self, outer: Sequence[Expr], start: Expr, stop: Expr) -> None:
        builder = self._builder
        for segment, first, last in segments(builder, self._cuts, builder.let(index(start)), builder.let(index(stop))):
            reached = self._write_vectors(outer, segment, first, last)
            if not reached.same_as(last):
                with builder.loop(reached, last) as flat:
                    self._write(outer, flat, segment)

    def _write_vectors(self, outer: Sequence[Expr], segment: Segment, start: Expr, stop: Expr) -> Expr:
        """As much as vectors can. Returns where the rest starts."""
        builder, lanes = self._builder, self._lanes
        length = builder.let(tirx.max(stop - start, 0))
        known = static(length)
        if lanes == 1 or (known is not None and known < LEAST_LANES):
            return start
        lanes = min(lanes, 1 << (known.bit_length() - 1)) if known else lanes
        # The last vector may overlap the one before it, as masked stores are slow on AMD's cores.
        overlaps = not self._in_place and not (known and known % lanes == 0)
        vectors = tirx.truncdiv(length, index(lanes))
        vectors = builder.let(tirx.min(vectors, 1) * ceil_divide(length, lanes) if overlaps else vectors)
        try:
            with builder.block() as whole, builder.loop(vectors) as number:
                at = tirx.min(number * lanes, length - lanes) if overlaps else number * lanes
                self._write(outer, start + at, segment, lanes)
        except NotVector:
            return start
        builder.emit(whole[0])
        if known and (overlaps or known % lanes == 0):
            return stop
        reached = builder.let(start + tirx.min(vectors * lanes, length))
        if known:  # In narrower vectors, as the next row's first load would wait for a masked store that it overlaps.
            return self._write_vectors(outer, segment, reached, stop)
        if not self._masks:
            return reached
        try:
            with builder.block() as rest, builder.when(reached < stop):
                self._write(outer, reached, segment, lanes, builder.let(stop - reached))
        except NotVector:
            return reached
        builder.emit(rest[0])
        return stop

    def write_part(self, outer: Sequence[Expr], start: Expr, stop: Expr) -> None:
        """Write the elements at `outer` whose next index is from `start` to `stop`."""
        axis, array = len(outer), self._destination
        if axis >= self._first_merged:
            self._write_run(outer, start * array.stride(axis), stop * array.stride(axis))
        else:
            with self._builder.loop(start, stop) as i:
                self.write_part([*outer, i], index(0), array.shape[axis + 1])

    def write_all(self) -> None:
        builder, array = self._builder, self._destination
        terms = max((_terms(tensor) for tensor in stages_under(self._tensor, self._arrays)), default=1)
        cost = array.size * (2 * item_bytes(array.dtype) * terms)
        outer = array.shape[: max(self._first_merged, 0)]
        with builder.parallel(product(outer) if outer else array.size, cost=cost) as (start, stop):
            if not outer:
                self._write_run([], start, stop)
            else:
                with builder.runs(start, stop, outer[-1]) as (run, first, last):
                    self.write_part([builder.let(i) for i in unravel(run, outer[:-1])], first, last)


def _terms(tensor: te.Tensor) -> int:
    """Roughly how many terms each element sums."""
    return static(product(axis.dom.extent for axis in tensor.op.reduce_axis)) or 4


def stages_under(result: te.Tensor, in_memory: Collection[Any]) -> Iterator[te.Tensor]:
    """Each stage that `result` needs and that is not in memory, before its readers. The last is `result`."""
    seen = set(in_memory)

    def visit(tensor: te.Tensor) -> Iterator[te.Tensor]:
        if identity(tensor) not in seen:
            seen.add(identity(tensor))
            if not isinstance(tensor.op, te.ComputeOp):
                raise UnsupportedCompute(f"its stage {tensor.op.name!r} is not a te.compute")
            for source in tensor.op.input_tensors:
                yield from visit(source)
            yield tensor

    return visit(result)


def needs_memory(stage: te.Tensor) -> bool:
    """Whether computing it anew for each reader could repeat much work. A tag of `inline` says that it cannot."""
    return stage.op.tag == "stage" or (bool(stage.op.reduce_axis) and stage.op.tag != "inline")


def write_stages(
    machine: Machine,
    builder: Builder,
    result: te.Tensor,
    destination: Array,
    arrays: Mapping[Any, Array],
    writer: Any = Stage,
) -> None:
    """Compute `result`, and first the stages under it that need memory of their own. `writer` is like `Stage`."""
    arrays = dict(arrays)
    if identity(result) in arrays:
        source = result
        result = te.compute(source.shape, lambda *at: source(*at))
    for stage in filter(needs_memory, list(stages_under(result, arrays))[:-1]):
        shape, dtype = tuple(builder.let(index(extent)) for extent in stage.shape), str(stage.dtype)
        array = Array(builder.scratch(dtype, product(shape)), shape, dtype)
        writer(builder, machine, stage, array, dict(arrays)).write_all()
        arrays[identity(stage)] = array
    writer(builder, machine, result, destination, arrays).write_all()
