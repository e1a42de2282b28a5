"""The four operators that move blocks of space to and from the depth or batch axis."""

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, fill_value, index, product
from relay_ops.topi.nn.blocks_spec import Blocks


def stack_index(spec: Blocks, own: Expr, own_length: Expr, offsets: Sequence[Expr]) -> Expr:
    """Where on the stack axis the element at `own` with these offsets within its block lies."""
    offset = index(0)
    for axis, value in zip(spec.axes, offsets, strict=True):
        offset = offset * index(axis.block) + value
    if spec.offsets_outer:
        return offset * index(own_length) + own
    return own * product(axis.block for axis in spec.axes) + offset


def from_stack(data: te.Tensor, spec: Blocks) -> te.Tensor:
    """Depth to space, and batch to space."""

    def element(*at: Expr) -> Expr:
        source, offsets = list(map(index, at)), []
        for axis in spec.axes:
            padded = source[axis.index] + index(axis.before)
            source[axis.index] = tirx.truncdiv(padded, index(axis.block))
            offsets.append(tirx.truncmod(padded, index(axis.block)))
        source[spec.stack_axis] = stack_index(spec, source[spec.stack_axis], spec.shape[spec.stack_axis], offsets)
        return data(*source)

    return te.compute(list(map(index, spec.shape)), element, name="from_stack")


def to_stack(data: te.Tensor, spec: Blocks) -> te.Tensor:
    """Space to depth, and space to batch."""
    # An empty batch leaves nothing to compute, but must not divide by zero.
    own_length = tirx.max(index(data.shape[spec.stack_axis]), 1)
    volume = product(axis.block for axis in spec.axes)

    def element(*at: Expr) -> Expr:
        source = list(map(index, at))
        divisor = own_length if spec.offsets_outer else volume
        outer, inner = (split(source[spec.stack_axis], divisor) for split in (tirx.truncdiv, tirx.truncmod))
        offset, source[spec.stack_axis] = (outer, inner) if spec.offsets_outer else (inner, outer)
        for axis in reversed(spec.axes):
            block = index(axis.block)
            source[axis.index] = source[axis.index] * block + tirx.truncmod(offset, block) - index(axis.before)
            offset = tirx.truncdiv(offset, block)
        if spec.covers_exactly:
            return data(*source)
        inside = [tirx.all(source[a.index] >= 0, source[a.index] < data.shape[a.index]) for a in spec.axes]
        return tirx.if_then_else(tirx.all(*inside), data(*source), fill_value(spec.pad_value, str(data.dtype)))

    return te.compute(list(map(index, spec.shape)), element, name="to_stack")
