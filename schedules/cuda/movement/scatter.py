"""Scatter in time that grows with the data and the updates, and with the result of applying them in order."""

from collections.abc import Sequence

from tvm import tirx

from relay_ops.schedules.cuda.launch import Thread, each_item
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, index, product
from relay_ops.topi.tensor.scatter import JOINS, target


def _destination(gpu: Thread, work: Work, at: Sequence[Expr]) -> Expr:
    (data, indices, _), axis, count = work.inputs, work.parameters["axis"], work.parameters["count"]

    def pick(*where: Expr) -> Expr:
        return gpu.let(indices.pointer[gpu.offset(indices, where)])

    place = target(pick, at, data.shape, axis=axis, count=count)
    return gpu.offset(data, place) if place else index(0)


def _replace(builder: Builder, work: Work) -> None:
    """Each element finds the last update that names it."""
    data, _, updates = work.inputs
    last = builder.scratch("int64", data.size)
    with each_item(builder, data.size) as (_, i):
        last[i] = -1
    with each_item(builder, updates.size) as (gpu, i):
        place = last + _destination(gpu, work, gpu.unravel(i, updates.shape))
        builder.emit(tirx.call_extern("void", "raise_to", place.buffer.data, place.offset, i))
    with each_item(builder, data.size) as (gpu, i):
        update = gpu.let(last[i])
        for source in builder.choose((update >= 0, updates.pointer + update), (True, data.pointer + i)):
            work.output.pointer[i] = source[0]


def _join(builder: Builder, work: Work) -> None:
    """Updates can meet only along some of their axes, which one thread walks."""
    (data, indices, updates), axis, output = work.inputs, work.parameters["axis"], work.output.pointer
    first, stop = (0, len(indices.shape) - 1) if axis is None else (axis, axis + 1)
    walked, apart = updates.shape[first:stop], [*updates.shape[:first], *updates.shape[stop:]]
    with each_item(builder, data.size) as (_, i):
        output[i] = data.pointer[i]
    with each_item(builder, product(apart)) as (gpu, i):
        own = gpu.unravel(i, apart)
        with gpu.loop(gpu.on_host(product(walked)), rolled=True) as turn:
            at = [*own[:first], *gpu.unravel(turn, walked), *own[first:]]
            place = _destination(gpu, work, at)
            operands = output[place], updates.pointer[gpu.offset(updates, at) if at else 0]
            output[place] = JOINS[work.parameters["mode"]](*map(gpu.let, operands))


def _emit(builder: Builder, work: Work, config: Config) -> None:
    (_replace if work.parameters["mode"] == "update" else _join)(builder, work)


SCATTER = Template("scatter", lambda work: {}, _emit)
