"""A recurrent layer in one kernel. Each thread takes some directions or rows through all the steps, and never waits.

A step reads all the recurrent weights once, so their size and the cache decide its speed. They are packed in panels,
and bytes stay bytes.
"""

import math
from collections.abc import Callable, Iterator

from tvm import tirx

from relay_ops.schedules.cpu.gemm.microkernel import Run, Tile, multiply
from relay_ops.schedules.cpu.lines import clear, cleared_scratch
from relay_ops.schedules.cpu.vectors import fold
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.loops.recurrent import Layer, Steps, Units
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, constant, convert, equal, index, static

# Of a panel. One row then has as many sums under way as hide the latency of each.
_VECTORS = 4
_MOST_ROWS = 4


class _Panels:
    """The weights as `[direction][panel][step][column][unit of the step]`. Each part starts a panel."""

    def __init__(self, layer: Layer) -> None:
        self.layer, tile = layer, _tile(layer, 1)
        self.lanes, self.width, self.pair = tile.lanes, tile.filters, tile.channels
        self.steps = math.ceil(layer.units / self.pair)
        self.size = self.steps * tile.step_size
        self.of: dict[range, range] = {}
        self.count = 0
        for part in layer.parts:
            self.of[part] = range(self.count, self.count + math.ceil(len(part) * layer.units / self.width))
            self.count = self.of[part].stop
        self.length = layer.directions * self.count * self.size

    def column(self, gate: int) -> int:
        part = next(part for part in self.of if gate in part)
        return self.of[part].start * self.width + (gate - part.start) * self.layer.units

    def pack(self, builder: Builder, source: Pointer, target: Pointer) -> None:
        layer, width, pair = self.layer, index(self.width), index(self.pair)
        clear(target, self.length)
        with builder.loop(layer.directions) as direction, builder.loop(layer.units) as unit:
            row = source + (direction * layer.units + unit) * (layer.cell.gates * layer.units)
            within = tirx.truncdiv(unit, pair) * width * pair + tirx.truncmod(unit, pair)
            for part, panels in self.of.items():
                with builder.loop(builder.hidden(len(part) * layer.units)) as column:
                    panel = direction * self.count + panels.start + tirx.truncdiv(column, width)
                    place = panel * self.size + within + tirx.truncmod(column, width) * pair
                    target[place] = row[part.start * layer.units + column]


def _tile(layer: Layer, rows: int) -> Tile:
    return Tile(layer.work.isa, "int8" if layer.is_quantised else "float32", rows, _VECTORS, 1)


class _Steps(Steps):
    def __init__(self, builder: Builder, panels: _Panels, packed: Pointer, *share: Expr) -> None:
        super().__init__(builder, panels.layer, *share)
        layer, self._panels = panels.layer, panels
        self._weights = packed + self.direction * (panels.count * panels.size)
        self.pitch, self._columns = math.ceil(layer.units / panels.lanes) * panels.lanes, panels.count * panels.width
        self.states = [cleared_scratch(builder, "float32", self.rows * self.pitch) for _ in range(layer.cell.states)]
        self.factors = cleared_scratch(builder, layer.factor_dtype, self.rows * self.pitch)
        self._sums = builder.scratch("float32", self.rows * self._columns)

    def units(self, row: Expr) -> Iterator[Units]:
        lanes = self._panels.lanes
        return (Units(row, at, lanes, count) for at, count in self.builder.strips(self.layer.units, lanes))

    def multiply(self, factors: Pointer, gates: range, step: Expr) -> None:
        builder, panels, numbers = self.builder, self._panels, self._panels.of[gates]
        most = min(_MOST_ROWS, (self.layer.work.isa.registers - 2) // _VECTORS - 1, static(self.layer.batch) or 2**30)
        with builder.loop(len(numbers)) as turn:
            # Every other step goes backwards, and so starts with the weights that are still in the cache.
            panel = builder.let(tirx.Select(equal(step & 1, 0), numbers.start + turn, numbers.stop - 1 - turn))
            weights, done = self._weights + panel * panels.size, index(0)
            for rows in (2**power for power in reversed(range(most.bit_length()))):
                count = builder.let(tirx.truncdiv(self.rows - done, index(rows)))
                with builder.loop(count) as number:
                    top = builder.let(done + number * rows)
                    run = Run(factors + top * self.pitch, weights, index(panels.steps))
                    for place, sums in enumerate(multiply(builder, _tile(self.layer, rows), [run], self.pitch)):
                        row, vector = divmod(place, _VECTORS)
                        at = (top + row) * self._columns + panel * panels.width + vector * panels.lanes
                        self._sums.store(at, convert(sums, "float32"))
                done = builder.let(done + count * rows)

    def products(self, units: Units, gate: int) -> Expr:
        return units.read(self._sums, units.row * self._columns + self._panels.column(gate))

    def extremes(self, counts: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
        builder = self.builder
        low, high = (builder.cell(constant(0, "float32", self._panels.lanes)) for _ in range(2))
        with builder.loop(self.rows) as row, builder.when(counts(row)):
            for units in self.units(row):
                value = units.read(self.states[0], row * self.pitch)
                low.set(tirx.min(value, low.get()))
                high.set(tirx.max(value, high.get()))
        least, greatest = fold(builder, low.get(), tirx.Min), fold(builder, high.get(), tirx.Max)
        return builder.let(tirx.Shuffle([least], [0])), builder.let(tirx.Shuffle([greatest], [0]))


def _emit(builder: Builder, work: Work, config: Config) -> None:
    layer = Layer(work)
    panels, dtype = _Panels(layer), layer.weight.dtype
    if (packed := work.prepack(1, dtype, index(panels.length), panels.pack)) is None:
        packed = builder.scratch(dtype, panels.length)
        panels.pack(builder, layer.weight.pointer, packed)
    # A quantised batch shares a scale, and so stays together.
    shares = index(1) if layer.is_quantised else layer.batch
    with (
        builder.parallel(shares * layer.directions, cost=layer.data.size * layer.units) as (start, stop),
        builder.runs(start, stop, shares) as (direction, first, last),
    ):
        rows = layer.batch if layer.is_quantised or static(layer.batch) == 1 else builder.let(last - first)
        _Steps(builder, panels, packed, direction, first, rows).emit()


RECURRENCE = Template("recurrence", lambda work: {}, _emit, is_definition=True)
