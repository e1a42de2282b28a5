"""Reductions, running sums and products, and sorting."""

import math

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import FLOATS
from tests.random_graphs import tolerance
from tests.random_graphs.signatures import NUMBERS, signature
from tests.reference.reductions import as_rows

# Long sums are made in short parts, which are then joined in float64.
_SUM_ROUNDINGS = 16


def _sum_error(count, magnitude, errors, result):
    """Of a sum of `count` terms whose magnitudes add up to `magnitude`. Integers wrap, and so are exact."""
    if result.dtype.kind != "f":
        return math.inf if any(errors) else 0
    return tolerance.stored(count * errors[0] + _SUM_ROUNDINGS * tolerance.epsilon(result.dtype) * magnitude, result)


def _sum(attrs, operands, errors, result):
    rows = np.abs(as_rows(attrs, operands[0]).astype("float64"))
    return _sum_error(rows.shape[-1], rows.sum(-1).max(), errors, result)


def _mean(attrs, operands, errors, result):
    return _sum_error(1, tolerance.peak(operands[0]), errors, result)


def _variance(attrs, operands, errors, result):
    spread = 2 * (tolerance.peak(operands[0]) + errors[0])
    return _sum_error(4 * spread, 2 * tolerance.peak(result), [sum(errors)], result)


def _running_sum(attrs, operands, errors, result):
    return _sum_error(operands[0].size, tolerance.peak(result), errors, result)


def _product(attrs, operands, errors, result):
    return math.inf if errors[0] else _sum_error(0, tolerance.peak(result), errors, result)


def _axis(draft, x):
    return draft.randrange(-draft.rank(x), draft.rank(x))


@signature("sum", dtypes=NUMBERS, error=_sum)
@signature("mean", dtypes=NUMBERS, error=_mean)
@signature("prod", dtypes=NUMBERS, weight=0.3, error=_product)
@signature("max", "min", weight=0.5, error=tolerance.selecting)
@signature("any", "all", dtypes=["bool"], weight=3)
@signature("argmax", "argmin", weight=0.7)
@signature("variance", dtypes=FLOATS, weight=0.5, error=_variance)
def _reduction(draft, x, name):
    axes = draft.sample(range(draft.rank(x)), draft.randint(1, min(2, draft.rank(x))))
    attrs = {"axis": axes if draft.chance(0.9) else None, "keepdims": draft.chance(), "exclude": draft.chance(0.2)}
    if name == "variance":
        return [x, relay.mean(x, attrs["axis"], True, attrs["exclude"])], attrs | {"unbiased": draft.chance()}
    return [x], attrs | {"select_last_index": draft.chance()} if name.startswith("arg") else attrs


@signature("cumsum", dtypes=NUMBERS, weight=0.3, error=_running_sum)
@signature("cumprod", dtypes=NUMBERS, weight=0.2, error=_product)
def _scan(draft, x, name):
    return [x], {"axis": _axis(draft, x) if draft.chance(0.9) else None, "exclusive": draft.chance()}


@signature("sort", dtypes=NUMBERS, weight=0.2, error=tolerance.selecting)
@signature("argsort", "topk", "dyn.topk", dtypes=NUMBERS, weight=0.2)
def _sorting(draft, x, name):
    attrs = {"axis": (axis := _axis(draft, x)), "is_ascend": draft.chance()}
    counts = [draft.randint(0, shape[axis]) for shape in draft.shapes(x)]
    if name.endswith("topk"):
        attrs |= {"ret_type": draft.choice(["both", "values", "indices"]), "dtype": draft.choice(["int32", "int64"])}
    if name == "dyn.topk":
        return [x, draft.operand(counts, "int32", "k")], attrs
    return [x], attrs | {"k": min(counts)} if name == "topk" else attrs


def _einsum_error(attrs, operands, errors, result):
    [parts] = operands
    magnitude = np.einsum(attrs.equation, *(np.abs(part.astype("float64")) for part in parts)).max()
    return math.inf if errors[0] else _sum_error(0, magnitude * parts[0].shape[-1], errors, result)


@signature("einsum", dtypes=["float32", "float64", "int32"], ranks=range(2, 6), weight=0.3, error=_einsum_error)
def _einsum(draft, x, name):
    other = draft.input([draft.data((3, shape[-1]), draft.dtype(x)) for shape in draft.shapes(x)], "y")
    return [relay.Tuple([x, other])], {"equation": draft.choice(["...i,ji", "a...i,ji->j...a", "...i,ji->...ij"])}
