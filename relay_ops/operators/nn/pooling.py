"""Pooling: by a sliding window, over the whole image, or to a given size."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS
from relay_ops.graph.cut import Cut, Statistic
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.builders import call_of, documented
from relay_ops.operators.common import NUMBERS, checked_layout
from relay_ops.operators.nn import windows
from relay_ops.operators.nn.windows import Slide, spatial_axes, window_builder
from relay_ops.operators.twins import register_twin, takes
from relay_ops.operators.window_rules import (
    Changes,
    following_first,
    reduced_statistic,
    reducing,
    replaced,
    slid,
    statistic,
)
from relay_ops.topi.image.resize_spec import Part

# Sums of integers are taken in int64.
_AVERAGED = tuple(dtype for dtype in NUMBERS if dtype != "uint64")


def _image(call: CallSite, kind: str, rank: int) -> tuple[TensorType, tuple[int, ...]]:
    """The data's type, and the positions of its spatial axes."""
    spatial = spatial_axes(rank)
    layout = checked_layout(call, "NC" + spatial, whole=spatial)
    if call.attrs.out_layout not in ("", layout.name):
        call.refuse(f"out_layout is {call.attrs.out_layout!r}; it must be empty or the data's layout, {layout.name}")
    return call.type("data", dtypes=NUMBERS if kind == "max" else _AVERAGED), layout.positions(spatial)


def _resized(data: TensorType, axes: Sequence[int], lengths: Sequence[Value]) -> tuple[Value, ...]:
    new = dict(zip(axes, lengths, strict=True))
    return tuple(new.get(axis, dim) for axis, dim in enumerate(data.shape))


def _slide(
    call: CallSite,
    kind: str,
    axes: tuple[int, ...],
    window: Sequence[Value],
    strides: Sequence[int],
    slides: Sequence[Slide],
) -> TensorType:
    attrs, data = call.attrs, call.type("data")
    shape = _resized(data, axes, [slide.length for slide in slides])
    dilation, ordered = attrs.get("dilation", (1,) * len(axes)), tuple(sorted(axes))
    is_whole = all(
        scalar.same(taps, data.shape[axis]) and gap == 1 and slide == Slide(1, 0, 0)
        for axis, taps, gap, slide in zip(axes, window, dilation, slides, strict=True)
    )
    is_mean = kind == "avg" and data.dtype in FLOATS and not attrs.get("divisor")
    if is_whole and is_mean and ordered[-1] - ordered[0] < len(axes):
        call.compute_with("data", function="mean", axes=ordered, keepdims=True)
        call.use_template("reduce")
        return TensorType(shape, data.dtype)
    is_finite = data.dtype in FLOATS and not attrs.get("pads_with_infinity", True)
    is_hollow = is_finite and windows.fits_in_padding(attrs, attrs.padding)
    call.compute_with(
        "data",
        kind=kind,
        shape=shape,
        axes=axes,
        window=tuple(window),
        strides=tuple(strides),
        dilation=dilation,
        before=tuple(slide.before for slide in slides),
        after=tuple(slide.after for slide in slides),
        count_include_pad=attrs.get("count_include_pad", False),
        divisor=attrs.get("divisor"),
        **({"empty": DTYPES[data.dtype].min} if is_hollow else {}),
    )
    if not is_hollow:
        call.use_template("pool")
    return TensorType(shape, data.dtype)


def _relation(call: CallSite, *, kind: str, rank: int) -> TensorType:
    attrs, (data, axes) = call.attrs, _image(call, kind, rank)
    if attrs.get("divisor") and data.dtype not in FLOATS:
        call.refuse(f"data has dtype {data.dtype}; with a divisor it must be {' or '.join(FLOATS)}")
    slides = windows.slides(call, [data.shape[axis] for axis in axes], attrs.pool_size)
    return _slide(call, kind, axes, attrs.pool_size, attrs.strides, slides)


