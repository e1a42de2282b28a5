"""Rewrites around convolutions and pools: their padding, dilation and weights."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.ir.operator import Pattern
from relay_ops.ir.scalar import Value
from relay_ops.transform.flow import Flow, called, changed, like, name_of, operator_of
from relay_ops.transform.rules.linear import linear
from relay_ops.transform.rules.remainders import by_remainder

_CONVOLUTION = re.compile(r"q?nn\.conv[123]d")
_POOL = re.compile(r"nn\.(max|avg)_pool[123]d")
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


def _pads_with(flow: Flow, call: Call, value: Any) -> bool:
    """Whether the padding of a convolution or a pool counts as this value."""
    name, dtype = name_of(call), flow.dtype(call.args[0])
    if "max_pool" in name:
        return bool(value == (-np.inf if "float" in dtype else np.iinfo(dtype).min))
    if name.startswith("qnn."):
        zero_point = flow.known(call.args[2])
        return zero_point is not None and zero_point.size == 1 and bool(zero_point.item() == value)
    return bool(value == 0)


def fold_padding(flow: Flow, call: Call) -> Expr | None:
    """An explicit pad before a convolution or a pool."""
    name = name_of(call)
    is_pool = bool(_POOL.fullmatch(name))
    pad = called(call.args[0], "nn.pad", "dyn.nn.pad") if is_pool or _CONVOLUTION.fullmatch(name) else None
    if pad is None or pad.attrs.pad_mode != "constant" or _has_own_auto_pad(flow, call):
        return None
    value = flow.known(pad.args[-1])
    if value is None or value.size != 1 or not _pads_with(flow, call, value.item()):
        return None
    widths = pad.attrs.pad_width if name_of(pad) == "nn.pad" else flow.values(pad.args[1])
    axes = _spatial_axes(_layout(call))
    if widths is None or not all(
        scalar.same(side, 0) for axis, pair in enumerate(widths) if axis not in axes for side in pair
    ):
        return None
    own, added = _padding(call), [widths[axis][side] for side in (0, 1) for axis in axes]
    attrs: dict[str, Any] = {"auto_pad": ""} if call.attrs.get("auto_pad") else {}
    if is_pool and call.attrs.ceil_mode:
        return None  # A last window may then hang over the padding, or be dropped for starting in it.
    if "avg_pool" in name:
        if any(own) and not call.attrs.count_include_pad:
            return None
        attrs["count_include_pad"] = True
    if scalar.known(*added):
        padding = [a + b for a, b in zip(own, added, strict=True)]
        fits = min(added) >= 0 and max(padding) <= _MAX_PADDING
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


def dilate(flow: Flow, call: Call) -> Expr | None:
    """Space to batch, a convolution and batch to space, which is how TensorFlow dilates."""
    if name_of(call).removeprefix("dyn.") != "nn.batch_to_space_nd":
        return None
    between: list[Call] = []
    expr = call.args[0]
    while len(between) < _MAX_BETWEEN and isinstance(expr, Call) and _is_per_channel(flow, expr):
        between.append(expr)
        expr = _varying(expr)[0]
    convolution = expr if isinstance(expr, Call) and _CONVOLUTION.fullmatch(name_of(expr)) else None
    stacked = convolution and called(convolution.args[0], "nn.space_to_batch_nd", "dyn.nn.space_to_batch_nd")
    if not convolution or not stacked or not all(map(flow.is_private, [convolution, *between])):
        return None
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
    padding = [
        margin + own * block for margin, own, block in zip(margins, _padding(convolution), blocks * 2, strict=True)
    ]
    dilation = [step * block for step, block in zip(attrs.dilation, blocks, strict=True)]
    if not scalar.known(*padding) or min(padding) < 0 or max(*padding, *dilation) > _MAX_PADDING:
        return None
    result = changed(convolution, stacked.args[0], padding=padding, dilation=dilation, auto_pad="")
    for step in reversed(between):
        result = step.with_children([arg if isinstance(arg, Constant) else result for arg in step.args])
    return result


def _batch_operands(flow: Flow, call: Call) -> tuple[list[Value], Any]:
    if len(call.args) == 1:
        return list(call.attrs.block_shape), call.attrs.get("paddings") or call.attrs.crops
    return list(flow.tensor(call.args[1]).values()), flow.tensor(call.args[2]).values()


def _varying(call: Call) -> list[Expr]:
    return list({arg: None for arg in call.args if not isinstance(arg, Constant)})


def _is_per_channel(flow: Flow, call: Call) -> bool:
    """Whether a call does the same to each pixel of channels-last data."""
    op = operator_of(call)
    if not op.built_in or op.pattern > Pattern.BROADCAST or len(varying := _varying(call)) != 1:
        return False
    rank = len(flow.shape(call))
    vectors = [arg.data for arg in call.args if isinstance(arg, Constant) and arg.data.size != 1]
    last = (
        all(data.size == data.shape[-1] for data in vectors) and call.attrs.get("axis", -1) % max(rank, 1) == rank - 1
    )
    return flow.same_shape(varying[0], call) and (last or not vectors) and "shape" not in call.attrs


def split_transposed(flow: Flow, call: Call) -> Expr | None:
    """A transposed convolution whose windows do not overlap is a 1x1 convolution, then depth to space."""
    biased = called(call, "nn.bias_add")
    inner = called(biased.args[0] if biased else call, "nn.conv2d_transpose")
    if inner is None or (layer := linear(flow, inner)) is None or (biased and not flow.is_private(inner)):
        return None
    attrs, (_, depth, block, width) = inner.attrs, layer.weight.shape
    if (width, *attrs.strides) != (block,) * 3 or set(attrs.dilation) != {1} or attrs.groups != 1 or block > 2**15:
        return None
    lengths = [(flow.shape(layer.data)[axis], flow.shape(inner)[axis]) for axis in _spatial_axes(attrs.data_layout)]
    if any(attrs.padding) or not all(scalar.same(before * block, after) for before, after in lengths):
        return None
    weight = layer.weight.transpose(2, 3, 0, 1).reshape(-1, depth, 1, 1)
    result = like(inner, "nn.conv2d", layer.data, Constant(weight), data_layout=attrs.data_layout)
    spread = like(inner, "nn.depth_to_space", result, block_size=block, layout=attrs.data_layout)
    return changed(biased, spread) if biased else spread


def regular_weights(flow: Flow, call: Call) -> Expr | None:
    """Relay's depthwise weight has the multiplier on axis I. Here all filters are on axis O."""
    if not _CONVOLUTION.fullmatch(name_of(call).removeprefix("dyn.")) or call.attrs.groups == 1:
        return None
    weight, layout = call.args[1], call.attrs.kernel_layout
    if not isinstance(weight, Constant) or not (layout + _layout(call) + call.attrs.out_layout).isalpha():
        return None
    filters = flow.shape(call)[(call.attrs.out_layout or _layout(call)).index("C")]
    if weight.data.shape[layout.index("O")] == filters:
        return None
    leading = np.moveaxis(weight.data, (layout.index("O"), layout.index("I")), (0, 1))
    data = np.moveaxis(leading.reshape(filters, 1, *leading.shape[2:]), (0, 1), (layout.index("O"), layout.index("I")))
    return changed(call, call.args[0], Constant(data))


def dense_as_matmul(flow: Flow, call: Call) -> Expr | None:
    """With the weight as [K, N], a row of it is a vector of outputs."""
    if not called(call, "nn.dense", "nn.matmul") or not call.attrs.get("transpose_b", True):
        return None
    weight = call.args[1]
    if not isinstance(weight, Constant) or weight.data.ndim != 2:
        return None
    attrs = {"transpose_a": call.attrs.get("transpose_a", False), "out_dtype": call.attrs.out_dtype}
    return like(call, "nn.matmul", call.args[0], Constant(weight.data.T), transpose_b=False, **attrs)
