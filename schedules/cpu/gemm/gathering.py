"""Windows that are read where they lie, through a pointer for each pixel.

A tile's pixels may then come from several rows or images, so narrow images fill it, and no border is copied: a tap in
the padding reads a line of zeros. See Dukhan, "The Indirect Convolution Algorithm".
"""

from collections.abc import Sequence

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu.gemm.windows import Origin, Windows, each_line
from relay_ops.schedules.cpu.lines import address_of, pointer_to
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, convert, index, product

# Each takes a general register.
MOST_GATHERED = 8


class Gatherer:
    """One thread's windows under `pixels` outputs. If they have padding, the image is channels-last."""

    def __init__(self, builder: Builder, windows: Windows, pixels: int) -> None:
        self.builder, self.windows, self._pixels, image = builder, windows, pixels, windows.image
        if windows.padded:
            assert windows.joined == 1
            padding = builder.scratch(image.pointer.dtype, image.channels)
            fill, size = convert(image.zero_point, "int32"), image.channels * item_bytes(padding.dtype)
            builder.emit(tirx.call_extern("handle", "memset", padding.address(), fill, size))
            self._padding = builder.let(address_of(padding))
            # The address of each pixel under each tap, which all blocks of filters share.
            self._table = builder.scratch("int64", product(windows.all_lines) * pixels)

    def gather(self, origins: Sequence[Origin]) -> None:
        builder, windows = self.builder, self.windows
        origins = [Origin(*(builder.let(index(at)) for at in origin)) for origin in origins]
        self.in_place = [windows.in_place(builder, origin) for origin in origins]
        for line in each_line(builder, windows.all_lines) if windows.padded else ():
            addresses = self._addresses(*line)
            for pixel, (origin, window) in enumerate(zip(origins, self.in_place, strict=True)):
                inside = self._is_inside(origin, *line)
                addresses[pixel] = tirx.Select(inside, address_of(window.line(*line)), self._padding)

    def _addresses(self, block: Expr, row: Expr, tap: Expr) -> Pointer:
        _, rows, taps = self.windows.all_lines
        return self._table + ((block * rows + row) * taps + tap) * self._pixels

    def _is_inside(self, origin: Origin, block: Expr, row: Expr, tap: Expr) -> Expr:
        image, (row_step, tap_step), slices = self.windows.image, self.windows.dilation, self.windows.slices
        places = [(origin.top + row * row_step, image.height), (origin.left + tap * tap_step, image.width)]
        places += [(origin.front + block * slices[1], image.blocks)] if slices else []
        return tirx.all(*(tirx.all(at >= 0, at < size) for at, size in places))

    def lines(self, group: Expr, block: Expr, row: Expr, tap: Expr) -> list[Pointer]:
        """As `Windows.line`, for each pixel of the windows that were gathered last."""
        builder, windows = self.builder, self.windows
        if not windows.padded:
            return [windows.line(window, group, block, row, tap) for window in self.in_place]
        addresses, dtype = self._addresses(block, row, tap), windows.image.pointer.dtype
        return [pointer_to(builder, addresses[pixel], dtype) + group * windows.chunk for pixel in range(self._pixels)]
