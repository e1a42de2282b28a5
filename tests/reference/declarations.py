"""The operators that hold a tensor to what its file declares."""

import json

import numpy as np

from tests.reference.ordinary import cast


def _extremes(attrs, data):
    lines = (data.T if attrs.columns else data)[: attrs.count]
    if lines.dtype == "uint64":
        lines = np.minimum(lines, 2**63 - 1)
    lines, limits = cast(lines != 0 if attrs.nonzero else lines, "int64"), np.iinfo("int64")
    return np.stack([lines.min(1, initial=limits.max), lines.max(1, initial=limits.min)], 1)


OPERATORS = {
    "extremes": _extremes,
    "ensure_range": lambda attrs, data, low, high: data,
    "ensure_rows": lambda attrs, data, row: data.reshape(len(data), *row.shape),
    "ensure_dim": lambda attrs, data, like: data,
    "ensure_that": lambda attrs, data, condition, value: data,
    "ensure_axes": lambda attrs, data: data,
    "ensure_sizes": lambda attrs, shaped, read: np.int32([len(json.loads(attrs.checks)[1])]),
}
