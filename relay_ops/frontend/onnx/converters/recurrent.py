"""LSTM, GRU and RNN, and the LSTM that ONNX Runtime's quantiser writes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relay_ops.dtypes import BYTES
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.recurrent import Direction, Results, joined, recurrent, side_by_side, steps_over
from relay_ops.frontend.onnx.node import OPTIONAL_INTEGER, Node, converts, find_converter
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr, const
from relay_ops.topi.nn.recurrent_spec import GATES, NAMED_ACTIVATIONS, USUAL_ACTIVATIONS, Cell

# Where ONNX keeps each of our gates, and each peephole.
_ORDER = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2), "rnn": (0,)}
_PEEPHOLES = (0, 2, 1)


def _affine(node: Node, x: Expr, alpha: float, beta: float) -> Expr:
    return build.apply(node, "add", build.scaled(node, x, alpha), beta)


def _thresholded(node: Node, x: Expr, alpha: float) -> Expr:
    return node.call("where", build.apply(node, "greater", x, alpha), x, build.number(node, 0, like=x))


def _scaled_tanh(node: Node, x: Expr, alpha: float, beta: float) -> Expr:
    return build.scaled(node, node.call("tanh", build.scaled(node, x, beta)), alpha)


# With the defaults of the alpha and the beta that each takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    "affine": (_affine, (0.0, 0.0)),
    "elu": (build.elu, (1.0,)),
    "hardsigmoid": (build.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (lambda node, x, alpha: node.call("nn.leaky_relu", x, alpha=alpha), (0.01,)),
    "scaledtanh": (_scaled_tanh, (0.0, 0.0)),
    "softplus": (build.softplus, ()),
    "softsign": (build.softsign, ()),
    "thresholdedrelu": (_thresholded, (1.0,)),
}
_NUMBERS = kinds.list_of(kinds.real)(())
_COMMON = {
    "activation_alpha": _NUMBERS,
    "activation_beta": _NUMBERS,
    "activations": kinds.list_of(kinds.text)(()),
    "clip": kinds.optional(kinds.real)(None),
    "direction": kinds.choice("forward", "reverse", "bidirectional")("forward"),
    "hidden_size": OPTIONAL_INTEGER,
    "layout": kinds.flag(False),
    # Before opset 7, whether the first output may be left out.
    "output_sequence": kinds.flag(False),
}


def _count(node: Node) -> int:
    return 2 if node.attrs.direction == "bidirectional" else 1


def _cells(node: Node, kind: str, **options: Any) -> list[Cell]:
    """One for each direction."""
    attrs, each = node.attrs, len(USUAL_ACTIVATIONS[kind])
    names = [name.lower() for name in attrs.activations] or list(USUAL_ACTIVATIONS[kind] * _count(node))
    # The default of an RNN names two, whatever its direction.
    if len(names) != each * _count(node) and (kind, len(names)) != ("rnn", 2):
        raise ProgramError(f"activations has {len(names)} names; it must have {each * _count(node)}")
    if attrs.clip is not None and not attrs.clip > 0:
        raise ProgramError(f"clip is {attrs.clip}; it must be above 0")
    given = iter(attrs.activation_alpha), iter(attrs.activation_beta)

    def function(name: str) -> Any:
        if name in NAMED_ACTIVATIONS:
            return name
        if name not in _ACTIVATIONS:
            accepted = ", ".join(sorted([*NAMED_ACTIVATIONS, *_ACTIVATIONS]))
            raise ProgramError(f"an activation is {name!r}; it must be one of {accepted}")
        apply, defaults = _ACTIVATIONS[name]
        numbers = list(map(next, given, defaults))
        return lambda x: apply(node, x, *numbers)

    functions, clip = tuple(map(function, names)), None if attrs.clip == np.inf else attrs.clip
    return [Cell(kind, functions[n * each : (n + 1) * each], clip, **options) for n in range(_count(node))]


def _reordered(node: Node, data: Expr, order: Sequence[int], units: int) -> Expr:
    return joined(node, [build.span(node, data, 0, gate * units, (gate + 1) * units) for gate in order])


def _shaped(node: Node, data: Expr, name: str, *shape: int) -> Expr:
    """-1 is any length."""
    found = node.type_of(node.of_rank(data, name, len(shape)))
    if any(isinstance(dim, int) and wanted not in (-1, dim) for dim, wanted in zip(found.shape, shape, strict=True)):
        raise ProgramError(f"{name} is {found}; it must have shape {str(shape).replace('-1', '?')}")
    return node.call("ensure_shape", data, shape=shape)


def _directions(
    node: Node, kind: str, w: Expr, r: Expr, b: Expr | None, states: Sequence[Expr | None], p: Expr | None = None
) -> list[Direction]:
    count, order = _count(node), _ORDER[kind]
    units = node.attrs.hidden_size or node.type_of(node.of_rank(r, "R", 3)).shape[2]
    if not isinstance(units, int) or units < 1:
        raise ProgramError(f"hidden_size is {units}; it must be a fixed number, of at least 1")
    columns = GATES[kind] * units
    w, r = _shaped(node, w, "W", count, columns, -1), _shaped(node, r, "R", count, columns, units)
    b, p = b and _shaped(node, b, "B", count, 2 * columns), p and _shaped(node, p, "P", count, 3 * units)
    shape = (-1, count, units) if node.attrs.layout else (count, -1, units)
    states = [state and _shaped(node, state, "an initial state", *shape) for state in states]

    def direction(number: int) -> Direction:
        def own(data: Expr, axis: int = 0) -> Expr:
            return node.call("take", data, const(number, "int64"), axis=axis)

        hidden, cell, *_ = [*(state and own(state, int(node.attrs.layout)) for state in states), None]
        return Direction(
            _reordered(node, own(w), order, units),
            _reordered(node, own(r), order, units),
            bias=b and _reordered(node, own(b), order, units),
            recurrent_bias=b and _reordered(node, own(b), [gate + len(order) for gate in order], units),
            hidden=hidden,
            cell=cell,
            peepholes=p and _reordered(node, own(p), _PEEPHOLES, units),
            reverse=number == 1 or node.attrs.direction == "reverse",
        )

    return list(map(direction, range(count)))


def _time_major(node: Node, x: Expr) -> Expr:
    node.of_rank(x, "X", 3)
    return node.call("transpose", x, axes=[1, 0, 2]) if node.attrs.layout else x


def _outputs(
    node: Node, layer: Callable[..., Results], cells: list[Cell], directions: list[Direction], lengths: Expr | None
) -> list[Expr]:
    """`layer` takes a cell and the directions that have it."""
    groups = [directions] if cells[0] == cells[-1] else [[direction] for direction in directions]
    outputs, *last = side_by_side(node, list(map(layer, cells, groups)))
    states = [state for state in last if state]
    if lengths:  # In ONNX Runtime an empty sequence ends in zeros, and not in its initial state.
        filled = node.call("expand_dims", build.apply(node, "greater", lengths, 0), axis=1)
        states = [node.call("where", filled, state, build.number(node, 0, like=state)) for state in states]
    if node.attrs.layout:
        states = [node.call("transpose", state, axes=[1, 0, 2]) for state in states]
    return [node.call("transpose", outputs, axes=[1, 0, 2, 3] if node.attrs.layout else [0, 2, 1, 3]), *states]


def _layer(node: Node, cells: list[Cell], x: Expr, directions: list[Direction], lengths: Expr | None) -> list[Expr]:
    data = _time_major(node, x)
    return _outputs(node, lambda cell, group: recurrent(node, cell, data, group, lengths), cells, directions, lengths)


def _lstm_cells(node: Node) -> list[Cell]:
    return _cells(node, "lstm", coupled="forget" if node.attrs.input_forget else None)


@converts("LSTM", **_COMMON, input_forget=kinds.flag(False))
def _lstm(
    node: Node,
    x: Expr,
    w: Expr,
    r: Expr,
    b: Expr | None = None,
    lengths: Expr | None = None,
    hidden: Expr | None = None,
    cell: Expr | None = None,
    p: Expr | None = None,
) -> list[Expr]:
    return _layer(node, _lstm_cells(node), x, _directions(node, "lstm", w, r, b, [hidden, cell], p), lengths)


def _with_one_state(
    kind: str,
    node: Node,
    x: Expr,
    w: Expr,
    r: Expr,
    b: Expr | None = None,
    lengths: Expr | None = None,
    hidden: Expr | None = None,
) -> list[Expr]:
    cells = _cells(node, kind, linear_before_reset=bool(node.attrs.get("linear_before_reset")))
    return _layer(node, cells, x, _directions(node, kind, w, r, b, [hidden]), lengths)


converts("GRU", **_COMMON, linear_before_reset=kinds.integer(0))(partial(_with_one_state, "gru"))
converts("RNN", **_COMMON)(partial(_with_one_state, "rnn"))


def _signed(node: Node, name: str, weight: Expr, scale: Expr | None, zero_point: Expr | None) -> tuple[Expr, ...]:
    """As [directions, columns, depth] of int8, with a scale and a zero point for each column."""
    if scale is None or zero_point is None or node.dtype_of(node.of_rank(weight, name, 3)) not in BYTES:
        raise ProgramError(f"{name} must be int8 or uint8, and have a scale and a zero point")
    shape = [_count(node), build.dims(node, weight)[2]]

    def by_column(given: Expr) -> Expr:
        node.of_rank(given, f"the scale or zero point of {name}", 1, 2)
        return build.broadcast_to(node, node.call("reshape", given, newshape=[shape[0], -1]), shape)

    zero_point = build.cast(node, zero_point, "int32")
    if node.dtype_of(weight) == "uint8":
        weight = build.cast(node, build.apply(node, "bitwise_xor", weight, 128), "int8")
        zero_point = build.apply(node, "subtract", zero_point, 128)
    return node.call("transpose", weight, axes=[0, 2, 1]), by_column(scale), by_column(zero_point)


@converts("com.microsoft.DynamicQuantizeLSTM", **_COMMON, input_forget=kinds.flag(False))
def _dynamic_quantize_lstm(
    node: Node,
    x: Expr,
    w: Expr,
    r: Expr,
    b: Expr | None = None,
    lengths: Expr | None = None,
    hidden: Expr | None = None,
    cell: Expr | None = None,
    p: Expr | None = None,
    w_scale: Expr | None = None,
    w_zero: Expr | None = None,
    r_scale: Expr | None = None,
    r_zero: Expr | None = None,
) -> list[Expr]:
    is_symmetric = isinstance(w_zero, Constant) and np.all(w_zero.data == (128 if w_zero.data.dtype == "uint8" else 0))
    w, w_scale, w_zero = _signed(node, "W", w, w_scale, w_zero)
    r, r_scale, r_zero = _signed(node, "R", r, r_scale, r_zero)
    directions, data = _directions(node, "lstm", w, r, b, [hidden, cell], p), _time_major(node, x)
    units = node.type_of(directions[0].recurrence).shape[1]

    def own(given: Expr, number: int) -> Expr:
        return _reordered(node, node.call("take", given, const(number, "int64"), axis=0), _ORDER["lstm"], units)

    directions = [replace(each, scale=own(r_scale, n), zero_point=own(r_zero, n)) for n, each in enumerate(directions)]
    if lengths:  # The steps past the longest sequence do not count towards the range.
        longest = node.call("max", build.cast(node, lengths, "int64"))
        used = node.call("less", build.positions(node, build.dims(node, data)[0]), longest)
        data = node.call("where", build.along(node, used, 0, 3), data, build.number(node, 0, like=data))
    quantised, scale, zero_point = find_converter("DynamicQuantizeLinear", 11).build(node, data)
    zero_point = build.cast(node, zero_point, "int32")

    def layer(cell: Cell, group: list[Direction]) -> Results:
        def columns(given: Expr) -> Expr:
            return joined(node, [own(given, directions.index(each)) for each in group])

        weight = joined(node, [each.weight for each in group])
        sums = node.call("qnn.dense", quantised, weight, zero_point, const(0, "int32"), const(1.0), const(1.0))
        if not is_symmetric:
            totals = node.call("sum", build.cast(node, quantised, "int32") - zero_point, axis=[2], keepdims=True)
            sums -= totals * columns(w_zero)
        return steps_over(node, cell, build.cast(node, sums, "float32") * (scale * columns(w_scale)), group, lengths)

    return _outputs(node, layer, _lstm_cells(node), directions, lengths)
