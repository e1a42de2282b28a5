"""A recurrent layer in one launch. A block takes one direction of one row through all the steps."""

from collections.abc import Callable, Iterator

from tvm import tirx

from relay_ops.schedules.cuda.launch import MAX_THREADS, WARP, Thread, launch
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.loops.recurrent import Layer, Steps, Units
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, constant, convert, index


class _Steps(Steps):
    def __init__(self, gpu: Thread, layer: Layer, memory: list[Pointer], rows: Expr) -> None:
        direction, share = gpu.block
        super().__init__(gpu.builder, layer, direction, share, rows)
        self._gpu, self.pitch, self._columns = gpu, layer.units, layer.cell.gates * layer.units
        top = gpu.let(direction * layer.batch + share)
        self._sums = memory[0] + top * self._columns
        self.factors, *self.states = (each + top * self.pitch for each in memory[1:])

    def units(self, row: Expr) -> Iterator[Units]:
        with self._gpu.together(self.pitch) as unit:
            yield Units(row, unit)

    def multiply(self, factors: Pointer, gates: range, step: Expr, zero_point: Expr = None) -> None:
        gpu, layer, dtype = self._gpu, self.layer, self._sums.dtype
        gpu.barrier()
        with gpu.loop(self.rows) as row, gpu.together(len(gates) * layer.units) as place:
            column, total = gpu.let(place + gates.start * layer.units), self.builder.cell(constant(0, dtype))
            with gpu.loop(layer.units) as unit:
                factor = convert(factors[row * self.pitch + unit], dtype)
                weight = convert(layer.weight.pointer[layer.weight.offset([self.direction, unit, column])], dtype)
                if layer.is_quantised:
                    factor -= zero_point
                    weight -= layer.zero_point.pointer[layer.zero_point.offset([self.direction, column])]
                total.set(total.get() + factor * weight)
            self._sums[row * self._columns + column] = total.get()
        gpu.barrier()

    def products(self, units: Units, gate: int) -> Expr:
        return units.read(self._sums, units.row * self._columns + gate * self.pitch)

    def extremes(self, counts: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
        builder, gpu = self.builder, self._gpu
        low, high = (builder.cell(constant(0, "float32")) for _ in range(2))
        gpu.barrier()
        with gpu.loop(self.rows) as row, builder.when(counts(row)), gpu.loop(self.pitch) as unit:
            value = gpu.let(self.states[0][row * self.pitch + unit])
            low.set(tirx.min(value, low.get()))
            high.set(tirx.max(value, high.get()))
        return low.get(), high.get()


def _emit(builder: Builder, work: Work, config: Config) -> None:
    layer = Layer(work)
    size, columns = builder.let(layer.batch * (layer.directions * layer.units)), layer.cell.gates * layer.units
    sums = builder.scratch("int32" if layer.is_quantised else "float32", size * layer.cell.gates)
    memory = [sums, builder.scratch(layer.factor_dtype, size)]
    memory += [builder.scratch("float32", size) for _ in range(layer.cell.states)]
    # A quantised batch shares a scale, and so stays in one block.
    shares, rows = (index(1), layer.batch) if layer.is_quantised else (layer.batch, index(1))
    threads = min(-(-columns // WARP) * WARP, MAX_THREADS // 2)
    with launch(builder, [layer.directions, shares], [threads], narrow=False, roomy=True) as gpu:
        _Steps(gpu, layer, memory, rows).emit()


RECURRENCE = Template("recurrence", lambda work: {}, _emit, is_definition=True)
