"""Reductions over any axes, and running sums and products along one."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tvm import te, tirx
from tvm import topi as stock

from relay_ops.dtypes import FLOATS
from relay_ops.topi.arithmetic import (
    Expr,
    cast,
    convert,
    divide_integers,
    element_dtype,
    equal,
    fill_value,
    floor_divide_integers,
    index,
    is_float,
    is_negative,
    product,
    static,
    wrapping,
)
from relay_ops.topi.division import floor_mod_integers
from relay_ops.topi.tensor.elementwise import keeping_nan

# How each function joins two terms, and what it gives for none.
_MONOIDS: dict[str, tuple[Callable[[Expr, Expr], Expr], float]] = {
    "sum": (partial(wrapping, operator.add), 0),
    "prod": (partial(wrapping, operator.mul), 1),
    "max": (keeping_nan(tirx.max), -math.inf),
    "min": (keeping_nan(tirx.min), math.inf),
    "any": (tirx.Or, 0),
    "all": (tirx.And, 1),
}
# The name of an axis whose terms may be taken in any order, and more than once.
PICKED = "picked"
_SCAN_BLOCK = 16
# Of blocks over an axis of unknown length. The top one has a term for every 2^20 elements.
_SCAN_LEVELS = 5


def reducer(function: str) -> Any:
    join, neutral = _MONOIDS[function]
    return te.comm_reducer(lambda a, b: join(a, b), lambda dtype: fill_value(neutral, str(dtype)), name=function)


def _wide(dtype: str) -> str:
    """The dtype of a sum. One by one in float32, a million pixels would lose three digits."""
    return "float64" if dtype in FLOATS else "uint64" if dtype == "uint64" else "int64"


def _arg_reducer(function: str, last: bool) -> Any:
    """Over pairs of an index and a value. As in NumPy, NaN beats every number."""
    beats = operator.gt if function == "argmax" else operator.lt

    def wins(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        preferred = a[0] > b[0] if last else a[0] < b[0]
        by_number = tirx.any(beats(a[1], b[1]), tirx.all(equal(a[1], b[1]), preferred))
        if not is_float(a[1]):
            return by_number
        return tirx.any(by_number, tirx.all(tirx.Not(equal(a[1], a[1])), tirx.any(equal(b[1], b[1]), preferred)))

    def join(a: Sequence[Expr], b: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(tirx.Select(wins(b, a), y, x) for x, y in zip(a, b, strict=True))

    def neutral(position: Any, value: Any) -> tuple[Expr, Expr]:
        worst = -math.inf if function == "argmax" else math.inf
        return fill_value(-1 if last else math.inf, str(position)), fill_value(worst, str(value))

    return te.comm_reducer(join, neutral, name=function)


def reduce(
    data: te.Tensor,
    mean: te.Tensor | None = None,
    *,
    function: str,
    axes: Sequence[int],
    keepdims: bool,
    select_last_index: bool = False,
    unbiased: bool = False,
    wide: bool = False,
) -> te.Tensor:
    """Reduce `axes`, which are sorted and may be none.

    `function` is sum, mean, variance, prod, max, min, any, all, argmax or argmin. Only `variance` has a `mean`, of the
    data's rank. The last two give the int32 position within the reduced axes, taken together in row-major order.
    With `wide`, a sum of floats, or what is made of one, is float64.
    """
    dtype, rank = str(data.dtype), len(data.shape)
    kept = [axis for axis in range(rank) if keepdims or axis not in axes]
    shape = [index(1) if axis in axes else data.shape[axis] for axis in kept]
    # TE has no reduction over no axes.
    lengths = [data.shape[axis] for axis in axes] or [1]
    picks = function in ("argmax", "argmin") or (function in ("max", "min") and dtype in FLOATS)
    loops = [te.reduce_axis((index(0), index(length)), PICKED if picks else "term") for length in lengths]

    def element(tensor: te.Tensor, at: Sequence[Expr], inner: Sequence[Expr]) -> Expr:
        indices = dict(zip(kept, at, strict=True)) | dict(zip(axes, inner, strict=False))
        return tensor(*(indices[axis] for axis in range(rank)))

    def term(at: Sequence[Expr]) -> Expr:
        return element(data, at, [loop.var for loop in loops])

    if function in ("argmax", "argmin"):
        flat = index(0)
        for loop in loops:
            flat = flat * loop.dom.extent + loop.var
        pair, compared = _arg_reducer(function, select_last_index), "uint8" if dtype == "bool" else dtype
        positions, _ = te.compute(
            shape,
            lambda *at: pair((convert(flat, "int32"), convert(term(at), compared)), axis=loops),
            name=function,
            tag="inline",
        )
        return te.compute(shape, lambda *at: positions(*at), name="position")
    if function in ("max", "min", "any", "all"):
        return te.compute(shape, lambda *at: reducer(function)(term(at), axis=loops), name=function)

    summed, count = _wide(dtype), product(lengths)
    dtype = summed if wide and dtype in FLOATS else dtype

    def total_of(part: Callable[[Sequence[Expr]], Expr]) -> te.Tensor:
        join = reducer("prod" if function == "prod" else "sum")
        return te.compute(shape, lambda *at: join(part(at), axis=loops), name="total", tag="inline")

    def widened(at: Sequence[Expr]) -> Expr:
        value = convert(term(at), summed)
        if mean is not None:
            value -= convert(element(mean, at, [index(0)] * len(axes)), summed)
            value *= value
        return value

    if function == "mean" and dtype in ("int64", "uint64"):
        return _mean_without_wrapping(total_of, term, convert(count, dtype))
    totals = total_of(widened)

    def finish(*at: Expr) -> Expr:
        if function in ("sum", "prod"):
            return convert(totals(*at), dtype)
        divide = tirx.Div if dtype in FLOATS else divide_integers
        return convert(divide(totals(*at), convert(tirx.max(count - int(unbiased), 0), summed)), dtype)

    return te.compute(shape, finish, name=function)


def _mean_without_wrapping(total_of: Callable[..., te.Tensor], term: Callable[..., Expr], count: Expr) -> te.Tensor:
    """No wider integer holds the sum, so the terms' quotients and remainders add up apart."""
    quotients = total_of(lambda at: floor_divide_integers(term(at), count))
    remainders = total_of(lambda at: floor_mod_integers(term(at), count))

    def element(*at: Expr) -> Expr:
        below = wrapping(operator.add, quotients(*at), divide_integers(remainders(*at), count))
        inexact = tirx.Not(equal(floor_mod_integers(remainders(*at), count), 0))
        return below + convert(tirx.all(is_negative(below), inexact), element_dtype(count))

    return te.compute(quotients.shape, element, name="mean")


