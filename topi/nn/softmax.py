"""Softmax."""

from collections.abc import Callable, Sequence

from tvm import te, tirx

from relay_ops.dtypes import DTYPES
from relay_ops.topi.arithmetic import Expr, constant, convert, index
from relay_ops.topi.nn.contraction import long_sum_dtype
from relay_ops.topi.transcendental import exp, log1p


def softmax(data: te.Tensor, *, axis: int, log: bool) -> te.Tensor:
    """Softmax along `axis`, or its logarithm. The greatest element is taken off first, so nothing overflows."""
    dtype, rest = DTYPES[str(data.dtype)].accumulator, [*data.shape[:axis], *data.shape[axis + 1 :]]
    zero, summed = constant(0, dtype), long_sum_dtype(dtype, index(data.shape[axis]))

    def read(others: Sequence[Expr], along: Expr) -> Expr:
        return convert(data(*others[:axis], along, *others[axis:]), dtype)

    def over_axis(join: Callable[..., Expr], term: Callable[[Sequence[Expr], Expr], Expr], name: str) -> te.Tensor:
        along = te.reduce_axis((index(0), index(data.shape[axis])), name="k")
        return te.compute(rest, lambda *at: join(term(at, along), axis=[along]), name=name)

    def sum_of(term: Callable[[Sequence[Expr], Expr], Expr], name: str) -> Callable[..., Expr]:
        sums = over_axis(te.sum, lambda *at: convert(term(*at), summed), name)
        return lambda *at: convert(sums(*at), dtype)

    peak = over_axis(te.max, read, "peak")

    def shifted(others: Sequence[Expr], along: Expr) -> Expr:
        return read(others, along) - peak(*others)

    def is_peak(others: Sequence[Expr], along: Expr) -> Expr:
        return tirx.EQ(shifted(others, along), zero)

    # For the logarithm, the 1s of the greatest elements are counted apart. In one sum they would swallow the small
    # terms, and a probability near 1 would get a logarithm of 0.
    if log:
        peaks = sum_of(is_peak, "peaks")
        total = sum_of(lambda *at: tirx.Select(is_peak(*at), zero, exp(shifted(*at))), "total")
    else:
        total = sum_of(lambda *at: exp(shifted(*at)), "total")

    def element(*at: Expr) -> Expr:
        others = [*at[:axis], *at[axis + 1 :]]
        if log:
            value = shifted(others, at[axis]) - log1p(total(*others) + (peaks(*others) - constant(1, dtype)))
        else:
            value = exp(shifted(others, at[axis])) / total(*others)
        return convert(value, str(data.dtype))

    return te.compute(data.shape, element, name="softmax")
