"""The operators that are fused after a template's own, and the ways in which a template can apply them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from tvm import te, tirx

from relay_ops.schedules.loops.builder import Array, Builder, Pointer, unravel
from relay_ops.schedules.loops.evaluator import Evaluator, identity
from relay_ops.schedules.loops.stages import Stage
from relay_ops.schedules.loops.vector_evaluator import NotVector, VectorEvaluator
from relay_ops.schedules.machine import Machine
from relay_ops.topi.arithmetic import Expr, convert, element_dtype, index, lanes_of, static


class PartialRows(Exception):
    """The fused operators reduce the last axis, and the template does not hand over all of it at once."""


class _Pulling(Evaluator):
    def __init__(self, builder: Builder, arrays: Mapping[Any, Array], source: Any, element: Callable) -> None:
        super().__init__(builder, arrays)
        self._source, self._element = source, element

    def define(self, tensor: te.Tensor, indices: Sequence[Expr]) -> Expr:
        return self._element(indices) if identity(tensor) == self._source else super().define(tensor, indices)


class Epilogue:
    """Turns `source`, which the template computes, into `tensor`, which belongs in `result`.

    The operators are elementwise, or else they reduce the last axis (`reduces`). `output` is where a template
    may write the source: the result itself where that can be done in place.
    """

    def __init__(
        self,
        builder: Builder,
        machine: Machine,
        tensors: tuple[te.Tensor, te.Tensor],
        arrays: Mapping[Any, Array],
        *,
        output: Array,
        result: Array,
        reduces: bool,
    ) -> None:
        self._builder, self._machine, self._arrays = builder, machine, arrays
        self._source, self._tensor = tensors
        self._output, self.result, self.reduces = output, result, reduces
        self.is_empty = identity(self._source) == identity(self._tensor)
        # Whether the template has seen to the fused operators.
        self.applied = self.is_empty
        self._in_place: Stage | None = None
        self._takes_vectors = True

    @cached_property
    def large_operands(self) -> list[Array]:
        """Those of the fused operators that look as large as the result, such as a residual. Their dims may be 1."""
        found, pending = {}, [self._tensor]
        while pending:
            tensor = pending.pop()
            if (key := identity(tensor)) not in found and key != identity(self._source):
                found[key] = self._arrays.get(key)
                pending.extend(tensor.op.input_tensors)
        dims = [static(dim) for dim in self.result.shape]
        return [array for array in found.values() if array and [static(dim) for dim in array.shape] == dims]

    def _stage(self, source: Array) -> Stage:
        arrays = {**self._arrays, identity(self._source): source}
        return Stage(self._builder, self._machine, self._tensor, self.result, arrays)

    def _take(self, axis: int) -> None:
        """The template hands over a range of `axis`."""
        if self.reduces and axis + 1 >= len(self._output.shape):
            raise PartialRows
        self.applied = True

    def finish(self, outer: Sequence[Expr], start: Expr, stop: Expr) -> None:
        """Apply to what was written to the output at `outer`, where the next index is from `start` to `stop`.

        A template calls it on each part while that is in cache, or never.
        """
        self._take(len(outer))
        if not self.is_empty:
            self._in_place = self._in_place or self._stage(self._output)
            self._in_place.write_part(outer, start, stop)

    def buffer(self, elements: Any) -> Pointer | None:
        """What `part` needs for parts of this size. Take it once in each thread."""
        return None if self._output is self.result else self._builder.scratch(self._output.dtype, elements)

    @contextmanager
    def part(self, buffer: Pointer | None, outer: Sequence[Expr], start: Expr, stop: Expr) -> Iterator[Pointer]:
        """Where to write the part that `finish` describes, which is then finished with no whole intermediate."""
        first = self._output.offset([*outer, start])
        self._take(len(outer))
        if buffer is None:
            yield self._output.pointer + first
            self.finish(outer, start, stop)
        else:
            yield buffer
            self._stage(replace(self._output, pointer=buffer + (0 - first))).write_part(outer, start, stop)

    def store(self, indices: Sequence[Any], value: Expr, count: Expr = None) -> None:
        """Write the result for the source's `value` at `indices`, as `apply` takes them."""
        value = convert(self.apply(indices, value, count), self.result.pointer.dtype)
        self.result.pointer.store(self.offset(indices), value, count)

    def apply(self, indices: Sequence[Any], value: Expr, count: Expr = None) -> Expr:
        """The result for an element of the source, or for a vector along its last axis of which `count` lanes exist.

        With fewer indices than axes, the first is the flat index of the leading axes.
        """
        self._take(len(self._output.shape))
        if self.is_empty:
            return value
        builder, lanes = self._builder, lanes_of(value)
        if lanes > 1 and self._takes_vectors:
            try:
                with builder.block() as attempt:
                    result = self._evaluate(indices, value, count)
            except NotVector:
                self._takes_vectors = False
            else:
                builder.emit(attempt[0])
                return result
        if lanes == 1:
            return self._evaluate(indices, value, None)
        given, results = builder.stack(self._output.dtype, lanes), builder.stack(self.result.pointer.dtype, lanes)
        given.store(0, value)
        with builder.loop(lanes if count is None else tirx.max(tirx.min(index(count), lanes), 0)) as lane:
            results[lane] = self._evaluate([*indices[:-1], index(indices[-1]) + lane], given[lane], None)
        return builder.let(results.load(0, lanes))

    def pull(self, indices: Sequence[Expr], element: Callable[[Sequence[Expr]], Expr]) -> Expr:
        """The result's element at `indices`, for which `element` computes each of the source's as it is needed."""
        self.applied = True
        evaluator = _Pulling(self._builder, self._arrays, identity(self._source), element)
        return evaluator.element(self._tensor, indices)

    def offset(self, indices: Sequence[Any]) -> Expr:
        shape = self._output.shape
        return replace(self._output, shape=shape[len(shape) - len(indices) :]).offset(indices) if shape else index(0)

    def _evaluate(self, indices: Sequence[Any], value: Expr, count: Expr) -> Expr:
        builder, shape = self._builder, self._output.shape
        given = [builder.let(index(i)) for i in indices]
        # LLVM drops the divisions unless an operand is broadcast along some of the leading axes.
        at = [*unravel(given[0], shape[: len(shape) - len(given) + 1]), *given[1:]] if shape else []
        # Each gets a variable of its own, by which the evaluator tells the axes apart.
        at = [index(0) if static(dim) == 1 else builder.cell(i).get() for i, dim in zip(at, shape, strict=True)]
        run = [(i, dim) for i, dim in zip(at, shape, strict=True) if static(dim) != 1]
        value = builder.let(value)
        if self._output.dtype == "bool" and element_dtype(value) != "bool":  # A template moves its bytes.
            value = tirx.NE(value, value - value)
        held = {identity(self._source): value}
        context = (builder, self._arrays, run, builder.let(self.offset(given)), held)
        if lanes_of(value) == 1:
            return Evaluator(*context).define(self._tensor, at)
        varying = [] if static(shape[-1]) == 1 else at[-1:]
        evaluator = VectorEvaluator(
            *context, isa=self._machine.isa, varying=varying, lanes=lanes_of(value), count=count
        )
        return evaluator.vector(self._tensor, at)