def scan(data: te.Tensor, *, function: str, axis: int | None, exclusive: bool, dtype: str) -> te.Tensor:
    """The running `sum` or `prod`. Each element joins part of its block to the scan of the blocks' totals."""
    if axis is None:
        flat = stock.reshape(data, [product(data.shape)])
        return scan(flat, function=function, axis=0, exclusive=exclusive, dtype=dtype)
    join, wide = _MONOIDS[function][0], _wide(dtype)

    def along(tensor: te.Tensor, at: Sequence[Expr], i: Expr) -> Expr:
        return tensor(*at[:axis], i, *at[axis + 1 :])

    def ranges(
        terms: te.Tensor, length: Expr, most: Expr, bounds: Callable[[Expr], tuple[Expr, Expr]], tag: str = ""
    ) -> te.Tensor:
        k = te.reduce_axis((index(0), index(most)))

        def element(*at: Expr) -> Expr:
            start, stop = bounds(at[axis])
            return reducer(function)(along(terms, at, start + k.var), axis=k, where=start + k.var < stop)

        return te.compute([*terms.shape[:axis], length, *terms.shape[axis + 1 :]], element, name="range", tag=tag)

    def running(terms: te.Tensor, own: int, levels: int) -> te.Tensor:
        length, block = terms.shape[axis], index(_SCAN_BLOCK)
        if not levels or (static(length) is not None and int(length) <= _SCAN_BLOCK):
            return ranges(terms, length, length, lambda i: (index(0), i + own))
        blocks = tirx.truncdiv(length + block - 1, block)
        totals = ranges(terms, blocks, block, lambda i: (i * block, length))
        earlier = running(totals, 0, levels - 1)
        within = ranges(terms, length, block, lambda i: (i - tirx.truncmod(i, block), i + own), "inline")
        return te.compute(
            terms.shape,
            lambda *at: join(along(earlier, at, tirx.truncdiv(at[axis], block)), within(*at)),
            name="scan",
            tag="" if terms is widened else "stage",
        )

    widened = te.compute(data.shape, lambda *at: convert(cast(data(*at), dtype), wide), name="widened")
    result = running(widened, int(not exclusive), _SCAN_LEVELS)
    return te.compute(data.shape, lambda *at: convert(result(*at), dtype), name=f"cum{function}")
