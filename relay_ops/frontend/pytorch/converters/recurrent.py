"""Converters for recurrent layers. PyTorch decomposes their single cells."""

from collections.abc import Sequence
from functools import partial

from relay_ops.frontend.common.recurrent import Direction, joined, recurrent
from relay_ops.frontend.pytorch.converters import indexing, selecting, views
from relay_ops.frontend.pytorch.node import Node, Operand, converts, per_axis
from relay_ops.ir.expr import Expr
from relay_ops.topi.nn.recurrent_spec import Cell


def _layers(
    cell: Cell,
    node: Node,
    data: Expr,
    initial: Expr | Sequence[Expr],
    weights: Sequence[Expr],
    has_biases: bool,
    count: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    lengths: Expr | None = None,
) -> list[Expr]:
    sides, states = 1 + bidirectional, per_axis(initial, 1)
    share = len(weights) // (count * sides)
    roles = ["weight", "recurrence", *("bias", "recurrent_bias")[: 2 * has_biases], "projection"]

    def direction(number: int) -> Direction:
        own: dict[str, Operand] = dict(zip(roles, weights[number * share : (number + 1) * share], strict=False))
        own |= zip(("hidden", "cell"), (indexing.select(node, state, 0, number) for state in states), strict=False)
        return Direction(**own, reverse=bool(number % sides))

    data, finals = views.move_axes(node, data, int(batch_first), 0), []
    node.require(node.count("less", 0, node.size(data, 0)), "the sequence is empty")
    for first in range(0, count * sides, sides):
        outputs, *final = recurrent(node, cell, data, list(map(direction, range(first, first + sides))), lengths)
        data = views.flatten(node, outputs, 2)
        finals.append(final[: len(states)])
    return [
        views.move_axes(node, data, 0, int(batch_first)),
        *(joined(node, state) for state in zip(*finals, strict=True)),
    ]


def _packed(
    cell: Cell, node: Node, data: Expr, batch_sizes: Expr, initial: Expr | Sequence[Expr], *settings: Operand
) -> list[Expr]:
    """`data` has the rows of each step in turn, for the sequences that are that long."""
    batch = node.size(per_axis(initial, 1)[0], 1)
    node.require(node.count("equal", node.call("max", batch_sizes), batch), "the state has another size of batch")
    members = node.positions(batch)
    is_present = node.call("less", members, views.unsqueeze(node, batch_sizes, 1))
    starts = views.unsqueeze(node, node.call("cumsum", batch_sizes, axis=0, exclusive=True), 1)
    padded = node.call("take", data, node.call("add", starts, members), axis=0, mode="clip")
    lengths = node.call("sum", node.tensor(is_present, "int64"), axis=[0])
    outputs, *states = _layers(cell, node, padded, initial, *settings, batch_first=False, lengths=lengths)  # type: ignore[misc]
    [rows] = selecting.coordinates(node, views.flatten(node, is_present))
    return [node.call("take", views.flatten(node, outputs, 0, 1), rows, axis=0, mode="clip"), *states]


for _name, _cell in {
    "lstm": Cell("lstm"),
    "gru": Cell("gru", linear_before_reset=True),
    "rnn_tanh": Cell("rnn"),
    "rnn_relu": Cell("rnn", activations=("relu",)),
}.items():
    converts(f"{_name}.input", f"relay_ops::{_name}")(partial(_layers, _cell))
    converts(f"{_name}.data", f"relay_ops::{_name}_packed")(partial(_packed, _cell))
