"""Padding and cropping: at the ends of an axis, between its elements, and with the data that came before."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.cut import Cut
from relay_ops.graph.nodes import value_array
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, const
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.limits import MAX_TENSOR_BYTES
from relay_ops.operators.axis_rules import reorders
from relay_ops.operators.builders import builder
from relay_ops.operators.common import checked_axis, require_one_element, require_sizes
from relay_ops.operators.nn.windows import POSITIVE
from relay_ops.operators.twins import EMPTY, call_twin, register_twin, takes
from relay_ops.operators.window_rules import Changes, following_first, replaced, starting_at

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
_WIDTHS = kinds.list_of(kinds.list_of(kinds.integer, 2))


def _widths(call: CallSite) -> tuple[tuple[Value, Value], ...]:
    data = call.type("data")
    if takes(call, "pad_width"):
        return tuple(map(tuple, call.value("pad_width", shape=(data.rank, 2), dtypes=INTEGERS)))
    if len(call.attrs.pad_width) != data.rank:
        call.refuse(f"pad_width has {len(call.attrs.pad_width)} pairs, but data is {data}; give one for each axis")
    return call.attrs.pad_width


def _relation(call: CallSite) -> TensorType:
    data, widths, mode = call.type("data"), _widths(call), call.attrs.pad_mode
    require_one_element(call, "pad_value")
    shape = []
    for axis, (length, (before, after)) in enumerate(zip(data.shape, widths, strict=True)):
        require_sizes(call, "pad_width", (before, after), least=-MAX_TENSOR_BYTES)
        shape.append(length + before + after)
        message = "axis {} has {} elements, too few to pad by {} and {} in mode {}"
        enough = shape[-1] >= 0
        if mode != "constant":
            left = length + scalar.minimum(before, 0) + scalar.minimum(after, 0) if mode == "wrap" else length
            enough = scalar.all_of(enough, scalar.any_of(left >= 1, scalar.all_of(before <= 0, after <= 0)))
        call.require(enough, message, axis, length, before, after, mode)
    tensors = ("data", "pad_value") if mode == "constant" else ("data",)
    call.compute_with(*tensors, widths=widths, mode=mode, shape=tuple(shape))
    return TensorType(shape, data.dtype)


def _values(call: CallSite) -> np.ndarray | None:
    widths, same_dtype = _widths(call), call.type("pad_value").dtype == call.type("data").dtype
    if call.attrs.pad_mode != "constant" or not all(scalar.known(w) and w >= 0 for w in itertools.chain(*widths)):
        return None
    data, value = call.value("data"), call.value("pad_value").flat[0]
    if not same_dtype and not (scalar.known(value) and kinds.fits(float(value), call.type("data").dtype)):
        return None
    shape = tuple(length + sum(pair) for length, pair in zip(data.shape, widths, strict=True))
    result = value_array([value] * math.prod(shape), shape)
    inside: Any = (*(slice(before, before + n) for n, (before, _) in zip(data.shape, widths, strict=True)), ...)
    result[inside] = data
    return result


def _window_rule(cut: Cut) -> Changes:
    widths, mode, length = cut.parameters["widths"], cut.parameters["mode"], cut.inputs[0].shape[cut.axis]
    before, after = widths[cut.axis]
    if scalar.same(before, 0) and scalar.same(after, 0):
        return following_first(cut)
    if mode == "wrap":
        return None
    first, stop = (end - before for end in cut.span)
    start = first
    if mode in ("reflect", "symmetric"):  # What a mirror shows is given to every band near it, so no span runs back.
        skipped = int(mode == "reflect")
        start, stop = scalar.minimum(start, length - after - skipped), scalar.maximum(stop, before + skipped)
    given = cut.read(0, cut.axis, start, stop)
    return {"widths": replaced(widths, cut.axis, (given.start - first, first + cut.span.length - given.stop))}


register(
    "nn.pad",
    arguments=("data", "pad_value"),
    attributes={"pad_width": _WIDTHS(), "pad_mode": kinds.choice(*MODES)("constant")},
    relation=_relation,
    compute="relay_ops.topi.nn.padding:pad",
    value_rule=_values,
    pattern=Pattern.INJECTIVE,
    support_level=2,
    axis_rule=reorders("pad_width", neutral=(0, 0)),
    window_rule=_window_rule,
)
register_twin("nn.pad", ("data", "pad_width", "pad_value"), pad_width=EMPTY)
register_composite(
    "nn.mirror_pad",
    attributes={"mode": kinds.choice("SYMMETRIC", "REFLECT")("SYMMETRIC"), "pad_width": _WIDTHS()},
    expansion=lambda call, data: pad(data, call.attrs.pad_width, pad_mode=call.attrs.mode.lower()),
    support_level=2,
)


def _dilate_relation(call: CallSite) -> TensorType:
    data, strides = call.type("data"), call.attrs.strides
    if len(strides) != data.rank:
        call.refuse(f"strides has {len(strides)} items, but data is {data}; give one for each axis")
    shape = [
        dim if step == 1 else scalar.maximum((dim - 1) * step + 1, 0)
        for dim, step in zip(data.shape, strides, strict=True)
    ]
    call.compute_with("data", shape=tuple(shape), strides=strides, value=call.attrs.dilation_value)
    return TensorType(shape, data.dtype)


def _dilate_window_rule(cut: Cut) -> Changes:
    step, (start, stop) = cut.parameters["strides"][cut.axis], cut.span
    given = cut.read(0, cut.axis, start // step, (stop - 1) // step + 1)
    return starting_at(cut, cut.axis, start - given.start * step)


def _fifo_buffer(call: CallSite, data: Expr, buffer: Expr) -> Expr:
    """The end of both is cut from the front of their reverse, which needs no size to be known."""
    held = call.type("buffer")
    call.type("data", rank=held.rank, dtypes=[held.dtype])
    along = {"axis": checked_axis(call, call.attrs.axis, held.rank)}
    newest_first = Call("reverse", [Call("concatenate", [Tuple([buffer, data])], along)], along)
    return Call("reverse", [Call("slice_like", [newest_first, buffer], {"axes": [along["axis"]]})], along)


register(
    "nn.dilate",
    attributes={"strides": kinds.list_of(POSITIVE)(), "dilation_value": kinds.real(0.0)},
    relation=_dilate_relation,
    compute="relay_ops.topi.nn.padding:dilate",
    pattern=Pattern.INJECTIVE,
    axis_rule=reorders("strides", neutral=1),
    window_rule=_dilate_window_rule,
)
register_composite(
    "nn.fifo_buffer",
    arguments=("data", "buffer"),
    attributes={"axis": kinds.integer(0)},
    expansion=_fifo_buffer,
    support_level=3,
)
dilate = builder(
    "nn.dilate",
    "Spread the elements `strides` apart on each axis, with `dilation_value` between them.",
    ("strides", "dilation_value"),
)
fifo_buffer = builder(
    "nn.fifo_buffer",
    "`buffer` with `data` added at the end of `axis`, and as much dropped from its start.",
    ["axis"],
    axis=kinds.REQUIRED,
)


def pad(
    data: Expr, pad_width: Sequence[Sequence[int]] | Expr, pad_value: float | Expr = 0, pad_mode: str = "constant"
) -> Call:
    """Add elements before and after each axis, or with a negative width drop them.

    The modes are NumPy's `constant`, `edge`, `reflect`, `symmetric` and `wrap`. `pad_value` takes the data's dtype.
    """
    value = pad_value if isinstance(pad_value, Expr) else const(pad_value)
    return call_twin("nn.pad", [data, value], {"pad_width": pad_width, "pad_mode": pad_mode})


def mirror_pad(data: Expr, pad_width: Sequence[Sequence[int]], mode: str = "SYMMETRIC") -> Call:
    """Pad with a mirror image, which with `SYMMETRIC` repeats the edge and with `REFLECT` does not."""
    return Call("nn.mirror_pad", [data], {"pad_width": pad_width, "mode": mode})
