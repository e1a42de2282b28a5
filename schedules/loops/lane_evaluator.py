"""Emitting one element of a TE compute whose maxima, and the like, take their terms a vector at a time."""

from contextlib import ExitStack
from typing import Any

from tvm import tirx

from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.loops.evaluator import Evaluator
from relay_ops.schedules.loops.vector_evaluator import LEAST_LANES, NotVector, VectorEvaluator
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, element_dtype, index, static
from relay_ops.topi.tensor.reduction import PICKED


class LaneEvaluator(Evaluator):
    """Each lane picks among its own terms, and then the lanes meet. LLVM would not reorder floats to do that."""

    def __init__(self, *arguments: Any, isa: Isa) -> None:
        super().__init__(*arguments)
        self._isa = isa

    def _reduce(self, reduction: tirx.Reduce, values: dict[Any, Expr]) -> Expr:
        builder, axis = self._builder, next((a for a in reversed(reduction.axis) if static(a.dom.extent) != 1), None)
        if axis is None or axis.var.name != PICKED or not self._isa.vectorises_loops:
            return super()._reduce(reduction, values)
        length, lanes = index(axis.dom.extent), self._isa.lanes("float32")
        if (known := static(length)) is not None:
            if known < LEAST_LANES:
                return super()._reduce(reduction, values)
            lanes = min(lanes, 1 << (known.bit_length() - 1))
        result = builder.cell(constant(0, element_dtype(reduction)))
        try:
            with builder.block() as in_lanes:
                result.set(self._in_lanes(reduction, dict(values), axis, lanes))
        except NotVector:
            return super()._reduce(reduction, values)
        for is_long in builder.choose((length >= lanes, True), (True, False)):
            if is_long:
                builder.emit(in_lanes[0])
            else:
                result.set(super()._reduce(reduction, values))
        return result.get()

    def _in_lanes(self, reduction: tirx.Reduce, values: dict[Any, Expr], along: Any, lanes: int) -> Expr:
        builder, length = self._builder, index(along.dom.extent)
        totals = [builder.cell(broadcast(neutral, lanes)) for neutral in reduction.combiner.identity_element]

        def vectors(*varying: Expr) -> VectorEvaluator:
            return VectorEvaluator(builder, self._arrays, isa=self._isa, varying=varying, lanes=lanes)

        with ExitStack() as loops:
            for axis in reduction.axis:
                count = ceil_divide(length, lanes) if axis.same_as(along) else index(axis.dom.extent)
                values[axis.var] = loops.enter_context(builder.loop(self._steps(reduction, count)))
            # The last vector overlaps the one before it.
            start = values[along.var] = builder.cell(tirx.min(values[along.var] * lanes, length - lanes)).get()
            vectors(start).add_terms(reduction, values, totals)
        for step in range(lanes.bit_length() - 1):
            places = [lane ^ (1 << step) for lane in range(lanes)]
            vectors().join(reduction, totals, [builder.bind(tirx.Shuffle([total.get()], places)) for total in totals])
        return tirx.Shuffle([totals[int(reduction.value_index)].get()], [0])
