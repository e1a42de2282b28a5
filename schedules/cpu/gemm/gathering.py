"""Windows that are read where they lie, through a pointer for each pixel.

A tile's pixels may then come from several rows or images, so narrow images fill it, and no border is copied: a tap in
the padding reads a line of zeros. See Dukhan, "The Indirect Convolution Algorithm".
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu.gemm.windows import Origin, Window, Windows
from relay_ops.schedules.loops.builder import Builder, Pointer, pointer_type
from relay_ops.topi.arithmetic import Expr, convert, index

# Each takes a general register.
MOST_GATHERED = 8


class Gatherer:
    """One thread's. If the windows have padding, the taps of a row must not be joined."""

    def __init__(self, builder: Builder, windows: Windows) -> None:
        self.builder, self.windows, self.padding = builder, windows, None
        if windows.padded:
            dtype = windows.image.pointer.dtype
            self.padding = builder.scratch(dtype, windows.run)
            fill, size = convert(windows.image.zero_point, "int32"), windows.run * item_bytes(dtype)
            builder.emit(tirx.call_extern("handle", "memset", self.padding.address(), fill, size))

    def gather(self, origins: Sequence[Origin]) -> "Gathered":
        origins = [Origin(*(self.builder.let(index(at)) for at in origin)) for origin in origins]
        return Gathered(self, origins, [self.windows.in_place(self.builder, origin) for origin in origins])


@dataclass(frozen=True)
class Gathered:
    """The windows of a tile's pixels."""

    gatherer: Gatherer
    origins: Sequence[Origin]
    windows: Sequence[Window]

    def lines(self, group: Expr, block: Expr, row: Expr, tap: Expr) -> list[Pointer]:
        """As `Windows.line`, for each pixel."""
        builder, windows, padding = self.gatherer.builder, self.gatherer.windows, self.gatherer.padding
        lines = [windows.line(window, group, block, row, tap) for window in self.windows]
        if padding is None:
            return lines
        image, (row_step, tap_step), found = windows.image, windows.dilation, []
        for origin, line in zip(self.origins, lines, strict=True):
            places = [(origin.top + row * row_step, image.height), (origin.left + tap * tap_step, image.width)]
            places += [(origin.front + block * windows.slices[1], image.blocks)] if windows.slices else []
            inside = tirx.all(*(convert(at, "uint64") < convert(size, "uint64") for at, size in places))
            address = tirx.Select(inside, *(tirx.reinterpret("int64", each.address()) for each in (line, padding)))
            found.append(builder.pointer(tirx.reinterpret(pointer_type(line.dtype), address), line.dtype))
        return found
