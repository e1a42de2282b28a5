"""The description of a resize. A framework's convention is a set of these values. Needs no TVM."""

import enum
from dataclasses import dataclass, replace
from typing import Any

from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS


class Method(enum.StrEnum):
    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"
    LANCZOS = "lanczos"  # three lobes; it is always given a `stretch`
    AREA = "area"


class Rounding(enum.StrEnum):
    """How a position picks its nearest pixel."""

    FLOOR = "floor"
    CEIL = "ceil"
    HALF_UP = "half_up"
    HALF_DOWN = "half_down"


class Neighbours(enum.StrEnum):
    """The two pixels that linear interpolation reads.

    They differ where a weight is zero, which decides how far a NaN spreads and how integers round.
    """

    CLAMP_TAPS = "clamp_taps"  # floor(x) and the next, each clamped: Relay
    CLAMP_POSITION = "clamp_position"  # the same, once x is clamped: PyTorch and ONNX Runtime
    FLOOR_AND_CEIL = "floor_and_ceil"  # TFLite


class Summation(enum.StrEnum):
    """The arithmetic behind an integer result, which no schedule may change. Floats take any order."""

    LAST_AXIS_FIRST = "last_axis_first"  # one pass for each axis
    FIRST_AXIS_FIRST = "first_axis_first"
    PIXEL_TIMES_WEIGHTS = "pixel_times_weights"  # one sum, first axis fastest: TFLite's uint8
    WEIGHTS_TIMES_PIXEL = "weights_times_pixel"  # one sum, last axis fastest: ONNX Runtime
    FIXED_POINT = "fixed_point"  # positions and weights in 1/1024, ties away from zero: TFLite's int8
    # The last axis first, with weights that are rounded to int16s, and each pass rounded to bytes: PyTorch's uint8
    BYTE_PASSES = "byte_passes"


# How many pixels a filter reaches on each side, before it is stretched.
RADIUS = {Method.LINEAR: 1, Method.CUBIC: 2, Method.LANCZOS: 3}
FIXED_POINT_BITS = 10
# The most binary places in the weights of `BYTE_PASSES`. An int32 holds any sum of bytes with these.
BYTE_PASS_BITS = 22


def is_wide_integer(dtype: str) -> bool:
    """Whether a float32 cannot hold all its values."""
    return dtype in INTEGERS and DTYPES[dtype].bits >= 32


@dataclass(frozen=True)
class Position:
    """Output index `i` reads the source at `(i + before) * factors... / divisor + shift - after`.

    The operations run in that order, each rounded to `dtype`: one ulp moves a nearest pick.
    """

    dtype: str
    before: float = 0
    factors: tuple[Any, ...] = ()
    divisor: Any = None
    shift: Any = None
    after: float = 0


@dataclass(frozen=True)
class Part:
    """Where a band lies on an axis that goes from `length` pixels to `size`: its first source and its first output."""

    length: Any
    size: Any
    first_source: Any
    first_output: Any


@dataclass(frozen=True)
class Axis:
    """One resized axis of the data."""

    index: int
    size: Any
    position: Position
    # Antialiasing widens the filter by this factor, which is at least 1.
    stretch: Any = None
    # When this holds, the size is unchanged and the axis is copied whatever `position` says.
    copied: Any = False
    # When this holds, nearest takes the ceiling whatever `Convention.rounding` says.
    rounds_up: Any = False
    # In a band, `size` and the data are only a part of the axis. Positions and edges are still those of the whole.
    part: Part | None = None

    def whole(self, length: Any) -> tuple["Axis", Any]:
        """The axis of the whole image and the length of its source, given that of the data."""
        return (replace(self, size=self.part.size, part=None), self.part.length) if self.part else (self, length)


@dataclass(frozen=True)
class Convention:
    method: Method
    # Positions are rounded to this once computed, and weights are worked out in it.
    position_dtype: str = "float32"
    rounding: Rounding = Rounding.FLOOR
    # A position this close to the point where the pick changes counts as on it.
    tolerance: float = 0.0
    neighbours: Neighbours = Neighbours.CLAMP_TAPS
    cubic_alpha: float = -0.5
    # Taps outside the image are dropped and the rest renormalised, where by default they read the edge.
    exclude_outside: bool = False
    # The result at positions outside the image, if it is not to be the edge.
    extrapolation: float | None = None
    summation: Summation = Summation.LAST_AXIS_FIRST
    # Integer results are rounded half up, where by default they are truncated. Both saturate.
    round_integers: bool = False


@dataclass(frozen=True)
class Resize:
    axes: tuple[Axis, ...]  # by increasing index
    convention: Convention
    out_dtype: str

    @property
    def is_exact(self) -> bool:
        """Whether the result is an integer, and so must follow `convention.summation` to the bit."""
        return self.out_dtype not in FLOATS

    @property
    def is_separable(self) -> bool:
        one_sum = (Summation.PIXEL_TIMES_WEIGHTS, Summation.WEIGHTS_TIMES_PIXEL)
        return not self.is_exact or self.convention.summation not in one_sum or len(self.axes) < 2

    @property
    def in_byte_passes(self) -> bool:
        return self.convention.summation is Summation.BYTE_PASSES

    def filter_dtype(self, weight_dtype: str) -> str:
        """The position is the framework's, but float64 data gets weights that are as precise as it is."""
        return weight_dtype if weight_dtype == "float64" and not self.is_exact else self.convention.position_dtype

    def working_dtype(self, dtype: str) -> str:
        """The dtype in which pixels of `dtype` are weighted and summed."""
        if self.convention.summation in (Summation.FIXED_POINT, Summation.BYTE_PASSES):
            return "int32"
        as_onnx_runtime = self.convention.summation is Summation.WEIGHTS_TIMES_PIXEL
        wide = "float64" in (dtype, self.out_dtype) or (is_wide_integer(dtype) and not as_onnx_runtime)
        return "float64" if wide else "float32"
