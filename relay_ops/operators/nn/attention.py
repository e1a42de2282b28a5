"""Attention in one operator, which never holds all its scores. A compile finds it in the graph."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from relay_ops.dtypes import SHORT_FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import broadcast_shape
from relay_ops.topi.view_spec import row_major

MAX_MASKS = 4


def _relation(call: CallSite) -> TensorType:
    """`softmax(scores) @ value`, with its axes in the order `axes`. All but the last two broadcast.

    The scores are `(query * query_scale) @ transpose(key) * scale`, or with a `cap`, that times their tanh. Then each
    of `masks` in turn is added, or if it holds bools puts its item of `fills` where it is false. A causal mask may be
    a column of int64s instead, each the number of the last key that its query sees.

    A query whose scores are all minus infinity gives NaN. `zeros` says what is 0 instead: its `result`, its `weights`,
    or every weight that is `nan` for any reason.
    """
    attrs, dtype = call.attrs, call.type("query", dtypes=SHORT_FLOATS).dtype
    query, key, value = matrices = [call.type(name, dtypes=[dtype]).shape for name in ("query", "key", "value")]
    masks = call.field_types("masks")
    for name in ("query_scale", "scale"):
        call.type(name, rank=0, dtypes=["float32"])
    if min(map(len, matrices)) < 2:
        call.refuse(f"query, key and value have ranks {[*map(len, matrices)]}; each must be at least 2")
    if not len(masks) == len(attrs.fills) <= MAX_MASKS:
        call.refuse(
            f"it has {len(masks)} masks and {len(attrs.fills)} fills; it takes as many, and {MAX_MASKS} at most"
        )
    for mask in masks:
        is_column = all(scalar.same(dim, 1) for dim in mask.shape[-1:])
        if mask.dtype not in ("bool", *SHORT_FLOATS) and not (mask.dtype == "int64" and is_column):
            call.refuse(f"a mask is {mask}; it must be of bool, float16 or float32, or one column of int64")
    call.require(scalar.equal(query[-1], key[-1]), "a query has {} elements, but a key has {}", query[-1], key[-1])
    shapes = [(*query[:-1], 1), (*key[:-2], 1, key[-2]), *(mask.shape for mask in masks), (*value[:-2], 1, 1)]
    *leading, keys = reduce(partial(broadcast_shape, call), shapes, list(shapes[0]))
    # A causal mask numbers the keys, so they may not broadcast.
    for count in (keys, key[-2]) if any(mask.dtype == "int64" for mask in masks) else (keys,):
        call.require(scalar.equal(count, value[-2]), "there are {} keys, but {} values", count, value[-2])
    natural = (*leading, value[-1])
    axes = attrs.axes or tuple(range(len(natural)))
    if sorted(axes) != list(range(len(natural))) or axes[-1] != max(axes):
        call.refuse(f"axes is {list(axes)}; it must reorder {len(natural)} axes, and keep the last in place")
    shape = tuple(natural[axis] for axis in axes)
    call.compute_with(
        *("query", "key", "value", "masks", "query_scale", "scale"),
        views=(*map(row_major, matrices), *(replace(row_major(mask.shape), may_repeat=True) for mask in masks)),
        result=row_major(shape).transposed(np.argsort(axes).tolist()),
        shape=natural,
        keys=value[-2],
        depth=query[-1] if scalar.known(query[-1]) else key[-1],
        **{**attrs, "axes": axes},
    )
    return TensorType(shape, dtype)


# Not in Relay.
register(
    "nn.attention",
    arguments=("query", "key", "value", "masks", "query_scale", "scale"),
    attributes={
        "fills": kinds.list_of(kinds.real)(()),
        "cap": kinds.optional(kinds.finite)(None),
        "zeros": kinds.optional(kinds.choice("result", "weights", "nan"))(None),
        "axes": kinds.optional(kinds.integers)(None),
    },
    relation=_relation,
    compute="relay_ops.topi.nn.attention:attention",
    template="attention",
    pattern=Pattern.OPAQUE,
)
