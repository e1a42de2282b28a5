"""What detectors do with boxes: pooling the features under them, and dropping those that overlap."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tvm import te, tirx

from relay_ops.dtypes import DTYPES
from relay_ops.topi.arithmetic import (
    Expr,
    ceil_divide,
    clamp,
    constant,
    convert,
    element_dtype,
    equal,
    index,
    rounded_product,
    saturate,
)
from relay_ops.topi.tensor.elementwise import round_half_away
from relay_ops.topi.tensor.reduction import reducer


@dataclass(frozen=True)
class _Bin:
    """One axis of one bin of a box, in an image of `size` pixels."""

    start: Expr
    length: Expr
    samples: Expr
    size: Expr

    def reached(self) -> tuple[Expr, Expr]:
        """The first of the samples that are worth taking, and their number. A wild box would otherwise take for ever.

        They are those in the image, and some on each side that stand for the zeros outside it.
        """
        dtype = element_dtype(self.start)
        before = (constant(-1, dtype) - self.start) * convert(self.samples, dtype) / self.length
        first = clamp(index(saturate(before, "int32")) - 2, 0, tirx.max(self.samples - 1, 0))
        # Several samples to a bin lie over half a pixel apart.
        return first, tirx.min(self.samples - first, 2 * self.size + 8)

    def taps(self, sample: Expr) -> list[tuple[Expr, Expr]]:
        """Two pixels with their weights, which are zero more than a pixel outside the image."""
        dtype = element_dtype(self.start)
        zero, half, one = (constant(value, dtype) for value in (0, 0.5, 1))
        at = self.start + (convert(sample, dtype) + half) * self.length / convert(self.samples, dtype)
        inside = tirx.all(at >= -one, at <= convert(self.size, dtype))
        at = clamp(at, 0, self.size - 1)
        first = clamp(index(saturate(at, "int32")), 0, self.size - 1)
        fraction = at - convert(first, dtype)
        pairs = (first, one - fraction), (tirx.min(first + 1, self.size - 1), fraction)
        return [(pixel, tirx.Select(inside, weight, zero)) for pixel, weight in pairs]


def roi_align(
    data: te.Tensor,
    rois: te.Tensor,
    *,
    shape: Sequence[Expr],
    layout: str,
    spatial_scale: float,
    sample_ratio: int,
    mode: str,
    aligned: bool,
) -> te.Tensor:
    """Each row of `rois` is an image's number, and the left, top, right and bottom of a box in it."""
    dtype, lengths = DTYPES[str(data.dtype)].accumulator, list(map(index, shape))
    sizes, bins = (dict(zip(layout, map(index, dims), strict=True)) for dims in (data.shape, shape))

    def bin_of(at: dict[str, Expr], name: str) -> _Bin:
        edges = (convert(rois(at["N"], index(first + "WH".index(name))), dtype) for first in (1, 3))
        low, high = (rounded_product(x, constant(spatial_scale, dtype)) - constant(aligned / 2, dtype) for x in edges)
        length = (high - low if aligned else tirx.max(high - low, constant(1, dtype))) / convert(bins[name], dtype)
        adaptive = tirx.max(index(saturate(tirx.ceil(length), "int32")), 0)
        start = low + rounded_product(convert(at[name], dtype), length)
        return _Bin(start, length, index(sample_ratio) if sample_ratio > 0 else adaptive, sizes[name])

    def pooled(*indices: Expr) -> Expr:
        at = dict(zip(layout, indices, strict=True))
        image = clamp(index(saturate(rois(at["N"], index(0)), "int32")), 0, sizes["N"] - 1)
        axes = [bin_of(at, name) for name in "HW"]
        spans = [(index(0), axis.samples) if sample_ratio > 0 else axis.reached() for axis in axes]
        samples = [te.reduce_axis((index(0), count), name="sample") for _, count in spans]
        taps = (axis.taps(first + sample.var) for axis, (first, _), sample in zip(axes, spans, samples, strict=True))
        terms = []
        for (y, high), (x, wide) in itertools.product(*taps):
            source = at | {"N": image, "H": y, "W": x}
            terms.append(high * wide * convert(data(*(source[name] for name in layout)), dtype))
        value = reduce(tirx.max if mode == "max_term" else operator.add, terms)
        return reducer("sum" if mode == "avg" else "max")(value, axis=samples)

    total = te.compute(lengths, pooled, name="pooled")

    def element(*indices: Expr) -> Expr:
        at = dict(zip(layout, indices, strict=True))
        rows, columns = (convert(bin_of(at, name).samples, dtype) for name in "HW")
        count, value = rows * columns, total(*indices)
        value = value / count if mode == "avg" else value
        return convert(tirx.Select(count > constant(0, dtype), value, constant(0, dtype)), str(data.dtype))

    return te.compute(lengths, element, name="roi_align")


