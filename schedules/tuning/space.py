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

    def nearest(self, config: Config) -> int:
        """The candidate with those of the values that are offered, and else the defaults."""
        return sum(self.number({name: value}) or 0 for name, value in config.items())

    def changes(self, number: int) -> dict[str, list[Any]]:
        """For each knob that the candidate changes: its default, and the place of its value."""
        places = {name: self._place(number, name) for name in self.knobs}
        return {name: [self.knobs[name][0], place] for name, place in places.items() if place}

    def places(self, numbers: Sequence[int]) -> np.ndarray:
        """A row for each candidate: the place of its value, for each knob that has a choice."""
        free = [name for name, values in self.knobs.items() if len(values) > 1]
        return np.array([[self._place(number, name) for name in free] for number in numbers])
