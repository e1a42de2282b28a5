"""Converters for Fourier transforms. Each works on a tensor whose last axis holds a number's one or two parts."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from relay_ops.dtypes import DTYPES
from relay_ops.frontend.pytorch.complex_tensor import Complex
from relay_ops.frontend.pytorch.converters import image, indexing, views
from relay_ops.frontend.pytorch.node import Node, Operand, converts, converts_complex, is_fixed, per_axis
from relay_ops.ir.expr import Constant, Expr

Sizes = Sequence[Operand]
# The power of the number of points by which a forward transform is divided. Its inverse takes the rest of 1.
_NORMS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _numbers(node: Node, data: Expr | Complex) -> Expr:
    numbers = data.packed(node) if isinstance(data, Complex) else views.unsqueeze(node, data, -1)
    return node.tensor(numbers, DTYPES[node.dtype].accumulator)


def _conjugated(node: Node, numbers: Expr) -> Expr:
    if node.size(numbers, -1) == 1:
        return numbers
    return node.call("multiply", numbers, Constant(np.array([1, -1], node.dtype_of(numbers))))


def _resized(node: Node, data: Expr, axis: int, length: Operand) -> Expr:
    """Cut short, or padded with zeros."""
    part = indexing.sliced(node, data, axis, 0, length)
    missing = node.count("subtract", length, node.size(part, axis))
    padded = image.pad(node, part, [0, 0] * (node.rank(data) - 1 - axis) + [0, missing], "constant")
    return data if node.same_shape(padded, data) else padded


def _transformed(node: Node, numbers: Expr, axis: int, **attrs: bool) -> Expr:
    node.require(node.count("less", 0, node.size(numbers, axis)), f"axis {axis} has no points to transform")
    return views.move_axes(node, node.call("fft", views.move_axes(node, numbers, axis, -2), **attrs), -2, axis)


def _to_real(node: Node, half: Expr, axis: int, length: Operand) -> Expr:
    """The inverse transform of a spectrum whose upper half mirrors this lower one."""
    node.require(node.count("less", 0, length), f"axis {axis} has no points to transform")
    half = _resized(node, half, axis, node.count("add", node.count("floor_divide", length, 2), 1))
    if node.size(half, -1) == 1:
        half = _resized(node, half, node.rank(half) - 1, 2)
    half, places = views.move_axes(node, half, axis, -2), node.positions(length)
    mirrored = node.apply("subtract", length, places, dtype="int64")
    whole = node.call("take", half, node.call("minimum", places, mirrored), axis=-2, mode="clip")
    is_upper = views.unsqueeze(node, node.call("less", mirrored, places), 1)
    signal = node.call("fft", node.call("where", is_upper, _conjugated(node, whole), whole), inverse=True)
    return views.move_axes(node, Complex.unpacked(node, signal).real, -1, axis)


def _scaled(node: Node, data: Expr, lengths: Sizes, power: float) -> Expr:
    if not power:
        return data
    factor = node.apply("power", node.product(lengths), power, dtype="float64")
    return node.call("multiply", data, node.tensor(factor, node.dtype_of(data)))


def _transform(
    kind: str, inverse: bool, node: Node, data: Expr | Complex, sizes: Sizes | None, dims: Sizes | None, share: float
) -> Expr | Complex:
    """`kind` says which side is real. The result is divided by the number of points to the power `share`."""
    numbers = _numbers(node, data)
    rank = node.rank(numbers) - 1
    axes = [dim % rank for dim in (range(rank)[-len(sizes or ()) :] if dims is None else dims)]
    if not axes:
        return Complex.unpacked(node, _resized(node, numbers, rank, 2))
    lengths = [node.size(numbers, axis) for axis in axes]
    if kind == "c2r":
        lengths[-1] = node.count("multiply", node.count("subtract", lengths[-1], 1), 2)
    for place, size in enumerate(sizes or ()):
        if not (is_fixed(size) and size == -1):
            lengths[place] = size
            if kind != "c2r" or place < len(axes) - 1:
                numbers = _resized(node, numbers, axes[place], size)
    if kind == "c2r":
        numbers = numbers if inverse else _conjugated(node, numbers)
        for axis in axes[:-1]:
            numbers = _transformed(node, numbers, axis, inverse=True)
        return _scaled(node, _to_real(node, numbers, axes[-1], lengths[-1]), lengths, 1 - share)
    for axis in reversed(axes):
        numbers = _transformed(node, numbers, axis, inverse=inverse, onesided=kind == "r2c" and axis == axes[-1])
    return Complex.unpacked(node, _scaled(node, numbers, lengths, inverse - share))


def _on_axes(
    kind: str, inverse: bool, node: Node, data: Expr | Complex, sizes: Operand, dims: Operand, norm: str | None
) -> Expr | Complex:
    sizes, dims = (None if given is None else per_axis(given, 1) for given in (sizes, dims))
    return _transform(kind, inverse, node, data, sizes, dims, 1 - _NORMS[norm] if inverse else _NORMS[norm])


for _name, _form in {
    **{"fft": ("c2c", False), "ifft": ("c2c", True), "rfft": ("r2c", False)},
    **{"irfft": ("c2r", True), "hfft": ("c2r", False), "ihfft": ("r2c", True)},
}.items():
    for _enter in (converts, converts_complex):
        _enter(*(f"fft_{_name}{axes}" for axes in ("", "2", "n")))(partial(_on_axes, *_form))


@converts_complex("_fft_c2c")
def _complex_to_complex(node: Node, data: Complex, dims: Sizes, halves: int, forward: bool) -> Expr | Complex:
    return _transform("c2c", not forward, node, data, None, dims, halves / 2)


@converts_complex("_fft_r2c")
def _real_to_complex(node: Node, data: Expr, dims: Sizes, halves: int, onesided: bool) -> Expr | Complex:
    return _transform("r2c" if onesided else "c2c", False, node, data, None, dims, halves / 2)


@converts_complex("_fft_c2r")
def _complex_to_real(node: Node, data: Complex, dims: Sizes, halves: int, length: Operand) -> Expr | Complex:
    return _transform("c2r", True, node, data, [*[-1] * (len(dims) - 1), length], dims, halves / 2)


def _shift(sign: int, node: Node, data: Expr, dims: Sizes | None) -> Expr:
    dims = range(node.rank(data)) if dims is None else per_axis(dims, 1)
    shifts = [node.count("multiply", node.count("floor_divide", node.size(data, dim), 2), sign) for dim in dims]
    return indexing.roll(node, data, shifts, dims) if dims else data


converts("fft_fftshift")(partial(_shift, 1))
converts("fft_ifftshift")(partial(_shift, -1))


def _per_span(node: Node, cycles: Expr, count: Operand, spacing: Operand) -> Expr:
    wide = partial(node.apply, dtype="float64")
    return node.apply("multiply", cycles, wide("divide", 1, wide("multiply", count, spacing)))


@converts("fft_fftfreq")
def _frequencies(node: Node, count: Operand, spacing: Operand) -> Expr:
    whole, half = partial(node.apply, dtype="int64"), node.count("floor_divide", count, 2)
    centred = whole("floor_mod", whole("add", node.positions(count), half), node.count("maximum", count, 1))
    return _per_span(node, whole("subtract", centred, half), count, spacing)


@converts("fft_rfftfreq")
def _lower_frequencies(node: Node, count: Operand, spacing: Operand) -> Expr:
    return _per_span(node, node.positions(node.count("add", node.count("floor_divide", count, 2), 1)), count, spacing)


def _cosine_window(terms: Sequence[float], node: Node, length: Operand, periodic: bool = True, *hamming: float) -> Expr:
    wide, terms = partial(node.apply, dtype="float64"), [*hamming, *terms[len(hamming) :]]
    angles = wide("divide", node.positions(length), node.count("subtract", length, int(not periodic)))
    total: Operand = terms[0]
    for number, term in enumerate(terms[1:], 1):
        wave = wide("cos", wide("multiply", angles, 2 * math.pi * number))
        total = wide("add", total, wide("multiply", wave, term * (-1) ** number))
    return node.call("where", node.apply("equal", length, 1, dtype="int64"), node.tensor(1, "float64"), total)


for _name, _terms in {"hann": (0.5, 0.5), "hamming": (0.54, 0.46), "blackman": (0.42, 0.5, 0.08)}.items():
    converts(f"{_name}_window")(partial(_cosine_window, _terms))


def _window(node: Node, window: Expr | Complex | None, length: int | None, points: int) -> Expr:
    """Centred among the points of a frame."""
    node.require(not isinstance(window, Complex), "the window is complex; it must be real")
    length = points if length is None else length
    weights = node.tensor(window if isinstance(window, Expr) else np.ones(length))
    node.require(node.count("equal", node.size(weights, 0), length), f"the window must have {length} elements")
    before = (points - length) // 2
    return image.pad(node, weights, [before, points - length - before], "constant")


@converts("stft.default")
@converts_complex("stft.default")
def _short_time(
    node: Node,
    data: Expr | Complex,
    points: int,
    hop: int | None,
    window_length: int | None,
    window: Expr | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Expr | Complex:
    """`torch.stft` has already padded the signal, if it centres the frames."""
    node.require(not align_to_window, "align_to_window is not supported")
    frames = indexing.unfold(node, _numbers(node, data), -2, points, points // 4 if hop is None else hop)
    frames = node.call("multiply", frames, _window(node, window, window_length, points))
    onesided = not isinstance(data, Complex) if onesided is None else onesided
    spectra: Expr = node.call("fft", views.move_axes(node, frames, -1, -2), onesided=onesided)
    spectra = _scaled(node, views.move_axes(node, spectra, -2, -3), [points], -0.5 * normalized)
    return Complex.unpacked(node, spectra) if node.example.is_complex() else spectra


def _overlapped(node: Node, frames: Expr, hop: int) -> Expr:
    """The sum of the rows of each matrix, each `hop` later than the last. The end is padded to a whole hop."""
    *batch, count, points = node.sizes(frames)
    pieces = -(-points // hop)
    frames = image.pad(node, frames, [0, pieces * hop - points], "constant")
    # Each piece of a frame lands in one hop, so a sum of shifted copies needs no scatter.
    spread = image.pad(node, views.reshape(node, frames, [*batch, count, pieces, hop]), [0] * 4 + [0, 1], "constant")
    hops, within = node.positions(node.count("add", count, pieces - 1)), node.positions(pieces)
    whole = partial(node.apply, dtype="int64")
    sources = whole("subtract", views.unsqueeze(node, hops, 1), within)
    sources = node.call(
        "where", whole("less", sources, 0), node.tensor(count, "int64"), whole("minimum", sources, count)
    )
    rows = whole("add", whole("multiply", sources, pieces), within)
    picked = node.call("take", views.flatten(node, spread, -3, -2), rows, axis=-2, mode="clip")
    return views.flatten(node, node.call("sum", picked, axis=[-2]), -2)


@converts_complex("istft")
def _inverse_short_time(
    node: Node,
    spectra: Complex,
    points: int,
    hop: int | None,
    window_length: int | None,
    window: Expr | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Operand,
    return_complex: bool,
) -> Expr | Complex:
    hop, weights = points // 4 if hop is None else hop, _window(node, window, window_length, points)
    numbers, count = views.move_axes(node, _numbers(node, spectra), -3, -2), node.size(spectra.real, -1)
    axis, start = node.rank(numbers) - 2, points // 2 * center
    node.require(node.count("less", 0, count), "there are no frames")
    total = node.count("add", node.count("multiply", node.count("subtract", count, 1), hop), points)
    end = node.count("subtract", total, start) if length is None else node.count("add", length, start)

    def summed(frames: Expr) -> Expr:
        signal = _overlapped(node, node.call("multiply", frames, weights), hop)
        return indexing.sliced(node, signal, -1, start, node.count("minimum", end, total))

    envelope = summed(views.expand(node, weights, [count, points]))
    is_covered = node.call("all", node.apply("greater_equal", node.call("abs", envelope), 1e-11))
    node.require(is_covered, "the windows leave a sample uncovered, so the transform has no inverse")

    def signal(frames: Expr) -> Expr:
        found = node.call("divide", summed(_scaled(node, frames, [points], 0.5 * normalized)), envelope)
        return _resized(node, found, axis - 1, node.count("subtract", end, start))

    if not return_complex:
        return signal(_to_real(node, numbers, axis, points))
    parts = Complex.unpacked(node, _transformed(node, numbers, axis, inverse=True))
    return Complex(signal(parts.real), signal(parts.imag))