def roi_pool(
    data: te.Tensor, rois: te.Tensor, *, shape: Sequence[Expr], layout: str, spatial_scale: float
) -> te.Tensor:
    """The greatest pixel of each bin, or 0 if it has none. A box holds the pixels nearest to both of its edges."""
    dtype, lengths = DTYPES[str(rois.dtype)].accumulator, list(map(index, shape))
    sizes, bins = (dict(zip(layout, map(index, dims), strict=True)) for dims in (data.shape, shape))

    def span(at: dict[str, Expr], name: str) -> tuple[Expr, Expr]:
        """A bin's first pixel along one axis, and its count of them."""
        edges = (convert(rois(at["N"], index(first + "WH".index(name))), dtype) for first in (1, 3))
        scaled = (rounded_product(edge, constant(spatial_scale, dtype)) for edge in edges)
        low, high = (index(saturate(round_half_away(edge), "int32")) for edge in scaled)
        length = tirx.max(high - low + 1, 1)
        ends = tirx.truncdiv(at[name] * length, bins[name]), ceil_divide((at[name] + 1) * length, bins[name])
        start, stop = (clamp(low + end, 0, sizes[name]) for end in ends)
        return start, stop - start

    def pooled(*indices: Expr) -> Expr:
        at = dict(zip(layout, indices, strict=True))
        spans = {name: span(at, name) for name in "HW"}
        steps = {name: te.reduce_axis((index(0), count)) for name, (_, count) in spans.items()}
        source = at | {name: start + steps[name].var for name, (start, _) in spans.items()}
        source["N"] = clamp(index(saturate(rois(at["N"], index(0)), "int32")), 0, sizes["N"] - 1)
        return reducer("max")(data(*(source[name] for name in layout)), axis=list(steps.values()))

    greatest = te.compute(lengths, pooled, name="pooled", tag="inline")

    def element(*indices: Expr) -> Expr:
        at = dict(zip(layout, indices, strict=True))
        is_filled = tirx.all(*(span(at, name)[1] > 0 for name in "HW"))
        return tirx.Select(is_filled, greatest(*indices), constant(0, str(data.dtype)))

    return te.compute(lengths, element, name="roi_pool")


def overlaps(a: Sequence[Expr], b: Sequence[Expr], threshold: Expr) -> Expr:
    """Whether the intersection of two boxes, over their union, exceeds `threshold`.

    Each is two lows and two highs, and then perhaps its group and the one group that it can overlap.
    """
    height, width = (tirx.min(a[n + 2], b[n + 2]) - tirx.max(a[n], b[n]) for n in (0, 1))
    shared, zero = rounded_product(height, width), constant(0, element_dtype(threshold))
    first, second = (rounded_product(box[2] - box[0], box[3] - box[1]) for box in (a, b))
    meets = equal(a[5], b[4]) if len(a) > 4 else True
    return tirx.all(meets, height > zero, width > zero, shared / (first + second - shared) > threshold)


def pick_boxes(*inputs: te.Tensor, shape: Sequence[Expr], **options: Any) -> te.Tensor:
    """Each pick depends on all before it, which TE cannot state. `schedules/loops/nms.py` is the definition."""
    return te.placeholder(list(map(index, shape)), "int32", name="picks")
