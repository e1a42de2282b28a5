"""An example of a model's inputs that is near a given one, to see that a gain is not peculiar to one size."""

import contextlib
import math
from typing import Any

import numpy as np

from relay_ops.errors import InputError
from relay_ops.plan.interface import interface_of
from relay_ops.tuning.calls import Run

# Shorter axes are batches or channels.
_LEAST_GROWN = 8
# A size stays a multiple of what it shares with one of these, for a network that halves it or cuts it into patches.
_MULTIPLES = (4, 32, 14, 64, 1)


def a_third_larger(run: Run) -> Run | None:
    """With each long free axis grown, by repeating its data. None if there is none, or if the model refuses them."""
    declared = interface_of(run.generic).inputs
    for multiple in _MULTIPLES:
        larger = {name: _grown(value, declared[name].shape, multiple) for name, value in run.inputs.items()}
        if all(larger[name] is value for name, value in run.inputs.items()):
            break
        with contextlib.suppress(InputError):
            return Run(run.module, run.generic, larger)
    return None


def _grown(value: Any, dims: tuple[Any, ...], multiple: int) -> Any:
    for axis, (length, dim) in enumerate(zip(np.shape(value), dims, strict=False)):
        if length >= _LEAST_GROWN and not isinstance(dim, int):
            step = math.gcd(length, multiple)
            value = np.take(value, range(length + max(round(length / 3 / step), 1) * step), axis, mode="wrap")
    return value
