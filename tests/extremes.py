"""Seeded data at the ends of a dtype's range, for holding an importer's converters to their source."""

import numpy as np

KINDS = ("ordinary", "large", "tiny", "negative", "wide", "not finite", "zero")


def extreme_data(kind, shape, dtype, seed=0):
    """`large` values have squares that overflow, and `tiny` ones squares that underflow."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    unit = random.uniform(0.25, 1, shape) * (-1 if kind == "negative" else random.choice([-1, 1], shape))
    if "int" in dtype:
        top = float(np.iinfo(dtype).max)
        scale = {"large": top, "wide": top ** random.random(shape), "not finite": top**0.55, "tiny": 3, "zero": 0}
        return (unit * scale.get(kind, 100)).astype(dtype)
    top = float(np.finfo(dtype).max)
    scale = {"large": top**0.6, "tiny": top**-0.6, "wide": top ** random.uniform(-1, 1, shape), "zero": 0}
    data = unit * scale.get(kind, 8)
    if kind == "not finite":
        data = np.where(random.random(shape) < 0.2, random.choice([np.nan, np.inf, -np.inf], shape), data)
    return data.astype(dtype)


def strays(found, oracles, roundings, terms=0.0):
    """Where `found` is near none of the oracles. Integers must be equal.

    A float may be so many roundings off: of its own size, or of `terms`, the size of those that it is a sum of.
    """
    near = np.zeros(found.shape, bool)
    for expected in oracles:
        assert expected.shape == found.shape
        if found.dtype.kind != "f":
            near |= found == expected
            continue
        limits = np.finfo(found.dtype)
        with np.errstate(all="ignore"):
            ours, theirs = found.astype("float64"), expected.astype(found.dtype).astype("float64")
            least = limits.smallest_subnormal if found.dtype == "float16" else limits.tiny
            allowed = roundings * (float(limits.eps) * (np.abs(theirs) + terms) + float(least))
            near |= (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            near |= np.isfinite(ours) & np.isfinite(theirs) & (np.abs(ours - theirs) <= allowed)
    return ~near
