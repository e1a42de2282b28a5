"""One layer of an LSTM, a GRU or a plain RNN, for every importer.

The input's share of the gates is one matrix product over all steps. The steps are then one `nn.recurrence`, or a loop
for what that lacks: float64, a projection, layer normalisation and unusual activations.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.common.loops import counted_loop
from relay_ops.frontend.common.node import Node
from relay_ops.ir.expr import Constant, Expr, Tuple, const
from relay_ops.topi.nn.recurrent_spec import Arithmetic, Cell

_OPERATORS = {"sigmoid": "sigmoid", "tanh": "tanh", "relu": "nn.relu"}


@dataclass(frozen=True)
class Direction:
    """The tensors of one direction, with the gates in the order of `Cell`. What is left out counts as zeros."""

    weight: Expr  # [gates * units, features]
    recurrence: Expr  # [gates * units, outputs], where outputs is units unless there is a projection
    bias: Expr | None = None  # [gates * units], as is the next
    recurrent_bias: Expr | None = None
    hidden: Expr | None = None  # [batch, outputs]
    cell: Expr | None = None  # [batch, units]
    peepholes: Expr | None = None  # [3 * units]
    # Of an LSTM's output: a weight [outputs, units], or a function.
    projection: Expr | Callable[[Expr], Expr] | None = None
    reverse: bool = False
    # [gates * units], for a `recurrence` of int8. See `nn.recurrence`.
    scale: Expr | None = None
    zero_point: Expr | None = None
    # What becomes of an LSTM's numbered gate before its activation.
    normalise: Callable[[int, Expr], Expr] | None = None


class Results(NamedTuple):
    outputs: Expr  # [steps, batch, directions, outputs]
    hidden: Expr  # [directions, batch, outputs]
    cell: Expr | None  # [directions, batch, units]


def recurrent(
    node: Node, cell: Cell, data: Expr, directions: Sequence[Direction], lengths: Expr | None = None
) -> Results:
    """The layer over `data`, which is [steps, batch, features]. Past its entry in `lengths`, a row's outputs are 0.

    An activation of `cell` is `sigmoid`, `tanh`, `relu` or a function of an expression. Half floats round at the end.
    """
    dtype = node.dtype_of(data)
    if node.rank(data) != 3 or dtype not in FLOATS:
        raise ProgramError(f"the input is {node.type_of(data)}; it must be floats of rank 3")
    wide = partial(build.cast, node, dtype=DTYPES[dtype].accumulator)
    shares = node.call("nn.dense", wide(data), wide(joined(node, [each.weight for each in directions])))
    results = steps_over(node, cell, shares, directions, lengths)
    return Results._make(result and build.cast(node, result, dtype) for result in results)


def steps_over(
    node: Node, cell: Cell, shares: Expr, directions: Sequence[Direction], lengths: Expr | None = None
) -> Results:
    """As `recurrent`, from the products of the input and the weights: [steps, batch, directions * gates * units]."""
    layer = _Layer(node, cell, shares, directions, lengths)
    is_usual = all(each.projection is each.normalise is None for each in directions)
    is_usual &= all(isinstance(function, str) for function in cell.functions) and layer.dtype == "float32"
    if is_usual and [each.reverse for each in directions] in ([False], [True], [False, True]):
        return layer.in_one_kernel()
    return side_by_side(node, [layer.in_a_loop(number) for number in range(len(directions))])


def side_by_side(node: Node, parts: Sequence[Results]) -> Results:
    """The results of several directions, as those of one layer."""
    outputs, hidden, cells = zip(*parts, strict=True)
    return Results(joined(node, outputs, 2), joined(node, hidden), cells[0] and joined(node, cells))


def joined(node: Node, parts: Sequence[Expr], axis: int = 0) -> Expr:
    return parts[0] if len(parts) == 1 else node.call("concatenate", Tuple(parts), axis=axis)


class _Layer:
    def __init__(
        self, node: Node, cell: Cell, shares: Expr, directions: Sequence[Direction], lengths: Expr | None
    ) -> None:
        self._node, self._cell, self._directions, self.dtype = node, cell, directions, node.dtype_of(shares)
        self._steps, self._batch, _ = build.dims(node, shares)
        found = node.type_of(directions[0].recurrence)
        if found.rank != 2 or not all(isinstance(dim, int) and dim for dim in found.shape):
            raise ProgramError(f"the recurrent weight is {found}; it must be a matrix of a fixed shape, and not empty")
        self._columns, self._outputs = found.shape
        self._units = self._columns // cell.gates
        if self._columns % cell.gates or (directions[0].projection is None and self._outputs != self._units):
            raise ProgramError(f"the recurrent weight is {found}; it must have {cell.gates} rows for each column")
        shares = checks.with_length(node, shares, 2, len(directions) * self._columns)
        if any(each.bias for each in directions):
            biases = [self._vector(each.bias, "the bias", self._columns) for each in directions]
            shares = node.call("add", shares, joined(node, biases))
        self._shares = node.call("reshape", shares, newshape=[0, 0, len(directions), self._columns])
        lengths = lengths and checks.within(node, lengths, "the length of a sequence", 0, self._steps)
        self._lengths = lengths and self._for_each_row(node.call("expand_dims", lengths, axis=-1), "the lengths", 1)

    def _vector(self, given: Expr | None, what: str, length: int) -> Expr:
        if given is None:
            return Constant(np.zeros(length, self.dtype))
        if self._node.type_of(given).shape != (length,):
            raise ProgramError(f"{what} is {self._node.type_of(given)}; it must have shape ({length},)")
        return build.cast(self._node, given, self.dtype)

    def _for_each_row(self, given: Expr, what: str, width: int) -> Expr:
        node = self._node
        if node.rank(given) != 2:
            raise ProgramError(f"{what} must have an entry for each row of the batch, but has another rank")
        return node.call("ensure_dim", checks.with_length(node, given, 1, width), self._shares, axis=0, like_axis=1)

    def _initial(self, direction: Direction) -> list[Expr]:
        def state(given: Expr | None, width: int) -> Expr:
            if given is None:
                return build.broadcast_to(self._node, const(0, self.dtype), [self._batch, width])
            return build.cast(self._node, self._for_each_row(given, "an initial state", width), self.dtype)

        return [state(direction.hidden, self._outputs), state(direction.cell, self._units)][: self._cell.states]

    def _recurrence(self, direction: Direction) -> Expr:
        return direction.recurrence if direction.scale else build.cast(self._node, direction.recurrence, self.dtype)

    def in_one_kernel(self) -> Results:
        node, directions, states = self._node, self._directions, self._cell.states

        def stacked(parts: Sequence[Expr], axis: int = 0) -> Expr:
            return joined(node, [node.call("expand_dims", part, axis=axis) for part in parts], axis)

        def vectors(name: str, length: int) -> Expr:
            return stacked([self._vector(getattr(each, name), f"the {name}", length) for each in directions])

        lengths = self._lengths or build.broadcast_to(node, build.shape_tensor(node, [self._steps]), [self._batch, 1])
        found = node.call(
            "nn.recurrence",
            self._shares,
            node.call("transpose", stacked([self._recurrence(each) for each in directions]), axes=[0, 2, 1]),
            vectors("recurrent_bias", self._columns),
            stacked([stacked(self._initial(each)) for each in directions], 2),
            node.call("squeeze", build.cast(node, lengths, "int32"), axis=[1]),
            vectors("scale", self._columns),
            build.cast(node, vectors("zero_point", self._columns), "int32"),
            vectors("peepholes", 3 * self._units),
            direction="bidirectional" if len(directions) == 2 else "reverse" if directions[0].reverse else "forward",
            has_peepholes=any(each.peepholes for each in directions),
            **asdict(self._cell),
        )
        outputs = node.call(
            "ensure_dim", build.span(node, found, 0, states, checks.NO_LIMIT), self._shares, axis=0, like_axis=0
        )
        last = [node.call("take", found, const(number, "int64"), axis=0) for number in range(states)]
        hidden, *cell = (node.call("transpose", state, axes=[1, 0, 2]) for state in last)
        return Results(outputs, hidden, cell[0] if cell else None)

    def in_a_loop(self, number: int) -> Results:
        node, direction = self._node, self._directions[number]
        if direction.scale:
            raise ProgramError("with quantised weights, each activation must be Sigmoid, Tanh or Relu")
        shares = node.call("take", self._shares, const(number, "int64"), axis=2)
        steps = build.reshape(node, build.shape_tensor(node, [self._steps]), [])
        lengths = self._lengths and build.cast(node, self._lengths, "int64")

        def turn(count: Expr, *before: Expr) -> list[Expr]:
            time = steps - const(1, "int64") - count if direction.reverse else count
            after = self._step(direction, node.call("take", shares, time, axis=0), before)
            if lengths is None:
                return [*after, after[0]]
            choose = partial(node.call, "where", node.call("less", time, lengths))
            return [*map(choose, after, before), choose(after[0], const(0, self.dtype))]

        *last, outputs = counted_loop(node.typer, steps, self._initial(direction), turn)
        outputs = node.call("reverse", outputs, axis=0) if direction.reverse else outputs
        hidden, *cell = (node.call("expand_dims", state, axis=0) for state in last)
        return Results(node.call("expand_dims", outputs, axis=2), hidden, cell[0] if cell else None)

    def _step(self, direction: Direction, shares: Expr, before: Sequence[Expr]) -> list[Expr]:
        node, cell, units = self._node, self._cell, self._units
        arithmetic = Arithmetic(
            const(1, self.dtype),
            lambda function, x: node.call(_OPERATORS[function], x) if isinstance(function, str) else function(x),
            lambda x, limit: node.call("clip", x, a_min=-limit, a_max=limit),
            direction.normalise or (lambda gate, x: x),
        )

        def gates(data: Expr, count: int) -> list[Expr]:
            return [build.span(node, data, node.rank(data) - 1, n * units, (n + 1) * units) for n in range(count)]

        def fed_by(hidden: Expr, first: int, stop: int) -> list[Expr]:
            bias = self._vector(direction.recurrent_bias, "the recurrent bias", self._columns)
            weight, bias = (
                build.span(node, x, 0, first * units, stop * units) for x in (self._recurrence(direction), bias)
            )
            return gates(node.call("nn.dense", hidden, weight) + bias, stop - first)

        given, fed = gates(shares, cell.gates), fed_by(before[0], 0, 2 if cell.resets_first else cell.gates)
        if cell.resets_first:
            fed += fed_by(cell.gate(arithmetic, given[0] + fed[0]) * before[0], 2, 3)
        peepholes = direction.peepholes and gates(self._vector(direction.peepholes, "the peepholes", 3 * units), 3)
        hidden, *rest = cell.step(arithmetic, given, fed, before, peepholes)
        if isinstance(direction.projection, Expr):
            hidden = node.call("nn.dense", hidden, build.cast(node, direction.projection, self.dtype))
        elif direction.projection:
            hidden = direction.projection(hidden)
        return [hidden, *rest]
