"""Emitting the values of consecutive elements of a TE compute as one vector."""

from collections.abc import Sequence
from typing import Any

from tvm import ir, te, tirx

from relay_ops.dtypes import BYTES, FLOATS
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.tables import look_up
from relay_ops.schedules.loops.builder import Array, Cell, Pointer, any_lane, first_lanes
from relay_ops.schedules.loops.evaluator import Evaluator, call_name, identity
from relay_ops.schedules.loops.partition import Values
from relay_ops.topi.arithmetic import (
    FENCE,
    Expr,
    broadcast,
    constant,
    convert,
    element_dtype,
    index,
    lanes_of,
    static,
    vector_dtype,
)
from relay_ops.topi.qnn.spec import TABLE_ENTRIES

_LANEWISE_CALLS = {
    f"tirx.{name}" for name in ("ceil", "fabs", "floor", "fma", "isnan", "nearbyint", "reinterpret", "sqrt", "trunc")
}
_BINARY = (tirx.expr.BinaryOpExpr, tirx.expr.CmpExpr, tirx.And, tirx.Or)
_DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
# Elements that lie further apart are not worth loading with those between them.
_MAX_STEP = 4
# Rows shorter than this are left to LLVM, which unrolls them and may vectorise across them.
LEAST_LANES = 4


class NotVector(Exception):
    """The lanes of a vector would read scattered elements, or would need an operation that vectors lack."""


