"""Convolution and transposed convolution, of plain and of quantised data."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.cut import Cut
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.layout import Layout
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import checked_layout, parsed_layout
from relay_ops.operators.nn import windows
from relay_ops.operators.nn.contraction import PLAIN_RESULT, QUANTIZED_OPERANDS, QUANTIZED_RESULT, checked_operands
from relay_ops.operators.nn.windows import Sizes, spatial_axes, window_builder, window_call
from relay_ops.operators.twins import register_twin, takes
from relay_ops.operators.window_rules import Changes, replaced, slid

_PLAIN = ("data", "weight")
_SAMPLED = 32  # filters, and channels of each
_AXIS_NAMES = re.compile("[A-Za-z]")
_WINOGRAD_SIDE = 4


@dataclass(frozen=True)
class Filters:
    """A weight as the compute reads it."""

    layout: str
    channels: int
    count: int
    window: tuple[int, ...]


def _lengths(layout: Layout, shape: Sequence[Value]) -> dict[str, Value]:
    """The length of each axis, with the parts of a split one joined."""
    dims = dict(zip(layout.axes, shape, strict=True))
    return {name: dim * layout.factors.get(name.lower(), 1) for name, dim in dims.items() if name.isupper()}


def checked_filters(call: CallSite, spatial: str, transposed: bool) -> Filters:
    attrs, weight = call.attrs, call.type("weight")
    layout = checked_layout(call, "OI" + spatial, whole=spatial, argument="weight", attribute="kernel_layout")
    if not scalar.known(*weight.shape) or 0 in weight.shape:
        call.refuse(f"weight is {weight}; its shape must be fixed and not empty")
    kernel, groups = _lengths(layout, weight.shape), attrs.groups
    inputs, outputs, window = kernel["I"], kernel["O"], tuple(kernel[name] for name in spatial)
    if transposed:
        call.require(inputs % groups == 0, "{} groups do not divide {} channels", groups, inputs)
        filters = Filters(layout.name, inputs, outputs * groups, window)
    elif 1 < groups == outputs < outputs * inputs == attrs.channels and not layout.factors:
        # Relay stores a depthwise weight as [channels, multiplier]: axis O in two parts, and no axis I.
        filters = Filters(layout.name.replace("I", f"{inputs}o"), groups, outputs * inputs, window)
    else:
        call.require(outputs % groups == 0, "{} groups do not divide {} filters", groups, outputs)
        filters = Filters(layout.name, inputs * groups, outputs, window)
    if attrs.channels not in (None, filters.count) or attrs.kernel_size not in (None, window):
        call.refuse(f"weight is {weight}, but channels is {attrs.channels} and kernel_size {attrs.kernel_size}")
    return filters


def implied_weight(call: CallSite, *, transposed: bool = False) -> dict[str, TensorType]:
    """The argument rule of a convolution: the weight that `channels` and `kernel_size` describe."""
    attrs, data = call.attrs, call.type("data")
    if attrs.channels is None or attrs.kernel_size is None:
        return {}
    spatial = spatial_axes(len(attrs.kernel_size))
    layout = checked_layout(call, "NC" + spatial, whole=spatial, attribute="data_layout")
    kernel = parsed_layout(call, "kernel_layout", "OI" + spatial, whole=spatial)
    inputs, outputs = _lengths(layout, data.shape)["C"], attrs.channels
    lengths = {"I": inputs, "O": outputs // attrs.groups} if transposed else {"I": inputs // attrs.groups, "O": outputs}
    lengths = {name: length // kernel.factors.get(name.lower(), 1) for name, length in lengths.items()}
    dims = lengths | kernel.factors | dict(zip(spatial, attrs.kernel_size, strict=True))
    return {"weight": TensorType([dims[name] for name in kernel.axes], data.dtype)}


def _result_layout(call: CallSite, data: Layout, spatial: str) -> Layout:
    return parsed_layout(call, "out_layout", "NC" + spatial, whole=spatial, default=data.name)


def _result_shape(call: CallSite, layout: Layout, lengths: dict[str, Value]) -> tuple[Value, ...]:
    dims = lengths | layout.factors
    for part, block in layout.factors.items():
        length, what = lengths[part.upper()], "filters" if part == "c" else "images"
        message = "{} {} do not fill the blocks of layout {}"
        call.require(scalar.equal(length % block, 0), message, length, what, layout.name)
        dims[part.upper()] = length // block
    return tuple(dims[name] for name in layout.axes)


def _slid(call: CallSite, sizes: Sequence[Value], window: Sequence[int], dynamic: bool) -> list[tuple[Value, Value]]:
    """For each spatial axis, the result's length and the padding before it."""
    padding = list(call.value("padding", shape=(2 * len(sizes),), dtypes=INTEGERS)) if dynamic else None
    if padding:
        valid = scalar.all_of(*(scalar.all_of(side >= 0, side <= 2**20) for side in padding))
        call.require(valid, "padding is {}; each must be from 0 to {}", padding, 2**20)
    return [(slide.length, slide.before) for slide in windows.slides(call, sizes, window, padding)]


