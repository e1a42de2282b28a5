"""Converters for Fourier transforms, their windows, and the mel scale."""

import math
from collections.abc import Sequence
from functools import partial

from onnx import TensorProto

from relay_ops.dtypes import DTYPES
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.onnx import axes as axis_lists
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.frontend.onnx.reading import read_dtype
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Call, Expr, If, const
from relay_ops.ir.operator import Operator, Pattern

_DFT = {"inverse": kinds.flag(False), "onesided": kinds.flag(False)}
_DTYPE = kinds.integer(TensorProto.FLOAT)
_WINDOW = {"periodic": kinds.flag(True), "output_datatype": _DTYPE}


def _count(node: Node, operand: Expr, name: str, least: int = 1) -> build.Dim:
    count = checks.within(node, build.reshape(node, build.cast(node, operand, "int64"), [1]), name, least)
    return count if (known := node.scalar(count)) is None else known


def _with_parts(node: Node, data: Expr, name: str) -> Expr:
    """The last axis holds a real number or a complex one. If it is free, the kernel gets both parts."""
    if node.rank(data) < 2:
        raise ProgramError(f"{name} is {node.type_of(data)}; it must have a rank of at least 2")
    last, wide = node.rank(data) - 1, build.cast(node, data, DTYPES[node.dtype_of(data)].accumulator)
    if isinstance(build.dims(node, data)[last], int):
        return wide
    return build.padded_to(node, wide, last, 2)


def _mirrored(node: Node, half: Expr, length: build.Dim) -> Expr:
    """The whole spectrum of a real signal of this length, from the frequencies up to half of it."""
    apply, axis = partial(build.apply, node), node.rank(half) - 2
    half = build.resized(node, half, axis, build.total(node, build.quotient(node, length, 2), 1))
    places = build.positions(node, length)
    opposite = apply("subtract", build.shape_tensor(node, [length]), places)
    whole = node.call("take", half, apply("minimum", places, opposite), axis=axis)
    is_conjugate = apply("logical_and", build.along(node, apply("less", opposite, places), 0, 2), const([False, True]))
    return apply("where", is_conjugate, apply("negative", whole), whole)


def _transformed(node: Node, data: Expr, length: Expr | None, axis: int) -> Expr:
    attrs, rank = node.attrs, node.rank(data)
    if axis == rank - 1:
        raise ProgramError("axis is the last, which holds the parts of a number; it must be an earlier one")
    order = [*(other for other in range(rank - 1) if other != axis), axis, rank - 1]
    rows: Expr = node.call("transpose", data, axes=order)
    *_, samples, parts = build.dims(node, rows)
    count = length and _count(node, length, "dft_length")
    if attrs.inverse and attrs.onesided:
        if parts != 2:
            raise ProgramError(f"the input is {node.type_of(data)}; for a one-sided inverse it must be complex")
        rows = _mirrored(node, rows, count or build.product(node, [build.total(node, samples, -1), 2]))
        result = build.span(node, node.call("fft", rows, inverse=True), rank - 1, 0, 1)
    else:
        result = node.call(
            "fft", build.resized(node, rows, rank - 2, count or samples), inverse=attrs.inverse, onesided=attrs.onesided
        )
    return node.call("transpose", result, axes=[order.index(other) for other in range(rank)])


def _dft(node: Node, data: Expr, length: Expr | None, axis: Sequence[int] | Expr) -> Expr:
    wide, rank = _with_parts(node, data, "the input"), node.rank(data)
    if not isinstance(axis, Expr):
        return build.cast(node, _transformed(node, wide, length, node.axis(axis[0], rank)), node.dtype_of(data))
    *earlier, _, is_last = axis_lists.conditions(node, axis, rank)
    message = "axis is {}, which holds the parts of a number; it must be an earlier one"
    wide = checks.provided(node, wide, node.call("logical_not", is_last), message, axis)
    result = _transformed(node, wide, length, rank - 2)
    for number, condition in enumerate(earlier):
        result = If(condition, _transformed(node, wide, length, number), result)
    return build.cast(node, result, node.dtype_of(data))


@converts("DFT", 17, **_DFT, axis=kinds.integer(1))
def _dft_by_attribute(node: Node, data: Expr, length: Expr | None = None) -> Expr:
    return _dft(node, data, length, [node.attrs.axis])


@converts("DFT", 20, **_DFT)
def _dft_by_input(node: Node, data: Expr, length: Expr | None = None, axis: Expr | None = None) -> Expr:
    return _dft(node, data, length, node.integers("axis", axis) or [-2])


@converts("STFT", 17, onesided=kinds.flag(True))
def _stft(node: Node, signal: Expr, step: Expr, window: Expr | None = None, length: Expr | None = None) -> Expr:
    apply, dtype = partial(build.apply, node), node.dtype_of(signal)
    if node.rank(node.of_rank(signal, "the signal", 2, 3)) == 2:
        signal = node.call("expand_dims", signal, axis=2)
    signal, hop = _with_parts(node, signal, "the signal"), _count(node, step, "frame_step")
    samples = build.dims(node, signal)[1]
    size = build.dims(node, node.of_rank(window, "window", 1))[0] if window else samples
    size = _count(node, length, "frame_length") if length else size
    held = build.shape_tensor(node, [samples])
    spare = apply("subtract", checks.within(node, held, "the length of the signal", size), size)
    starts = apply("multiply", build.positions(node, apply("add", apply("floor_divide", spare, hop), 1)), hop)
    steps = build.positions(node, size)
    frames: Expr = node.call("take", signal, apply("add", build.along(node, starts, 0, 2), steps), axis=1)
    if window:
        window = node.call("ensure_dim", build.cast(node, window, node.dtype_of(signal)), steps, axis=0, like_axis=0)
        frames = apply("multiply", frames, build.along(node, window, 0, 2))
    return build.cast(node, node.call("fft", frames, onesided=node.attrs.onesided), dtype)


