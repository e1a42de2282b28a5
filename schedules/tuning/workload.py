"""What a record is about: one call of a template, with nothing of the graph or the framework around it."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from relay_ops.topi.image.resize_spec import Method, Resize
from relay_ops.topi.nn.blocks_spec import Blocks

# None is a dim that is known only at run time.
Shape: TypeAlias = tuple[int | None, ...]

# Doubling the ratio of output to input changes the best schedule more than doubling both does.
_RATIO_WEIGHT = 3
_UNKNOWN_DIM_DISTANCE = 1
_CONVOLUTIONS = ("conv2d", "conv3d", "conv2d_transpose")


@dataclass(frozen=True)
class Workload:
    template: str
    version: str
    # What all calls of one generic kernel share, such as dtypes and the method.
    family: str
    # What else must be equal for a record to apply. It can depend on sizes, such as which axes move.
    form: str
    # Whether some size or scale arrives at run time.
    generic: bool
    # Of the inputs, then of the output.
    shapes: tuple[Shape, ...]

    @property
    def kind(self) -> tuple[str, str, str, str, bool]:
        """Workloads of one kind differ only in their shapes, and may use each other's records."""
        return self.template, self.version, self.family, self.form, self.generic

    @property
    def has_long_sums(self) -> bool:
        """Whether an output sums so many terms that their order, or Winograd's method, shows in its last digits."""
        return self.template in (*_CONVOLUTIONS, "block_dense", "matmul", "reduce")

    def distance(self, other: Workload) -> float:
        """Roughly the number of doublings between the two."""
        if list(map(len, self.shapes)) != list(map(len, other.shapes)):
            return math.inf
        return sum(
            _UNKNOWN_DIM_DISTANCE * (math.isnan(a) != math.isnan(b)) if math.isnan(a + b) else abs(a - b)
            for a, b in zip(self.coordinates(), other.coordinates(), strict=True)
        )

    def coordinates(self) -> list[float]:
        """The logarithms of the dims, and of the ratios of the output's to the first input's."""
        logs = [list(map(_log2, shape)) for shape in self.shapes]
        ratios = [_RATIO_WEIGHT * (after - before) for before, after in zip(logs[0], logs[-1], strict=False)]
        return [value for row in logs[:-1] for value in row] + ratios + logs[-1][len(ratios) :]

    def __str__(self) -> str:
        return f"{self.template} {self.family} {_spelled(self.shapes[0])} -> {_spelled(self.shapes[-1])}"


def _log2(dim: int | None) -> float:
    return math.nan if dim is None else math.log2(max(dim, 1))


def _spelled(shape: Shape) -> str:
    return "x".join("?" if dim is None else str(dim) for dim in shape) or "()"


def known_integer(value: Any) -> int | None:
    return int(value) if isinstance(value, int | np.integer) else None


def classify(
    template: str, dtypes: Sequence[str], shapes: Sequence[Shape], parameters: Mapping[str, Any]
) -> tuple[str, str]:
    """The family and the form of a call. Conventions that only move positions share them.

    `template` is the name of a built-in one, or empty for a user's.
    """
    family, form = list(dict.fromkeys(dtypes)), dict[str, Any]()
    spec = parameters.get("spec")
    if isinstance(spec, Resize):
        family.append(spec.convention.method)
        if spec.is_exact and spec.convention.method is not Method.NEAREST:
            family.append(spec.convention.summation)
        form = {"axes": [axis.index for axis in spec.axes]}
        form |= {"antialias": any(axis.stretch is not None for axis in spec.axes)}
    elif isinstance(spec, Blocks):
        family += [f"axis{spec.stack_axis}", "outer" if spec.offsets_outer else "inner"]
        form = {"axes": [axis.index for axis in spec.axes], "blocks": [known_integer(a.block) for a in spec.axes]}
    elif template in (*_CONVOLUTIONS, "depthwise"):
        family += [parameters["data_layout"], parameters["kernel_layout"]]
        form = _steps(parameters, "strides", "dilation")
        window = zip(filter(str.isalpha, parameters["kernel_layout"]), shapes[1], strict=False)
        # A tile suits one number of filters and of channels. A depthwise window suits any.
        form |= {"weight": [dim for axis, dim in window if template != "depthwise" or axis in "HW"]}
        form |= {} if template == "depthwise" else {"groups": parameters["groups"]}
    elif template == "matmul":
        form = {name: bool(parameters[name]) for name in ("transpose_a", "transpose_b")} | {"weight": shapes[1][-2:]}
    elif template == "pool":
        family.append(parameters["kind"])
        form = _steps(parameters, "axes", "window", "strides", "dilation")
    else:
        # Any number may be a size, so only words and flags tell calls apart.
        form = {name: words for name, value in parameters.items() if (words := list(_words(value)))}
        form |= _steps(parameters, "axes") if template in ("reduce", "transpose") else {}
    spelled = (f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in sorted(form.items()))
    return " ".join(family), " ".join(spelled)


def _steps(parameters: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: list(map(known_integer, parameters[name])) for name in names if name in parameters}


def _words(value: Any) -> Iterator[str | bool]:
    if isinstance(value, str | bool):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _words(item)
    elif dataclasses.is_dataclass(value):
        yield from _words(list(vars(value).values()))