class VectorEvaluator(Evaluator):
    """Emits `lanes` consecutive elements, of which only `count` exist if that is given. Raises NotVector.

    The indices in `varying` stand for the first lane's, and grow by 1 from lane to lane. What does not depend
    on them stays a scalar.
    """

    def __init__(self, *arguments: Any, isa: Isa, varying: Sequence[Expr], lanes: int, count: Expr = None) -> None:
        super().__init__(*arguments)
        self._isa, self._lanes, self._merged = isa, lanes, len(varying) > 1
        # How much each index grows from one lane to the next.
        self._varying = dict.fromkeys(varying, 1)
        self._mask = None if count is None else first_lanes(count, lanes)

    def vector(self, tensor: te.Tensor, indices: Sequence[Expr]) -> Expr:
        return broadcast(self.define(tensor, indices), self._lanes)

    def _keep(self, value: Expr) -> Expr:
        if lanes_of(value) == 1 or element_dtype(value) != "bool":
            return self._builder.let(value)
        # A cell cannot hold a vector of bools, and binding one can abort TVM's analyser.
        return self._is_set(self._builder.let(convert(value, "int8")))

    def _is_set(self, flags: Expr) -> Expr:
        return tirx.NE(flags, broadcast(constant(0, element_dtype(flags)), self._lanes))

    def _widen(self, value: Expr) -> Expr:
        if element_dtype(value) == "bool":
            raise NotVector
        return broadcast(value, self._lanes)

    def _read(self, array: Array, indices: Sequence[Expr]) -> Expr:
        varying = [axis for axis, at in enumerate(indices) if at in self._varying]
        if not varying:
            return super()._read(array, indices)
        first, step = self._walked_from(array, indices), 1
        if first is not None:
            if varying[0] < first:
                raise NotVector
        else:
            step = sum(array.stride(axis) * self._varying[indices[axis]] for axis in varying)
            if self._merged or static(step) is None:
                raise NotVector
        value = self._load(array.pointer + self.offset(array, indices), int(step))
        return self._is_set(value) if array.dtype == "bool" else value

    def _load(self, pointer: Pointer, step: int) -> Expr:
        lanes = self._lanes
        if step == 1:
            # Undefined lanes could be subnormal, which is slow, or reach a condition.
            return pointer.load(0, lanes) if self._mask is None else pointer.load_where(0, self._mask, zeroed=True)
        if self._mask is not None or not 0 < abs(step) <= _MAX_STEP:
            raise NotVector
        # Whole vectors that cover the lanes' elements and no more: the last overlaps the one before it.
        places = [lane * step for lane in range(lanes)]
        low, high = min(places), max(places)
        starts = [min(start, high + 1 - lanes) for start in range(low, high + 1, lanes)]
        numbers = [(place - low) // lanes for place in places]
        picks = [number * lanes + place - starts[number] for number, place in zip(numbers, places, strict=True)]
        return tirx.Shuffle([self._builder.bind(pointer.load(start, lanes)) for start in starts], picks)

    def _special_call(self, node: ir.Call, values: Values) -> Expr:
        """Also the entries of a table of bytes that bytes index."""
        table = self._arrays.get(identity(node.args[0])) if call_name(node) == "te.tensor_load" else None
        if table and table.dtype in BYTES and list(map(static, table.shape)) == [TABLE_ENTRIES]:
            at = node.args[1]
            if isinstance(at, tirx.Cast) and element_dtype(at.value) == "uint8":
                places = broadcast(self._rewrite(at.value, values), self._lanes)
                return look_up(self._isa, table.pointer, places)
        return super()._special_call(node, values)

    def _index(self, expr: Expr, values: Values) -> Expr:
        """One that is the lanes' own but for an offset and a known step, as in a slice, is varying too."""
        if self._merged or not isinstance(expr, tirx.Add | tirx.Sub | tirx.Mul):
            return super()._index(expr, values)
        a, b = (self._index(term, values) for term in (expr.a, expr.b))
        steps = [self._varying.get(term, 0) for term in (a, b)]
        if not any(steps):
            return type(expr)(index(a), index(b))
        if not isinstance(expr, tirx.Mul):
            step = steps[0] + (steps[1] if isinstance(expr, tirx.Add) else -steps[1])
        elif (factor := static(b if steps[0] else a)) is not None:
            step = sum(steps) * factor
        else:
            raise NotVector
        total = self._builder.cell(type(expr)(index(a), index(b))).get()
        if step:
            self._varying[total] = step
        return total

    def _uniform(self, expr: Expr, values: Values) -> Expr:
        value = self._rewrite(expr, values)
        if lanes_of(value) > 1:
            raise NotVector
        return value

    def _sides(self, condition: Expr, sides: Sequence[Expr], values: Values, result: Cell) -> None:
        """Where lanes disagree, as at the edge of a padding, each side is evaluated for its own, if it has any."""
        if lanes_of(condition) == 1:
            return super()._sides(condition, sides, values, result)
        outer, condition = self._mask, self._keep(condition)
        for side, own in zip(sides, (condition, tirx.Not(condition)), strict=True):
            mask = self._mask = self._keep(own if outer is None else tirx.And(outer, own))
            with self._builder.when(any_lane(mask)):
                result.set(tirx.Select(mask, self._side(side, values), result.get()))
        self._mask = outer

    def _rewrite(self, expr: Expr, values: Values) -> Expr:
        """Without recursion within one stage, as a group chains dozens of stages that are each dozens deep."""
        done: dict[int, Expr] = {}
        pending: list[tuple[Expr, Sequence[Expr] | None]] = [(expr, None)]
        while pending:
            node, operands = pending.pop()
            if operands is not None:
                done[node.__chandle__()] = self._rebuild(node, [done[item.__chandle__()] for item in operands])
            elif node.__chandle__() not in done:
                if (leaf := self._leaf(node, values)) is not None:
                    done[node.__chandle__()] = leaf
                else:
                    operands = _operands(node)
                    pending += [(node, operands), *((operand, None) for operand in reversed(operands))]
        return done[expr.__chandle__()]

    def _leaf(self, node: Expr, values: Values) -> Expr:
        if isinstance(node, ir.Var):
            if (at := values.get(node, node)) in self._varying:
                if self._merged:
                    raise NotVector
                return convert(tirx.Ramp(at, index(self._varying[at]), self._lanes), element_dtype(node))
            return convert(values[node], element_dtype(node)) if node in values else node
        if isinstance(node, ir.Call):
            return self._special_call(node, values)
        return node if isinstance(node, tirx.IntImm | tirx.FloatImm) else None

    def _rebuild(self, node: Expr, operands: list[Expr]) -> Expr:
        lanes, dtype = max(map(lanes_of, operands), default=1), element_dtype(node)
        if lanes > 1:
            # Lanes that do not exist could divide by zero, and no instruction divides integers anyway.
            if dtype == "int128" or (isinstance(node, _DIVISIONS) and dtype not in FLOATS):
                raise NotVector
            operands = [broadcast(operand, self._lanes) for operand in operands]
        if isinstance(node, tirx.Cast):
            return tirx.Cast(vector_dtype(dtype, lanes), operands[0])
        if not isinstance(node, ir.Call):
            return type(node)(*operands)
        extern = [node.args[0]] if call_name(node).endswith("_extern") else []
        if lanes > 1 and not (extern[0].value == FENCE if extern else call_name(node) in _LANEWISE_CALLS):
            raise NotVector
        return ir.Call(node.op, [*extern, *operands], ret_ty=vector_dtype(dtype, lanes))


def _operands(node: Expr) -> Sequence[Expr]:
    if isinstance(node, tirx.Not | tirx.expr.BitwiseNot):
        return [node.a]
    if isinstance(node, _BINARY):
        return [node.a, node.b]
    if isinstance(node, tirx.Cast):
        return [node.value]
    if isinstance(node, tirx.Select):
        return [node.condition, node.true_value, node.false_value]
    if isinstance(node, ir.Call) and call_name(node):
        return list(node.args[1:] if call_name(node).endswith("_extern") else node.args)
    raise NotVector
