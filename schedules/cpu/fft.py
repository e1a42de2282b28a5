"""The fast Fourier transform, with a row in each lane and a thread for each share of the rows."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.loops.fft import Loops, Transform
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, clamp, index, product

# Long rows go fewer at a time, to stay in the cache. Their later passes fill the lanes even so.
_SPACE_BYTES = 2**20
# Rows are interleaved this many elements at a time, so that each cache line is filled before it is evicted.
_TILE = 64


def _emit(builder: Builder, work: Work, config: Config) -> None:
    (data,), lanes = work.inputs, work.isa.lanes(work.output.dtype)

    @contextmanager
    def elements(outer: Expr, inner: Expr) -> Iterator[tuple[Expr, Expr]]:
        with builder.loop(ceil_divide(inner, _TILE)) as tile, rolled(builder, 0, outer) as i:
            with rolled(builder, tile * _TILE, tirx.min(inner, (tile + 1) * _TILE)) as j:
                yield i, j

    @contextmanager
    def vectors(outer: Expr, inner: Expr) -> Iterator[tuple[Expr, Expr]]:
        last = builder.let(tirx.max(inner - lanes, 0))
        with rolled(builder, 0, outer) as i, rolled(builder, 0, ceil_divide(inner, lanes)) as number:
            yield i, builder.let(tirx.min(number * lanes, last))

    transform, rows = Transform(builder, work, Loops(elements, vectors, lanes)), builder.let(product(data.shape[:-2]))
    fitting = tirx.truncdiv(index(_SPACE_BYTES // (4 * item_bytes(data.dtype))), transform.size)
    width = builder.let(clamp(fitting, 1, tirx.min(rows, lanes)))
    with builder.parallel(ceil_divide(rows, width), cost=rows * transform.size * 32) as (start, stop):
        space = transform.space(width)
        with builder.loop(start, stop) as number:
            first = builder.let(number * width)
            transform.rows(space, first, builder.let(tirx.min(width, rows - first)))


FFT = Template("fft", lambda work: {}, _emit)
