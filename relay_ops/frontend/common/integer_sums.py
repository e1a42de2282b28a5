"""Whether the sums of an 8-bit layer fit int32.

Where a filter's weights are nearly zero its scale is tiny, and quantisers clip its bias to the end of int32's range.
"""

import numpy as np

from relay_ops.frontend.common.node import Node
from relay_ops.ir.expr import Constant, Expr

_LIMIT, _WIDEST_STEP = 2**31 - 1, 255


def sums_fit(
    node: Node,
    weight: Expr,
    filters_axis: int,
    zero_point: np.ndarray | None,
    bias: np.ndarray | int,
    summed: tuple[int, ...] = (),
) -> bool:
    """Whether no data can take a sum, with its bias, out of range. `zero_point` is the weight's, if that is known.

    `summed` are the weight's axes that a sum runs over. By default they are all but that of the filters.
    """
    shape = node.type_of(weight).shape
    others = summed or tuple(axis for axis in range(len(shape)) if axis != filters_axis % len(shape))
    room = (_LIMIT - int(np.abs(np.asarray(bias, "int64")).max(initial=0))) // _WIDEST_STEP
    if not all(isinstance(shape[axis], int) for axis in others):
        return False
    if _WIDEST_STEP * np.prod([shape[axis] for axis in others], dtype="float64") <= room:
        return True
    if not isinstance(weight, Constant) or zero_point is None or zero_point.size != 1:
        return False
    return bool(np.abs(weight.data.astype("int16") - zero_point.item()).sum(others, "int64").max(initial=0) <= room)
