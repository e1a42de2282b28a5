"""Sums of very many terms, such as the mean of each channel of an image, which one block for each would leave slow.

The data is a batch of matrices whose columns are summed. Each block sums a segment of rows, and a second launch the
segments. Their bounds depend on the sizes and the knobs alone, so every run gives the same bits.
"""

from collections.abc import Callable

from tvm import tirx

from relay_ops.schedules.cuda.epilogue import finish_flat
from relay_ops.schedules.cuda.launch import WARP, Thread, launch, proven_narrow
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, equal, product, static

_KNOBS: Knobs = {"threads": (256, 128, 512), "terms": (32, 16, 128)}  # the terms of each thread
# Plain loops give up to a block to each sum.
_LEAST_TERMS = 2048
# Loads that are in flight together, and are added in float32, unless more is asked for, before they join the total.
_CHAIN = 8


def _sum_columns(
    builder: Builder,
    threads: int,
    source: Pointer,
    sizes: tuple[Expr, Expr, Expr],
    each: int | None,
    chained: str,
    term: Callable[[Thread, Expr, Expr], Expr],
    store: Pointer | Callable[[Thread, Expr, Expr], None],
) -> None:
    """Threads sum `each` terms, or all that there are, a few at a time as `chained`.

    Both functions are given the flat place of a sum.
    """
    outer, rows, columns = sizes
    tiles, width, height = _tiling(builder, threads, columns)
    segment = builder.let(height * each if each else rows)
    segments = builder.let(ceil_divide(rows, segment))
    with launch(builder, [outer, segments, tiles], [threads], narrow=proven_narrow(outer * rows * columns)) as gpu:
        (matrix, number, tile), (member, place) = gpu.block, gpu.divide(gpu.number, width)
        pitch, members, top = gpu.index(columns), gpu.index(height), gpu.let(number * gpu.index(segment))
        column = gpu.let(tile * gpu.index(width) + place)
        count = gpu.let(tirx.min(gpu.index(segment), gpu.index(rows) - top))
        total, works = builder.cell(constant(0, "float64")), gpu.let(tirx.all(member < members, column < pitch))
        with builder.when(works), gpu.loop(gpu.on_host(ceil_divide(segment, height * _CHAIN)), rolled=True) as turn:
            terms = builder.cell(constant(0, chained))
            with gpu.unrolled(_CHAIN) as i:
                row = gpu.let((turn * _CHAIN + i) * members + member)
                value = source[(matrix * gpu.index(rows) + top + tirx.min(row, count - 1)) * pitch + column]
                value = gpu.let(term(gpu, matrix * pitch + column, convert(value, str(terms.get().ty.dtype))))
                terms.set(terms.get() + tirx.Select(row < count, value, convert(0, str(value.ty.dtype))))
            total.set(total.get() + convert(terms.get(), "float64"))
        totals = gpu.shared("float64", threads)
        totals[gpu.number] = total.get()
        with gpu.unrolled(threads.bit_length() - 1) as step:
            half = gpu.let(convert(threads // 2, "int32") >> step)
            with builder.when(half < members):
                gpu.barrier()
                with builder.when(tirx.all(member < half, member + half < members)):
                    totals[gpu.number] = totals[gpu.number] + totals[gpu.number + half * gpu.index(width)]
        with builder.when(tirx.all(works, equal(member, 0))):
            at = gpu.let((matrix * gpu.index(segments) + number) * pitch + column)
            if isinstance(store, Pointer):
                store[at] = totals[gpu.number]
            else:
                store(gpu, at, totals[gpu.number])


def _tiling(builder: Builder, threads: int, columns: Expr) -> tuple[Expr, Expr, Expr]:
    """The number of tiles across, and the columns and rows that a block reads at once."""
    tiles = builder.let(ceil_divide(columns, WARP))
    width = builder.let(tirx.min(columns, WARP))
    return tiles, width, builder.let(tirx.truncdiv(convert(threads, "int64"), width))


def _knobs(work: Work) -> Knobs | None:
    terms = static(product(work.inputs[0].shape[axis] for axis in work.parameters["axes"]))
    return _KNOBS if terms is None or terms >= _LEAST_TERMS else None


def _emit(builder: Builder, work: Work, config: Config) -> None:
    (data, *means), options, threads = work.inputs, work.parameters, config["threads"]
    axes = options["axes"]
    outer, columns = builder.let(product(data.shape[: axes[0]])), builder.let(data.stride(axes[-1]))
    rows = builder.let(product(data.shape[axis] for axis in axes))
    chained = "float64" if any(array.dtype == "float64" for array in (work.output, *means)) else "float32"

    def term(gpu: Thread, at: Expr, value: Expr) -> Expr:
        if not means:
            return value
        distance = gpu.let(value - convert(means[0].pointer[at], str(value.ty.dtype)))
        return distance * distance

    def store(gpu: Thread, at: Expr, total: Expr) -> None:
        if options["function"] != "sum":
            total = total / convert(rows - int(options.get("unbiased", False)), "float64")
        work.epilogue.result.pointer[at] = finish_flat(gpu, work, at, total)

    for long in builder.choose((rows >= _LEAST_TERMS, True), (True, False)):
        if not long:
            work.plain()
            continue
        segments = builder.let(ceil_divide(rows, _tiling(builder, threads, columns)[2] * config["terms"]))
        parts = builder.scratch("float64", outer * segments * columns)
        _sum_columns(builder, threads, data.pointer, (outer, rows, columns), config["terms"], chained, term, parts)
        sizes = outer, segments, columns
        _sum_columns(builder, threads, parts, sizes, None, "float64", lambda gpu, at, value: value, store)


REDUCE = Template("reduce", _knobs, _emit)
