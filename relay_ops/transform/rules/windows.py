"""Rewrites around convolutions and pools: their padding, dilation and weights."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import is_constant, is_op, is_op_that, wildcard
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.ir.operator import Pattern
from relay_ops.ir.scalar import Value
from relay_ops.operators.nn.windows import fits_in_padding
from relay_ops.transform.flow import Flow, changed, like, name_of
from relay_ops.transform.rule import rule
from relay_ops.transform.rules.linear import is_layer, linear
from relay_ops.transform.rules.remainders import by_remainder

_CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d", "qnn.conv2d")
_MAX_POOLS = ("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d")
_AVERAGE_POOLS = ("nn.avg_pool1d", "nn.avg_pool2d", "nn.avg_pool3d")
# What the attributes of a window accept.
_MAX_PADDING = 2**20
_MAX_BETWEEN = 8


def _layout(call: Call) -> str:
    return str(call.attrs.get("data_layout") or call.attrs.layout)


def _spatial_axes(layout: str) -> list[int]:
    """Their positions, in the order in which attributes list them. They are never after a split axis's factor."""
    letters = [x for x in layout if x.isalpha()]
    return [letters.index(name) for name in "DHW" if name in letters]


def _padding(call: Call) -> tuple[int, ...]:
    """The paddings before each axis, and then those after."""
    padding = tuple(call.attrs.padding)
    return padding * (2 * len(_spatial_axes(_layout(call))) // len(padding))


def _window(flow: Flow, call: Call) -> list[int]:
    if "pool_size" in call.attrs:
        return list(call.attrs.pool_size)
    return [flow.shape(call.args[1])[axis] for axis in _spatial_axes(call.attrs.kernel_layout)]


def _has_own_auto_pad(flow: Flow, call: Call) -> bool:
    return bool(call.attrs.get("auto_pad")) and max(_window(flow, call)) > 1


def _pads_with(flow: Flow, call: Call, value: float) -> bool:
    """Whether the padding of a convolution or a pool counts as this value."""
    name, dtype = name_of(call), flow.dtype(call.args[0])
    if name in _MAX_POOLS:
        return bool(value == (-np.inf if dtype in FLOATS else DTYPES[dtype].min))
    if name.startswith("qnn."):
        zero_point = flow.known(call.args[2])
        return zero_point is not None and zero_point.size == 1 and bool(zero_point.item() == value)
    return bool(value == 0)


_PAD = is_op("nn.pad", "dyn.nn.pad")(...).has_attr({"pad_mode": "constant"}).named("pad")
# In `ceil_mode`, a last window may hang over the padding, or be dropped for starting in it.
_PADDED_POOL = is_op(*_MAX_POOLS, *_AVERAGE_POOLS)(_PAD).has_attr({"ceil_mode": False})


@rule(is_op(*_CONVOLUTIONS)(_PAD, ...) | _PADDED_POOL)
def fold_padding(flow: Flow, call: Call, pad: Call) -> Expr | None:
    """An explicit pad before a convolution or a pool."""
    value = flow.known(pad.args[-1])
    if value is None or value.size != 1 or not _pads_with(flow, call, value.item()) or _has_own_auto_pad(flow, call):
        return None
    widths = pad.attrs.pad_width if name_of(pad) == "nn.pad" else flow.values(pad.args[1])
    axes = _spatial_axes(_layout(call))
    if widths is None:
        return None
    others = [pair for axis, pair in enumerate(widths) if axis not in axes]
    if not all(scalar.same(side, 0) for pair in others for side in pair):
        return None
    own, added = _padding(call), [widths[axis][side] for side in (0, 1) for axis in axes]
    attrs: dict[str, Any] = {"auto_pad": ""} if call.attrs.get("auto_pad") else {}
    if name_of(call) in _AVERAGE_POOLS:
        if any(own) and not call.attrs.count_include_pad:
            return None
        attrs["count_include_pad"] = True
    if scalar.known(*added):
        padding = [a + b for a, b in zip(own, added, strict=True)]
        fits = min(added) >= 0 and max(padding) <= _MAX_PADDING
        if name_of(call) in _MAX_POOLS and flow.dtype(call) in FLOATS and fits_in_padding(call.attrs, padding):
            if fits_in_padding(call.attrs, own) and not call.attrs.pads_with_infinity:
                return None  # Its own padding gives a finite value, and the pad's does not.
            attrs["pads_with_infinity"] = True
        # A convolution needs a pixel of its own on each axis, which is all that the padding could make up for.
        empty = any(scalar.same(flow.shape(pad.args[0])[axis], 0) for axis in axes)
        return changed(call, pad.args[0], padding=padding, **attrs) if fits and not empty else None
    mode = None if any(own) else _same_mode(flow, call, [flow.shape(pad.args[0])[axis] for axis in axes], added)
    return changed(call, pad.args[0], **attrs | {"auto_pad": mode}) if mode else None


def _same_mode(flow: Flow, call: Call, lengths: list[Value], padding: list[Value]) -> str | None:
    """The `auto_pad` that provably gives this padding. It is proved for each remainder of a length by the stride."""
    modes = {"SAME_UPPER", "SAME_LOWER"}
    dilation = call.attrs.get("dilation") or [1] * len(lengths)
    for number, (length, taps) in enumerate(zip(lengths, _window(flow, call), strict=True)):
        stride, reach = call.attrs.strides[number], (taps - 1) * dilation[number] + 1
        sides = (padding[number], padding[number + len(lengths)])
        cases = by_remainder(sides, length, stride)
        if cases is None:
            return None
        for remainder, found in cases.items():
            total = max(reach - (remainder or stride), 0)
            upper = (total // 2, total - total // 2)
            modes &= {mode for mode, wanted in (("SAME_UPPER", upper), ("SAME_LOWER", upper[::-1])) if found == wanted}
    return max(modes, default=None)


def _varying(call: Call) -> list[Expr]:
    return list(dict.fromkeys(arg for arg in call.args if not isinstance(arg, Constant)))


def _is_per_channel(flow: Flow, call: Call) -> bool:
    """Whether an elementwise call does the same to each pixel of channels-last data."""
    varying = _varying(call)
    if len(varying) != 1 or not flow.same_shape(varying[0], call):
        return False
    rank = len(flow.shape(call))
    vectors = [arg.data for arg in call.args if isinstance(arg, Constant) and arg.data.size != 1]
    is_last_axis = call.attrs.get("axis", -1) % max(rank, 1) == rank - 1
    return not vectors or (is_last_axis and all(data.size == data.shape[-1] for data in vectors))


_PER_CHANNEL = is_op_that(lambda op: op.pattern <= Pattern.BROADCAST)(...).where(_is_per_channel).where(Flow.is_private)
_STACKED = is_op("nn.space_to_batch_nd", "dyn.nn.space_to_batch_nd")(...).named("stacked")
_ON_BLOCKS = is_op(*_CONVOLUTIONS)(_STACKED, ...).where(Flow.is_private).named("convolution")


@rule(is_op("nn.batch_to_space_nd", "dyn.nn.batch_to_space_nd")(wildcard("data"), ...))
def dilate(flow: Flow, call: Call, data: Expr) -> Expr | None:
    """Space to batch, a convolution and batch to space, which is how TensorFlow dilates."""
    between: list[Call] = []
    while len(between) < _MAX_BETWEEN and _PER_CHANNEL.match(data, flow):
        between.append(cast(Call, data))
        [data] = _varying(between[-1])
    parts = next(_ON_BLOCKS.captures(data, flow), None)
    if parts is None or (result := _dilated(flow, call, **parts)) is None:
        return None
    for step in reversed(between):
        result = step.with_children([arg if isinstance(arg, Constant) else result for arg in step.args])
    return result


def _dilated(flow: Flow, call: Call, convolution: Call, stacked: Call) -> Call | None:
    (blocks, paddings), (same_blocks, crops) = _batch_operands(flow, stacked), _batch_operands(flow, call)
    layout, attrs = _layout(convolution), convolution.attrs
    if not scalar.known(*blocks, *same_blocks) or blocks != same_blocks or set(attrs.strides) != {1}:
        return None
    if layout != f"N{'DHW'[-len(blocks) :]}C" or attrs.out_layout not in ("", layout):
        return None
    if _has_own_auto_pad(flow, convolution) or not _pads_with(flow, convolution, stacked.attrs.pad_value):
        return None
    # What is padded only to fill whole blocks is cropped again, and cancels here even if it is symbolic.
    margins = [paddings[axis][side] - crops[axis][side] for side in (0, 1) for axis in range(len(blocks))]
    sides = zip(margins, _padding(convolution), blocks * 2, strict=True)
    padding = [margin + own * block for margin, own, block in sides]
    dilation = [step * block for step, block in zip(attrs.dilation, blocks, strict=True)]
    if not scalar.known(*padding) or min(padding) < 0 or max(*padding, *dilation) > _MAX_PADDING:
        return None
    return changed(convolution, stacked.args[0], padding=padding, dilation=dilation, auto_pad="")


def _batch_operands(flow: Flow, call: Call) -> tuple[list[Value], Any]:
    if len(call.args) == 1:
        return list(call.attrs.block_shape), call.attrs.get("paddings") or call.attrs.crops
    return list(flow.tensor(call.args[1]).values()), flow.tensor(call.args[2]).values()


@rule(is_layer(wildcard("data"), ["nn.conv2d_transpose"]).has_attr({"groups": 1}))
def split_transposed(flow: Flow, call: Call, data: Expr) -> Expr | None:
    """A transposed convolution whose windows do not overlap is a 1x1 convolution, then depth to space."""
    if (layer := linear(flow, call)) is None:
        return None
    attrs, (_, depth, block, width) = call.attrs, layer.weight.shape
    if (width, *attrs.strides) != (block,) * 3 or set(attrs.dilation) != {1} or any(attrs.padding) or block > 2**15:
        return None
    before, after = flow.shape(data), flow.shape(call)
    if not all(scalar.same(before[axis] * block, after[axis]) for axis in _spatial_axes(attrs.data_layout)):
        return None
    weight = layer.weight.transpose(2, 3, 0, 1).reshape(-1, depth, 1, 1)
    stacked = like(call, "nn.conv2d", data, Constant(weight), data_layout=attrs.data_layout)
    return like(call, "nn.depth_to_space", stacked, block_size=block, layout=attrs.data_layout)


@rule(is_op(*_CONVOLUTIONS, "dyn.nn.conv2d")(wildcard("data"), is_constant("weight"), ...))
def regular_weights(flow: Flow, call: Call, data: Expr, weight: Constant) -> Expr | None:
    """Relay's depthwise weight has the multiplier on axis I. Here all filters are on axis O."""
    layout = call.attrs.kernel_layout
    if call.attrs.groups == 1 or not (layout + _layout(call) + call.attrs.out_layout).isalpha():
        return None
    filters = flow.shape(call)[(call.attrs.out_layout or _layout(call)).index("C")]
    axes = layout.index("O"), layout.index("I")
    if weight.data.shape[axes[0]] == filters:
        return None
    leading = np.moveaxis(weight.data, axes, (0, 1))
    regular = leading.reshape(filters, 1, *leading.shape[2:])
    return changed(call, data, Constant(np.moveaxis(regular, (0, 1), axes)))


_OPERANDS = wildcard("data"), is_constant("weight").has_rank(2)


@rule(is_op("nn.dense")(*_OPERANDS) | is_op("nn.matmul")(*_OPERANDS).has_attr({"transpose_b": True}))
def dense_as_matmul(flow: Flow, call: Call, data: Expr, weight: Constant) -> Expr:
    """With the weight as [K, N], a row of it is a vector of outputs."""
    attrs = {"transpose_a": call.attrs.get("transpose_a", False), "out_dtype": call.attrs.out_dtype}
    return like(call, "nn.matmul", data, Constant(weight.data.T), transpose_b=False, **attrs)
