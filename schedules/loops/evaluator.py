"""Emitting the value of one element of a TE compute, with every stage inlined."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import tvm_ffi
from tvm import ir, te, tirx

from relay_ops.schedules.loops.builder import Array, Builder, Cell
from relay_ops.schedules.loops.partition import Segment, Values
from relay_ops.topi.arithmetic import Expr, constant, convert, element_dtype, index, static

# In a loop of 8, 16, 24... known steps that carries a select, LLVM looks for a checksum along every path through the
# body. That takes time exponential in the loops that it has unrolled there: minutes, for a maximum over 16 x 16.
_CHECKSUM_STEPS = 8


def identity(tensor: te.Tensor) -> Any:
    """What stands for a tensor among those in memory: its operation, unless it is a later result of one."""
    return (tensor.op, tensor.value_index) if tensor.value_index else tensor.op


def _same(a: Expr, b: Expr) -> bool:
    return bool(a.same_as(b)) or (static(a) is not None and static(a) == static(b))


def call_name(call: ir.Call) -> str:
    return getattr(call.op, "name", "")


class Evaluator:
    """`arrays` holds the tensors in memory, and `held` those whose element is already in a register.

    `run` holds the variables of the trailing axes that `flat` walks, each with its extent. `segment` is the
    part of its loop that `flat` is in.
    """

    def __init__(
        self,
        builder: Builder,
        arrays: Mapping[Any, Array],
        run: Sequence[tuple[Expr, Expr]] = (),
        flat: Expr = None,
        held: Mapping[Any, Expr] | None = None,
        segment: Segment | None = None,
    ) -> None:
        self._builder, self._arrays, self._run, self._flat, self._held = builder, arrays, run, flat, held or {}
        self._known: ChainMap[tuple, Expr] = ChainMap()
        self._segment = segment
        if segment:
            segment.shifts[flat] = index(0)

    def _walked_from(self, array: Array, indices: Sequence[Expr]) -> int | None:
        """The first of the trailing axes that are indexed by the run, if they are."""
        axes = [axis for axis, extent in enumerate(array.shape) if static(extent) != 1]
        trailing = axes[len(axes) - len(self._run) :] if len(axes) >= len(self._run) else []
        for axis, (variable, extent) in zip(trailing, self._run, strict=False):
            if not (indices[axis].same_as(variable) and _same(array.shape[axis], extent)):
                return None
        return trailing[0] if trailing else None

    def offset(self, array: Array, indices: Sequence[Expr]) -> Expr:
        if (first := self._walked_from(array, indices)) is not None:
            return array.offset(indices[:first]) + self._flat if first else self._flat
        return array.offset(indices) if indices else index(0)

    def element(self, tensor: te.Tensor, indices: Sequence[Expr]) -> Expr:
        which = identity(tensor)
        if which in self._held:
            return self._held[which]
        indices = [self._builder.let(index(i)) for i in indices]
        key = (which, *(i.__chandle__() if static(i) is None else str(static(i)) for i in indices))
        if key not in self._known:
            array = self._arrays.get(which)
            self._known[key] = self._keep(self._read(array, indices) if array else self.define(tensor, indices))
        return self._known[key]

    def define(self, tensor: te.Tensor, indices: Sequence[Expr]) -> Expr:
        values = {axis.var: i for axis, i in zip(tensor.op.axis, indices, strict=True)}
        body = tensor.op.body[tensor.value_index]
        return self._reduce(body, values) if isinstance(body, tirx.Reduce) else self._rewrite(body, values)

    def _keep(self, value: Expr) -> Expr:
        return self._builder.let(value)

    def _widen(self, value: Expr) -> Expr:
        return value

    def _read(self, array: Array, indices: Sequence[Expr]) -> Expr:
        return array.read(self.offset(array, indices))

    def _rewrite(self, expr: Expr, values: Values) -> Expr:
        def variable(node: Any, _: Any) -> Expr:
            return convert(values[node], element_dtype(node)) if node in values else node

        def call(node: Any, mutator: Any) -> Expr:
            special = self._special_call(node, values)
            return mutator.default_mutate(node) if special is None else special

        return tvm_ffi.structural_mutate(expr, [(ir.Call, call), (ir.Var, variable)])

    def _special_call(self, node: ir.Call, values: Values) -> Expr:
        name = call_name(node)
        if name == "te.tensor_load":
            return self.element(node.args[0], [self._followed(i, values) for i in node.args[1:]])
        return self._branch(node, values) if name.endswith(".if_then_else") else None

    def _followed(self, expr: Expr, values: Values) -> Expr:
        """An index, of which the segment takes note."""
        at = self._builder.let(index(self._index(expr, values)))
        if self._segment and (shift := self._segment.shift_of(expr, values)) is not None:
            self._segment.shifts[at] = shift
        return at

    def _index(self, expr: Expr, values: Values) -> Expr:
        return values[expr] if isinstance(expr, ir.Var) and expr in values else self._uniform(expr, values)

    def _uniform(self, expr: Expr, values: Values) -> Expr:
        """An index or a bound, which all lanes must share."""
        return self._rewrite(expr, values)

    def _branch(self, node: ir.Call, values: Values) -> Expr:
        """A real branch, as the side not taken may read outside its tensor."""
        condition, *sides = node.args
        if self._segment:
            condition = self._segment.settled(condition, values)
        if static(condition) is not None:
            return self._rewrite(sides[0] if static(condition) else sides[1], values)
        result = self._builder.cell(self._widen(constant(0, element_dtype(node))))
        self._sides(self._rewrite(condition, values), sides, values, result)
        return result.get()

    def _sides(self, condition: Expr, sides: Sequence[Expr], values: Values, result: Cell) -> None:
        for side in self._builder.choose((condition, sides[0]), (True, sides[1])):
            result.set(self._side(side, values))

    def _side(self, expr: Expr, values: Values) -> Expr:
        self._known = self._known.new_child()
        value = self._widen(self._rewrite(expr, values))
        self._known = self._known.parents
        return value

    def _reduce(self, reduction: tirx.Reduce, values: dict[Any, Expr]) -> Expr:
        builder, combiner = self._builder, reduction.combiner
        initial = reduction.init or combiner.identity_element
        totals = [builder.cell(self._widen(self._rewrite(value, values))) for value in initial]
        self._known = self._known.new_child()
        with ExitStack() as loops:
            for axis in reduction.axis:
                start, extent = (index(self._uniform(bound, values)) for bound in (axis.dom.min, axis.dom.extent))
                values[axis.var] = loops.enter_context(builder.loop(start, start + self._steps(reduction, extent)))
            self.add_terms(reduction, values, totals)
        self._known = self._known.parents
        return totals[int(reduction.value_index)].get()

    def _steps(self, reduction: tirx.Reduce, count: Expr) -> Expr:
        picks = any(isinstance(result, tirx.Select | tirx.Max | tirx.Min) for result in reduction.combiner.result)
        is_risky = picks and (static(count) or 0) % _CHECKSUM_STEPS == 0
        return self._builder.hidden(count, bounded=True) if is_risky else count

    def add_terms(self, reduction: tirx.Reduce, values: Values, totals: Sequence[Cell]) -> None:
        with self._builder.when(self._uniform(reduction.condition, values)):
            self.join(reduction, totals, [self._keep(self._rewrite(source, values)) for source in reduction.source])

    def join(self, reduction: tirx.Reduce, totals: Sequence[Cell], terms: Sequence[Expr]) -> None:
        combiner, so_far = reduction.combiner, [total.get() for total in totals]
        operands = dict(zip([*combiner.lhs, *combiner.rhs], [*so_far, *terms], strict=True))
        for total, result in zip(totals, combiner.result, strict=True):
            total.set(self._widen(self._rewrite(result, operands)))
