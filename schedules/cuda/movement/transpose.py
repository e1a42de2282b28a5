"""Transposes, of any axes."""

from collections.abc import Sequence

from relay_ops.schedules.cuda.epilogue import index_widths
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.cuda.movement import copies
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, index, product, static


def _axes(work: Work) -> tuple[list[Expr], list[Expr], int]:
    """The output's axes, with those that stay together joined: extents, strides in the input, and the input's last."""
    data = work.inputs[0]
    order = [axis for axis in work.parameters["axes"] if static(data.shape[axis]) != 1]
    source = sorted(order)
    runs: list[list[int]] = []
    for axis in order:
        if runs and source.index(axis) == source.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    if not runs:
        return [index(1)], [index(1)], 0
    extents = [product(data.shape[axis] for axis in run) for run in runs]
    return extents, [data.stride(run[-1]) for run in runs], runs.index(max(runs))


def _emit(builder: Builder, work: Work, config: Config) -> None:
    extents, strides, fastest = _axes(work)
    extents, strides = list(map(builder.let, extents)), list(map(builder.let, strides))

    def source(gpu: Thread, at: Sequence[Expr]) -> copies.Source:
        return gpu.let(sum(i * gpu.index(stride) for i, stride in zip(at, strides, strict=True))), True

    def in_matrix(gpu: Thread, batch: list[Expr], row: Expr, column: Expr) -> copies.Source:
        return source(gpu, [*batch[:fastest], row, *batch[fastest:], column])

    for narrow in index_widths(builder, work):
        if fastest == len(extents) - 1:
            copies.copy_straight(builder, work, config, extents, extents[-1], source, narrow=narrow)
        else:
            batch = [(extent, product(extents[axis + 1 :])) for axis, extent in enumerate(extents[:-1])]
            rows = batch.pop(fastest)
            matrices = copies.Matrices(batch, rows, extents[-1], in_matrix)
            copies.copy_by_tiles(builder, work, config, matrices, narrow=narrow)


TRANSPOSE = Template("transpose", lambda work: copies.KNOBS, _emit)
