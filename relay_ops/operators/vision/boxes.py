"""What the expansions of operators on boxes share."""

import math
from collections.abc import Collection, Sequence
from functools import partial

from relay_ops.graph.site import CallSite
from relay_ops.ir.expr import Call, Expr, const
from relay_ops.ir.operator import register_composite
from relay_ops.ir.scalar import Value
from relay_ops.operators.common import same_dims
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.indexing import concatenate
from relay_ops.operators.tensor.slicing import strided_slice

FLOAT32 = ("float32",)
# As a score, it keeps its box from being picked.
NO_SCORE = const(math.nan, "float32")
register_vision = partial(register_composite, support_level=5)


def require_shape(call: CallSite, name: str, wanted: Sequence[Value], dtypes: Collection[str] = FLOAT32) -> None:
    given = call.type(name, rank=len(wanted), dtypes=dtypes).shape
    call.require(same_dims(given, wanted), "{} has shape {}; it must have shape {}", name, given, tuple(wanted))


def column(data: Expr, number: int) -> Expr:
    return take(data, const(number), -1)


def columns(data: Expr, first: int, count: int = 2) -> Expr:
    return strided_slice(data, [first], [first + count], axes=[-1])


def ordered_corners(boxes: Expr, first: int = 0) -> Expr:
    """The lows and then the highs, from any two opposite corners in the columns from `first` on."""
    corners = columns(boxes, first), columns(boxes, first + 2)
    return concatenate([each.minimum(*corners), each.maximum(*corners)], -1)


def pick_boxes(boxes: Expr, scores: Expr, limit: Expr, overlap: Expr, *, grouped: bool = False) -> Expr:
    """`vision.pick_boxes` as int64, among the boxes that have a score."""
    attrs = {"thresholded": False, "grouped": grouped}
    return Call("vision.pick_boxes", [boxes, scores, limit, overlap, const(0.0)], attrs).astype("int64")
