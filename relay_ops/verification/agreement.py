"""How far a result is from the source runtime's, and whether rounding can account for that."""

from collections.abc import Iterable

import numpy as np

# Sums in another order differ by some 1e-6 of their terms, and Winograd's method by up to 1e-4 on hostile data.
_BARS = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-6}
# The runtimes' own sigmoid, tanh and erf are off by about 1e-7 where the true value is near 0.
_FLOOR = 1e-6
# A quantised mean or blend is often a tie exactly, which the source runtimes' own kernels round both ways.
_SHARE_A_STEP_OFF = 0.25
# Between two sound results' distances from the source's.
_SPREAD = 4
# Of integers that floats decide, such as an arg-max: the share that may change with the floats' last bits.
_SHARE_OF_TIES = 1e-4
_FEW_VALUES, _FLAT = 16, 1e-3


def error_of(found: np.ndarray, expected: np.ndarray) -> float:
    """For floats, the greatest difference beside the value plus a typical magnitude. Else the share that differs."""
    if not is_alike(found, expected):
        return np.inf
    if expected.dtype.kind != "f":
        return float(np.mean(found != expected)) if expected.size else 0.0
    return float(_errors(found, expected).max(initial=0))


def is_alike(found: np.ndarray, expected: np.ndarray) -> bool:
    return (found.shape, found.dtype) == (expected.shape, expected.dtype)


def agrees(found: np.ndarray, expected: np.ndarray, *, quantised: bool = False) -> bool:
    """With `quantised`, some values that are stored in 8 or 16 bits may be one step off."""
    if quantised and is_alike(found, expected) and _is_stored(expected):
        # Those that a ReLU has cut off cannot show a wrong rounding, so they do not count.
        steps, above = _errors(found, expected), np.sum(expected > expected.min()) if expected.size else 0
        return bool(steps.max(initial=0) <= 1 and steps.sum() <= 2 + _SHARE_A_STEP_OFF * above)
    return error_of(found, expected) <= _BARS.get(expected.dtype.name, 0)


def is_as_near(found: np.ndarray, expected: np.ndarray, sound: Iterable[np.ndarray]) -> bool:
    """Whether it is about as near as one of the results that are known to differ by rounding alone."""
    if agrees(found, expected):
        return True
    distance, ties = _distance(found, expected), 0 if expected.dtype.kind == "f" else _SHARE_OF_TIES
    return any(distance <= _SPREAD * _distance(other, expected) + ties for other in sound)


def says_little(expected: np.ndarray) -> bool:
    """Whether a fault could leave it as it is, as it could a class's number or a probability of 0 everywhere."""
    if expected.dtype.kind != "f":
        return len(np.unique(expected)) <= _FEW_VALUES
    finite = expected[np.isfinite(expected)]
    return not finite.size or float(finite.max()) - float(finite.min()) < _FLAT


def _is_stored(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and array.itemsize <= 2


def _distance(found: np.ndarray, expected: np.ndarray) -> float:
    if not is_alike(found, expected):
        return np.inf
    errors = _errors(found, expected)
    return float(np.sqrt(np.mean(errors**2)) if expected.dtype.kind == "f" else np.mean(errors)) if errors.size else 0.0


def _errors(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Of each element. Those of stored values are steps, and any other integer is right or wrong."""
    if expected.dtype.kind != "f":
        return np.abs(found.astype("int32") - expected) if _is_stored(expected) else np.asarray(found != expected)
    magnitudes = np.abs(expected.astype("float64"))
    # The largest would hide all else where boxes lie beside scores, or where a mask has left -1e38.
    telling = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    typical = (np.quantile(telling, 0.9, method="lower") if telling.size else 0) + _FLOOR / _BARS["float32"]
    with np.errstate(all="ignore"):
        errors = np.abs(found.astype("float64") - expected) / (magnitudes + typical)
    is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(is_same, 0, np.where(np.isnan(errors), np.inf, errors))
