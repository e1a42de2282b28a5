"""What every order of resizing shares: rows are cut into tiles, and each thread walks its own rows of each plane.

A tile's taps, and the few rows that are kept in place of a whole intermediate image, stay in the nearest cache.
"""

from collections.abc import Sequence

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu.resize.tables import Table, fill_table
from relay_ops.schedules.loops.builder import Builder, storage_dtype, unravel
from relay_ops.schedules.template import Config, Work
from relay_ops.topi.arithmetic import Expr, add_up, broadcast, ceil_divide, convert, index, lanes_of, product, static
from relay_ops.topi.image.resize import weighted
from relay_ops.topi.image.resize_spec import Method, Resize

# The source planes that one output plane blends: the offset of each, and its weight if there are several.
Planes = Sequence[tuple[Expr, Expr | None]]

LONGEST_SOURCE = 1 << 16  # elements that a tile reads from a row, if it has the pixels to spare
_TILE_PIXELS = 32  # Long tiles are a multiple of this, and so of whole steps.
BEYOND_CACHES = 16_000_000  # bytes


class Walk:
    """A subclass says how long a tile is, and walks the rows of one plane."""

    def __init__(self, builder: Builder, work: Work, spec: Resize, config: Config) -> None:
        self.builder, self.work, self.spec, self.config = builder, work, spec, config
        self.data, self.output = work.inputs[0], work.output
        self.nearest = spec.convention.method is Method.NEAREST
        # In which pixels are weighted. Nearest moves bits, whatever they mean.
        self.dtype = storage_dtype(self.data.dtype) if self.nearest else spec.working_dtype(self.data.dtype)
        self.isa = work.isa.narrowed(config["vector_bytes"])
        self.row_axis = axis = spec.axes[-1].index
        self.plane_shape = self.output.shape[: max(axis - 1, 0)]
        self.inner = builder.let(self.output.stride(axis))
        self.width, self.height = self.output.shape[axis], self.output.shape[axis - 1] if axis else index(1)
        self.beyond_caches = self.output.size * item_bytes(self.output.dtype) > BEYOND_CACHES

    def longest_tile(self) -> Expr:
        """In pixels."""
        raise NotImplementedError

    def prepare_thread(self) -> None:
        raise NotImplementedError

    def prepare_tile(self) -> None:
        raise NotImplementedError

    def walk_plane(self, planes: Planes, top: Expr, bottom: Expr) -> None:
        raise NotImplementedError

    def emit(self) -> None:
        builder, output, width, axes = self.builder, self.output, self.width, self.spec.axes
        source_tiles = ceil_divide(self.data.stride(self.row_axis - 1), LONGEST_SOURCE)
        tiles = tirx.max(ceil_divide(width, tirx.max(self.longest_tile(), 1)), source_tiles)
        tile = builder.let(ceil_divide(width, tiles))
        rounded = tirx.min(ceil_divide(tile, _TILE_PIXELS) * _TILE_PIXELS, width)
        self.tile = builder.let(tirx.if_then_else(tile > 2 * _TILE_PIXELS, rounded, tile))
        self.tiles = builder.let(ceil_divide(width, self.tile))
        rows = builder.let(product(output.shape[: self.row_axis]))
        cost = (output.size + self.data.size) * item_bytes(self.dtype)
        with builder.parallel(self.tiles * rows, cost=cost, grain=self.config["grain"]) as (start, stop):
            self.tables = {a.index: self.table(a.index, index(0), output.shape[a.index]) for a in axes[:-1]}
            self.vertical = self.tables.get(self.row_axis - 1)
            self.prepare_thread()
            # Threads share out whole rows as far as they can: side by side, they would take each other's cache lines.
            with builder.loop(self.tiles) as number:
                first_row, last_row = (builder.let(ceil_divide(end - number, self.tiles)) for end in (start, stop))
                with builder.when(first_row < last_row):
                    self._walk_tile(builder.let(number * self.tile), first_row, last_row)

    def _walk_tile(self, left: Expr, first_row: Expr, last_row: Expr) -> None:
        builder, self.left = self.builder, left
        self.pixels = self.width if static(self.tiles) == 1 else builder.let(tirx.min(self.tile, self.width - left))
        self.across = self.table(self.row_axis, left, self.pixels)
        self.prepare_tile()
        with builder.runs(first_row, last_row, self.height) as (plane, top, bottom):
            self.outer = [builder.let(i) for i in unravel(plane, self.plane_shape)]
            self.walk_plane(self._source_planes(plane), top, bottom)

    def table(self, number: int, first: Expr, outputs: Expr) -> Table:
        axis = next(axis for axis in self.spec.axes if axis.index == number)
        return fill_table(self.builder, self.spec, axis, self.data.shape[number], first, outputs, self.dtype)

    def _source_planes(self, plane: Expr) -> Planes:
        if all(axis >= len(self.outer) for axis in self.tables):
            return [(self.builder.let(plane * self.data.stride(max(self.row_axis - 2, -1))), None)]
        planes: Planes = [(index(0), None)]
        for axis, at in enumerate(self.outer):
            table, stride = self.tables.get(axis), self.data.stride(axis)
            taps: Planes = [(at, None)]
            if table:
                taps = [(table.source(at, k), table.weight(at, k)) for k in range(int(table.count))]
            planes = [
                (offset + source * stride, times(weight, factor))
                for offset, weight in planes
                for source, factor in taps
            ]
        return [(self.builder.let(offset), None if w is None else self.builder.let(w)) for offset, w in planes]

    def row_offset(self, plane: Expr, y: Expr) -> Expr:
        return plane + y * self.data.stride(self.row_axis - 1)

    def row_indices(self, y: Expr) -> list[Expr]:
        """Of output row `y` of the current plane."""
        return [*self.outer, y] if self.row_axis else []

    def blend(self, vectors: Sequence[Expr], weights: Sequence[Expr | None]) -> Expr:
        terms = []
        for vector, weight in zip(vectors, weights, strict=True):
            pixels = convert(vector, self.dtype)
            terms.append(pixels if weight is None else weighted(self.spec, pixels, broadcast(weight, lanes_of(pixels))))
        return self.builder.let(add_up(terms))

    def elements_ahead(self, rows: int) -> Expr:
        """How far past a store to ask for the output, while `rows` are written together."""
        ahead, length = index(self.config["prefetch"] // item_bytes(self.output.dtype)), self.width * self.inner
        # What a tile writes next lies below it. So it does for several short rows.
        goes_down = tirx.any(self.tiles > 1, length < 4 * ahead) if rows > 1 else self.tiles > 1
        return self.builder.let(tirx.Select(goes_down, tirx.max(rows * length, ahead), ahead))


def times(a: Expr | None, b: Expr | None) -> Expr | None:
    return b if a is None else a if b is None else a * b
