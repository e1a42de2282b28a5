"""A stable merge sort of positions. In each pass every element finds its own place by a search of the other run."""

from tvm import tirx

from relay_ops.schedules.cuda.launch import each_item, leading_zeros
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, equal, index, product
from relay_ops.topi.tensor.sort import precedes


def _emit(builder: Builder, work: Work, config: Config) -> None:
    [data], axis, ascending = work.inputs, work.parameters["axis"], work.parameters["ascending"]
    outer, length, inner = map(builder.let, (product(data.shape[:axis]), data.shape[axis], data.stride(axis)))
    size = builder.let(data.size)
    # Two copies, which the passes take turns to write. Each line of the data is a row.
    orders = builder.scratch("int64", 2 * size)
    with each_item(builder, size) as (gpu, i):
        orders[i] = gpu.divide(i, length)[1]
    passes = builder.let(64 - leading_zeros(length - 1))
    with builder.loop(passes) as level, each_item(builder, size) as (gpu, i):
        before, after, at = gpu.unravel(i, [outer, inner, length])
        line, row = data.pointer + (before * length * inner + after), orders + ((level & 1) * size + i - at)

        def value(place: Expr) -> Expr:
            return gpu.let(line[row[place] * inner])

        width = gpu.let(index(1) << level)
        other, own, found = gpu.let((at >> level ^ 1) << level), value(at), builder.cell(index(0))
        with gpu.loop(level + 1, rolled=True) as halvings:
            reach = gpu.let(found.get() + (width >> halvings))
            with builder.when(tirx.all(reach <= width, other + reach <= length)):
                theirs = value(other + reach - 1)
                # Equal elements of the first run stay ahead.
                ahead = tirx.Not(precedes(own, theirs, ascending)), precedes(theirs, own, ascending)
                with builder.when(tirx.Select(equal(at & width, 0), ahead[1], ahead[0])):
                    found.set(reach)
        orders[(~level & 1) * size + i - (at & width) + found.get()] = row[at]
    with each_item(builder, work.output.size) as (gpu, i):
        before, at, after = gpu.unravel(i, [outer, work.output.shape[axis], inner])
        work.output.pointer[i] = orders[(passes & 1) * size + (before * inner + after) * length + at]


ARGSORT = Template("argsort", lambda work: {}, _emit)
