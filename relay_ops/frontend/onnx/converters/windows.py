"""Converters for the operators that slide a window: convolution and pooling."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.common.peak_indices import Window, peak_indices
from relay_ops.frontend.onnx.node import OPTIONAL_LIST, Node, converts, find_converter
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr
from relay_ops.ir.operator import Attrs
from relay_ops.operators.nn.windows import split_padding

_WINDOW = {
    "auto_pad": kinds.choice("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")("NOTSET"),
    "dilations": OPTIONAL_LIST,
    "pads": OPTIONAL_LIST,
    "strides": OPTIONAL_LIST,
}
CONVOLUTION = {**_WINDOW, "group": kinds.integer(1), "kernel_shape": OPTIONAL_LIST}
POOL = {**_WINDOW, "kernel_shape": kinds.integers(), "ceil_mode": kinds.flag(False)}


def spatial_rank(node: Node, data: Expr) -> int:
    found = node.type_of(data)
    if not 3 <= found.rank <= 5:
        raise ProgramError(f"the data is {found}; it must have a batch, channels and 1, 2 or 3 more axes")
    return found.rank - 2


def _window(node: Node, rank: int) -> dict[str, Any]:
    """The attributes that convolution and pooling share, under Relay's names."""
    attrs = node.attrs
    if attrs.pads and (len(attrs.pads) != 2 * rank or (attrs.auto_pad != "NOTSET" and any(attrs.pads))):
        raise ProgramError(f"pads is {list(attrs.pads)}; it must have {2 * rank} items, and be zero beside an auto_pad")
    for name in ("strides", "dilations", "kernel_shape", "output_padding"):
        if attrs.get(name) and len(attrs[name]) != rank:
            raise ProgramError(f"{name} is {list(attrs[name])}; it must have {rank} items")
    return {
        "strides": attrs.strides or (1,) * rank,
        "padding": attrs.pads or (0,) * rank,
        "dilation": attrs.dilations or (1,) * rank,
        "auto_pad": attrs.auto_pad if attrs.auto_pad.startswith("SAME") else "",
    }


def convolution_attributes(node: Node, rank: int) -> dict[str, Any]:
    return {**_window(node, rank), "groups": node.attrs.group, "kernel_size": node.attrs.kernel_shape or None}


