"""The operands of a convolution or of its transpose, in any layout that the tiled templates take."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from relay_ops.schedules.cpu.gemm.gathering import MOST_GATHERED
from relay_ops.schedules.cpu.gemm.microkernel import Tile, can_multiply
from relay_ops.schedules.cpu.gemm.windows import Image
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, convert, index, product, static

# The steps of a tile that pay for a pointer to each pixel.
_LONG_RUN = 64


@dataclass(frozen=True)
class Convolution:
    """The operands of a convolution or of its transpose."""

    work: Work

    @property
    def applies(self) -> bool:
        data, weight = self.work.inputs
        known_layout = re.fullmatch(r"ND?HWC|NCHW(\d+c)?", self.work.parameters["data_layout"])
        return known_layout is not None and can_multiply(data.dtype, weight.dtype, self.work.output.dtype)

    @property
    def channels_last(self) -> bool:
        return bool(self.work.parameters["data_layout"].endswith("WC"))

    @property
    def output_size(self) -> Sequence[Expr]:
        return self.work.output.shape[1:-1] if self.channels_last else self.work.output.shape[2:4]

    @property
    def output_block(self) -> int:
        """As `Axis.together`, for the output's channels."""
        shape = self.work.output.shape
        return 0 if self.channels_last else int(shape[4]) if len(shape) == 5 else 1

    @property
    def one_channel(self) -> bool:
        """Whether the output has a single channel, so that vectors of it must run along the width."""
        shape = self.work.output.shape
        return static(shape[-1] if self.channels_last else product([shape[1], *shape[4:]])) == 1

    def bundle(self, channels: int, filters: int) -> int:
        """How many groups share a vector, if each has these channels and filters."""
        work, lanes = self.work, self.work.isa.lanes("float32")
        count = max(lanes // filters, 1)
        fits = lanes % filters == 0 and work.parameters["groups"] % count == 0 and channels <= filters
        # A larger group fills a vector with several of its own channels, which is faster.
        fits &= channels * filters <= 2 * lanes
        return count if fits and self.channels_last and work.inputs[0].dtype == "float32" else 1

    def wraps(self, channels: int, filters: int) -> bool:
        """Whether tiles should run on from one row to the next, for groups of these channels and filters."""
        work, width = self.work, static(self.output_size[-1])
        least = Tile(work.isa, work.inputs[0].dtype, 1, 1, 1)
        is_readable = least.dtype == least.factor_dtype or least.has_quads
        if not self.channels_last or self.one_channel or not is_readable or channels % least.pair:
            return False
        # A border's patch would hold the channels of all groups.
        is_grouped, is_narrow = work.parameters["groups"] > 1, width is not None and width < MOST_GATHERED
        return is_grouped or is_narrow or (channels >= _LONG_RUN * least.pair and filters > 2 * least.lanes)

    def image(self, channels: int) -> Image:
        """`channels` come from the weights, as the data's may be known only at run time."""
        data, zero_point = self.work.inputs[0], self.work.parameters.get("zero_points", (0, 0))[0]
        block = self.output_block or channels
        *slices, height, width = data.shape[1:-1] if self.channels_last else data.shape[2:4]
        return Image(
            data.pointer, slices[0] if slices else index(channels // block), height, width, index(block), zero_point
        )

    def indices(self, *at: Expr) -> list[Expr]:
        """The output's, for a batch, a position and a channel."""
        if self.channels_last:
            return list(at)
        (batch, y, x, channel), block = at, index(self.output_block)
        indices = [batch, tirx.truncdiv(channel, block), y, x, tirx.truncmod(channel, block)]
        return indices[: len(self.work.output.shape)]

    def store_row(
        self, builder: Builder, at: Sequence[Expr], start: Expr, stop: Expr, most: int, value: Callable[[Expr], Expr]
    ) -> None:
        """Store `value(x)` for up to `most` pixels of the row `at` of an output with one channel."""
        output, epilogue = self.work.output, self.work.epilogue
        buffer = None if output is epilogue.result else builder.stack(output.dtype, most)
        outer = list(at) if self.channels_last else [at[0], index(0), at[1]]
        with epilogue.part(buffer, outer, start, stop) as part, builder.loop(start, stop) as x:
            part[x - start] = convert(value(x), output.dtype)


def spread_of(bundle: int, channels: int, filters: int) -> list[int]:
    """As `Gemm.spread`."""
    return [lane // filters * channels for lane in range(bundle * filters)] if bundle > 1 else []


def within_groups(together: int, filters: int) -> int:
    """What is left of `Axis.together` for groups of `filters`."""
    return together and math.gcd(together, filters)
