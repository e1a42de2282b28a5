"""The fast Fourier transform, with a launch for each pass over all the rows and a thread for each butterfly."""

from collections.abc import Iterator
from contextlib import contextmanager

from relay_ops.schedules.cuda.launch import each_item
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.loops.fft import Loops, Transform
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, index, product


def _emit(builder: Builder, work: Work, config: Config) -> None:
    @contextmanager
    def threads(outer: Expr, inner: Expr) -> Iterator[tuple[Expr, Expr]]:
        inner = builder.let(inner)
        with each_item(builder, outer * inner) as (gpu, item):
            yield gpu.divide(item, inner)

    transform = Transform(builder, work, Loops(threads, threads, 1))
    rows = builder.let(product(work.output.shape[:-2]))
    transform.rows(transform.space(rows), index(0), rows)


FFT = Template("fft", lambda work: {}, _emit)
