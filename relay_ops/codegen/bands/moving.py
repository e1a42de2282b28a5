"""Finding a part of a tensor in memory, and copying it between rings, staging and whole tensors."""

from __future__ import annotations

from typing import NamedTuple

from tvm import tirx

from relay_ops.codegen.bands.records import Argument, DLTensor, Operand, Region, View
from relay_ops.codegen.bands.routines import Code, Words, quotient, routine, select
from relay_ops.plan.bands.pieces import COLUMNS, IMAGES, ROWS, WAYS
from relay_ops.schedules.cuda.builder import VECTOR_BYTES
from relay_ops.schedules.cuda.launch import each_item
from relay_ops.schedules.loops.builder import pointer_type, unravel
from relay_ops.topi.arithmetic import Expr, constant, equal, index

_CPU, _CUDA = 1, 2
# Of a DLTensor: rank 1, then unsigned, 8 bits and one lane.
_VECTOR_OF_BYTES = 1 | 1 << 32 | 8 << 40 | 1 << 48


class Place(NamedTuple):
    """Where a region starts in a view, and the bytes between its planes and between their lines."""

    address: Expr
    plane: Expr
    line: Expr


def place_of(code: Code, operand: Operand, region: Region, view: View) -> Place:
    let, inner = code.builder.let, operand.inner
    line = let(view.extent[COLUMNS] * inner)
    row = let(line * operand.middle)
    plane = let(row * view.extent[ROWS])
    image, top, left = (region.start[way] - view.origin[way] for way in WAYS)
    return Place(let(view.address + image * operand.outer * plane + top * row + left * inner), plane, line)


def row_bytes(operand: Operand, region: Region) -> Expr:
    """Of one row in all planes."""
    return region.length(IMAGES) * operand.outer * operand.middle * region.length(COLUMNS) * operand.inner


def can_lie_in(code: Code, operand: Operand, view: View, place: Place) -> Expr:
    """Whether a kernel can take the operand's span where it is. A dry run gives the same, or else no."""
    span = operand.span
    is_one_plane = span.length(IMAGES) * operand.outer <= 1
    has_all_rows = equal(span.length(ROWS), view.extent[ROWS])
    is_contiguous = tirx.all(equal(span.length(COLUMNS), view.extent[COLUMNS]), tirx.any(is_one_plane, has_all_rows))
    if not code.gpu:
        return is_contiguous
    is_first = tirx.all(has_all_rows, equal(place.address, view.address))
    return tirx.all(is_contiguous, tirx.any(is_first, equal((place.line * operand.middle) & (VECTOR_BYTES - 1), 0)))


@routine
def copy(code: Code, operand: Operand, region: Region, target: View, source: View) -> None:
    """The two may be one ring, but the bytes that are read and written do not overlap."""
    builder, (to, of) = code.builder, (place_of(code, operand, region, view) for view in (target, source))
    planes, lines = builder.let(region.length(IMAGES) * operand.outer), region.length(ROWS) * operand.middle
    run = builder.let(region.length(COLUMNS) * operand.inner)
    is_one_run = builder.let(tirx.all(equal(run, to.line), equal(run, of.line), lines > 0))
    run, lines = builder.let(select(is_one_run, run * lines, run)), builder.let(select(is_one_run, 1, lines))
    if code.launches:
        with builder.when(tirx.all(planes > 0, lines > 0, run > 0)):
            _copy_on_gpu(code, to, of, planes, lines, run)
        return
    with builder.loop(planes) as plane, builder.loop(lines) as line:
        code.move(to.address + plane * to.plane + line * to.line, of.address + plane * of.plane + line * of.line, run)


def _copy_on_gpu(code: Code, to: Place, of: Place, planes: Expr, lines: Expr, run: Expr) -> None:
    builder = code.builder
    is_in_words = equal((to.address | to.plane | to.line | of.address | of.plane | of.line | run) & 3, 0)
    for size in builder.choose((is_in_words, 4), (True, 1)):
        dtype, count = f"uint{8 * size}", builder.let(quotient(run, size))
        ends = [builder.pointer(tirx.reinterpret(pointer_type(dtype), end.address), dtype) for end in (to, of)]
        steps = [[builder.let(quotient(step, size)) for step in (end.plane, end.line)] for end in (to, of)]
        with each_item(builder, planes * lines * count) as (_, item):
            plane, line, at = map(builder.let, unravel(item, [planes, lines, count]))
            target, source = (plane * plane_step + line * line_step + at for plane_step, line_step in steps)
            ends[0][target] = ends[1][source]


def transfer(code: Code, host: Expr, workspace: Expr, size: Expr, *, to_host: bool) -> None:
    """Between the host's memory and the kernels', which on a CPU is the same."""
    ends = [(host, _CPU), (workspace, _CUDA)][:: 1 if to_host else -1]
    if not code.launches:
        code.move(ends[0][0], ends[1][0], size)
        return
    memory = code.builder.stack("int64", 2 * DLTensor.SIZE + 1)
    memory[2 * DLTensor.SIZE] = size
    arguments = []
    for number, (address, device) in enumerate(ends):
        tensor = DLTensor(Words(memory), number * DLTensor.SIZE)
        tensor.data, tensor.device = address, code.head.device if device == _CUDA else device
        tensor.rank_and_dtype, tensor.strides, tensor.byte_offset = _VECTOR_OF_BYTES, 0, 0
        tensor.shape = tirx.reinterpret("int64", memory.address(2 * DLTensor.SIZE))
        arguments.append((Argument.TENSOR, tirx.reinterpret("int64", memory.address(tensor.at))))
    packed = code.packed(arguments), constant(2, "int32"), code.packed([(0, 0)])
    code.check(tirx.call_extern("int32", "__tvm_ffi_cuda_copy", index(0), *packed))
