"""Reductions, running sums and products, and sorting."""

import math

import numpy as np

from tests.reference.ordinary import cast


def as_rows(attrs, data):
    """The data with the reduced axes as one, the last."""
    named = [axis % data.ndim for axis in attrs.axis or ()]
    others = [axis for axis in range(data.ndim) if axis not in named]
    axes = others if attrs.exclude or not named else sorted(named)
    shape = [1 if axis in axes else n for axis, n in enumerate(data.shape) if attrs.keepdims or axis not in axes]
    count = math.prod(data.shape[axis] for axis in axes)
    return np.moveaxis(data, axes, range(-len(axes), 0)).reshape(*shape, count)


def _wide(data):
    return data.astype({"f": "float64", "i": "int64", "u": "uint64"}[data.dtype.kind])


def _mean(rows):
    if rows.dtype.kind == "f":
        return _wide(rows).sum(-1) / rows.shape[-1]
    total = np.asarray(rows.astype(object).sum(-1, keepdims=True))
    return (np.sign(total) * (np.abs(total) // max(rows.shape[-1], 1)))[..., 0]


def _result_dtype(attrs, data):
    return "float64" if attrs.get("wide") and data.dtype.kind == "f" else data.dtype


def _variance(attrs, data, mean):
    rows = as_rows(attrs, _wide(data) - mean)
    return ((rows * rows).sum(-1) / max(rows.shape[-1] - attrs.unbiased, 0)).astype(_result_dtype(attrs, data))


def _extreme(function, start):
    return lambda rows: function(rows, -1, initial=start > 0 if rows.dtype == bool else _limit(rows.dtype, start))


def _limit(dtype, infinity):
    return infinity if dtype.kind == "f" else np.iinfo(dtype).max if infinity > 0 else np.iinfo(dtype).min


def _position(function):
    def find(attrs, data):
        rows = as_rows(attrs, data)
        found = rows.shape[-1] - 1 - function(rows[..., ::-1], -1) if attrs.select_last_index else function(rows, -1)
        return found.astype("int32")

    return find


def _scan(function, neutral):
    def scan(attrs, data):
        terms = np.moveaxis(data, attrs.axis, 0) if attrs.axis is not None else data.ravel()
        terms = cast(terms, attrs.dtype or data.dtype)
        if attrs.exclusive:
            terms = np.concatenate([np.full_like(terms[:1], neutral), terms[:-1]])
        return np.moveaxis(function(_wide(terms), 0), 0, attrs.axis or 0).astype(terms.dtype)

    return scan


def _order(attrs, data):
    """Stable in both directions."""
    if attrs.is_ascend:
        return np.argsort(data, attrs.axis, "stable")
    return data.shape[attrs.axis] - 1 - np.flip(np.argsort(np.flip(data, attrs.axis), attrs.axis, "stable"), attrs.axis)


def _first(attrs, data, count):
    return np.take(_order(attrs, data), np.arange(count if count >= 1 else data.shape[attrs.axis]), attrs.axis)


def _topk(attrs, data, k):
    order = _first(attrs, data, np.ravel(k)[0])
    results = {"values": np.take_along_axis(data, order, attrs.axis), "indices": order.astype(attrs.dtype)}
    return results.get(attrs.ret_type, tuple(results.values()))


_OF_ROWS = {
    "sum": lambda rows: _wide(rows).sum(-1),
    "prod": lambda rows: _wide(rows).prod(-1),
    "mean": _mean,
    "max": _extreme(np.max, -np.inf),
    "min": _extreme(np.min, np.inf),
    "any": lambda rows: rows.any(-1),
    "all": lambda rows: rows.all(-1),
}

OPERATORS = {
    **{
        name: lambda attrs, data, f=function: np.asarray(f(as_rows(attrs, data))).astype(_result_dtype(attrs, data))
        for name, function in _OF_ROWS.items()
    },
    "variance": _variance,
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "argsort": lambda attrs, data: _first(attrs, data, attrs.count or 0).astype(attrs.dtype),
    "sort": lambda attrs, data: np.take_along_axis(data, _order(attrs, data), attrs.axis),
    "topk": lambda attrs, data: _topk(attrs, data, attrs.k),
    "dyn.topk": _topk,
    "einsum": lambda attrs, parts: np.asarray(np.einsum(attrs.equation, *map(_wide, parts))).astype(parts[0].dtype),
    "cumsum": _scan(np.cumsum, 0),
    "cumprod": _scan(np.cumprod, 1),
}
