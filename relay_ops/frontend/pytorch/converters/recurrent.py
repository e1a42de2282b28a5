"""Converters for recurrent layers. PyTorch decomposes their single cells."""

from collections.abc import Sequence
from functools import partial

from relay_ops.frontend.common.recurrent import Direction, joined, recurrent
from relay_ops.frontend.pytorch.converters import indexing, views
from relay_ops.frontend.pytorch.node import Node, converts, per_axis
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
) -> list[Expr]:
    sides, states = 1 + bidirectional, per_axis(initial, 1)
    share = len(weights) // (count * sides)
    roles = ["weight", "recurrence", *("bias", "recurrent_bias")[: 2 * has_biases], "projection"]

    def direction(number: int) -> Direction:
        own = dict(zip(roles, weights[number * share : (number + 1) * share], strict=False))
        own |= zip(("hidden", "cell"), (indexing.select(node, state, 0, number) for state in states), strict=False)
        return Direction(**own, reverse=bool(number % sides))

    data, finals = views.move_axes(node, data, int(batch_first), 0), []
    node.require(node.count("less", 0, node.size(data, 0)), "the sequence is empty")
    for first in range(0, count * sides, sides):
        outputs, *final = recurrent(node, cell, data, list(map(direction, range(first, first + sides))))
        data = views.flatten(node, outputs, 2)
        finals.append(final[: len(states)])
    return [
        views.move_axes(node, data, 0, int(batch_first)),
        *(joined(node, state) for state in zip(*finals, strict=True)),
    ]


for _name, _cell in {
    "lstm": Cell("lstm"),
    "gru": Cell("gru", linear_before_reset=True),
    "rnn_tanh": Cell("rnn"),
    "rnn_relu": Cell("rnn", activations=("relu",)),
}.items():
    converts(f"{_name}.input", f"relay_ops::{_name}")(partial(_layers, _cell))