def _adaptive_relation(call: CallSite, *, kind: str, rank: int) -> TensorType:
    data, axes = _image(call, kind, rank)
    sizes, given = [data.shape[axis] for axis in axes], call.attrs.get("output_size")
    if takes(call, "size"):
        lengths = list(map(call.dynamic, call.value("size", shape=(rank,), dtypes=INTEGERS)))
    else:
        lengths = list(given * (rank // len(given))) if given else sizes
    valid = scalar.all_of(*(dim >= 1 for dim in (*sizes, *lengths)))
    call.require(valid, "it pools {} pixels to {}; each must be at least 1", sizes, lengths)
    pairs = list(zip(sizes, lengths, strict=True))
    if all(scalar.same(length, 1) or (scalar.known(size, length) and size % length == 0) for size, length in pairs):
        window = [size // length for size, length in pairs]
        strides = [1 if length == 1 else taps for taps, length in zip(window, lengths, strict=True)]
        return _slide(call, kind, axes, window, strides, [Slide(length, 0, 0) for length in lengths])
    shape = _resized(data, axes, lengths)
    call.compute_with("data", kind=kind, shape=shape, axes=axes)
    return TensorType(shape, data.dtype)


def _whole_axes(parameters: Mapping[str, Any], data: TensorType) -> list[int]:
    """Those that one window covers from end to end, with no padding."""
    names = ("axes", "window", "dilation", "before", "after")
    return [
        axis
        for axis, taps, gap, *pads in zip(*(parameters[name] for name in names), strict=True)
        if all(map(scalar.same, (taps, gap, parameters["shape"][axis], *pads), (data.shape[axis], 1, 1, 0, 0)))
    ]


def _window_rule(cut: Cut) -> Changes:
    given = cut.parameters
    if "function" in given:
        return reducing(cut)
    if cut.axis not in given["axes"]:
        return following_first(cut)
    place = given["axes"].index(cut.axis)
    if "window" not in given:
        length, size, (start, stop) = cut.inputs[0].shape[cut.axis], cut.result.shape[cut.axis], cut.span
        source = cut.read(0, cut.axis, start * length // size, (stop * length - 1) // size + 1)
        parts = given.get("parts", (None,) * len(given["axes"]))
        return {"parts": replaced(parts, place, Part(length, size, source.start, start))}
    if cut.axis in _whole_axes(given, cut.inputs[0]):
        return None
    reach = (given["window"][place] - 1) * given["dilation"][place] + 1
    before, rest = slid(cut, cut.axis, stride=given["strides"][place], reach=reach, before=given["before"][place])
    # The padding after matters only where it is counted.
    after = given["after"][place] + (rest if given["count_include_pad"] else 0)
    return {"before": replaced(given["before"], place, before), "after": replaced(given["after"], place, after)}


def _statistic_rule(parameters: Mapping[str, Any], inputs: Sequence[TensorType]) -> Statistic | None:
    if "function" in parameters:
        return reduced_statistic(parameters, inputs)
    if "window" not in parameters or len(_whole_axes(parameters, inputs[0])) < len(parameters["axes"]):
        return None
    function = "max" if parameters["kind"] == "max" else "sum" if parameters["divisor"] else "mean"
    return statistic(function, sorted(parameters["axes"]), inputs[0].dtype)


def _global(call: CallSite, data: Expr, *, kind: str) -> Expr:
    return Call(f"nn.adaptive_{kind}_pool2d", [data], {**call.attrs, "output_size": (1, 1)})


def _placement(rank: int) -> dict[str, kinds.Attribute]:
    return {"layout": kinds.text("NC" + spatial_axes(rank)), "out_layout": kinds.text("")}


def sliding_attributes(kind: str, rank: int) -> dict[str, kinds.Attribute]:
    shared = {
        "pool_size": kinds.Attribute(kinds.list_of(windows.POSITIVE, rank), (1,) * rank, is_always_printed=True),
        **windows.window_attributes(rank),
        **_placement(rank),
        "ceil_mode": kinds.flag(False),
        # Not in Relay. With ceil_mode, ONNX and PyTorch drop a last window that starts beyond the image.
        "starts_inside": kinds.flag(False),
        # Nor is this. As in ONNX Runtime, a window may be larger than the image: by under a stride it pools what it
        # covers, and by under two the result is empty.
        "overhangs": kinds.flag(False),
    }
    # Nor is the divisor, which is PyTorch's. With 1 the result is a sum.
    averaging = {"count_include_pad": kinds.flag(False), "divisor": kinds.optional(kinds.integer_in(1, 2**60))(None)}
    # Nor is this, for a pad that is folded in. In Relay a window of padding alone gives the least finite value.
    return shared | (averaging if kind == "avg" else {"pads_with_infinity": kinds.flag(False)})


def _register(kind: str, rank: int) -> None:
    shared = partial(
        register,
        compute="relay_ops.topi.nn.pooling:any_pool",
        pattern=Pattern.OUT_ELEMWISE_FUSABLE,
        layout_rule=windows.window_layout_rule(rank, "layout"),
        window_rule=_window_rule,
        statistic_rule=_statistic_rule,
    )
    shared(
        f"nn.{kind}_pool{rank}d",
        attributes=sliding_attributes(kind, rank),
        relation=partial(_relation, kind=kind, rank=rank),
        support_level=2,
    )
    shared(
        f"nn.adaptive_{kind}_pool{rank}d",
        attributes={"output_size": kinds.optional(kinds.list_of(kinds.integer, 0, 1, rank))(None), **_placement(rank)},
        relation=partial(_adaptive_relation, kind=kind, rank=rank),
    )
    if rank == 2:
        register_twin(f"nn.adaptive_{kind}_pool2d", ("data", "size"), output_size=None)
        register_composite(
            f"nn.global_{kind}_pool2d",
            attributes=_placement(rank),
            expansion=partial(_global, kind=kind),
            support_level=2,
            layout_rule=windows.window_layout_rule(rank, "layout"),
        )


for _rank in (1, 2, 3):
    _register("max", _rank)
    _register("avg", _rank)


# The options of the builders, in Relay's order.
_SLIDING = ("pool_size", "strides", "dilation", "padding", "layout", "out_layout", "ceil_mode")


def _max_pool(rank: int) -> Callable[..., Call]:
    summary = "The greatest pixel under each window, or NaN if one is. Padding alone gives the least finite value."
    return window_builder(f"nn.max_pool{rank}d", summary, _SLIDING, rank)


def _avg_pool(rank: int) -> Callable[..., Call]:
    summary = "The mean under each window. 8-bit data rounds half away from zero, and wider integers truncate."
    return window_builder(f"nn.avg_pool{rank}d", summary, (*_SLIDING, "count_include_pad"), rank)


def _adaptive_pool(kind: str, rank: int) -> Callable[..., Call]:
    summary = "Pool to `output_size`. Each result covers every pixel that its share touches."
    return window_builder(f"nn.adaptive_{kind}_pool{rank}d", summary, ("output_size", "layout", "out_layout"), rank)


def _global_pool(kind: str, rank: int) -> Callable[..., Call]:
    name = f"nn.global_{kind}_pool{rank}d"
    # As in Relay, only images have an operator of their own for this.
    op = name if rank == 2 else f"nn.adaptive_{kind}_pool{rank}d"

    def build(data: Expr, layout: str = "NC" + spatial_axes(rank), out_layout: str = "") -> Call:
        return call_of(op, {**locals(), "output_size": (1,) * rank})

    result = "greatest pixel" if kind == "max" else "mean"
    return documented(build, name, f"The {result} of each channel, as an image of one pixel.")


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(partial(_adaptive_pool, "max"), (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(partial(_adaptive_pool, "avg"), (1, 2, 3))
global_max_pool1d, global_max_pool2d, global_max_pool3d = map(partial(_global_pool, "max"), (1, 2, 3))
global_avg_pool1d, global_avg_pool2d, global_avg_pool3d = map(partial(_global_pool, "avg"), (1, 2, 3))
