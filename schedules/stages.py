"""Plain loops for any TE compute: the schedule of every operator that has no template.

Stages are inlined into their readers, except reductions and those tagged `stage`. The innermost
loop runs over as many trailing axes as it can, and LLVM vectorises it.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import tvm_ffi
from tvm import ir, te, tirx

from schedules.builder import Array, Builder, unravel
from topi.arithmetic import Expr, constant, convert, element_dtype, index, product, static


class UnsupportedCompute(Exception):
    """A TE operation that is not a plain `te.compute`."""


def _same(a: Expr, b: Expr) -> bool:
    return bool(a.same_as(b)) or (static(a) is not None and static(a) == static(b))


class _Evaluator:
    """Emits the value of one element. `run` holds the variables of the trailing axes that `flat` walks."""

    def __init__(
        self, builder: Builder, arrays: Mapping[Any, Array], run: Sequence[tuple[Expr, Expr]], flat: Expr
    ) -> None:
        self._builder, self._arrays, self._run, self._flat = builder, arrays, run, flat
        self._known: ChainMap[tuple, Expr] = ChainMap()

    def offset(self, array: Array, indices: Sequence[Expr]) -> Expr:
        axes = [axis for axis, extent in enumerate(array.shape) if static(extent) != 1]
        trailing = axes[len(axes) - len(self._run) :] if len(axes) >= len(self._run) else []
        pairs = zip(trailing, self._run, strict=False)
        if trailing and all(indices[a].same_as(v) and _same(array.shape[a], extent) for a, (v, extent) in pairs):
            return array.offset(indices[: trailing[0]]) + self._flat if trailing[0] else self._flat
        return array.offset(indices) if indices else index(0)

    def element(self, tensor: te.Tensor, indices: Sequence[Expr]) -> Expr:
        indices = [self._builder.let(index(i)) for i in indices]
        key = (tensor.op, *(i.__chandle__() if static(i) is None else str(static(i)) for i in indices))
        if key not in self._known:
            array = self._arrays.get(tensor.op)
            value = array.read(self.offset(array, indices)) if array else self.define(tensor, indices)
            self._known[key] = self._builder.let(value)
        return self._known[key]

    def define(self, tensor: te.Tensor, indices: Sequence[Expr]) -> Expr:
        values = {axis.var: i for axis, i in zip(tensor.op.axis, indices, strict=True)}
        body = tensor.op.body[0]
        return self._reduce(body, values) if isinstance(body, tirx.Reduce) else self._rewrite(body, values)

    def _rewrite(self, expr: Expr, values: Mapping[Any, Expr]) -> Expr:
        def variable(node: Any, _: Any) -> Expr:
            return convert(values[node], element_dtype(node)) if node in values else node

        def call(node: Any, mutator: Any) -> Expr:
            name = getattr(node.op, "name", "")
            if name == "te.tensor_load":
                return self.element(node.args[0], [self._index(i, values) for i in node.args[1:]])
            if name.endswith(".if_then_else"):
                return self._branch(node, values)
            return mutator.default_mutate(node)

        return tvm_ffi.structural_mutate(expr, [(ir.Call, call), (ir.Var, variable)])

    def _index(self, expr: Expr, values: Mapping[Any, Expr]) -> Expr:
        return values[expr] if isinstance(expr, ir.Var) and expr in values else self._rewrite(expr, values)

    def _branch(self, node: Any, values: Mapping[Any, Expr]) -> Expr:
        """A real branch, as the side not taken may read outside its tensor."""
        condition, if_true, if_false = node.args
        result = self._builder.cell(constant(0, element_dtype(node)))
        for side in self._builder.choose((self._rewrite(condition, values), if_true), (True, if_false)):
            self._known = self._known.new_child()
            result.set(self._rewrite(side, values))
            self._known = self._known.parents
        return result.get()

    def _reduce(self, reduction: Any, values: dict[Any, Expr]) -> Expr:
        combiner = reduction.combiner
        total = self._builder.cell(self._rewrite((reduction.init or combiner.identity_element)[0], values))
        self._known = self._known.new_child()
        with ExitStack() as loops:
            for axis in reduction.axis:
                start, extent = (index(self._rewrite(bound, values)) for bound in (axis.dom.min, axis.dom.extent))
                values[axis.var] = loops.enter_context(self._builder.loop(start, start + extent))
            with self._builder.when(self._rewrite(reduction.condition, values)):
                term = self._builder.let(self._rewrite(reduction.source[0], values))
                total.set(self._rewrite(combiner.result[0], {combiner.lhs[0]: total.get(), combiner.rhs[0]: term}))
        self._known = self._known.parents
        return total.get()


class Stage:
    """Writes `tensor`, or parts of it, to `destination`. `arrays` holds the operations already in memory."""

    def __init__(self, builder: Builder, tensor: te.Tensor, destination: Array, arrays: Mapping[Any, Array]) -> None:
        self._builder, self._tensor, self._destination, self._arrays = builder, tensor, destination, arrays
        shape = destination.shape
        self._first_merged = next((axis for axis in range(len(shape) - 1) if self._merges(axis)), len(shape) - 1)

    def _merges(self, first: int) -> bool:
        """Whether one loop can walk all the axes from `first` on, with no use for their separate indices."""
        outer = [tirx.Var("outer", "int64") for _ in range(first)]
        with self._builder.block() as trial:
            variables = self._write(outer, tirx.Var("flat", "int64"))
        used = set(tirx.analysis.undefined_vars(trial[0]))
        return not any(variable in used for variable in variables)

    def _write(self, outer: Sequence[Expr], flat: Expr) -> list[Expr]:
        """Write element `flat` of the axes after `outer`. Returns the variables that stood for those axes."""
        extents = self._destination.shape[len(outer) :]
        single = sum(static(extent) != 1 for extent in extents) == 1
        inner = [index(0) if static(e) == 1 else flat if single else tirx.Var("merged", "int64") for e in extents]
        run = [(v, extent) for v, extent in zip(inner, extents, strict=True) if static(extent) != 1]
        evaluator = _Evaluator(self._builder, self._arrays, run, flat)
        indices = [*(self._builder.let(index(i)) for i in outer), *inner]
        self._destination.pointer[evaluator.offset(self._destination, indices)] = evaluator.define(
            self._tensor, indices
        )
        return [] if single else [variable for variable, _ in run]

    def write_part(self, outer: Sequence[Expr], start: Expr, stop: Expr) -> None:
        """Write the elements at `outer` whose next index is from `start` to `stop`."""
        axis, array = len(outer), self._destination
        if axis >= self._first_merged:
            with self._builder.loop(start * array.stride(axis), stop * array.stride(axis)) as flat:
                self._write(outer, flat)
        else:
            with self._builder.loop(start, stop) as i:
                self.write_part([*outer, i], index(0), array.shape[axis + 1])

    def write_all(self) -> None:
        builder, array = self._builder, self._destination
        body = self._tensor.op.body[0]
        terms = product(axis.dom.extent for axis in body.axis) if isinstance(body, tirx.Reduce) else 1
        known_terms = static(terms) or 4
        cost = array.size * (2 * np.dtype(array.dtype).itemsize * known_terms)
        outer = array.shape[: max(self._first_merged, 0)]
        with builder.parallel(product(outer) if outer else array.size, cost=cost) as (start, stop):
            if not outer:
                with builder.loop(start, stop) as flat:
                    self._write([], flat)
            else:
                with builder.runs(start, stop, outer[-1]) as (run, first, last):
                    self.write_part([builder.let(i) for i in unravel(run, outer[:-1])], first, last)


def write_stages(builder: Builder, result: te.Tensor, destination: Array, arrays: Mapping[Any, Array]) -> None:
    """Compute `result`, and first the stages under it that need memory of their own."""
    arrays, seen = dict(arrays), set()

    def visit(tensor: te.Tensor) -> None:
        operation = tensor.op
        if operation in arrays or operation in seen:
            return
        seen.add(operation)
        if not isinstance(operation, te.ComputeOp) or operation.num_outputs != 1:
            raise UnsupportedCompute(f"its stage {operation.name!r} is not a te.compute with one result")
        for source in operation.input_tensors:
            visit(source)
        if not operation.same_as(result.op) and (operation.tag == "stage" or operation.reduce_axis):
            shape, dtype = tuple(builder.let(index(extent)) for extent in tensor.shape), str(tensor.dtype)
            array = Array(builder.scratch(dtype, product(shape)), shape, dtype)
            Stage(builder, tensor, array, arrays).write_all()
            arrays[operation] = array

    if result.op in arrays:
        source = result
        result = te.compute(source.shape, lambda *at: source(*at))
    visit(result)
    Stage(builder, result, destination, arrays).write_all()
