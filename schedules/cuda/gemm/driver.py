"""The template of anything that is a batch of matrix products, which chooses between two forms."""

from collections.abc import Callable

from relay_ops.schedules.cuda.gemm import direct, staged
from relay_ops.schedules.cuda.gemm.product import Gemm
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Knobs, Template, Work


def gemm_template(name: str, describe: Callable[[Work], Gemm | None]) -> Template:
    def knobs(work: Work) -> Knobs | None:
        if not (gemm := describe(work)):
            return None
        return {**direct.knobs(gemm), "split_floats": (True, False)} if direct.applies(gemm) else staged.knobs(gemm)

    def emit(builder: Builder, work: Work, config: Config) -> None:
        gemm = describe(work)
        assert gemm
        if not direct.applies(gemm):
            staged.emit(builder, gemm, config)
        elif config["split_floats"]:
            direct.emit(builder, gemm, config)
        else:
            staged.emit(builder, gemm, {knob: values[0] for knob, values in (staged.knobs(gemm) or {}).items()})

    return Template(name, knobs, emit)
