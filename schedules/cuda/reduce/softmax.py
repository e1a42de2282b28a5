"""Softmax in one launch. A team of threads takes each row, and reads it again from cache for each of three passes."""

import math
import operator

from tvm import tirx

from relay_ops.schedules.cuda.epilogue import finish_flat, index_widths
from relay_ops.schedules.cuda.launch import WARP, launch
from relay_ops.schedules.cuda.reduce.teams import across_team
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi import transcendental
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, product, static

_KNOBS: Knobs = {"threads": (256, 128, 512), "terms": (4, 2, 16)}  # the terms of each thread, while a warp suffices
_LONG_ROW = 2048


def _knobs(work: Work) -> Knobs | None:
    return None if work.output.dtype == "float64" else _KNOBS


def _rows(builder: Builder, work: Work, threads: int, team: int, *, narrow: bool) -> None:
    data, axis, log = work.inputs[0], work.parameters["axis"], work.parameters["log"]
    inner = builder.let(data.stride(axis))
    rows = builder.let(product(data.shape[:axis]) * inner)
    with launch(builder, [ceil_divide(rows, threads // team)], [threads // team, team], narrow=narrow) as gpu:
        number, member = gpu.let(gpu.block[0] * (threads // team) + gpu.thread[0]), gpu.thread[1]
        outer, column = gpu.divide(tirx.min(number, gpu.index(rows) - 1), inner)
        length, step = gpu.index(data.shape[axis]), gpu.index(inner) * team
        first = gpu.let((outer * length + member) * gpu.index(inner) + column)
        turns = gpu.divide(length - member + (team - 1), team)[0]

        def term(turn: Expr) -> Expr:
            return gpu.let(convert(data.pointer[first + turn * step], "float32"))

        peak, total, peaks = (builder.cell(constant(value, "float32")) for value in (-math.inf, 0, 0))
        with gpu.loop(turns) as turn:
            peak.set(tirx.max(peak.get(), term(turn)))
        greatest = across_team(gpu, peak.get(), tirx.max, team)
        with gpu.loop(turns) as turn:
            power = gpu.let(transcendental.exp(gpu.let(term(turn) - greatest)))
            if log:  # The 1s are counted apart, as in the definition.
                peaks.set(peaks.get() + (one := gpu.let(tirx.floor(power))))
                power -= one
            total.set(total.get() + power)
        whole = across_team(gpu, total.get(), operator.add, team)
        if log:
            whole = gpu.let(whole + (across_team(gpu, peaks.get(), operator.add, team) - constant(1, "float32")))
        norm = gpu.let(transcendental.log1p(whole) if log else constant(1, "float32") / whole)
        with builder.when(number < gpu.index(rows)), gpu.loop(turns) as turn:
            at, shifted = gpu.let(first + turn * step), gpu.let(term(turn) - greatest)
            value = shifted - norm if log else transcendental.exp(shifted) * norm
            work.epilogue.result.pointer[at] = finish_flat(gpu, work, at, value)


def _emit(builder: Builder, work: Work, config: Config) -> None:
    data, axis, threads = work.inputs[0], work.parameters["axis"], config["threads"]
    length = data.shape[axis]
    wanted = -(-(static(length) or _LONG_ROW) // config["terms"])
    # Along another axis than the last, neighbouring threads take neighbouring rows, if there are enough of those.
    alone = tirx.all(data.stride(axis) >= WARP // 4, tirx.any(length < _LONG_ROW, data.stride(axis) >= _LONG_ROW))
    teams = [(alone, 1), (length >= _LONG_ROW, threads), (True, min(1 << (wanted - 1).bit_length(), WARP))]
    for narrow in index_widths(builder, work):
        for team in builder.choose(*teams):
            _rows(builder, work, threads, team, narrow=narrow)


SOFTMAX = Template("softmax", _knobs, _emit)
