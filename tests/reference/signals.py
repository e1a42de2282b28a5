"""Fourier transforms, searching and grouping."""

import numpy as np


def _parts(numbers, dtype):
    return np.stack([numbers.real, numbers.imag], -1).astype(dtype)


def _fft(attrs, data):
    numbers, length = data.astype("float64") @ np.array([1, 1j])[: data.shape[-1]], data.shape[-2]
    spectrum = (np.fft.ifft if attrs.inverse else np.fft.fft)(numbers) if length else numbers
    return _parts(spectrum[..., : length // 2 + 1 if attrs.onesided else None], data.dtype)


def _stft(attrs, data, window):
    weights, start = np.zeros(attrs.n_fft), (attrs.n_fft - len(window)) // 2
    weights[start : start + len(window)] = window
    frames = np.lib.stride_tricks.sliding_window_view(data, attrs.n_fft, -1)[..., :: attrs.hop_length, :] * weights
    spectra = (np.fft.rfft if attrs.onesided else np.fft.fft)(frames, norm="ortho" if attrs.normalized else None)
    return _parts(spectra.swapaxes(-1, -2), data.dtype)


def _searchsorted(attrs, sequences, values):
    result = np.zeros(values.shape, attrs.dtype)
    for row in np.ndindex(sequences.shape[:-1]):
        result[row] = np.searchsorted(sequences[row], values[row], "right" if attrs.right else "left")
    return result


def _unique(attrs, data):
    _, firsts, inverse, counts = np.unique(data, True, True, True, equal_nan=False)
    order, spare = np.arange(len(firsts)) if attrs.sorted else np.argsort(firsts), (0, len(data) - len(firsts))
    numbers = [np.pad(firsts[order], spare, constant_values=len(data)), np.argsort(order)[inverse], [len(firsts)]]
    numbers += [np.pad(counts[order], spare)] * attrs.return_counts
    return np.pad(data[firsts[order]], spare), *(np.array(item, "int32") for item in numbers)


def _segment_sum(attrs, data, ids, count):
    result = np.zeros((count.item(), *data.shape[1:]), data.dtype)
    np.add.at(result, ids, data[: len(ids)])
    return result


OPERATORS = {
    "fft": _fft,
    "stft": _stft,
    "searchsorted": _searchsorted,
    "unique": _unique,
    "segment_sum": _segment_sum,
    "invert_permutation": lambda attrs, data: np.argsort(data).astype(data.dtype),
}
