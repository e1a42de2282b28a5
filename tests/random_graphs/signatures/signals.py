"""Fourier transforms, searching, grouping and random numbers."""

import math

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import FLOATS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import NUMBERS, signature
from tests.random_graphs.tolerance import epsilon, peak, stored

_WIDE = ("float32", "float64")


def _spectrum_error(length, error, greatest, result):
    """Each term is rounded a few times in each pass, of up to three transforms."""
    roundings = 8 * math.log2(2 * length + 2)
    return stored(2 * length * (error + roundings * epsilon(result.dtype) * greatest), result)


def _fft_error(attrs, operands, errors, result):
    return _spectrum_error(operands[0].shape[-2], errors[0], peak(operands[0]), result)


def _stft_error(attrs, operands, errors, result):
    signal, window = map(peak, operands)
    return _spectrum_error(attrs.n_fft, errors[0] * window, signal * window, result)


@signature("fft", dtypes=_WIDE, ranks=range(1, 5), weight=0.1, error=_fft_error)
def _fft(draft, x, name):
    parts = [x] if draft.chance() else [x, relay.reverse(x, -1)]
    return [relay.stack(parts, draft.rank(x))], {"inverse": draft.chance(), "onesided": draft.chance()}


@signature("stft", dtypes=FLOATS, ranks=[1, 2], weight=0.1, error=_stft_error)
def _stft(draft, x, name):
    require(samples := min(shape[-1] for shape in draft.shapes(x)))
    n_fft = draft.randint(1, min(samples, 24))
    attrs = {"n_fft": n_fft, "hop_length": draft.randint(1, 5), "win_length": draft.randint(1, n_fft)}
    window = draft.constant([attrs["win_length"]], draft.dtype(x))
    return [x, window], attrs | {"normalized": draft.chance(), "onesided": draft.chance()}


@signature("searchsorted", dtypes=NUMBERS, weight=0.1)
def _searchsorted(draft, x, name):
    rows = relay.sort(relay.reshape(x, [-1]) if draft.chance() else x)
    return [rows, x], {"right": draft.chance(), "dtype": draft.choice(["int32", "int64"])}


@signature("unique", ranks=range(1, 4), weight=0.1)
def _unique(draft, x, name):
    return [relay.reshape(x, [-1])], {"sorted": draft.chance(), "return_counts": draft.chance()}


@signature("segment_sum", dtypes=NUMBERS, weight=0.1)
def _segment_sum(draft, x, name):
    ids = [
        np.array([draft.randrange(3) for _ in range(rows - draft.chance())], "int32") for rows, *_ in draft.shapes(x)
    ]
    return [x.astype("int32"), draft.input(ids, "ids"), draft.operand([3, draft.randint(3, 4)], "int64", "count")], {}


@signature("invert_permutation", dtypes=NUMBERS, ranks=range(1, 4), weight=0.05)
def _invert_permutation(draft, x, name):
    return [relay.argsort(relay.reshape(x, [-1]))], {}


def _key(draft):
    marks = [draft.choice([0, 1, 2**40, 2**63]) for _ in draft.runs]
    keys = [[*(draft.getrandbits(64) for _ in range(7)), draft.getrandbits(40), mark, 0] for mark in marks]
    return draft.operand(keys[:1] * 2 if draft.chance(0.3) else keys, "uint64", "key")


def _normal_error(attrs, operands, errors, result):
    """A radius is below 9, and an angle is off by a few roundings of a turn."""
    return 256 * epsilon(attrs.out_dtype) * peak(operands[2])


_DRAWS = [f"{prefix}random.{name}" for prefix in ("", "dyn.") for name in ("threefry_generate", "uniform")]


@signature("random.bits", *_DRAWS, weight=0.02)
@signature("random.normal", "dyn.random.normal", weight=0.02, error=_normal_error)
def _draw(draft, x, name):
    arguments, attrs = [_key(draft)], {}
    if name.endswith(("uniform", "normal")):
        attrs["out_dtype"] = draft.choice(_WIDE)
        arguments += [relay.const(value, attrs["out_dtype"]) for value in (-0.5, 3)]
    if name == "random.bits" or name.startswith("dyn."):
        return [*arguments, relay.shape_of(x)], attrs
    return arguments, attrs | {"out_shape": draft.shapes(x)[0]}


@signature("random.threefry_split", weight=0.02)
def _split(draft, x, name):
    return [_key(draft)], {}


@signature("random.multinomial", dtypes=NUMBERS, weight=0.02)
def _multinomial(draft, x, name):
    """Whole weights, whose sums are exact."""
    require(all(shape[-1] for shape in draft.shapes(x)))
    return [_key(draft), x.astype("int32")], {"num_samples": draft.randint(1, 5)}