def _spread(call: CallSite, sizes: Sequence[Value], window: Sequence[int], dynamic: bool) -> list[tuple[Value, Value]]:
    """The same for a transposed convolution, whose padding is cut off the result."""
    attrs, result = call.attrs, []
    if dynamic and attrs.output_size is not None:
        call.refuse("it has both a size argument and output_size; give one")
    asked = list(call.value("size", shape=(len(sizes),), dtypes=INTEGERS)) if dynamic else attrs.output_size
    for number, (before, after) in enumerate(windows.padding_pairs(call)):
        size, stride = sizes[number], attrs.strides[number]
        full = (size - 1) * stride + (window[number] - 1) * attrs.dilation[number] + 1 + attrs.output_padding[number]
        length = asked[number] if asked else size * stride if attrs.auto_pad else full - before - after
        if attrs.auto_pad:
            before, _ = windows.split_padding(full - length, attrs.auto_pad)
        message = "axis {} has {} pixels and would give {}; both must be at least 1"
        call.require(scalar.all_of(size >= 1, length >= 1), message, spatial_axes(len(sizes))[number], size, length)
        result.append((length, before))
    return result


def _has_irregular_filters(call: CallSite, filters: Filters) -> bool:
    """Whether most 3x3 kernels are whole numbers or hold a zero, so that Winograd's squares would fail their check."""
    weight, layout = call.constant("weight"), filters.layout
    if weight is None or weight.dtype != "float32" or filters.window != (3, 3) or not layout.isalpha():
        return False
    kernels = weight.transpose([layout.index(axis) for axis in "OIHW"])[:_SAMPLED, :_SAMPLED].reshape(-1, 9)
    regular = kernels.all(1) & (kernels != np.rint(kernels)).any(1)
    return bool(regular.sum() < kernels.any(1).sum() / 4)


def _relation(call: CallSite, *, arguments: tuple[str, ...], transposed: bool) -> TensorType:
    attrs, dynamic = call.attrs, takes(call, "size" if transposed else "padding")
    spatial = spatial_axes(len(attrs.strides))
    layout = checked_layout(call, "NC" + spatial, whole=spatial, attribute="data_layout")
    image, filters = _lengths(layout, call.type("data").shape), checked_filters(call, spatial, transposed)
    # A depthwise weight may have a zero point for each channel of the data, whatever the multiplier.
    rows = attrs.groups if attrs.groups == filters.channels and not transposed else filters.count
    operands = checked_operands(call, arguments, filters.channels, filters.count, rows)
    message = "the data has {} channels, but the weight and groups need {}"
    call.require(scalar.equal(image["C"], filters.channels), message, image["C"], filters.channels)

    axes = (_spread if transposed else _slid)(call, [image[name] for name in spatial], filters.window, dynamic)
    out_layout = _result_layout(call, layout, spatial)
    result = {"N": image["N"], "C": filters.count}
    result |= {name: call.dynamic(n) if dynamic else n for name, (n, _) in zip(spatial, axes, strict=True)}
    shape = _result_shape(call, out_layout, result)
    relaid = {} if out_layout.name == layout.name else {"out_layout": out_layout.name}
    call.compute_with(
        *operands.tensors,
        shape=shape,
        before=tuple(before for _, before in axes),
        out_dtype=operands.out_dtype,
        **{name: attrs[name] for name in ("strides", "dilation", "groups", "data_layout")},
        kernel_layout=filters.layout,
        **operands.keywords,
        **relaid,
        irregular=_has_irregular_filters(call, filters),
    )
    if operands.suit_templates and not relaid and "n" not in layout.factors and filters.layout == attrs.kernel_layout:
        depthwise = 1 < attrs.groups == filters.channels == filters.count
        if len(spatial) == 2:
            call.use_template("conv2d_transpose" if transposed else "depthwise" if depthwise else "conv2d")
        elif not (transposed or depthwise):
            call.use_template("conv3d")
    return TensorType(shape, operands.out_dtype)


