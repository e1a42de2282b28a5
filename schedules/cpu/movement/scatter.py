"""Scatter: a copy of the data, and then each update in its turn."""

from contextlib import ExitStack

from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, index
from relay_ops.topi.tensor.scatter import JOINS, target


def _emit(builder: Builder, work: Work, config: Config) -> None:
    (data, indices, updates), output, options = work.inputs, work.output, work.parameters

    def pick(*where: Expr) -> Expr:
        return builder.let(indices.pointer[indices.offset(where)])

    with builder.parallel(data.size, cost=data.size * 8) as (start, stop), builder.loop(start, stop) as i:
        output.pointer[i] = data.pointer[i]
    # On one thread, as any two updates may meet.
    with ExitStack() as loops:
        at = [loops.enter_context(builder.loop(extent)) for extent in updates.shape]
        place = target(pick, at, data.shape, axis=options["axis"], count=options["count"])
        offset = builder.let(output.offset(list(map(builder.let, place))) if place else index(0))
        operands = [output.pointer[offset], updates.pointer[updates.offset(at) if at else 0]]
        output.pointer[offset] = JOINS[options["mode"]](*map(builder.let, operands))


SCATTER = Template("scatter", lambda work: {}, _emit)
