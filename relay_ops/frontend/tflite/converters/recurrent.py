"""Converters of the LSTMs and RNNs that take a whole sequence. Each call starts from a state of zeros."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.recurrent import Direction, joined, recurrent
from relay_ops.frontend.tflite import quantization
from relay_ops.frontend.tflite.node import Node
from relay_ops.frontend.tflite.quantization import RANGES, is_quantised, real
from relay_ops.ir.expr import Constant, Expr
from relay_ops.topi.nn.recurrent_spec import Cell

# Where each group of an LSTM's operands starts, after its first weight.
_RECURRENCES, _PEEPHOLES, _BIASES, _PROJECTION, _OPERANDS = 4, 8, 11, 15, 17
_NORMS = range(20, 24)
_LEAST_VARIANCE = 1e-8
_NAMED = {"TANH": "tanh", "RELU": "relu"}


def _activation(node: Node) -> Any:
    name = node.choice("fused_activation_function", "ActivationFunctionType", ("NONE", "TANH", *RANGES))
    if name in _NAMED or name == "NONE":
        return _NAMED.get(name, lambda x: x)
    return partial(node.call, "clip", a_min=RANGES[name][0], a_max=RANGES[name][1])


def _limit(node: Node, name: str) -> float | None:
    if not (limit := node.option(name)) >= 0:
        node.refuse(f"option {name} is {limit}; it must be at least 0")
    return limit if 0 < limit < np.inf else None


def _weight(node: Node, position: int) -> Expr:
    tensor = node.tensor(position)
    if tensor.dtype == "uint8":  # LiteRT reads such bytes as signed, whatever their zero point.
        node.refuse(f"{tensor.name!r} is uint8; it must be int8 or float")
    return quantization.dequantize(node, position) if tensor.quantization else real(node, position)


def _gates(node: Node, first: int, count: int) -> Expr:
    """An LSTM with no input gate has none of its tensors. The forget gate's take their place, and go unused."""
    return joined(node, [_weight(node, n + (n == first and not node.has(n))) for n in range(first, first + count)])


def _normalised(node: Node, biases: int, gate: int, total: Expr) -> Expr:
    apply, mean = partial(build.apply, node), partial(node.call, "mean", axis=[1], keepdims=True)
    centred = total - mean(total)
    scaled = centred * node.call("rsqrt", apply("add", mean(centred * centred), _LEAST_VARIANCE))
    return scaled * _weight(node, _NORMS[gate]) + _weight(node, biases + gate)


def _projection(node: Node, position: int, state: int) -> Callable[[Expr], Expr] | None:
    """From an LSTM's gated output to its hidden state, which the variable at `state` may hold quantised."""
    limit, held = _limit(node, "proj_clip"), node.tensor(state)

    def project(hidden: Expr) -> Expr:
        if node.has(position):
            hidden = node.call("nn.dense", hidden, _weight(node, position))
            hidden = hidden + _weight(node, position + 1) if node.has(position + 1) else hidden
            hidden = hidden if limit is None else node.call("clip", hidden, a_min=-limit, a_max=limit)
        if is_quantised(held):
            steps = quantization.parameters(node, held)
            stored = node.call("qnn.quantize", hidden, *steps, out_dtype=held.dtype, rounding=quantization.ROUNDING)
            hidden = node.call("qnn.dequantize", stored, *steps)
        return hidden

    return project if node.has(position) or is_quantised(held) else None


def _lstm_direction(node: Node, first: int, state: int) -> Direction:
    return Direction(
        _gates(node, first, 4),
        _gates(node, first + _RECURRENCES, 4),
        bias=_gates(node, first + _BIASES, 4),
        peepholes=_gates(node, first + _PEEPHOLES, 3) if node.has(first + _PEEPHOLES + 2) else None,
        projection=_projection(node, first + _PROJECTION, state),
    )


def _lstm_cell(node: Node, state: int) -> Cell:
    activation, limit, held = _activation(node), _limit(node, "cell_clip"), node.tensor(state + 1)
    if is_quantised(held):  # The integer kernel saturates its cell state, and always takes tanh.
        most = float(quantization.per_tensor(node, held)[0]) * DTYPES[held.dtype].max
        activation, limit = "tanh", min(limit or most, most)
    return Cell("lstm", ("sigmoid", activation, activation), cell_clip=limit, coupled=None if node.has(1) else "input")


def _layer(node: Node, cell: Cell, directions: Sequence[Direction]) -> list[Expr]:
    node.option("asymmetric_quantize_inputs")  # The data stays float32, as in other layers with 8-bit weights.
    data, is_time_major = real(node, 0), node.option("time_major")
    if node.rank(data) != 3:
        node.refuse(f"its input is {node.type_of(data)}; it must have rank 3")

    def swapped(tensor: Expr) -> Expr:
        return tensor if is_time_major else node.call("transpose", tensor, axes=[1, 0, 2])

    outputs = recurrent(node, cell, swapped(data), directions).outputs
    if len(directions) == 1 or node.option("merge_outputs"):
        parts = [node.call("reshape", outputs, newshape=[0, 0, -3])]
    else:
        parts = [node.call("take", outputs, Constant(np.array(number)), axis=2) for number in range(2)]
    return [quantization.as_stored(node, swapped(part)) for part in parts]


def _both_ways(node: Node, cell: Cell, forward: Direction, backward: Direction, auxiliary: int) -> list[Expr]:
    if any(map(node.has, range(auxiliary, len(node.inputs)))):
        node.refuse("it has an auxiliary input, which is not supported")
    sizes = [node.type_of(each.recurrence) for each in (forward, backward)]
    if sizes[0] != sizes[1]:
        node.refuse(f"its recurrent weights are {sizes[0]} and {sizes[1]}; both directions must have one size")
    return _layer(node, cell, [forward, replace(backward, reverse=True)])


def lstm(node: Node) -> list[Expr]:
    direction = _lstm_direction(node, 1, 1 + _OPERANDS)
    if node.has(_NORMS[1]):  # The biases then come after the normalisation.
        direction = replace(direction, bias=None, normalise=partial(_normalised, node, 1 + _BIASES))
    return _layer(node, _lstm_cell(node, 1 + _OPERANDS), [direction])


def bidirectional_lstm(node: Node) -> list[Expr]:
    states = 1 + 2 * _OPERANDS
    if node.has(1) != node.has(1 + _OPERANDS):
        node.refuse("only one direction has an input gate; both or neither must")
    directions = _lstm_direction(node, 1, states), _lstm_direction(node, 1 + _OPERANDS, states + 2)
    return _both_ways(node, _lstm_cell(node, states), *directions, states + 4)


def _rnn_direction(node: Node, first: int) -> Direction:
    return Direction(_weight(node, first), _weight(node, first + 1), bias=_weight(node, first + 2))


def rnn(node: Node) -> list[Expr]:
    return _layer(node, Cell("rnn", (_activation(node),)), [_rnn_direction(node, 1)])


def bidirectional_rnn(node: Node) -> list[Expr]:
    return _both_ways(node, Cell("rnn", (_activation(node),)), _rnn_direction(node, 1), _rnn_direction(node, 5), 9)
