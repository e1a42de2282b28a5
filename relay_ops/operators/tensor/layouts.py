"""Rearranging a tensor from one named layout to another."""

import itertools
from collections.abc import Sequence

from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import register_composite
from relay_ops.operators.common import checked_layout, parsed_layout
from relay_ops.operators.tensor.indexing import transpose
from relay_ops.operators.tensor.reshape import reshape

_MERGE, _SPLIT = -3, -4  # the codes of `reshape`


def _transposed(data: Expr, old: Sequence[str], new: Sequence[str]) -> Expr:
    return data if list(old) == list(new) else transpose(data, [old.index(axis) for axis in new])


def _with_parts(axes: Sequence[str], parts: Sequence[str]) -> list[str]:
    """The axes, each followed by its inner part if that is among `parts`."""
    result = []
    for axis in axes:
        result += [axis, axis.lower()] if axis.lower() in parts else [axis]
    return result


def _layout_transform(call: CallSite, data: Expr) -> Expr:
    canonical = "".join(filter(str.isupper, call.attrs.src_layout))
    source = checked_layout(call, canonical, whole="", attribute="src_layout")
    target = parsed_layout(call, "dst_layout", canonical)
    axes = list(source.axes)
    dims = dict(zip(axes, call.type("data").shape, strict=True))
    # The inner parts that go, and those that come. One that changes its length does both.
    merged = [part for part, factor in source.factors.items() if target.factors.get(part) != factor]
    split = [part for part, factor in target.factors.items() if source.factors.get(part) != factor]
    if merged:
        order = [axis for axis in target.axes if axis not in split]
        data = _transposed(data, axes, _with_parts(order, merged))
        data = reshape(data, [_MERGE if axis.lower() in merged else 0 for axis in order])
        axes = order
    if split:
        for part in split:
            length, factor = dims[part.upper()] * source.factors.get(part, 1), target.factors[part]
            message = "axis {} has {} elements, but layout {} needs a multiple of {}"
            call.require(scalar.equal(length % factor, 0), message, part.upper(), length, target.name, factor)
        codes = ([_SPLIT, -1, target.factors[axis.lower()]] if axis.lower() in split else [0] for axis in axes)
        data = reshape(data, list(itertools.chain(*codes)))
        axes = _with_parts(axes, split)
    return _transposed(data, axes, target.axes)


register_composite(
    "layout_transform",
    attributes={"src_layout": kinds.text(), "dst_layout": kinds.text()},
    expansion=_layout_transform,
    support_level=5,
)


def layout_transform(data: Expr, src_layout: str, dst_layout: str) -> Call:
    """Rearrange `data` between layouts such as NCHW, NHWC and NCHW16c. A block must divide its axis."""
    return Call("layout_transform", [data], {"src_layout": src_layout, "dst_layout": dst_layout})
