"""The steps of a recurrent layer, for every target. A target says how its threads share units and multiply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tvm import tirx

from relay_ops.schedules.loops.builder import Array, Builder, Pointer
from relay_ops.schedules.template import Work
from relay_ops.topi import transcendental
from relay_ops.topi.arithmetic import Expr, broadcast, clamp, constant, convert, equal, index, lanes_of
from relay_ops.topi.nn.recurrent_spec import Arithmetic, Cell

_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "sigmoid": transcendental.sigmoid,
    "tanh": transcendental.tanh,
    "relu": lambda x: tirx.max(constant(0, "float32"), x),
}


def _to_byte(value: Expr) -> Expr:
    """As an int32. NaN gives 0."""
    low, high = (constant(end, "float32", lanes_of(value)) for end in (0, 255))
    return convert(tirx.min(tirx.max(value, low), high), "int32")


class Layer:
    """One call of `nn.recurrence`."""

    def __init__(self, work: Work) -> None:
        self.data, self.weight, self.bias, self.initial, self.lengths, *vectors = work.inputs
        self.scale, self.zero_point, self.peepholes = vectors
        self.work, self.output = work, work.output
        self.cell: Cell = work.parameters["cell"]
        self.steps, self.batch = self.data.shape[:2]
        self.directions, self.units = (int(dim) for dim in self.output.shape[2:])
        self.is_quantised = self.weight.dtype != "float32"
        self.factor_dtype = "uint8" if self.is_quantised else "float32"
        # The gates whose products are taken together.
        self.parts = [range(2), range(2, 3)] if self.cell.resets_first else [range(self.cell.gates)]


class Units(NamedTuple):
    """A vector of neighbouring units of one row. With `count` it is partial."""

    row: Expr
    at: Expr
    lanes: int = 1
    count: Expr = None

    def read(self, source: Pointer, offset: Expr) -> Expr:
        return source.builder.let(source.load(offset + self.at, self.lanes, self.count, zeroed=True))

    def write(self, target: Pointer, offset: Expr, value: Expr) -> None:
        target.store(offset + self.at, value, self.count)


class Steps(ABC):
    """Writes all the steps of `rows` rows of the batch from `first`, in one direction."""

    # A row of each for each row of the batch, `pitch` apart: the states, and what the weights multiply if that is not
    # the hidden state itself.
    states: list[Pointer]
    factors: Pointer
    pitch: int

    def __init__(self, builder: Builder, layer: Layer, direction: Expr, first: Expr, rows: Expr) -> None:
        self.builder, self.layer, self.direction, self.first, self.rows = builder, layer, direction, first, rows

    @abstractmethod
    def units(self, row: Expr) -> Iterator[Units]:
        """For a Python `for`: this thread's share of a row."""

    @abstractmethod
    def multiply(self, factors: Pointer, gates: range, step: Expr, zero_point: Expr = None) -> None:
        """Take the products of each row with these gates' weights, once all threads have written it."""

    @abstractmethod
    def products(self, units: Units, gate: int) -> Expr:
        """What `multiply` found. For bytes it is int32, and each factor was taken less its zero point."""

    @abstractmethod
    def extremes(self, counts: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
        """The least and the greatest of 0 and the hidden states, in the rows that count."""

    def emit(self) -> None:
        builder, layer, hidden = self.builder, self.layer, self.states[0]
        for units in self._each():
            for number, state in enumerate(self.states):
                value = units.read(layer.initial.pointer, self._place(layer.initial, number, units.row))
                units.write(state, units.row * self.pitch, value)
        with builder.loop(layer.steps) as step:
            scale, zero_point = self._quantise(step) if layer.is_quantised else (None, None)
            self.multiply(self.factors if layer.is_quantised else hidden, layer.parts[0], step, zero_point)
            if layer.cell.resets_first:
                self._reset(step)
                self.multiply(self.factors, layer.parts[1], step)
            self._advance(step, scale)
        for units in self._each():
            for number, state in enumerate(self.states):
                value = units.read(state, units.row * self.pitch)
                units.write(layer.output.pointer, self._place(layer.output, number, units.row), value)

    def _each(self) -> Iterator[Units]:
        with self.builder.loop(self.rows) as row:
            yield from self.units(row)

    def _place(self, array: Array, outer: Expr, row: Expr) -> Expr:
        return self.builder.let(array.offset([outer, self.first + row, self.direction]))

    def _length(self, row: Expr) -> Expr:
        return self.builder.let(index(self.layer.lengths.pointer[self.first + row]))

    def _time(self, step: Expr, length: Expr) -> Expr:
        """Where in its sequence a row is, at a step within its length."""
        direction, from_end = self.layer.work.parameters["direction"], length - 1 - step
        if direction == "bidirectional":
            return tirx.Select(equal(self.direction, 1), from_end, step)
        return from_end if direction == "reverse" else step

    def _arithmetic(self, lanes: int) -> Arithmetic:
        let = self.builder.let
        return Arithmetic(
            constant(1, "float32", lanes),
            lambda name, value: let(_ACTIVATIONS[name](let(value))),
            lambda value, limit: let(clamp(value, -limit, limit)),
        )

    def of_gate(self, array: Array, units: Units, gate: int) -> Expr:
        return units.read(array.pointer, array.offset([self.direction]) + gate * self.layer.units)

    def _fed(self, units: Units, gate: int, scale: Expr = None) -> Expr:
        """The hidden state's share of a gate."""
        products = convert(self.products(units, gate), "float32")
        if scale is not None:
            products = products * (self.of_gate(self.layer.scale, units, gate) * broadcast(scale, units.lanes))
        return products + self.of_gate(self.layer.bias, units, gate)

    def _quantise(self, step: Expr) -> tuple[Expr, Expr]:
        """Write the hidden states as bytes, and give their scale and zero point.

        As in ONNX Runtime, a row counts towards the range for one step after its end.
        """
        let = self.builder.let
        low, high = self.extremes(lambda row: step <= self._length(row))
        scale = let(tirx.Select(equal(low, high), constant(1, "float32"), (high - low) / constant(255, "float32")))
        zero_point = let(_to_byte(tirx.nearbyint(-low / scale)))
        for units in self._each():
            value = units.read(self.states[0], units.row * self.pitch) / broadcast(scale, units.lanes)
            value = _to_byte(tirx.nearbyint(value) + broadcast(convert(zero_point, "float32"), units.lanes))
            # Whole vectors, as not every target can mask a store of bytes.
            self.factors.store(units.row * self.pitch + units.at, convert(value, "uint8"))
        return scale, zero_point

    def _reset(self, step: Expr) -> None:
        builder, layer = self.builder, self.layer
        with builder.loop(self.rows) as row:
            length = self._length(row)
            with builder.when(step < length):
                source = self._place(layer.data, self._time(step, length), row)
                for units in self.units(row):
                    total = units.read(layer.data.pointer, source) + self._fed(units, 0)
                    reset = layer.cell.gate(self._arithmetic(units.lanes), total)
                    units.write(self.factors, row * self.pitch, reset * units.read(self.states[0], row * self.pitch))

    def _advance(self, step: Expr, scale: Expr) -> None:
        builder, layer, output = self.builder, self.layer, self.layer.output
        gates, skipped = range(layer.cell.gates), layer.cell.states
        with builder.loop(self.rows) as row:
            length = self._length(row)
            with builder.when(step >= length):
                target = self._place(output, step + skipped, row)
                for units in self.units(row):
                    units.write(output.pointer, target, constant(0, "float32", units.lanes))
            with builder.when(step < length):
                time = builder.let(self._time(step, length))
                source, target = self._place(layer.data, time, row), self._place(output, time + skipped, row)
                for units in self.units(row):
                    given = [units.read(layer.data.pointer, source + gate * layer.units) for gate in gates]
                    fed = [self._fed(units, gate, scale) for gate in gates]
                    before = [units.read(state, row * self.pitch) for state in self.states]
                    peepholes = None
                    if layer.work.parameters["has_peepholes"]:
                        peepholes = [self.of_gate(layer.peepholes, units, gate) for gate in range(3)]
                    after = layer.cell.step(self._arithmetic(units.lanes), given, fed, before, peepholes)
                    after = list(map(builder.let, after))
                    for state, value in zip(self.states, after, strict=True):
                        units.write(state, row * self.pitch, value)
                    units.write(output.pointer, target, after[0])