def _is_of_spectrum(data: Expr) -> bool:
    """Whether it is a part of a Fourier transform's result, moved or cast."""
    while isinstance(data, Call) and isinstance(data.op, Operator):
        if data.op.name == "fft":
            return True
        if not data.args or not (data.op.pattern is Pattern.INJECTIVE or data.op.name == "cast"):
            break
        data = data.args[0]
    return False


@converts("Atan")
def _atan(node: Node, data: Expr) -> Expr:
    """PyTorch writes the phase of a bin with `Atan(Div(imaginary, real))`, which has lost its 0 for an empty bin.

    Such models work in ONNX Runtime as its transform leaves rounding errors there. Ours is often exactly 0.
    """
    match data:
        case Call(op=Operator(name="divide"), args=parts) if all(map(_is_of_spectrum, parts)):
            is_empty = node.call("logical_and", *(build.apply(node, "equal", part, 0) for part in parts))
            data = node.call("where", is_empty, build.number(node, 0, like=data), data)
    return node.call("atan", data)


def _cosine_window(terms: Sequence[float], node: Node, size: Expr) -> Expr:
    """Term `n` weighs the cosine of `n` turns."""
    apply, count = partial(build.apply, node), _count(node, size, "size", 0)
    period = build.shape_tensor(node, [build.total(node, count, node.attrs.periodic - 1)])
    places, period = (build.cast(node, item, "float64") for item in (build.positions(node, count), period))
    angles = apply("divide", build.scaled(node, places, 2 * math.pi), period)
    result: Expr = build.number(node, terms[0], like=angles)
    for turns, weight in enumerate(terms[1:], 1):
        result = apply("add", result, build.scaled(node, apply("cos", build.scaled(node, angles, turns)), weight))
    return build.cast(node, result, read_dtype(node.attrs.output_datatype, "attribute output_datatype"))


converts("HannWindow", 17, **_WINDOW)(partial(_cosine_window, (0.5, -0.5)))
converts("BlackmanWindow", 17, **_WINDOW)(partial(_cosine_window, (0.42, -0.5, 0.08)))
converts("HammingWindow", 17, **_WINDOW)(partial(_cosine_window, (25 / 46, -21 / 46)))


@converts("HammingWindow", 29, **_WINDOW, alpha=kinds.real(0.54), beta=kinds.real(0.46))
def _hamming_window(node: Node, size: Expr) -> Expr:
    return _cosine_window((node.attrs.alpha, -node.attrs.beta), node, size)


@converts("MelWeightMatrix", 17, output_datatype=_DTYPE)
def _mel_weight_matrix(node: Node, bands: Expr, length: Expr, rate: Expr, lowest: Expr, highest: Expr) -> Expr:
    """A triangle for each band, whose corners are whole frequency bins."""
    apply, count, size = (
        partial(build.apply, node),
        _count(node, bands, "num_mel_bins", 0),
        _count(node, length, "dft_length"),
    )
    bins, corners = build.total(node, build.quotient(node, size, 2), 1), build.total(node, count, 2)

    def real(item: build.Dim) -> Expr:
        return build.cast(node, item if isinstance(item, Expr) else build.shape_tensor(node, [item]), "float64")

    def bin_of(hertz: Expr) -> Expr:
        return apply("floor", apply("divide", apply("multiply", hertz, real(build.total(node, size, 1))), real(rate)))

    def mel(edge: Expr) -> Expr:
        """But for a factor, which cancels."""
        hertz = real(build.reshape(node, edge, [1]))
        fits = apply("logical_and", apply("less_equal", 0, hertz), apply("less", bin_of(hertz), real(bins)))
        hertz = checks.provided(node, hertz, fits, "an edge is {} Hz; it must be from 0 to half the sample rate", hertz)
        return apply("log1p", apply("divide", hertz, 700))

    low = mel(lowest)
    step = apply("divide", apply("subtract", mel(highest), low), real(corners))
    mels = apply("add", apply("multiply", real(build.positions(node, corners)), step), low)
    edges = bin_of(build.scaled(node, apply("expm1", mels), 700))
    left, centre, right = (build.span(node, edges, 0, n, build.total(node, count, n)) for n in range(3))
    places = build.along(node, real(build.positions(node, bins)), 0, 2)
    foot = apply("where", apply("less", places, centre), left, right)
    slope = apply("divide", apply("subtract", places, foot), apply("subtract", centre, foot))
    is_inside = apply("logical_and", apply("less", left, places), apply("less", places, right))
    weights = apply("where", apply("equal", places, centre), 1, apply("where", is_inside, slope, 0))
    return build.cast(node, weights, read_dtype(node.attrs.output_datatype, "attribute output_datatype"))
