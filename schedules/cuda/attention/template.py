"""The attention template, which chooses between two forms."""

from tvm import tirx

from relay_ops.schedules.cuda.attention import one_pass, two_passes
from relay_ops.schedules.loops.attention import Attention
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import static


def _knobs(work: Work) -> Knobs:
    """`rows` are the queries of a warp that makes two passes."""
    known = static(work.parameters["shape"][-2])
    found = {"rows": (1, 2, 4) if known and known <= 4 else (4, 8, 2), "warps": (4, 2)}
    return found if static(one_pass.applies(work)) == 0 else {**found, "split_floats": (False, True)}


def _emit(builder: Builder, work: Work, config: Config) -> None:
    call, is_done = Attention(builder, work), tirx.const(False, "bool")
    if config.get("split_floats"):
        with builder.when(is_done := builder.let(one_pass.applies(work))):
            one_pass.emit(builder, call, config)
    two_passes.emit(builder, call, config, only_mends=is_done)


ATTENTION = Template("attention", _knobs, _emit)
