"""What convolution and pooling share: a window that slides over padded spatial axes."""

import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call
from relay_ops.ir.operator import Attrs
from relay_ops.ir.scalar import Value
from relay_ops.operators.builders import as_list, builder, call_of
from relay_ops.operators.common import follows_layout

POSITIVE = kinds.integer_in(1, 2**20)
NOT_NEGATIVE = kinds.integer_in(0, 2**20)
# Builders' defaults, which stand for every spatial axis.
_PER_AXIS = {"pool_size": 1, "strides": 1, "dilation": 1, "padding": 0, "output_padding": 0}

Sizes = Sequence[int] | int


@dataclass(frozen=True)
class Slide:
    """The number of places that a window takes along one axis, and the padding of that axis."""

    length: Value
    before: Value
    after: Value


def spatial_axes(rank: int) -> str:
    return "DHW"[-rank:]


def _padding_kind(rank: int) -> kinds.Kind:
    return kinds.list_of(NOT_NEGATIVE, *sorted({1, rank, 2 * rank}))


def window_attributes(rank: int) -> dict[str, kinds.Attribute]:
    return {
        "strides": kinds.list_of(POSITIVE, rank)((1,) * rank),
        "padding": _padding_kind(rank)((0,) * max(rank, 2)),
        "dilation": kinds.list_of(POSITIVE, rank)((1,) * rank),
        "out_layout": kinds.text(""),
        # Not in Relay. With a stride, the padding of ONNX's and TFLite's SAME depends on the size.
        "auto_pad": kinds.choice("", "SAME_UPPER", "SAME_LOWER")(""),
    }


def padding_pairs(call: CallSite, padding: Sequence[Value] | None = None) -> list[tuple[Value, Value]]:
    """The padding before and after each spatial axis: the attribute's, unless `padding` is given."""
    attrs, rank = call.attrs, len(call.attrs.strides)
    if sum([bool(attrs.auto_pad), any(attrs.padding), padding is not None]) > 1:
        call.refuse(f"it has both auto_pad {attrs.auto_pad or 'or a padding argument'} and padding; give one")
    sides = attrs.padding * (2 * rank // len(attrs.padding)) if padding is None else padding
    return list(zip(sides[:rank], sides[rank:], strict=True))


def split_padding(total: Value, auto_pad: str) -> tuple[Value, Value]:
    """SAME_UPPER puts the odd pixel after the image, and SAME_LOWER before it."""
    total = scalar.maximum(total, 0)
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def slides(
    call: CallSite, sizes: Sequence[Value], window: Sequence[int], padding: Sequence[Value] | None = None
) -> list[Slide]:
    """How a window of so many taps slides over each spatial axis, by the call's attributes."""
    attrs, result = call.attrs, []
    names, pairs = spatial_axes(len(sizes)), padding_pairs(call, padding)
    axes = zip(names, sizes, window, attrs.strides, attrs.dilation, pairs, strict=True)
    for name, size, taps, stride, gap, (before, after) in axes:
        reach = (taps - 1) * gap + 1
        if attrs.auto_pad:
            length = (size + stride - 1) // stride
            before, after = split_padding((length - 1) * stride + reach - size, attrs.auto_pad)
        else:
            room = size + before + after - reach
            rounds_up = attrs.get("ceil_mode") or (attrs.get("overhangs") and before + after + 1 < reach and room < 0)
            length = (room + scalar.select(rounds_up, stride - 1, 0)) // stride + 1
            if attrs.get("ceil_mode") and attrs.starts_inside:
                length -= scalar.cast((length - 1) * stride >= size + before, "int64")
        message = "axis {} has {} pixels and {} of padding, too few for a filter that spans {}"
        least = 0 if attrs.get("overhangs") else 1
        call.require(scalar.all_of(size >= 1, length >= least), message, name, size, before + after, reach)
        result.append(Slide(length, before, after))
    return result


def fits_in_padding(attrs: Attrs, padding: Sequence[int]) -> bool:
    """Whether the window of a pool could lie wholly within this padding, which only Relay allows."""
    reaches = [(taps - 1) * gap + 1 for taps, gap in zip(attrs.pool_size, attrs.dilation, strict=True)]
    return any(side >= reach for side, reach in zip(itertools.cycle(padding), reaches * 2))


def window_layout_rule(rank: int, attribute: str) -> Callable[[Attrs, str], Attrs | None]:
    """Any layout that keeps the spatial axes whole will do, if the result is in the data's layout."""
    follows = follows_layout("NC" + spatial_axes(rank), whole="N" + spatial_axes(rank), attribute=attribute)

    def rule(attrs: Attrs, layout: str) -> Attrs | None:
        same = attrs.out_layout in ("", attrs[attribute])
        return follows(Attrs({**attrs, "out_layout": ""}), layout) if same else None

    return rule


def _pad_tuple(padding: Sizes, rank: int) -> tuple[int, ...]:
    sides = kinds.checked(f"get_pad_tuple{rank}d", "padding", _padding_kind(rank), as_list(padding))
    return tuple(sides * (2 * rank // len(sides)))


def get_pad_tuple1d(padding: Sizes) -> tuple[int, ...]:
    """Any form of `padding` as (left, right)."""
    return _pad_tuple(padding, 1)


def get_pad_tuple2d(padding: Sizes) -> tuple[int, ...]:
    """Any form of `padding` as (top, left, bottom, right)."""
    return _pad_tuple(padding, 2)


def get_pad_tuple3d(padding: Sizes) -> tuple[int, ...]:
    """Any form of `padding` as (front, top, left, back, bottom, right)."""
    return _pad_tuple(padding, 3)


def window_call(name: str, given: Mapping[str, Any], *, rank: int) -> Call:
    """As `call_of`. Where a list is wanted, one number stands for every axis."""
    lists = (*_PER_AXIS, "kernel_size", "output_size")
    repeated = {key: (given[key],) * rank for key in lists if isinstance(given.get(key), numbers.Integral)}
    attrs = {**given, **repeated}
    if isinstance(padding := attrs.get("padding"), list | tuple) and len(padding) in (1, rank):
        attrs["padding"] = [*padding] * (2 * rank // len(padding))  # As in Relay, passes and patterns see every side.
    return call_of(name, attrs)


def window_builder(name: str, summary: str, options: Sequence[str], rank: int) -> Callable[..., Call]:
    return builder(name, summary, options, partial(window_call, rank=rank), **_PER_AXIS)
