"""How a user wants photos to become values."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from relay_ops.dtypes import INTEGERS
from relay_ops.errors import InputError

LAYOUTS = ("NCHW", "NHWC")
WIDE_WHITE = 65535
_MAX_MULTIPLE = 65536


class Scaling(NamedTuple):
    """A level from 0 to 255 stands for `(level * scale - mean) / std`. Each is one number, or one for each channel."""

    scale: np.ndarray
    mean: np.ndarray = np.zeros(1)
    std: np.ndarray = np.ones(1)

    @staticmethod
    def natural(dtype: str) -> Scaling:
        return Scaling(np.array([1 / 255 if dtype not in INTEGERS else WIDE_WHITE / 255 if dtype == "uint16" else 1.0]))

    def keeps(self, dtype: str) -> bool:
        """Whether it is the natural one of this dtype."""
        return all((own == natural).all() for own, natural in zip(self, Scaling.natural(dtype), strict=True))

    def extremes(self, margin: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each channel, for levels within `margin` of black and white."""
        with np.errstate(over="ignore", invalid="ignore"):
            black, white = ((level * self.scale - self.mean) / self.std for level in (-margin, 255 + margin))
        return np.minimum(black, white), np.maximum(black, white)


@dataclass(frozen=True)
class Options:
    """`relay.with_pixels` describes them."""

    scale: Any = None
    mean: Any = None
    std: Any = None
    bgr: bool = False
    layout: str | None = None
    fit: bool = False
    pad_to: int | None = None
    output_range: Any = None
    keep_color: bool = False
    labels: bool = False

    # What messages advise where a tensor cannot be a photo, and where a photo has the wrong size.
    otherwise: ClassVar[str] = "leave it as a tensor"
    freeing: ClassVar[str] = "relay.load's shapes"

    def __post_init__(self) -> None:
        for option in ("scale", "mean", "std", "output_range"):
            if (given := getattr(self, option)) is not None:
                object.__setattr__(self, option, self._numbers(option, given))
        if self.layout not in (None, *LAYOUTS):
            raise InputError(f"{self.name('layout')} is {self.layout!r}; it must be NCHW or NHWC")
        if self.pad_to is not None and not is_one_of(self.pad_to, range(1, _MAX_MULTIPLE + 1)):
            raise InputError(f"{self.name('pad_to')} is {self.pad_to!r}; it must be from 1 to {_MAX_MULTIPLE}")
        if self.output_range and not len(self.output_range) == len(set(self.output_range)) == 2:
            raise InputError(f"{self.name('output_range')} needs two different numbers")
        if self.labels and (self.output_range or self.keep_color):
            others = f"{self.name('output_range')} and {self.name('keep_color')}"
            raise InputError(f"{self.name('labels')} gives each class its own colour, so {others} cannot apply")

    def _numbers(self, option: str, given: object) -> tuple[float, ...]:
        items = np.atleast_1d(given) if isinstance(given, np.ndarray) else given
        listed: Sequence[Any] = list(items) if isinstance(items, Iterable) else [items]
        if not listed or not all(isinstance(item, numbers.Real) and math.isfinite(item) for item in listed):
            raise InputError(f"{self.name(option)} is {given!r}; it must be a finite number, or a list of them")
        if option in ("scale", "std") and 0 in listed:
            raise InputError(f"{self.name(option)} holds a 0; give numbers such as 0.5 or 1/255")
        return tuple(map(float, listed))

    def name(self, option: str) -> str:
        """As the user writes it."""
        return option

    def scaling(self, dtype: str, channels: int) -> Scaling:
        """In the model's order of channels."""
        given = {option: values for option in Scaling._fields if (values := getattr(self, option))}
        for option, values in given.items():
            if len(values) not in (1, channels):
                raise InputError(
                    f"{self.name(option)} has {len(values)} numbers; give one, or one per channel ({channels})"
                )
        return Scaling.natural(dtype)._replace(**{option: np.array(values) for option, values in given.items()})

    def order(self, channels: int) -> list[int]:
        """Which channel of a photo each of the model's is, and the other way round."""
        return ([2, 1, 0, 3] if self.bgr and channels >= 3 else [0, 1, 2, 3])[:channels]


def is_one_of(given: Any, accepted: Sequence[int]) -> bool:
    return isinstance(given, numbers.Integral) and not isinstance(given, bool) and int(given) in accepted
