"""Standardising rows in one launch. A team of threads adds up a row's statistics, then reads it again from cache."""

import operator

from tvm import tirx

from relay_ops.schedules.cuda.epilogue import finish_flat, index_widths
from relay_ops.schedules.cuda.launch import WARP, launch
from relay_ops.schedules.cuda.reduce.teams import across_team
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import ceil_divide, constant, convert, product
from relay_ops.topi.nn.standardize import inverse_deviation, moments

_LONG_ROW = 2048


def _rows(builder: Builder, work: Work, threads: int, team: int, *, narrow: bool) -> None:
    [data], given, zero = work.inputs, work.parameters, constant(0, "float64")
    rows, length = builder.let(product(data.shape[: given["axis"]])), builder.let(product(data.shape[given["axis"] :]))
    with launch(builder, [ceil_divide(rows, threads // team)], [threads // team, team], narrow=narrow) as gpu:
        number, member = gpu.let(gpu.block[0] * (threads // team) + gpu.thread[0]), gpu.thread[1]
        first = gpu.let(tirx.min(number, gpu.index(rows) - 1) * gpu.index(length))
        turns = gpu.divide(gpu.index(length) - member + (team - 1), team)[0]
        origin = gpu.let(convert(data.pointer[first], "float64")) if given["centred"] else zero
        total, squares = builder.cell(zero), builder.cell(zero)
        with gpu.loop(turns) as turn:
            distance = gpu.let(convert(data.pointer[first + member + turn * team], "float64") - origin)
            total.set(total.get() + distance)
            squares.set(distance * distance + squares.get())
        shift = across_team(gpu, total.get(), operator.add, team) if given["centred"] else zero
        mean, variance = moments(origin, shift, across_team(gpu, squares.get(), operator.add, team), [length])
        mean, inverse = gpu.let(mean), gpu.let(inverse_deviation(variance, given["epsilon"]))
        with builder.when(number < gpu.index(rows)), gpu.loop(turns) as turn:
            at = gpu.let(first + member + turn * team)
            work.epilogue.result.pointer[at] = finish_flat(gpu, work, at, (data.pointer[at] - mean) * inverse)


def _emit(builder: Builder, work: Work, config: Config) -> None:
    length, threads = product(work.output.shape[work.parameters["axis"] :]), config["threads"]
    for narrow in index_widths(builder, work):
        for team in builder.choose((length >= _LONG_ROW, threads), (True, WARP)):
            _rows(builder, work, threads, team, narrow=narrow)


STANDARDIZE = Template("standardize", lambda work: {"threads": (256, 128, 512)}, _emit)
