"""The operators that move blocks of space to and from the depth or batch axis.

On the way to space, neighbouring threads read neighbouring elements of each plane, so nothing needs staging. On the
way from it they would read a block apart, so where that wastes sectors a row of space goes through shared memory.
"""

from collections.abc import Sequence
from functools import partial

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cuda.epilogue import index_widths
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.cuda.movement import copies
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, fill_value, index, product
from relay_ops.topi.nn.blocks_spec import Blocks

_SECTOR_BYTES = 32


def _run(spec: Blocks, space_shape: Sequence[Expr]) -> Expr:
    """How many elements stay together."""
    last = max([spec.stack_axis, *(axis.index for axis in spec.axes)])
    return product(space_shape[last + (last != spec.stack_axis or not spec.offsets_outer) :])


def _in_stack(work: Work, gpu: Thread, at: list[Expr]) -> copies.Source:
    spec: Blocks = work.parameters["spec"]
    source, offset = list(at), gpu.index(0)
    for axis in spec.axes:
        source[axis.index], within = gpu.divide(at[axis.index] + gpu.index(axis.before), index(axis.block))
        offset = offset * gpu.index(axis.block) + within
    own, volume = at[spec.stack_axis], gpu.index(gpu.on_host(product(axis.block for axis in spec.axes)))
    own_length = gpu.index(work.output.shape[spec.stack_axis])
    source[spec.stack_axis] = offset * own_length + own if spec.offsets_outer else own * volume + offset
    return gpu.offset(work.inputs[0], source), True


def _in_space(work: Work, gpu: Thread, at: Sequence[Expr], offsets: Sequence[Expr]) -> copies.Source:
    """`at` holds the numbers of blocks, and on the stack axis the space tensor's own index."""
    spec: Blocks = work.parameters["spec"]
    data, source, inside = work.inputs[0], list(at), []
    for axis, offset in zip(spec.axes, offsets, strict=True):
        i = source[axis.index] = gpu.let(at[axis.index] * gpu.index(axis.block) + offset - gpu.index(axis.before))
        inside += [i >= 0, i < gpu.index(data.shape[axis.index])]
    return gpu.offset(data, source), spec.covers_exactly or tirx.all(True, *inside)


def _from_stack(builder: Builder, work: Work, config: Config) -> None:
    shape, source = work.output.shape, partial(_in_stack, work)
    for narrow in index_widths(builder, work):
        copies.copy_straight(builder, work, config, shape, _run(work.parameters["spec"], shape), source, narrow=narrow)


def _to_stack(builder: Builder, work: Work, config: Config) -> None:
    spec: Blocks = work.parameters["spec"]
    data, output, stack = work.inputs[0], work.output, spec.stack_axis
    blocks, own_length = [index(axis.block) for axis in spec.axes], data.shape[stack]
    run, fill = builder.let(_run(spec, data.shape)), fill_value(spec.pad_value, data.pointer.dtype)
    volume = builder.let(product(blocks))

    def source(gpu: Thread, at: list[Expr]) -> copies.Source:
        high, low = gpu.divide(at[stack], own_length if spec.offsets_outer else volume)
        offset, own = (high, low) if spec.offsets_outer else (low, high)
        return _in_space(work, gpu, [*at[:stack], own, *at[stack + 1 :]], gpu.unravel(offset, blocks))

    def in_matrix(gpu: Thread, batch: list[Expr], row: Expr, column: Expr) -> copies.Source:
        at = [*batch[: stack + 1], *gpu.unravel(column, output.shape[stack + 1 :])]
        return _in_space(work, gpu, at, [*batch[stack + 1 :], row])

    planar = bool(spec.axes) and all(axis.index > stack for axis in spec.axes)
    scattered = planar and run * item_bytes(data.dtype) < _SECTOR_BYTES
    for narrow in index_widths(builder, work):
        for staged in builder.choose((narrow and scattered, True), (True, False)):
            if not staged:
                copies.copy_straight(builder, work, config, output.shape, run, source, fill, narrow=narrow)
                continue
            plane = output.stride(stack)
            own_stride, offset_stride = (plane, plane * own_length) if spec.offsets_outer else (plane * volume, plane)
            batch = [*((output.shape[axis], output.stride(axis)) for axis in range(stack)), (own_length, own_stride)]
            *batch, rows = batch + [(b, offset_stride * product(blocks[n + 1 :])) for n, b in enumerate(blocks)]
            matrices = copies.Matrices(batch, rows, plane, in_matrix, fill)
            copies.copy_by_tiles(builder, work, config, matrices, narrow=narrow)


FROM_STACK = Template("from_stack", lambda work: copies.KNOBS, _from_stack)
TO_STACK = Template("to_stack", lambda work: copies.KNOBS, _to_stack)
