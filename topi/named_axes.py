"""Reading a tensor by the names of its axes, in a layout such as NHWC or NCHW16c."""

import re
from collections.abc import Callable, Mapping, Sequence

from tvm import tirx

from relay_ops.topi.arithmetic import Expr, index


def _divide(value: Expr, divisor: int) -> tuple[Expr, Expr]:
    return tirx.truncdiv(value, index(divisor)), tirx.truncmod(value, index(divisor))


class NamedAxes:
    """A capital names an axis, and `16c` an inner part of axis C."""

    def __init__(self, layout: str) -> None:
        parts = re.findall(r"(\d*)(\D)", layout)
        self.names = [name for _, name in parts]
        self.factors = {name.upper(): int(factor) for factor, name in parts if factor}

    def lengths(self, shape: Sequence[Expr]) -> dict[str, Expr]:
        """The length of each whole axis."""
        dims = dict(zip(self.names, map(index, shape), strict=True))
        return {name: dim * self.factors.get(name, 1) for name, dim in dims.items() if name.isupper()}

    def position(self, indices: Sequence[Expr]) -> dict[str, Expr]:
        """Where an element lies along each whole axis."""
        at = dict(zip(self.names, map(index, indices), strict=True))
        whole = {name: i for name, i in at.items() if name.isupper()}
        return whole | {name: at[name] * factor + at[name.lower()] for name, factor in self.factors.items()}

    def indices(self, position: Mapping[str, Expr], divide: Callable[..., tuple[Expr, Expr]] = _divide) -> list[Expr]:
        """The inverse of `position`. `divide` gives a quotient and a remainder."""
        at = dict(position)
        for name, factor in self.factors.items():
            at[name], at[name.lower()] = divide(position[name], factor)
        return [at[name] for name in self.names]