@converts("Conv", **CONVOLUTION)
def conv(node: Node, data: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    rank = spatial_rank(node, data)
    result = node.call(f"nn.conv{rank}d", data, weight, **convolution_attributes(node, rank))
    return result if bias is None else node.call("nn.bias_add", result, bias)


@converts(
    "com.microsoft.FusedConv",
    **CONVOLUTION,
    activation=kinds.choice("Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid")(),
    activation_params=kinds.list_of(kinds.real)(()),
)
def _fused_conv(node: Node, data: Expr, weight: Expr, bias: Expr | None = None, residual: Expr | None = None) -> Expr:
    """The parameters are the attributes that the activation has in opset 6, in order."""
    activation, parameters = find_converter(node.attrs.activation, 6), node.attrs.activation_params
    if len(parameters) != (count := len(activation.attributes)):
        raise ProgramError(f"activation_params is {list(parameters)}; {node.attrs.activation} takes {count}")
    activating = replace(node, attrs=Attrs(zip(activation.attributes, parameters, strict=True)))
    result = conv(node, data, weight, bias)
    return activation.build(activating, result if residual is None else node.call("add", result, residual))


@converts("DeformConv", 19, **{k: v for k, v in CONVOLUTION.items() if k != "auto_pad"}, offset_group=kinds.integer(1))
def _deform_conv(
    node: Node, data: Expr, weight: Expr, offset: Expr, bias: Expr | None = None, mask: Expr | None = None
) -> Expr:
    node.of_rank(data, "X", 4)
    attrs = convolution_attributes(replace(node, attrs=Attrs(node.attrs, auto_pad="NOTSET")), 2)
    if mask is None:
        batch, channels, *size = build.dims(node, node.of_rank(offset, "offset", 4))
        mask = build.broadcast_to(
            node, build.number(node, 1, like=data), [batch, build.quotient(node, channels, 2), *size]
        )
    attrs["deformable_groups"] = node.attrs.offset_group
    result = node.call("nn.modulated_deformable_conv2d", data, offset, mask, weight, **attrs)
    return result if bias is None else node.call("nn.bias_add", result, bias)


@converts("ConvTranspose", **CONVOLUTION, output_padding=OPTIONAL_LIST, output_shape=OPTIONAL_LIST)
def _conv_transpose(node: Node, data: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    rank, size = spatial_rank(node, data), node.attrs.output_shape
    attrs = {**convolution_attributes(node, rank), "output_padding": node.attrs.output_padding or (0,) * rank}
    if size:
        if len(size) not in (rank, rank + 2):
            raise ProgramError(f"output_shape is {list(size)}; it must have {rank} items")
        # ONNX then ignores `pads`, and crops the odd pixel at the start unless it is told otherwise.
        attrs |= {"output_size": size[-rank:], "padding": (0,) * rank, "auto_pad": attrs["auto_pad"] or "SAME_LOWER"}
    spare = _spare(node, weight, attrs)
    if size:
        data = _long_enough(node, data, attrs, spare)
    elif attrs["auto_pad"] and min(spare, default=0) < 0:
        # SAME only ever crops, so a kernel that is narrower than the stride gives less than the size times the stride.
        before, after = zip(*(split_padding(total, attrs["auto_pad"]) for total in spare), strict=True)
        attrs |= {"padding": (*before, *after), "auto_pad": ""}
    result = node.call(f"nn.conv{rank}d_transpose", data, weight, kernel_layout="IO" + "DHW"[-rank:], **attrs)
    return result if bias is None else node.call("nn.bias_add", result, bias)


def _spare(node: Node, weight: Expr, attrs: dict[str, Any]) -> list[int]:
    """For each axis of a transposed convolution, what its whole result has beyond the size times the stride."""
    found = node.type_of(weight)
    if found.rank != len(attrs["strides"]) + 2 or not all(isinstance(dim, int) for dim in found.shape):
        raise ProgramError(f"the weight is {found}; its shape must be fixed, and of the data's rank")
    axes = zip(found.shape[2:], attrs["dilation"], attrs["output_padding"], attrs["strides"], strict=True)
    return [(taps - 1) * gap + 1 + extra - stride for taps, gap, extra, stride in axes]


def _long_enough(node: Node, data: Expr, attrs: dict[str, Any], spare: list[int]) -> Expr:
    """`output_shape` may ask for less than a stride beyond the whole result. More would be only zeros."""
    axes = zip(build.dims(node, data)[2:], attrs["output_size"], attrs["strides"], spare, strict=True)
    for axis, (dim, wanted, stride, extra) in enumerate(axes, 2):
        least, size = (wanted - extra) // max(stride, 1), build.shape_tensor(node, [dim])
        if not isinstance(dim, int) or dim < least:
            message = f"axis {axis} has {{}} pixels; to give the {wanted} of output_shape it needs at least {least}"
            data = checks.provided(node, data, build.apply(node, "less_equal", least, size), message, size)
    return data


def _pool(node: Node, kind: str, data: Expr, **attrs: object) -> Expr:
    rank = spatial_rank(node, data)
    attrs |= {"pool_size": node.attrs.kernel_shape, "ceil_mode": node.attrs.ceil_mode}
    attrs |= {"starts_inside": True, "overhangs": True}
    return node.call(f"nn.{kind}_pool{rank}d", data, **_window(node, rank), **attrs)


@converts("AveragePool", 19, **POOL, count_include_pad=kinds.flag(False))
def _average_pool(node: Node, data: Expr) -> Expr:
    return _pool(node, "avg", data, count_include_pad=node.attrs.count_include_pad)


@converts("AveragePool", **POOL, count_include_pad=kinds.flag(False))
def _early_average_pool(node: Node, data: Expr) -> Expr:
    """Here ONNX Runtime counts the whole of a window that is larger than the image."""
    attrs, sizes = node.attrs, node.type_of(data).shape[2:]
    fits = all(isinstance(size, int) and size >= taps for size, taps in zip(sizes, attrs.kernel_shape, strict=False))
    if fits or attrs.ceil_mode or not attrs.count_include_pad:
        return _average_pool(node, data)
    return _pool(node, "avg", data, count_include_pad=True, divisor=math.prod(attrs.kernel_shape))


@converts("MaxPool", **POOL, storage_order=kinds.flag(False))
def _max_pool(node: Node, data: Expr) -> list[Expr]:
    peaks = _pool(node, "max", data)
    return [peaks] if node.outputs == 1 else [peaks, _peak_indices(node, data, peaks)]


def _sliding(node: Node, axis: int, rank: int, size: build.Dim, length: build.Dim) -> Window:
    """The window that takes a spatial axis from `size` to `length`."""
    apply, window, taps = partial(build.apply, node), _window(node, rank), node.attrs.kernel_shape[axis]
    stride, before, dilation = (window[name][axis] for name in ("strides", "padding", "dilation"))
    if window["auto_pad"]:
        span = apply("multiply", build.shape_tensor(node, [length]), stride)
        span = apply("add", span, (taps - 1) * dilation + 1 - stride)
        total = apply("maximum", apply("subtract", span, size), 0)
        before = apply("floor_divide", apply("add", total, window["auto_pad"] == "SAME_LOWER"), 2)
    return Window(taps, stride, before, dilation)


def _peak_indices(node: Node, data: Expr, peaks: Expr) -> Expr:
    """ONNX counts through the whole of the data, and not through one image."""
    shape, lengths = build.dims(node, data), build.dims(node, peaks)
    rank = len(shape) - 2
    windows = [_sliding(node, axis, rank, shape[axis + 2], lengths[axis + 2]) for axis in range(rank)]
    images = build.reshape(node, build.positions(node, build.product(node, shape[:2])), [*shape[:2], *[1] * rank])
    starts = build.apply(node, "multiply", images, build.product(node, shape[2:]))
    first = node.call("add", starts, peak_indices(node, data, peaks, windows))
    if not node.attrs.storage_order:
        return first
    by_columns = build.reshape(node, build.positions(node, build.product(node, shape)), [*shape[:2], *shape[:1:-1]])
    by_columns = node.call("transpose", by_columns, axes=(0, 1, *range(rank + 1, 1, -1)))
    return node.call("take", build.reshape(node, by_columns, [-1]), first, axis=0)


@converts("MaxUnpool", kernel_shape=kinds.integers(), pads=OPTIONAL_LIST, strides=OPTIONAL_LIST)
def _max_unpool(node: Node, data: Expr, indices: Expr, output_shape: Expr | None = None) -> Expr:
    rank, shape, attrs = node.rank(data) - 2, build.dims(node, data), node.attrs
    strides, pads = attrs.strides or (1,) * rank, attrs.pads or (0,) * 2 * rank
    if (len(attrs.kernel_shape), len(strides), len(pads)) != (rank, rank, 2 * rank):
        raise ProgramError(f"kernel_shape and strides must have {rank} items each, and pads {2 * rank}")
    axes = zip(attrs.kernel_shape, strides, pads[:rank], pads[rank:], strict=True)
    extra = [taps - stride - before - after for taps, stride, before, after in axes]
    scaled = node.call("multiply", build.shape_tensor(node, shape), build.shape_tensor(node, [1, 1, *strides]))
    wanted = output_shape or node.call("add", scaled, build.shape_tensor(node, [0, 0, *extra]))
    zeros = node.call("dyn.broadcast_to", build.number(node, 0, like=data), wanted)
    flat = (build.reshape(node, item, [build.product(node, build.dims(node, item))]) for item in (zeros, indices, data))
    result = node.call("scatter_elements", *flat, axis=0, index_mode="fast")
    return node.call("dyn.reshape", result, wanted, allowzero=True)


@converts("Col2Im", 18, dilations=OPTIONAL_LIST, pads=OPTIONAL_LIST, strides=OPTIONAL_LIST)
def _col2im(node: Node, data: Expr, image_shape: Expr, block_shape: Expr) -> Expr:
    apply, rank = partial(build.apply, node), node.length(node.integers("image_shape", image_shape) or ())
    if node.rank(data) != 3 or not 1 <= rank == node.length(node.integers("block_shape", block_shape) or ()):
        raise ProgramError("the data must have rank 3, and image_shape and block_shape one item for each spatial axis")
    attrs = node.attrs
    strides, gaps, pads = attrs.strides or (1,) * rank, attrs.dilations or (1,) * rank, attrs.pads or (0,) * 2 * rank
    if (len(strides), len(gaps), len(pads)) != (rank, rank, 2 * rank) or min(*strides, *gaps) < 1 or min(pads) < 0:
        raise ProgramError(f"strides and dilations must have {rank} positive items each, and pads {2 * rank} sizes")
    sizes = [build.item(node, image_shape, axis) for axis in range(rank)]
    blocks = [build.item(node, block_shape, axis) for axis in range(rank)]
    # For each tap and each block, the pixel that it adds to. The padding is one spare pixel at the end.
    index: Expr | int = 0
    inside: Expr | bool = True
    for axis, (size, taps) in enumerate(zip(sizes, blocks, strict=True)):
        room = apply("subtract", size, apply("multiply", apply("subtract", taps, 1), gaps[axis]))
        room = apply("add", room, pads[axis] + pads[rank + axis] + strides[axis] - 1)
        count = apply("floor_divide", room, strides[axis])
        offsets = build.along(node, apply("multiply", build.positions(node, taps), gaps[axis]), axis, 2 * rank)
        starts = build.along(node, apply("multiply", build.positions(node, count), strides[axis]), axis, rank)
        pixels = apply("subtract", apply("add", offsets, starts), pads[axis])
        within = apply("logical_and", apply("less_equal", 0, pixels), apply("less", pixels, size))
        index, inside = apply("add", apply("multiply", index, size), pixels), apply("logical_and", inside, within)
    batch, rows, columns = build.dims(node, data)
    area, block = build.product(node, sizes), build.product(node, blocks)
    channels = apply("floor_divide", build.shape_tensor(node, [rows]), block)
    index = build.reshape(node, apply("where", inside, index, area), [block, columns])
    shape = [batch, channels, build.product(node, [block, columns])]
    index = build.broadcast_to(node, build.reshape(node, index, shape[2:]), shape)
    zeros = build.broadcast_to(node, build.number(node, 0, like=data), [batch, channels, apply("add", area, 1)])
    data = build.reshape(node, data, shape)
    sums = node.call("scatter_elements", zeros, index, data, axis=2, reduction="add", index_mode="clip")
    return build.reshape(node, node.call("strided_slice", sums, begin=[0], end=[-1], axes=[2]), [*shape[:2], *sizes])


def _lp(node: Node, data: Expr, total: Callable[[Expr], Expr]) -> Expr:
    powers = total(build.apply(node, "power", node.call("abs", data), node.attrs.p))
    return build.apply(node, "power", powers, 1 / node.attrs.p)


@converts("LpPool", 2, **POOL, p=kinds.integer_in(1, 2**20)(2))
def _lp_pool(node: Node, data: Expr) -> Expr:
    return _lp(node, data, partial(_pool, node, "avg", divisor=1))


def _over_image(op: str, node: Node, data: Expr) -> Expr:
    rank = node.rank(data)
    if rank < 2:
        raise ProgramError(f"the data is {node.type_of(data)}; it must have a batch and channels")
    if rank == 4 and op != "sum":
        return node.call("nn.global_avg_pool2d" if op == "mean" else "nn.global_max_pool2d", data)
    return node.call(op, data, axis=tuple(range(2, rank)), keepdims=True) if rank > 2 else data


converts("GlobalAveragePool")(partial(_over_image, "mean"))
converts("GlobalMaxPool")(partial(_over_image, "max"))


@converts("GlobalLpPool", 2, p=kinds.integer_in(1, 2**20)(2))
def _global_lp_pool(node: Node, data: Expr) -> Expr:
    return _lp(node, data, partial(_over_image, "sum", node))
