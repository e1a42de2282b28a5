"""The caller's arrays that results are written to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops.errors import InputError
from relay_ops.ir.types import TensorType, is_dynamic
from relay_ops.runtime.arrays import as_numpy

# For NumPy's search for an element that two strided arrays share, which can take exponential time.
_MAX_OVERLAP_WORK = 10**5


class Destinations:
    """`out`, checked against the types of the results as far as those are known before the call."""

    def __init__(self, out: object, results: Mapping[str, TensorType], inputs: Mapping[str, Any]) -> None:
        if not isinstance(out, list | tuple) or len(out) != len(results):
            found = f"has {len(out)} items" if isinstance(out, list | tuple) else f"is a {type(out).__name__}"
            raise InputError(f"out {found}; it must be a list with an array or None for each of {', '.join(results)}")
        self._given, self._names = out, [f"out[{place}], for {name!r}," for place, name in enumerate(results)]
        self._views = list(map(_view, out, self._names, results.values()))
        others = {f"input {name!r}": array for name, array in inputs.items() if isinstance(array, np.ndarray)}
        for place, view in enumerate(self._views):
            if view is not None:
                _refuse_overlap(view, self._names[place], others)
                others[f"out[{place}]"] = view
        # Those that kernels can write to. The rest get a copy of their result.
        self.direct = [
            view if view is not None and view.flags.carray and not is_dynamic(result) else None
            for view, result in zip(self._views, results.values(), strict=True)
        ]

    def filled(self, results: Sequence[Any]) -> list[Any]:
        """What the call returns, given the results that are not in their places already."""
        for name, view, result in zip(self._names, self._views, results, strict=True):
            if view is not None and result is not None:
                _check_type(view, name, TensorType(result.shape, result.dtype.name))
                np.copyto(view, np.asarray(result))
        return [result if given is None else given for given, result in zip(self._given, results, strict=True)]


def _view(given: object, name: str, result: TensorType) -> np.ndarray | None:
    if given is None:
        return None
    view = as_numpy(given, name)
    if isinstance(given, np.generic) or not view.flags.writeable:
        raise InputError(f"{name} is read-only; it must be writable")
    if getattr(given, "is_neg", bool)():
        raise InputError(f"{name} is a negated view, which cannot be written to")
    _check_type(view, name, result)
    if not view.flags.c_contiguous and _overlaps_itself(view):
        raise InputError(f"{name} has strides {view.strides}, by which its elements may overlap; each needs a place")
    return view


def _check_type(view: np.ndarray, name: str, result: TensorType) -> None:
    if view.dtype != result.dtype or not result.allows(view.shape):
        raise InputError(f"{name} is {view.dtype} of shape {view.shape}, but must be {result}")


def _overlaps_itself(view: np.ndarray) -> bool:
    span = view.itemsize
    for stride, size in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += stride * (size - 1)
    return False


def _refuse_overlap(view: np.ndarray, name: str, others: Mapping[str, np.ndarray]) -> None:
    for other_name, other in others.items():
        if np.may_share_memory(view, other, _MAX_OVERLAP_WORK):  # type: ignore[arg-type]
            raise InputError(f"{name} shares memory with {other_name}; they must be apart")
