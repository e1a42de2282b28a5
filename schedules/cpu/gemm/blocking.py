"""The blocks in which a product meets the second cache.

A *band* is the tiles of pixels that go through all the passes together, and a *pass* the panels of filters that stay in
the cache while the band's tiles go by. Threads share out the bands, or else their passes.
"""

from dataclasses import dataclass

from tvm import tirx

from relay_ops.schedules.cpu.gemm.microkernel import Tile
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config
from relay_ops.topi.arithmetic import Expr, ceil_divide, index, static

# The values of a knob. A number is the kilobytes of a band's data.
BANDS = ("by_threads", "whole", 64, 256, "own_pixels")
# The least tiles for which a thread takes all the weights.
_LEAST_BAND = 8


@dataclass(frozen=True)
class Sizes:
    """Of a whole product."""

    pixels: Expr
    tiles: Expr
    panels: Expr
    panel_bytes: Expr
    # From one pixel's data to the next.
    pixel_bytes: Expr
    # Whether the weights are taken to come from memory.
    is_streamed: bool


class Blocking:
    def __init__(self, builder: Builder, tile: Tile, sizes: Sizes, config: Config) -> None:
        let = builder.let
        fitting = tirx.truncdiv(index(config["cache"] * 1024), tirx.max(sizes.panel_bytes, 1))
        if sizes.is_streamed:
            # The first pass waits for its weights. So a pass takes no more of them than it reads of the data.
            fitting = tirx.min(fitting, ceil_divide(sizes.pixels, tile.filters))
        passes = let(ceil_divide(sizes.panels, tirx.max(fitting, 1)))
        # The panels of a pass.
        self.held = let(ceil_divide(sizes.panels, passes))
        self.passes = let(ceil_divide(sizes.panels, self.held))
        is_single = static(self.passes) == 1 or static(sizes.tiles) == 1
        self.bands = let(index(1) if is_single else _bands(builder, tile, sizes, config["band"]))
        self.band_tiles = let(ceil_divide(sizes.tiles, self.bands))


def _bands(builder: Builder, tile: Tile, sizes: Sizes, knob: str | int) -> Expr:
    if knob == "whole":
        return index(1)
    if knob == "own_pixels":
        return tirx.max(tirx.min(builder.threads, sizes.tiles), 1)
    # Given enough pixels, each thread has bands of its own. It then reads what it wrote in the layer before, which is
    # still in its own cache.
    threads = tirx.Select(sizes.tiles >= _LEAST_BAND * builder.threads, builder.threads, index(1))
    if isinstance(knob, str):
        return threads
    most_tiles = tirx.max(tirx.truncdiv(index(knob * 1024), tirx.max(sizes.pixel_bytes * tile.pixels, 1)), _LEAST_BAND)
    return ceil_divide(sizes.tiles, most_tiles * threads) * threads
