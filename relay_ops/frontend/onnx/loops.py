"""`Loop` and `Scan`, and `SequenceMap` over a sequence whose length is known only at run time."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.common.loops import counted_loop, loop
from relay_ops.frontend.onnx import ragged
from relay_ops.frontend.onnx.converters.sequences import NOTHING, items_of
from relay_ops.frontend.onnx.node import OPTIONAL_LIST, Converter, Node
from relay_ops.frontend.onnx.ragged import Ragged
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr, Tuple, const
from relay_ops.ir.types import TensorType


@dataclass(frozen=True)
class Body:
    graph: onnx.GraphProto
    # Converts it for these inputs.
    convert: Callable[[Sequence[Expr]], Sequence[Expr]]

    def turn(self, node: Node, number: Expr, inputs: Sequence[Expr]) -> Sequence[Expr]:
        if len(inputs) != len(self.graph.input):
            raise ProgramError(f"its body has {len(self.graph.input)} inputs; it must have {len(inputs)}")
        with node.draws.in_turn(number):
            return self.convert(inputs)


class _Unsettled(Exception):
    """A turn broke what the loop assumed of it. That is now looser, and the loop is to be built again."""


class _Carried:
    """The values that a loop carries, as tensors. A sequence keeps its length, until a turn is found to change that."""

    def __init__(self, node: Node, initial: Sequence[Expr]) -> None:
        if NOTHING in initial:
            raise ProgramError("it carries an optional that has no element; it must have one from the start")
        self._node, self.initial = node, list(initial)

    def tensors(self) -> list[Expr]:
        return _tensors(self.initial)

    def values(self, tensors: Iterator[Expr]) -> list[Expr]:
        def like(value: Expr) -> Expr:
            return (
                ragged.like(value, itertools.islice(tensors, len(value))) if isinstance(value, Tuple) else next(tensors)
            )

        return list(map(like, self.initial))

    def following(self, values: Sequence[Expr]) -> list[Expr]:
        """The tensors of the values that a turn gives."""
        node, values, is_settled = self._node, list(values), True
        if NOTHING in values or [isinstance(value, Tuple) for value in values] != [
            isinstance(value, Tuple) for value in self.initial
        ]:
            raise ProgramError("its body must give back each value that it carries, and a sequence for a sequence")
        for number, (first, value) in enumerate(zip(self.initial, values, strict=True)):
            if not (isinstance(first, Tuple) and isinstance(value, Tuple)):
                continue
            if item := ragged.varying(node, first, value):
                is_settled &= isinstance(first, Ragged) and _fixed(item) == _fixed(first.item)
                self.initial[number], values[number] = (ragged.as_ragged(node, x, item) for x in (first, value))
        if not is_settled:
            raise _Unsettled
        return _tensors(values)


def _fixed(found: TensorType) -> list[int | None]:
    return [dim if isinstance(dim, int) else None for dim in found.shape]


def _tensors(values: Sequence[Expr]) -> list[Expr]:
    return [tensor for value in values for tensor in (value.fields if isinstance(value, Tuple) else [value])]


def _settled(attempt: Callable[[], list[Expr]]) -> list[Expr]:
    while True:
        with contextlib.suppress(_Unsettled):
            return attempt()


def _single(node: Node, data: Expr, name: str, dtype: str) -> Expr:
    if node.dtype_of(data) != dtype:
        raise ProgramError(f"{name} is {node.type_of(data)}; it must be one {dtype}")
    return build.reshape(node, data, [])


def _loop(
    node: Node, body: Body, count: Expr | None = None, condition: Expr | None = None, *initial: Expr
) -> list[Expr]:
    """As in ONNX Runtime, the body's condition ends the loop even if the node has none of its own."""
    count = count and _single(node, count, "the trip count", "int64")
    condition = _single(node, condition, "the condition", "bool") if condition else const(True, "bool")
    carried, is_counted = _Carried(node, initial), count is not None and node.scalar(condition) is True
    if len(body.graph.output) <= len(initial):
        raise ProgramError(f"its body has {len(body.graph.output)} outputs; it must have at least {len(initial) + 1}")

    def turn(number: Expr, *state: Expr) -> list[Expr]:
        """Whether to go on, the next state and the scan outputs."""
        ranks = (len(item.type.tensor_type.shape.dim) for item in body.graph.input)
        first = [
            build.reshape(node, x, [1] * rank) for x, rank in zip((number, const(True, "bool")), ranks, strict=False)
        ]
        goes_on, *rest = body.turn(node, number, [*first, *carried.values(iter(state))])
        goes_on = _single(node, goes_on, "the body's condition", "bool")
        return [goes_on, *carried.following(rest[: len(initial)]), *rest[len(initial) :]]

    def counted_turn(number: Expr, *state: Expr) -> list[Expr]:
        nonlocal is_counted
        goes_on, *rest = turn(number, *state)
        if not (is_counted := node.scalar(goes_on) is True):
            raise _Unsettled
        return rest

    def test(number: Expr, goes_on: Expr, *_: Expr) -> Expr:
        return node.call("logical_and", goes_on, node.call("less", number, count)) if count else goes_on

    def open_turn(number: Expr, _: Expr, *state: Expr) -> list[Expr]:
        return [build.apply(node, "add", number, 1), *turn(number, *state)]

    def attempt() -> list[Expr]:
        if count and is_counted:
            results = iter(counted_loop(node.typer, count, carried.tensors(), counted_turn))
        else:
            results = iter(loop(node.typer, [const(0, "int64"), condition, *carried.tensors()], test, open_turn)[2:])
        return [*carried.values(results), *results]

    return _settled(attempt)


