"""Reading through a `View`, whose axes of length 1 broadcast."""

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, equal, index, product, static
from relay_ops.topi.view_spec import Part, View


def _unless_one(length: Expr, value: Expr) -> Expr:
    return value if static(length) is not None else tirx.Select(equal(length, 1), index(0), value)


def _along(parts: Sequence[Part], at: Expr) -> Expr:
    at, total = _unless_one(product(part.size for part in parts), index(at)), index(0)
    for part in reversed(parts[1:]):
        size = tirx.max(index(part.size), 1)
        at, total = tirx.truncdiv(at, size), total + tirx.truncmod(at, size) * index(part.stride)
    return total + at * index(parts[0].stride) if parts else total


def offset(view: View, indices: Sequence[Expr]) -> Expr:
    """The view may have fewer axes than there are indices."""
    return sum(map(_along, reversed(view.axes), reversed(indices)), index(view.start))


def stride(view: View, axis: int) -> Expr:
    """Of an axis that counts from the end, and has one part at most."""
    if len(view.axes) < -axis or not view.axes[axis]:
        return index(0)
    [part] = view.axes[axis]
    return _unless_one(index(part.size), index(part.stride))


def read(tensor: te.Tensor, view: View, indices: Sequence[Expr]) -> Expr:
    flat, at = offset(view, indices), list[Expr]()
    for dim in reversed(tensor.shape):
        dim = tirx.max(index(dim), 1)
        flat, at = tirx.truncdiv(flat, dim), [tirx.truncmod(flat, dim), *at]
    return tensor(*at)
