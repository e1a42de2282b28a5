"""The candidates of one task: every combination of its knobs' values, each with a number."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_ops.schedules.template import Config, Knobs


def _spelling(value: Any) -> str:
    """Equal for a value and for what a log makes of it."""
    return json.dumps(value)


class Space:
    """Candidate 0 is the default."""

    def __init__(self, knobs: Knobs) -> None:
        self.knobs = {name: list({_spelling(v): v for v in values}.values()) for name, values in knobs.items()}
        self._places = {name: {_spelling(v): i for i, v in enumerate(values)} for name, values in self.knobs.items()}
        counts = list(map(len, self.knobs.values()))
        self._strides = {name: math.prod(counts[:position]) for position, name in enumerate(self.knobs)}
        self.size = math.prod(counts)

    def _place(self, number: Any, name: str) -> Any:
        return number // self._strides[name] % len(self.knobs[name])

    def config(self, number: int) -> Config:
        return {name: values[self._place(number, name)] for name, values in self.knobs.items()}

    def number(self, config: Config) -> int | None:
        """None if a knob or a value is not offered. Knobs that are left out keep their defaults."""
        try:
            return sum(self._places[name][_spelling(value)] * self._strides[name] for name, value in config.items())
        except KeyError:
            return None

    def neighbours(self, number: int) -> list[int]:
        """The candidates that differ in one knob."""
        return [
            number + (place - self._place(number, name)) * self._strides[name]
            for name, values in self.knobs.items()
            for place in range(len(values))
            if place != self._place(number, name)
        ]

    def features(self, numbers: Sequence[int]) -> np.ndarray:
        """A row for each candidate: a flag for each value of each knob, and the value itself where it is a number."""
        columns = [np.zeros((len(numbers), 1))]
        for name, values in self.knobs.items():
            places = self._place(np.array(numbers, "int64"), name)
            columns.append(np.eye(len(values))[places])
            if all(isinstance(value, int | float) for value in values):
                columns.append(np.array(values, "float64")[places, None])
        return np.hstack(columns)
