"""Attention, as the operators that it stands for compute it. Templates share its steps, which take vectors as well."""

import math
from collections.abc import Sequence
from typing import Any

from tvm import te, tirx

from relay_ops.dtypes import FLOATS
from relay_ops.topi.arithmetic import Expr, broadcast, constant, convert, element_dtype, equal, index, lanes_of
from relay_ops.topi.transcendental import exp, tanh
from relay_ops.topi.view_spec import View
from relay_ops.topi.views import read


def _filled(value: float, like: Expr) -> Expr:
    return constant(value, "float32", lanes_of(like))


def capped(score: Expr, cap: float | None) -> Expr:
    return score if cap is None else tanh(score) * _filled(cap, score)


def mask_value(element: Expr, key: Expr) -> Expr:
    """A float32 to add, or else one that is above 0 if the key is seen."""
    return convert(index(key) <= element if element_dtype(element) == "int64" else element, "float32")


def masked(score: Expr, mask: Expr, dtype: str, fill: float) -> Expr:
    """`mask` is a `mask_value` of a mask of `dtype`."""
    mask = broadcast(mask, lanes_of(score))
    return score + mask if dtype in FLOATS else tirx.Select(mask > _filled(0, score), score, _filled(fill, score))


def shift_for(peak: Expr) -> Expr:
    """What to take off a query's scores. The total of their exponentials is then 0 only if it sees no key."""
    return tirx.Select(tirx.EQ(peak, _filled(-math.inf, peak)), _filled(0, peak), peak)


def weight(power: Expr, total: Expr, zeros: str | None) -> Expr:
    zero, share = _filled(0, total), power / total
    if zeros == "nan":
        return tirx.Select(total > zero, share, zero)
    return share if zeros is None else tirx.Select(tirx.EQ(total, zero), zero, share)


def guarded(result: Expr, total: Expr, zeros: str | None) -> Expr:
    return tirx.Select(equal(total, 0), _filled(0, result), result) if zeros == "result" else result


def attention(
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    masks: Sequence[te.Tensor],
    query_scale: te.Tensor,
    scale: te.Tensor,
    *,
    views: Sequence[View],
    shape: Sequence[Expr],
    keys: Expr,
    depth: Expr,
    fills: Sequence[float],
    cap: float | None,
    zeros: str | None,
    axes: Sequence[int],
    **_: Any,
) -> te.Tensor:
    """`shape` is the result's before its axes are reordered."""
    *rows, width = map(index, shape)

    def wide(tensor: te.Tensor, place: int, *at: Expr) -> Expr:
        return convert(read(tensor, views[place], at), "float32")

    def over(length: Expr, join: Any, term: Any, dims: Sequence[Expr], name: str) -> te.Tensor:
        k = te.reduce_axis((index(0), index(length)), name="k")
        return te.compute(dims, lambda *at: join(term(at, k.var), axis=[k]), name=name)

    def product(at: Sequence[Expr], k: Expr) -> Expr:
        return wide(query, 0, *at[:-1], k) * query_scale() * wide(key, 1, *at[:-2], at[-1], k)

    def score(*at: Expr) -> Expr:
        found = capped(products(*at) * scale(), cap)
        for place, (mask, fill) in enumerate(zip(masks, fills, strict=True), 3):
            found = masked(found, mask_value(read(mask, views[place], at), at[-1]), str(mask.dtype), fill)
        return found

    def power(row: Sequence[Expr], k: Expr) -> Expr:
        return exp(scores(*row, k) - shift_for(peaks(*row)))

    def term(at: Sequence[Expr], k: Expr) -> Expr:
        return weights(*at[:-1], k) * wide(value, 2, *at[:-2], k, at[-1])

    def element(*moved: Expr) -> Expr:
        at = [moved[axes.index(axis)] for axis in range(len(axes))]
        return convert(guarded(sums(*at), totals(*at[:-1]), zeros), str(query.dtype))

    products = over(depth, te.sum, product, [*rows, index(keys)], "products")
    scores = te.compute(products.shape, score, name="scores")
    peaks = over(keys, te.max, lambda row, k: scores(*row, k), rows, "peaks")
    totals = over(keys, te.sum, power, rows, "totals")
    weights = te.compute(
        scores.shape, lambda *at: weight(power(at[:-1], at[-1]), totals(*at[:-1]), zeros), name="weights"
    )
    sums = over(keys, te.sum, term, [*rows, width], "sums")
    return te.compute([sums.shape[axis] for axis in axes], element, name="attention")