def _window_rule(cut: Cut, *, transposed: bool) -> Changes:
    given = cut.parameters
    data, kernel = (_AXIS_NAMES.findall(given[name]) for name in ("data_layout", "kernel_layout"))
    name, spatial = _AXIS_NAMES.findall(given.get("out_layout", given["data_layout"]))[cut.axis], "DHW"
    if name == "N" and "n" not in given["data_layout"] + given.get("out_layout", ""):
        cut.follow(0, data.index(name))
        return {}
    if name not in spatial:
        return None
    place = spatial_axes(len(given["strides"])).index(name)
    taps, stride, gap = cut.inputs[1].shape[kernel.index(name)], given["strides"][place], given["dilation"][place]
    axis, reach, before = data.index(name), (taps - 1) * gap + 1, given["before"][place]
    if transposed:
        cut.prefer(stride)
        start, stop = (end + before for end in cut.span)
        before = start - stride * cut.read(0, axis, (start - reach) // stride + 1, (stop - 1) // stride + 1).start
    else:
        if (taps, stride, given["groups"], cut.inputs[0].dtype) == (3, 1, 1, "float32"):
            cut.prefer(_WINOGRAD_SIDE * gap)
        before, _ = slid(cut, axis, stride=stride, reach=reach, before=before)
    return {"before": replaced(given["before"], place, before)}


def _output_padding(rank: int) -> kinds.Kind:
    """Along one axis Relay also takes a pair, and never reads its second number. Here the two must agree."""
    kind, pair = (kinds.list_of(windows.NOT_NEGATIVE, length) for length in (rank, 2))

    def of_pair(value: object) -> tuple[int]:
        first, second = pair.convert(value)
        if first != second:
            raise ValueError
        return (first,)

    return kinds.either(kind, kinds.Kind("that item twice", of_pair)) if rank == 1 else kind


def convolution_attributes(rank: int, transposed: bool, quantized: bool = False) -> dict[str, kinds.Attribute]:
    shared = {
        **windows.window_attributes(rank),
        "groups": windows.POSITIVE(1),
        "channels": kinds.optional(kinds.integer)(None),
        "kernel_size": kinds.optional(kinds.list_of(kinds.integer, rank))(None),
        "data_layout": kinds.text("NC" + spatial_axes(rank)),
        "kernel_layout": kinds.text(("IO" if transposed else "OI") + spatial_axes(rank)),
        "out_dtype": QUANTIZED_RESULT if quantized else PLAIN_RESULT,
    }
    sizes = {
        "output_padding": _output_padding(rank)((0,) * rank),
        # Not in Relay. ONNX and TFLite may give the result's size, and leave the padding to `auto_pad`.
        "output_size": kinds.optional(kinds.list_of(kinds.integer, rank))(None),
    }
    return shared | sizes if transposed else shared


def _register(name: str, rank: int, arguments: tuple[str, ...]) -> None:
    transposed = name.endswith("_transpose")
    register(
        name,
        arguments=arguments,
        attributes=convolution_attributes(rank, transposed, arguments is QUANTIZED_OPERANDS),
        relation=partial(_relation, arguments=arguments, transposed=transposed),
        argument_rule=partial(implied_weight, transposed=transposed),
        compute=f"relay_ops.topi.nn.convolution:{'convolve_transposed' if transposed else 'convolve'}",
        pattern=Pattern.OUT_ELEMWISE_FUSABLE,
        support_level=2,
        layout_rule=windows.window_layout_rule(rank, "data_layout"),
        window_rule=partial(_window_rule, transposed=transposed),
    )


def one_row_attributes(given: Mapping[str, Any]) -> dict[str, Any]:
    """A convolution along one axis is that of an image of one row, and so has the same templates."""
    attrs = dict(given)
    for key in ("strides", "dilation", "kernel_size", "output_size", "output_padding"):
        if attrs.get(key):
            attrs[key] = (0 if key == "output_padding" else 1, *attrs[key])
    attrs |= {key: layout.replace("W", "HW") for key, layout in attrs.items() if key.endswith("_layout")}
    return attrs | {"padding": (0, attrs["padding"][0], 0, attrs["padding"][-1])}


def _as_one_row(call: CallSite, data: Expr, weight: Expr, *, name: str) -> Expr:
    layout = checked_layout(call, "NCW", whole="W", attribute="data_layout")
    kernel = checked_layout(call, "OIW", whole="W", argument="weight", attribute="kernel_layout")
    result = _result_layout(call, layout, "W")
    rows = [Call("expand_dims", [x], {"axis": of.axes.index("W")}) for x, of in ((data, layout), (weight, kernel))]
    return Call("squeeze", [Call(name, rows, one_row_attributes(call.attrs))], {"axis": [result.axes.index("W")]})


for _suffix in ("", "_transpose"):
    register_composite(
        f"nn.conv1d{_suffix}",
        arguments=_PLAIN,
        attributes=convolution_attributes(1, bool(_suffix)),
        argument_rule=partial(implied_weight, transposed=bool(_suffix)),
        expansion=partial(_as_one_row, name=f"nn.conv2d{_suffix}"),
        support_level=2,
        layout_rule=windows.window_layout_rule(1, "data_layout"),
    )
    _register(f"nn.conv2d{_suffix}", 2, _PLAIN)
    _register(f"nn.conv3d{_suffix}", 3, _PLAIN)
    _register(f"qnn.conv2d{_suffix}", 2, QUANTIZED_OPERANDS)
register_twin("nn.conv2d", (*_PLAIN, "padding"))
register_twin("nn.conv2d_transpose", (*_PLAIN, "size"))
register_twin("qnn.conv2d_transpose", (*QUANTIZED_OPERANDS, "size"))

# The options of the builders, in Relay's order.
_SHARED = ("strides", "padding", "dilation", "groups", "channels", "kernel_size", "data_layout", "kernel_layout")
_TRANSPOSED = (*_SHARED, "out_layout", "output_padding", "out_dtype")


def _convolution(rank: int) -> Callable[..., Call]:
    summary = "Convolve. `padding` is one number, one for each axis, or all befores and then all afters."
    return window_builder(f"nn.conv{rank}d", summary, (*_SHARED, "out_layout", "out_dtype"), rank)


def _transposed(rank: int) -> Callable[..., Call]:
    summary = "The transpose of a convolution. `padding` is cut off the result, and `output_padding` added at its end."
    return window_builder(f"nn.conv{rank}d_transpose", summary, _TRANSPOSED, rank)


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_transposed, (1, 2, 3))
quantized_conv2d_transpose = window_builder("qnn.conv2d_transpose", "The transpose of `qnn.conv2d`.", _TRANSPOSED, 2)


def quantized_conv2d(
    data: Expr,
    kernel: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    kernel_size: Sizes | None,
    channels: int | None,
    strides: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "int32",
) -> Call:
    """Convolve 8-bit data, less the zero points, to int32. The kernel may have a zero point for each filter."""
    return window_call("qnn.conv2d", {**locals(), "weight": kernel}, rank=2)


def contrib_conv2d_nchwc(
    data: Expr,
    kernel: Expr,
    strides: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW8c",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Call:
    """`conv2d`, which takes channels in blocks itself."""
    return window_call("nn.conv2d", {**locals(), "weight": kernel}, rank=2)
