"""A recurrent layer in one kernel. Each thread takes some directions or rows through all the steps, and never waits.

A step reads all the recurrent weights once, so their size and the cache decide its speed.
"""

import math
from collections.abc import Callable, Iterator

from tvm import tirx

from relay_ops.schedules.cpu.gemm.panels import VECTORS, BytePanels, Panels
from relay_ops.schedules.cpu.lines import cleared_scratch
from relay_ops.schedules.cpu.vectors import fold
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.loops.recurrent import Layer, Steps, Units
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, broadcast, constant, convert, equal, index, static


class _Weights:
    """The panels of each direction in turn. Each part of the gates starts a panel."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.panels = layer, (BytePanels if layer.is_quantised else Panels)(layer.work.isa, layer.units)
        self.of: dict[range, range] = {}
        self.count = 0
        for part in layer.parts:
            self.of[part] = range(self.count, self.count + self.panels.count(len(part) * layer.units))
            self.count = self.of[part].stop
        self.length = layer.directions * self.count * self.panels.size

    def column(self, gate: int) -> int:
        part = next(part for part in self.of if gate in part)
        return self.of[part].start * self.panels.width + (gate - part.start) * self.layer.units

    def pack(self, builder: Builder, source: Pointer, target: Pointer) -> None:
        units, columns = self.layer.units, self.layer.cell.gates * self.layer.units
        with builder.loop(self.layer.directions) as direction:
            for part, numbers in self.of.items():
                first = source + (direction * (units * columns) + part.start * units)
                packed = target + (direction * self.count + numbers.start) * self.panels.size
                self.panels.pack(builder, packed, len(part) * units, lambda k, n, first=first: first[k * columns + n])  # type: ignore[misc]


class _Steps(Steps):
    def __init__(self, builder: Builder, weights: _Weights, packed: Pointer, *share: Expr) -> None:
        super().__init__(builder, weights.layer, *share)
        layer, panels, self._weights = weights.layer, weights.panels, weights
        self._packed, self._lanes = packed + self.direction * (weights.count * panels.size), panels.lanes
        self.pitch, self._columns = math.ceil(layer.units / panels.lanes) * panels.lanes, weights.count * panels.width
        self.states = [cleared_scratch(builder, "float32", self.rows * self.pitch) for _ in range(layer.cell.states)]
        self.factors = cleared_scratch(builder, layer.factor_dtype, self.rows * self.pitch)
        self._sums = builder.scratch(panels.dtype, self.rows * self._columns)
        # Of each row of bytes less their zero point, which the weights' zero points multiply.
        self._totals = builder.scratch("int32", self.rows) if layer.is_quantised else None

    def units(self, row: Expr) -> Iterator[Units]:
        return (Units(row, at, self._lanes, count) for at, count in self.builder.strips(self.layer.units, self._lanes))

    def multiply(self, factors: Pointer, gates: range, step: Expr, zero_point: Expr = None) -> None:
        builder, panels, numbers = self.builder, self._weights.panels, self._weights.of[gates]
        if self._totals:
            with builder.loop(self.rows) as row:
                total = builder.cell(zero_point * -self.layer.units)
                with builder.loop(self.layer.units) as unit:
                    total.set(total.get() + convert(factors[row * self.pitch + unit], "int32"))
                self._totals[row] = total.get()
        with builder.loop(len(numbers)) as turn:
            # Every other step goes backwards, and so starts with the weights that are still in the cache.
            panel = builder.let(tirx.Select(equal(step & 1, 0), numbers.start + turn, numbers.stop - 1 - turn))
            weights, sums = self._packed + panel * panels.size, self._sums + panel * panels.width
            for top, rows in panels.tiles(builder, self.rows):
                found = panels.multiply(weights, factors + top * self.pitch, self.pitch, rows, zero_point)
                for place, vector in enumerate(found):
                    sums.store((top + place // VECTORS) * self._columns + place % VECTORS * panels.lanes, vector)

    def products(self, units: Units, gate: int) -> Expr:
        sums = units.read(self._sums, units.row * self._columns + self._weights.column(gate))
        if self._totals:
            total = broadcast(self._totals[units.row], units.lanes)
            sums -= total * self.of_gate(self.layer.zero_point, units, gate)
        return sums

    def extremes(self, counts: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
        builder = self.builder
        low, high = (builder.cell(constant(0, "float32", self._lanes)) for _ in range(2))
        with builder.loop(self.rows) as row, builder.when(counts(row)):
            for units in self.units(row):
                value = units.read(self.states[0], row * self.pitch)
                low.set(tirx.min(value, low.get()))
                high.set(tirx.max(value, high.get()))
        least, greatest = fold(builder, low.get(), tirx.Min), fold(builder, high.get(), tirx.Max)
        return builder.let(tirx.Shuffle([least], [0])), builder.let(tirx.Shuffle([greatest], [0]))


def _emit(builder: Builder, work: Work, config: Config) -> None:
    layer = Layer(work)
    weights = _Weights(layer)
    if (packed := work.prepack(1, weights.panels.dtype, index(weights.length), weights.pack)) is None:
        packed = builder.scratch(weights.panels.dtype, weights.length)
        weights.pack(builder, layer.weight.pointer, packed)
    # A quantised batch shares a scale, and so stays together.
    shares = index(1) if layer.is_quantised else layer.batch
    with (
        builder.parallel(shares * layer.directions, cost=layer.data.size * layer.units) as (start, stop),
        builder.runs(start, stop, shares) as (direction, first, last),
    ):
        rows = layer.batch if layer.is_quantised or static(layer.batch) == 1 else builder.let(last - first)
        _Steps(builder, weights, packed, direction, first, rows).emit()


RECURRENCE = Template("recurrence", lambda work: {}, _emit, is_definition=True)