def _for_each(node: Node, name: str, count: int) -> Sequence[int]:
    """An attribute that has an entry for each scan input, or for each scan output."""
    given = node.attrs.get(name) or [0] * count
    if len(given) != count or (name.endswith("directions") and not set(given) <= {0, 1}):
        raise ProgramError(f"{name} is {list(given)}; it must have {count} items, and a direction must be 0 or 1")
    return given


def _scan(node: Node, body: Body, *inputs: Expr) -> list[Expr]:
    states = len(inputs) - node.attrs.num_scan_inputs
    if not 0 <= states < len(inputs) or len(body.graph.output) < states:
        raise ProgramError(
            f"num_scan_inputs is {node.attrs.num_scan_inputs}; it must be from 1 to {len(inputs)}, "
            "and the body must have an output for each other input"
        )
    scanned, outputs = inputs[states:], len(body.graph.output) - states
    axes = list(map(node.axis, _for_each(node, "scan_input_axes", len(scanned)), map(node.rank, scanned)))
    backwards = _for_each(node, "directions" if "directions" in node.attrs else "scan_input_directions", len(scanned))
    count = build.shape_tensor(node, [build.dims(node, scanned[0])[axes[0]]])
    for data, axis in zip(scanned, axes, strict=True):
        own = build.shape_tensor(node, [build.dims(node, data)[axis]])
        message = "a scan input has length {}; it must have that of the first"
        count = checks.provided(node, count, node.call("equal", own, count), message, own)
    last = build.apply(node, "subtract", build.reshape(node, count, []), 1)

    def turn(number: Expr, *state: Expr) -> Sequence[Expr]:
        places = [last - number if is_backwards else number for is_backwards in backwards]
        rows = [node.call("take", x, place, axis=axis) for x, place, axis in zip(scanned, places, axes, strict=True)]
        return body.turn(node, number, [*state, *rows])

    def arranged(stack: Expr, axis: int, is_backwards: int) -> Expr:
        axis, rank = node.axis(axis, node.rank(stack)), node.rank(stack)
        stack = node.call("reverse", stack, axis=0) if is_backwards else stack
        return node.call("transpose", stack, axes=[*range(1, axis + 1), 0, *range(axis + 1, rank)]) if axis else stack

    results = counted_loop(node.typer, count, inputs[:states], turn)
    options = (_for_each(node, f"scan_output_{name}", outputs) for name in ("axes", "directions"))
    return [*results[:states], *map(arranged, results[states:], *options)]


def _batched_scan(node: Node, body: Body, lengths: Expr | None = None, *inputs: Expr) -> list[Expr]:
    """In opset 8 every input and output has a first axis for the batch."""
    if lengths is not None or not inputs or 0 in map(node.rank, inputs):
        raise ProgramError("in opset 8 it must have no sequence_lens, and inputs whose first axis is the batch")
    inputs = tuple(node.call("ensure_dim", data, inputs[0], axis=0, like_axis=0) for data in inputs)

    def turn(number: Expr) -> list[Expr]:
        with node.draws.in_turn(number):
            return _scan(node, body, *(node.call("take", data, number, axis=0) for data in inputs))

    return counted_loop(node.typer, build.shape_tensor(node, build.dims(node, inputs[0])[:1]), [], turn)


def _sequence_map(node: Node, body: Body, first: Expr, *others: Expr) -> list[Expr]:
    """An input that is a tensor goes with every item. With fixed lengths, the body is converted for each."""
    inputs, outputs = [first, *others], len(body.graph.output)
    if any(isinstance(value, Ragged) for value in inputs):
        return _map_in_a_loop(node, body, inputs)
    count = len(items_of(first))
    columns = [item.fields if isinstance(item, Tuple) else [item] * count for item in inputs]
    if len(lengths := {len(column) for column in columns}) > 1:
        raise ProgramError(f"its sequences have lengths {sorted(lengths)}; they must have one")
    rows = [body.turn(node, const(n, "int64"), items) for n, items in enumerate(zip(*columns, strict=True))]
    return [Tuple(row[number] for row in rows) for number in range(outputs)]


def _map_in_a_loop(node: Node, body: Body, inputs: list[Expr]) -> list[Expr]:
    inputs = [ragged.loosened(node, x) if isinstance(x, Tuple) or not n else x for n, x in enumerate(inputs)]
    count, *others = (ragged.length(node, value) for value in inputs if isinstance(value, Ragged))
    for own in others:
        message = "a sequence has {} items; it must have as many as the first"
        count = checks.provided(node, count, node.call("equal", own, count), message, own)
    carried = _Carried(node, [Tuple([])] * len(body.graph.output))

    def turn(number: Expr, *state: Expr) -> list[Expr]:
        items = [ragged.at(node, value, number) if isinstance(value, Ragged) else value for value in inputs]
        results = zip(carried.values(iter(state)), body.turn(node, number, items), strict=True)
        return carried.following([ragged.chained(node, before, Tuple([item])) for before, item in results])  # type: ignore[arg-type]

    return _settled(lambda: carried.values(iter(counted_loop(node.typer, count, carried.tensors(), turn))))


_COUNT = {"num_scan_inputs": kinds.integer()}
_LISTS = {f"scan_{side}_{name}": OPTIONAL_LIST for side in ("input", "output") for name in ("axes", "directions")}
# The operators that have a body, which their converters take before the inputs. The latest form comes last.
WITH_BODY = {
    "Loop": [Converter(_loop, 1, {})],
    "Scan": [
        Converter(_batched_scan, 1, {**_COUNT, "directions": OPTIONAL_LIST}),
        Converter(_scan, 9, _COUNT | _LISTS),
    ],
    "SequenceMap": [Converter(_sequence_map, 1, {})],
}
