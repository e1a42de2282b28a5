"""The template of anything that is a batch of matrix products, which chooses between two forms."""

from collections.abc import Callable

from relay_ops.schedules.cuda.gemm import direct, staged
from relay_ops.schedules.cuda.gemm.product import Gemm
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Knobs, Template, Work


def gemm_template(name: str, describe: Callable[[Work], Gemm | None]) -> Template:
    def knobs(work: Work) -> Knobs | None:
        if gemm := describe(work):
            return (direct if direct.applies(gemm) else staged).knobs(gemm)
        return None

    def emit(builder: Builder, work: Work, config: Config) -> None:
        gemm = describe(work)
        assert gemm
        (direct if direct.applies(gemm) else staged).emit(builder, gemm, config)

    return Template(name, knobs, emit)
