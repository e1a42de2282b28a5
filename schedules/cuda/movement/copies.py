"""Kernels that only move elements: straight where reads and writes both coalesce, and else through shared memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from relay_ops.schedules.cuda.epilogue import dividing_lanes, finish_flat, full_lanes
from relay_ops.schedules.cuda.launch import WARP, Thread, launch
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Knobs, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, convert, equal, index, static

# The offset of an element of the first input, and the condition on which it is read.
Source = tuple[Expr, Expr]

KNOBS: Knobs = {"threads": (256, 128, 512), "vectors": (2, 1, 4), "vector_bytes": (16, 8)}


def _lanes(work: Work, config: Config) -> int:
    return max(full_lanes(work.output.dtype, work.epilogue.result.dtype) * config["vector_bytes"] // 16, 1)


def copy_straight(
    builder: Builder,
    work: Work,
    config: Config,
    shape: Sequence[Expr],
    run: Expr,
    source: Callable[[Thread, list[Expr]], Source],
    fill: Expr = 0,
    *,
    narrow: bool,
) -> None:
    """Each thread writes whole vectors. The output, seen in `shape`, is made of `run`s that are whole in the input."""
    threads, vectors, lanes = config["threads"], config["vectors"], _lanes(work, config)
    size, result = builder.let(work.output.size), work.epilogue.result
    within_rows = (static(shape[-1]) or 1) % lanes == 0
    for group in dividing_lanes(builder, builder.let(run), lanes, narrow=narrow):
        with launch(builder, [ceil_divide(size, threads * vectors * lanes)], [threads], narrow=narrow) as gpu:
            end, first = gpu.index(size), gpu.let((gpu.block[0] * (threads * vectors) + gpu.number) * lanes)
            loaded = gpu.registers(work.output.dtype, vectors * lanes)
            # Threads past the end read the last elements, so that no branch stands between a thread's loads.
            with gpu.unrolled(vectors) as vector, gpu.unrolled(lanes // group) as part:
                at, step = first + vector * (threads * lanes), part * group
                if within_rows:
                    *outer, last = gpu.unravel(tirx.min(at, end - lanes), shape)
                    indices = [*outer, gpu.let(last + step)]
                else:
                    indices = gpu.unravel(tirx.min(at + step, end - group), shape)
                to, (offset, exists) = loaded + (vector * lanes + step), source(gpu, indices)
                gpu.read(to, work.inputs[0], offset, group, exists=exists, fill=fill)
            with gpu.unrolled(vectors) as vector:
                at, values = gpu.let(first + vector * (threads * lanes)), gpu.registers(result.dtype, lanes)
                with gpu.unrolled(lanes) as i:
                    values[i] = finish_flat(gpu, work, tirx.min(at + i, end - 1), loaded[vector * lanes + i])
                gpu.write(result.pointer + at, values, lanes, valid=end - at)


@dataclass(frozen=True)
class Matrices:
    """The output as a batch of matrices whose rows are consecutive there, while in the input their columns are."""

    # The extent of each axis and its stride in the output, which is a multiple of `columns`.
    batch: Sequence[tuple[Expr, Expr]]
    rows: tuple[Expr, Expr]
    columns: Expr
    # Of the element at these indices of the batch, this row and this column.
    source: Callable[[Thread, list[Expr], Expr, Expr], Source]
    fill: Expr = 0


def copy_by_tiles(builder: Builder, work: Work, config: Config, matrices: Matrices, *, narrow: bool) -> None:
    """A block reads a tile by columns and writes it by rows. A short side is taken whole, and the other grows."""
    threads, lanes, result = config["threads"], _lanes(work, config), work.epilogue.result
    loads = 4 * min(config["vectors"], 1024 // threads)
    capacity = index(threads * loads)
    rows, columns = builder.let(matrices.rows[0]), builder.let(matrices.columns)
    down = builder.let(ceil_divide(rows, tirx.max(tirx.truncdiv(capacity, columns), WARP)))
    height = builder.let(ceil_divide(rows, down))
    room = tirx.truncdiv(capacity, height)
    width = builder.let(tirx.if_then_else(room >= columns, columns, room & -16))
    grid = [*(extent for extent, _ in matrices.batch), down, ceil_divide(columns, width)]
    with launch(builder, grid, [threads], narrow=narrow) as gpu:
        *batch, top, left = gpu.block
        top, left = gpu.let(top * gpu.index(height)), gpu.let(left * gpu.index(width))
        tall = gpu.let(tirx.min(gpu.index(height), gpu.index(rows) - top))
        wide = gpu.let(tirx.min(gpu.index(width), gpu.index(columns) - left))
        # An odd pitch spreads a column over the banks.
        pitch, tile = gpu.let(gpu.index(width) | 1), gpu.shared(work.output.dtype, threads * loads * 3 // 2)
        loaded, places = gpu.registers(work.output.dtype, loads), gpu.registers("int32", loads)
        with gpu.unrolled(loads) as turn:
            column, row = gpu.divide(turn * threads + gpu.number, height)
            places[turn] = tirx.Select(column < wide, row * pitch + column, gpu.index(-1))
            at = gpu.let(top + tirx.min(row, tall - 1)), gpu.let(left + tirx.min(column, wide - 1))
            to, (offset, exists) = loaded + turn, matrices.source(gpu, batch, *at)
            gpu.read(to, work.inputs[0], offset, 1, exists=exists, fill=matrices.fill)
        with gpu.unrolled(loads) as turn, builder.when(places[turn] >= 0):
            tile[places[turn]] = loaded[turn]
        gpu.barrier()
        strides = [gpu.index(gpu.on_host(stride)) for _, stride in (*matrices.batch, matrices.rows)]
        corner = gpu.let(sum((i * stride for i, stride in zip([*batch, top], strides, strict=True)), left))
        for count in builder.choose((equal(gpu.index(columns) & (lanes - 1), 0), lanes), (True, 1)):
            across = gpu.on_host(tirx.max(tirx.truncdiv(width, index(count)), 1))
            with gpu.together(gpu.index(height) * gpu.index(across)) as item:
                row, column = gpu.divide(item, across)
                column = gpu.let(column * count)
                with builder.when(tirx.all(row < tall, column < wide)):
                    at, values = gpu.let(corner + row * strides[-1] + column), gpu.registers(result.dtype, count)
                    with gpu.unrolled(count) as i:
                        value = convert(tile[row * pitch + column + i], work.output.dtype)
                        values[i] = finish_flat(gpu, work, at + i, value)
                    gpu.move(result.pointer + at, values, count)
