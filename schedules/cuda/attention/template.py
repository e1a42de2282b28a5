"""The attention template, which chooses between two forms."""

from relay_ops.schedules.cuda.attention import one_pass, two_passes
from relay_ops.schedules.loops.attention import Attention
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import static


def _knobs(work: Work) -> Knobs:
    """`rows` are the queries of a warp that makes two passes."""
    known = static(work.parameters["shape"][-2])
    return {"rows": (1, 2, 4) if known and known <= 4 else (4, 8, 2), "warps": (4, 2)}


def _emit(builder: Builder, work: Work, config: Config) -> None:
    call = Attention(builder, work)
    is_quick = builder.let(one_pass.applies(work))
    with builder.when(is_quick):
        if static(is_quick) != 0:
            one_pass.emit(builder, call, config)
    two_passes.emit(builder, call, config, only_mends=is_quick)


ATTENTION = Template("attention", _knobs, _emit)
