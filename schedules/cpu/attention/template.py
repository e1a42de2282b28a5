"""Threads share the tiles of queries of all heads. Queries go through `tiles` in vectors, or through `rows` alone."""

from tvm import tirx

from relay_ops.schedules.cpu.attention.rows import Rows
from relay_ops.schedules.cpu.attention.tiles import Tiles
from relay_ops.schedules.loops.attention import Attention
from relay_ops.schedules.loops.builder import GRAINS, Builder
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import ceil_divide, index, static

# The keys that a step of a product takes, and the vectors of queries. The first that fits the registers is the default.
_TILES = ((4, 4), (8, 3), (4, 3), (4, 2))
# Vectors of 16 bytes take a shuffle for each broadcast, and a register for each product.
_NARROW_TILES = ((2, 4), (4, 2))


def _knobs(work: Work) -> Knobs:
    shapes = _TILES if work.isa.vector_bytes > 16 else _NARROW_TILES
    fitting = [(rows, vectors) for rows, vectors in shapes if (rows + 1) * vectors < work.isa.registers]
    known = static(index(work.parameters["depth"]) + index(work.parameters["shape"][-1]))
    # Their queries and sums should stay in the second cache.
    tiles = (16, 2, 6) if known is not None and known <= 128 else (6, 2, 16)
    # Then the keys in a block, and the tiles that share each copy of a block.
    return {"tile": fitting, "keys": (64, 32, 128), "tiles": tiles, "grain": GRAINS}


def _emit(builder: Builder, work: Work, config: Config) -> None:
    call, lanes, let = Attention(builder, work), work.isa.lanes("float32"), builder.let
    tile = config["tile"][1] * lanes
    # A vector costs as much as a quarter of its queries do alone.
    in_vectors = let(
        tirx.min(tirx.truncdiv(call.queries + (lanes - 1 - lanes // 4), index(lanes)) * lanes, call.queries)
    )
    group = let(tirx.min(ceil_divide(call.queries, tile), config["tiles"]) * tile)
    cost = call.heads * call.keys * (call.depth + call.width + 16) * (ceil_divide(call.queries, 4) + 4)
    per_head = let(ceil_divide(call.queries, tile))
    with builder.parallel(call.heads * per_head, cost=cost, grain=config["grain"]) as (start, stop):
        rows = Rows(builder, call, lanes)
        tiles = None if static(in_vectors) == 0 else Tiles(builder, call, lanes, config, group)
        with builder.runs(start, stop, per_head) as (number, first_tile, last_tile):
            head, end = call.head(number), let(tirx.min(last_tile * tile, call.queries))
            with builder.loop(ceil_divide((last_tile - first_tile) * tile, group)) as turn:
                first = let(first_tile * tile + turn * group)
                count = let(tirx.min(end - first, group))
                tiled = let(tirx.min(in_vectors - first, count))
                if tiles:
                    with builder.when(tiled > 0):
                        tiles.attend(head, first, tiled)
                with builder.loop(count) as row:
                    is_left = tirx.if_then_else(row < tiled, tiles.is_in_doubt(row), True) if tiles else True
                    with builder.when(is_left):
                        rows.attend(head, let(first + row))


ATTENTION = Template("attention", _knobs, _emit)
