"""Arrays from one layout to another."""

from __future__ import annotations

import numpy as np

from relay_ops.ir.layout import Layout


def parsed(name: str) -> Layout:
    """Raises ValueError, with the reason, for a name that is not a layout."""
    return Layout.parse(name, "".join(filter(str.isupper, name)))


def rearranged(data: np.ndarray, source: str, target: str) -> np.ndarray | None:
    """`data`, which has layout `source`, in layout `target`. None if a factor does not divide its axis."""
    old, new = parsed(source), parsed(target)
    names = [axis for axis in old.axes if axis.isupper()]
    lengths = [data.shape[old.axes.index(name)] * old.factors.get(name.lower(), 1) for name in names]
    whole = data.transpose([old.axes.index(x) for name in names for x in (name, name.lower()) if x in old.axes])
    dims: dict[str, int] = {}
    for name, length in zip(names, lengths, strict=True):
        factor = new.factors.get(name.lower())
        if factor and length % factor:
            return None
        dims |= {name: length // factor, name.lower(): factor} if factor else {name: length}
    return whole.reshape(list(dims.values())).transpose([list(dims).index(axis) for axis in new.axes])
