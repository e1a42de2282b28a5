"""Convolution and its transpose as matrix products of pixels by filters, with no matrix of patches in memory.

A transposed convolution is one product for each *phase*: the outputs that lie a stride apart, and meet the same taps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx

from relay_ops.schedules.cuda.gemm.driver import gemm_template
from relay_ops.schedules.cuda.gemm.operands import Operand
from relay_ops.schedules.cuda.gemm.product import Gemm
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.loops.builder import Array
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, equal, index, product, static
from relay_ops.topi.named_axes import NamedAxes


@dataclass(frozen=True)
class _Slide:
    """One spatial axis of a convolution, whose only phase holds all its outputs."""

    length: Expr
    size: Expr
    window: int
    stride: int
    dilation: int
    before: Expr

    @property
    def phases(self) -> int:
        return 1

    @property
    def taps(self) -> int:
        return self.window

    @property
    def reach(self) -> Expr:
        return self.size * self.stride + self.window * self.dilation + tirx.max(self.before, 0 - self.before)

    def tap(self, gpu: Thread, phase: Expr, number: Expr) -> tuple[Expr, Expr]:
        return number, True

    def source(self, gpu: Thread, phase: Expr, i: Expr, number: Expr) -> tuple[Expr, Expr]:
        at = gpu.let(i * self.stride - gpu.index(self.before) + number * self.dilation)
        last = (self.size - 1) * self.stride + (self.window - 1) * self.dilation
        unpadded = static(self.before) == 0 and static(last < self.length) == 1
        return at, unpadded or tirx.all(at >= 0, at < gpu.index(self.length))


class _Spread(_Slide):
    """One spatial axis of a transposed convolution."""

    @property
    def phases(self) -> int:
        return self.stride

    @property
    def _step(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def taps(self) -> int:
        return -(-self.window // self._step)

    def tap(self, gpu: Thread, phase: Expr, number: Expr) -> tuple[Expr, Expr]:
        """The taps of a phase solve `tap * dilation == phase + before` modulo the stride."""
        common = self.stride // self._step
        rest = gpu.index(gpu.on_host(tirx.floormod(self.before, index(self.stride))))
        reduced, remainder = gpu.divide(phase + rest, common)
        inverse = pow(self.dilation // common, -1, self._step)
        first = gpu.index(tirx.truncmod(index(reduced) * inverse, index(self._step)))
        tap = gpu.let(first + number * self._step)
        return tap, tirx.all(equal(remainder, 0), tap < self.window)

    def source(self, gpu: Thread, phase: Expr, i: Expr, number: Expr) -> tuple[Expr, Expr]:
        tap, exists = self.tap(gpu, phase, number)
        at = gpu.let(i + tirx.truncdiv(phase + gpu.index(self.before) - tap * self.dilation, self.stride))
        return at, tirx.all(exists, at >= 0, at < gpu.index(self.length))


def _run(array: Array, layout: NamedAxes, name: str, length: int) -> int:
    """The aligned runs in memory into which each `length` along an axis divides, or 0 if another axis is faster."""
    moving = [(axis, dim) for axis, dim in zip(layout.names, array.shape, strict=True) if static(dim) != 1]
    return math.gcd(static(moving[-1][1]) or 0, length) if moving and moving[-1][0].upper() == name else 0


class _Convolution:
    """The batch of products runs over images if those are planar, then over groups and phases."""

    def __init__(self, work: Work, transposed: bool) -> None:
        options, (self.data, self.weight) = work.parameters, work.inputs
        self.work, self.transposed, self.groups = work, transposed, options["groups"]
        self.layout, self.kernel_layout = NamedAxes(options["data_layout"]), NamedAxes(options["kernel_layout"])
        image, result = (self.layout.lengths(array.shape) for array in (self.data, work.output))
        kernel = {name: int(n) for name, n in self.kernel_layout.lengths(self.weight.shape).items()}
        self.channels = kernel["I"] // self.groups if transposed else kernel["I"]
        self.filters = kernel["O"] if transposed else kernel["O"] // self.groups
        self.axes = []
        for n, name in enumerate("HW"):
            steps = options["strides"][n], options["dilation"][n], index(options["before"][n])
            self.axes.append((_Spread if transposed else _Slide)(image[name], result[name], kernel[name], *steps))
        # Threads side by side take what lies side by side in the output: pixels, or else filters.
        self.is_planar, self.is_nhwc = options["data_layout"].endswith("HW"), options["data_layout"] == "NHWC"
        self.images = [result["N"], index(1)] if self.is_planar else [index(1), result["N"]]
        self.pixels = [self.images[1], *(ceil_divide(axis.size, axis.phases) for axis in self.axes)]
        # Terms are in the order of the weights' memory, if that has the channels ahead of the taps.
        self.channels_first = self.is_planar and options["kernel_layout"] == "OIHW" and not transposed

    def gemm(self) -> Gemm:
        zero_points = self.work.parameters.get("zero_points", (0, 0))
        terms = self.axes[0].taps * self.axes[1].taps * self.channels
        run = 0 if self.channels_first else _run(self.data, self.layout, "C", self.channels)
        pixels = Operand(self.data, product(self.pixels), self._pixel, run > 0, run or 1, zero_points[0])
        across = _run(self.weight, self.kernel_layout, "O", self.filters)
        along = terms if self.channels_first else _run(self.weight, self.kernel_layout, "I", self.channels)
        run = across or along or 1
        filters = Operand(self.weight, index(self.filters), self._weight, not across, run, zero_points[1])
        batch = [self.images[0], index(self.groups), *(index(axis.phases) for axis in self.axes)]
        sides = (filters, pixels) if self.is_planar else (pixels, filters)
        consecutive = all(axis.phases == 1 for axis in self.axes) if self.is_planar else self.is_nhwc
        reach = sum(axis.reach for axis in self.axes)
        return Gemm(self.work, batch, *sides, index(terms), self._output, consecutive, reach)

    def _term(self, gpu: Thread, term: Expr) -> tuple[Expr, list[Expr]]:
        """Its channel within the group, and its taps."""
        taps = [axis.taps for axis in self.axes]
        at = gpu.unravel(term, [self.channels, *taps] if self.channels_first else [*taps, self.channels])
        return (at[0], at[1:]) if self.channels_first else (at[2], at[:2])

    def _image(self, gpu: Thread, batch: Sequence[Expr], pixel: Expr) -> tuple[Expr, list[Expr]]:
        image, *at = gpu.unravel(pixel, [gpu.on_host(extent) for extent in self.pixels])
        return batch[0] if self.is_planar else image, at

    def _pixel(self, gpu: Thread, batch: Sequence[Expr], pixel: Expr, term: Expr) -> tuple[Expr, Expr]:
        (image, at), (channel, taps) = self._image(gpu, batch, pixel), self._term(gpu, term)
        (y, down), (x, across) = (self.axes[n].source(gpu, batch[2 + n], at[n], taps[n]) for n in range(2))
        position = {"N": image, "C": batch[1] * self.channels + channel, "H": y, "W": x}
        return gpu.offset(self.data, self.layout.indices(position, gpu.divide)), tirx.all(True, down, across)

    def _weight(self, gpu: Thread, batch: Sequence[Expr], number: Expr, term: Expr) -> tuple[Expr, Expr]:
        channel, taps = self._term(gpu, term)
        (y, down), (x, across) = (self.axes[n].tap(gpu, batch[2 + n], taps[n]) for n in range(2))
        if self.transposed:
            position = {"I": batch[1] * self.channels + channel, "O": number, "H": y, "W": x}
        else:
            position = {"I": channel, "O": batch[1] * self.filters + number, "H": y, "W": x}
        return gpu.offset(self.weight, self.kernel_layout.indices(position, gpu.divide)), tirx.all(True, down, across)

    def _output(self, gpu: Thread, batch: Sequence[Expr], row: Expr, column: Expr) -> tuple[list[Expr], Expr]:
        number, pixel = (row, column) if self.is_planar else (column, row)
        image, at = self._image(gpu, batch, pixel)
        y, x = (gpu.let(at[n] * self.axes[n].phases + batch[2 + n]) for n in range(2))
        inside = [i < gpu.index(axis.size) for i, axis in zip((y, x), self.axes, strict=True) if axis.phases > 1]
        position = {"N": image, "C": batch[1] * self.filters + number, "H": y, "W": x}
        return self.layout.indices(position, gpu.divide), tirx.all(True, *inside)


CONV2D = gemm_template("conv2d", lambda work: _Convolution(work, transposed=False).gemm())
TRANSPOSE = gemm_template("conv2d_transpose", lambda work: _Convolution(work, transposed=True).gemm())
