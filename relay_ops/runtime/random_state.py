"""The input from which a model's random operators draw. It is the last one, and a call need not give it."""

import itertools
import os
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from relay_ops.ir.types import TensorType

# The number of the call, and a word that stands in for the seed of an operator that has none.
RANDOM_STATE, STATE_TYPE = "_random_state", TensorType((2,), "uint64")
_Item = TypeVar("_Item")


def without_state(inputs: Mapping[str, _Item]) -> dict[str, _Item]:
    """The inputs that a call must give."""
    return {name: item for name, item in inputs.items() if name != RANDOM_STATE}


class RandomStates:
    """One for each call of a model."""

    def __init__(self) -> None:
        self._calls = itertools.count()

    def __next__(self) -> np.ndarray:
        # The word is new each time, so that forked processes do not draw alike.
        return np.array([next(self._calls), int.from_bytes(os.urandom(8))], "uint64")
