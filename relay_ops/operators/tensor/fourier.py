"""The discrete Fourier transform. One operator computes it, in n log n steps at any length."""

import math

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper, const
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.types import TensorType
from relay_ops.operators.builders import call_of
from relay_ops.operators.common import NUMBERS, same_dims
from relay_ops.operators.nn.padding import pad
from relay_ops.operators.tensor.creation import ones
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.indexing import sliding_window, stack, transpose
from relay_ops.operators.tensor.reshape import expand_dims

_MAX_LENGTH = 2**29
_LENGTH = kinds.integer_in(1, _MAX_LENGTH)


def _fft_relation(call: CallSite) -> TensorType:
    """Not in Relay. The last axis holds a real number, or a real and an imaginary part. The one before is transformed.

    `inverse` divides by the length, and `onesided` keeps the frequencies up to half of it.
    """
    data = call.type("data", dtypes=("float32", "float64"))
    if data.rank < 2 or not any(scalar.same(data.shape[-1], parts) for parts in (1, 2)):
        call.refuse(f"data is {data}; it must have a rank of at least 2, and a last dim of 1 or 2")
    *rows, length, _ = data.shape
    call.require(length <= _MAX_LENGTH, "the length is {}; the limit is {}", length, _MAX_LENGTH)
    shape = (*rows, scalar.minimum(length // 2 + 1, length) if call.attrs.onesided else length, 2)
    call.compute_with("data", shape=shape, inverse=call.attrs.inverse)
    return TensorType(shape, data.dtype)


def _dft(call: CallSite, re_data: Expr, im_data: Expr) -> Expr:
    found = call.type("re_data", dtypes=FLOATS)
    if not found.rank:
        call.refuse(f"re_data is {found}; it must have a rank of at least 1")
    other = call.type("im_data", rank=found.rank, dtypes=[found.dtype]).shape
    call.require(same_dims(found.shape, other), "re_data has shape {}, but im_data {}", found.shape, other)
    numbers = stack([re_data, im_data], found.rank).astype("float64")
    spectrum = Call("fft", [numbers], {"inverse": call.attrs.inverse})
    return Tuple(take(spectrum, const(part), -1).astype(found.dtype) for part in (0, 1))


def _stft(call: CallSite, data: Expr, window: Expr) -> Expr:
    found, attrs = call.type("data", dtypes=FLOATS), call.attrs
    if found.rank not in (1, 2):
        call.refuse(f"data is {found}; it must be a signal or a batch of them, of rank 1 or 2")
    if (spare := attrs.n_fft - attrs.win_length) < 0:
        call.refuse(f"win_length is {attrs.win_length}; it must be at most n_fft, {attrs.n_fft}")
    (length,), samples = call.type("window", rank=1, dtypes=NUMBERS).shape, found.shape[-1]
    message = "window has {} elements, but win_length is {}"
    call.require(scalar.equal(length, attrs.win_length), message, length, attrs.win_length)
    call.require(
        samples >= attrs.n_fft, "a signal has {} samples; it must have at least n_fft, {}", samples, attrs.n_fft
    )
    dtype, axis = DTYPES[found.dtype].accumulator, found.rank - 1
    window = Call("ensure_shape", [window], {"shape": [attrs.win_length]}).astype(dtype)
    weights = pad(window, [(spare // 2, spare - spare // 2)], const(0, dtype))
    frames = sliding_window(data.astype(dtype), axis, [attrs.n_fft], [attrs.hop_length]) * weights
    spectra = Call("fft", [expand_dims(frames, axis + 2)], {"onesided": attrs.onesided})
    spectra = transpose(spectra, [*range(axis), axis + 1, axis, axis + 2])
    return (spectra / const(math.sqrt(attrs.n_fft), dtype) if attrs.normalized else spectra).astype(found.dtype)


register(
    "fft",
    attributes={"inverse": False, "onesided": False},
    relation=_fft_relation,
    compute="relay_ops.topi.tensor.fourier:fft",
    template="fft",
    pattern=Pattern.OPAQUE,
)
register_composite(
    "dft", arguments=("re_data", "im_data"), attributes={"inverse": False}, expansion=_dft, support_level=3
)
register_composite(
    "stft",
    arguments=("data", "window"),
    attributes={
        "n_fft": _LENGTH(),
        "hop_length": _LENGTH(),
        "win_length": _LENGTH(),
        "normalized": False,
        "onesided": True,
    },
    expansion=_stft,
    support_level=3,
)


def dft(re_data: Expr, im_data: Expr, inverse: bool | None = False) -> TupleWrapper:
    """The real and imaginary parts of NumPy's `fft` or `ifft` on the last axis, computed in float64."""
    return TupleWrapper(Call("dft", [re_data, im_data], {"inverse": inverse or False}), 2)


def stft(
    data: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    normalized: bool = False,
    onesided: bool = True,
) -> Call:
    """The spectrum of each frame, as [batch, frequencies, frames, 2]: `torch.stft` with `center=False`.

    By default frames lie a quarter of `n_fft` apart. A shorter window is padded with zeros on both sides.
    """
    n_fft = kinds.checked("stft", "n_fft", _LENGTH, n_fft)
    hop_length = n_fft // 4 if hop_length is None else hop_length
    win_length = n_fft if win_length is None else win_length
    window = ones([win_length], "int32") if window is None else window
    return call_of("stft", locals())
