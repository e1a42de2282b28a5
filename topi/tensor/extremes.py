"""The reduction by which data is checked."""

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, cast, constant, element_dtype, equal, index, static
from relay_ops.topi.tensor.reduction import reducer

# Longer lines are reduced in pieces of this length, which threads can share.
_PIECE = 4096


def _number(value: Expr, nonzero: bool) -> Expr:
    if nonzero:
        return index(cast(value, "bool"))
    if element_dtype(value) == "uint64":
        value = tirx.min(value, constant(2**63 - 1, "uint64"))
    return cast(value, "int64")


def extremes(data: te.Tensor, *, count: int, columns: bool, nonzero: bool) -> te.Tensor:
    """The least and the greatest of each of the first `count` rows, or columns, as int64, which saturates.

    With `nonzero`, every number but 0 counts as 1. An empty line gives the ends of int64 the wrong way round.
    """
    length, shape = index(data.shape[0 if columns else 1]), [index(count), index(2)]

    def flipped(value: Expr, end: Expr) -> Expr:
        """The least is the complement of the greatest complement, so one reduction finds both."""
        return tirx.Select(equal(end, 0), ~value, value)

    def term(line: Expr, end: Expr, at: Expr) -> Expr:
        return flipped(_number(data(at, line) if columns else data(line, at), nonzero), end)

    k = te.reduce_axis((index(0), tirx.min(length, _PIECE)))
    if static(length <= _PIECE):
        peaks = te.compute(shape, lambda i, j: reducer("max")(term(i, j, k.var), axis=k), name="peaks", tag="inline")
    else:

        def piece(line: Expr, end: Expr, number: Expr) -> Expr:
            # The last piece overlaps the one before it.
            start = tirx.min(number * _PIECE, length - k.dom.extent)
            return reducer("max")(term(line, end, start + k.var), axis=k)

        pieces = te.compute([*shape, tirx.truncdiv(length, index(_PIECE)) + 1], piece, name="pieces")
        n = te.reduce_axis((index(0), pieces.shape[2]))
        peaks = te.compute(shape, lambda *at: reducer("max")(pieces(*at, n.var), axis=n), name="peaks", tag="inline")
    return te.compute(shape, lambda line, end: flipped(peaks(line, end), end), name="extremes")
