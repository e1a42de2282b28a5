"""A merge sort of each row. A merged run keeps only the elements that are asked for, so top-k takes n log k steps."""

from tvm import tirx

from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, index, product
from relay_ops.topi.tensor.sort import precedes

# A row's keys and their positions.
Row = tuple[Pointer, Pointer]
_MAX_PASSES = 41


def _merge(
    builder: Builder, source: Row, merged: Row, first: Expr, width: Expr, length: Expr, kept: Expr, ascending: bool
) -> None:
    """The two runs of `width` from `first` on."""
    middle = builder.let(tirx.min(first + width, length))
    end = builder.let(tirx.min(middle + width, length))
    left, right = builder.cell(first), builder.cell(middle)
    with builder.loop(first, tirx.min(first + kept, end)) as place:
        i, j = left.get(), right.get()
        # A run that is used up is read at a place that holds some key, and the answer is ignored.
        a, b = (builder.let(source[0][tirx.Select(at < stop, at, first)]) for at, stop in ((i, middle), (j, end)))
        from_right = tirx.any(i >= middle, tirx.all(j < end, precedes(b, a, ascending)))
        step = builder.let(tirx.Select(from_right, index(1), index(0)))
        taken = builder.let(i + step * (j - i))
        for old, new in zip(source, merged, strict=True):
            new[place] = old[taken]
        left.set(i + 1 - step)
        right.set(j + step)


def _emit(builder: Builder, work: Work, config: Config) -> None:
    (data,), output, axis = work.inputs, work.output, work.parameters["axis"]
    length, kept, inner = data.shape[axis], output.shape[axis], builder.let(data.stride(axis))
    with builder.parallel(product(data.shape[:axis]) * inner, cost=data.size * 64) as (start, stop):
        keys, positions = (builder.scratch(dtype, 2 * length) for dtype in (data.dtype, "int64"))
        passes = builder.cell(index(0))
        with builder.loop(_MAX_PASSES) as bit:
            passes.set(passes.get() + tirx.Select((index(1) << bit) < length, index(1), index(0)))

        def half(number: Expr) -> Row:
            offset = tirx.truncmod(number, index(2)) * length
            return keys + offset, positions + offset

        with builder.loop(start, stop) as row:
            outer, column = (builder.let(f(row, tirx.max(inner, 1))) for f in (tirx.truncdiv, tirx.truncmod))
            with builder.loop(length) as i:
                keys[i], positions[i] = data.pointer[(outer * length + i) * inner + column], i
            with builder.loop(passes.get()) as number:
                width, halves = builder.let(index(1) << number), (half(number), half(number + 1))
                with builder.loop(ceil_divide(length, 2 * width)) as pair:
                    first = builder.let(pair * 2 * width)
                    _merge(builder, *halves, first, width, length, kept, work.parameters["ascending"])
            _, order = half(passes.get())
            with builder.loop(kept) as i:
                output.pointer[(outer * kept + i) * inner + column] = order[i]


ARGSORT = Template("argsort", lambda work: {}, _emit)
