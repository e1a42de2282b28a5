"""Transposes that come down to swapping two runs of axes, as between planar and channels-last data."""

from collections.abc import Sequence

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.loops.builder import GRAINS, Builder, Pointer
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, index, product, static

# A side this short is taken whole, so that the tile is one run of memory there.
_WHOLE_SIDES = (1, 2, 3, 4)
_TILE = 8


def _sides(work: Work) -> tuple[Expr, Expr, Expr] | None:
    """The data as a batch of matrices, each of which is transposed: their number, rows and columns."""
    shape = work.inputs[0].shape
    order = [axis for axis in work.parameters["axes"] if static(shape[axis]) != 1]
    source = sorted(order)
    kept = next((place for place, axis in enumerate(order) if axis != source[place]), None)
    if kept is None:
        return None
    cut = source.index(order[kept])
    if order[kept:] != source[cut:] + source[kept:cut]:
        return None
    batch, rows, columns = (product(shape[a] for a in run) for run in (source[:kept], source[kept:cut], source[cut:]))
    return batch, rows, columns


def _knobs(work: Work) -> Knobs | None:
    if _sides(work) is None or not work.epilogue.is_empty:
        return None
    return {"band": (64, 16, 256), "grain": GRAINS}  # a band is a thread's step along the longer side


def _move_tile(source: Pointer, destination: Pointer, sides: Sequence[Expr], height: int, width: int) -> None:
    rows, columns = sides
    if static(columns) == width:
        loaded = [source.load(0, height * width)]
    else:
        loaded = [source.load(row * columns, width) for row in range(height)]
    loaded = list(map(source.builder.bind, loaded))
    picks = [[row * width + column for row in range(height)] for column in range(width)]
    if static(rows) == height:
        picks = [[lane for lanes in picks for lane in lanes]]
    for column, lanes in enumerate(picks):
        destination.store(column * rows, tirx.Shuffle(loaded, lanes))


def _emit(builder: Builder, work: Work, config: Config) -> None:
    batch, rows, columns = map(builder.let, _sides(work) or ())
    long_side = 64 // max(item_bytes(work.output.dtype), 2)
    # Squares keep both the rows read and those written in cache. Beside a short side there is room for more.
    band = max(config["band"], long_side)
    if static(rows) in _WHOLE_SIDES:
        height, width, band = int(rows), long_side, 16 * band
    elif static(columns) in _WHOLE_SIDES:
        height, width, band = long_side, int(columns), 16 * band
    else:
        height = width = _TILE
    down, across = (builder.let(ceil_divide(side, band)) for side in (rows, columns))
    cost = work.output.size * 2 * item_bytes(work.output.dtype)
    with builder.parallel(batch * down * across, cost=cost, grain=config["grain"]) as (start, stop):
        with builder.runs(start, stop, across) as (run, first, last), builder.loop(first, last) as number:
            matrix, top = builder.let(tirx.truncdiv(run, down)), builder.let(tirx.truncmod(run, down) * band)
            left = builder.let(number * band)
            source = work.inputs[0].pointer + ((matrix * rows + top) * columns + left)
            destination = work.output.pointer + ((matrix * columns + left) * rows + top)
            tall, wide = builder.let(tirx.min(rows - top, band)), builder.let(tirx.min(columns - left, band))
            for tiled in builder.choose((tirx.all(tall >= height, wide >= width), True), (True, False)):
                if not tiled:
                    with builder.loop(wide) as x, builder.loop(tall) as y:
                        destination[x * rows + y] = source[y * columns + x]
                    continue
                # The last tile of each side overlaps the one before it.
                with builder.loop(ceil_divide(wide, width)) as j, builder.loop(ceil_divide(tall, height)) as i:
                    y = builder.let(tirx.min(i * height, tall - height))
                    x = builder.let(tirx.min(j * width, wide - index(width)))
                    _move_tile(source + (y * columns + x), destination + (x * rows + y), (rows, columns), height, width)


TRANSPOSE = Template("transpose", _knobs, _emit)
