"""Layouts such as NCHW and NCHW16c, as a mapping from axis names to positions."""

from __future__ import annotations

import re
from dataclasses import dataclass

_AXIS = re.compile(r"([A-Z])|([1-9][0-9]{0,8})([a-z])")


@dataclass(frozen=True)
class Layout:
    """A capital names an axis. `16c` is an inner part of axis C, 16 long."""

    name: str
    axes: tuple[str, ...]
    factors: dict[str, int]

    @staticmethod
    def parse(name: str, canonical: str, *, whole: str = "") -> Layout:
        """Read a layout that maps one-to-one onto `canonical` and splits none of the axes in `whole`.

        Raises ValueError, with the reason, for any other.
        """
        parts = list(_AXIS.finditer(name))
        axes = tuple(part[1] or part[3] for part in parts)
        factors = {part[3]: int(part[2]) for part in parts if part[3]}
        if (
            "".join(part[0] for part in parts) != name
            or len(set(axes)) != len(axes)
            or {axis.upper() for axis in axes} != set(canonical)
            or not set(canonical) <= set(axes)
        ):
            raise ValueError(
                f"it must name each axis of {canonical} once, in any order, and may split some ({canonical}16c)"
            )
        for axis in whole:
            if axis.lower() in factors:
                raise ValueError(f"it splits axis {axis}, which must stay whole")
        return Layout(name, axes, factors)

    def positions(self, names: str) -> tuple[int, ...]:
        return tuple(map(self.axes.index, names))
