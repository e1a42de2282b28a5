"""Converters of the operators that read shapes, and select or reorder elements."""

from __future__ import annotations

from relay_ops.frontend.tflite.node import Node
from relay_ops.frontend.tflite.reader import enum_name
from relay_ops.ir.expr import Expr, Tuple, const

_OPEN_END = 2**63 - 1


def require_same_quantization(node: Node, *positions: int) -> None:
    output = node.outputs[0]
    for tensor in map(node.tensor, positions):
        if tensor.dtype in ("uint8", "int8", "int16") and tensor.quantization != output.quantization:
            node.refuse(
                f"input {tensor.name!r} has {tensor.quantization or 'no quantisation'}, but the output has "
                f"{output.quantization or 'none'}; they must be quantised alike"
            )


def shape(node: Node) -> Expr:
    dtype = enum_name("TensorType", node.option("out_type")).lower()
    # Without options, out_type reads as float32.
    return node.call("shape_of", node.operand(0), dtype=node.outputs[0].dtype if dtype == "float32" else dtype)


def reshape(node: Node) -> Expr:
    data, dims = node.operand(0), list(node.option("new_shape"))
    if node.has(1) and node.type_of(node.operand(1)).rank == 1:  # The operand overrides the option.
        known = node.known(1)
        if known is None:
            return node.call("dyn.reshape", data, node.operand(1), allowzero=True)
        dims = known.tolist()
    elif dims == [0]:  # how old converters wrote a scalar
        dims = []
    if min(dims, default=0) < -1:
        node.refuse(f"the new shape is {dims}; it may hold one -1 and no other negative size")
    return node.call("reshape", data, newshape=dims, allowzero=True)


def squeeze(node: Node) -> Expr:
    return node.call("squeeze", node.operand(0), axis=list(node.option("squeeze_dims")) or None)


def expand_dims(node: Node) -> Expr:
    axis = node.constant(1, "axis")
    return node.call("expand_dims", node.operand(0), axis=axis[0] if len(axis) == 1 else axis)


def transpose(node: Node) -> Expr:
    axes, data = node.constant(1, "perm"), node.operand(0)
    if len(axes) != node.type_of(data).rank:
        node.refuse(f"perm has {len(axes)} entries; it needs one for each axis of {node.type_of(data)}")
    return node.call("transpose", data, axes=axes)


def strided_slice(node: Node) -> Expr:
    """Entry `i` of begin, end and strides is one index of a NumPy subscript, and bit `i` of a mask says what kind."""
    data = node.operand(0)
    begins, ends, strides = (node.constant(i, name) for i, name in enumerate(("begin", "end", "strides"), start=1))
    count = len(begins)
    masks = [node.option(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
    open_begin, open_end, ellipsis, new_axis, shrink = ({i for i in range(count) if mask >> i & 1} for mask in masks)
    spanned = node.type_of(data).rank - (count - len(ellipsis | new_axis))
    if not count == len(ends) == len(strides) or len(ellipsis) > 1 or spanned < 0:
        node.refuse(f"begin {begins}, end {ends} and strides {strides} are no subscript of {node.type_of(data)}")
    axis, slices, dropped = 0, {}, []
    for i, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        if i in ellipsis:
            axis += spanned
            continue
        if i in new_axis:
            data = node.call("expand_dims", data, axis=axis)
        elif i in shrink:
            begin = 0 if i in open_begin else begin
            slices[axis] = (begin, begin + 1 or _OPEN_END, 1)
            dropped.append(axis)
        else:
            far = _OPEN_END if stride > 0 else -_OPEN_END
            slices[axis] = (-far if i in open_begin else begin, far if i in open_end else end, stride)
        axis += 1
    if slices:
        starts, stops, steps = zip(*slices.values(), strict=True)
        data = node.call("strided_slice", data, begin=starts, end=stops, strides=steps, axes=list(slices))
    return node.call("squeeze", data, axis=dropped) if dropped else data


def sized_slice(node: Node) -> Expr:
    begin, size = node.constant(1, "begin"), node.constant(2, "size")
    if len(begin) != len(size) or min(begin, default=0) < 0:
        node.refuse(f"begin is {begin} and size {size}; they must be as long, and begin must not be negative")
    result = node.call("strided_slice", node.operand(0), begin=begin, end=size, slice_mode="size")
    # A slice that runs past the end is an error in LiteRT, where `strided_slice` shortens it.
    return node.call("ensure_shape", result, shape=size)


def gather(node: Node) -> Expr:
    """Only where the indices can be checked now, since `take` clips those that LiteRT refuses."""
    data, indices, axis = node.operand(0), node.constant(1, "indices"), node.option("axis")
    result = node.call("take", data, node.operand(1), axis=axis)
    node.type_of(result)  # which checks the axis
    length = node.type_of(data).shape[axis]
    if not isinstance(length, int) or not all(0 <= index < length for index in indices):
        node.refuse(f"axis {axis} has {length} elements; its length must be fixed and every index within it")
    return result


def _parts(node: Node) -> list[Expr]:
    positions = range(len(node.inputs))
    require_same_quantization(node, *positions)
    return [node.operand(position) for position in positions]


def concatenation(node: Node) -> Expr:
    return node.call("concatenate", Tuple(_parts(node)), axis=node.option("axis"))


def pack(node: Node) -> Expr:
    axis = node.option("axis")
    if node.option("values_count") != len(node.inputs):
        node.refuse(f"values_count is {node.option('values_count')}, but it has {len(node.inputs)} inputs")
    return node.call(
        "concatenate", Tuple(node.call("expand_dims", part, axis=axis) for part in _parts(node)), axis=axis
    )


def unpack(node: Node) -> list[Expr]:
    data, axis, count = node.operand(0), node.option("axis"), node.option("num")
    found = node.type_of(data)
    if not -found.rank <= axis < found.rank or count != len(node.outputs):
        node.refuse(f"axis {axis} and num {count} do not split {found} into its {len(node.outputs)} outputs")
    data = node.call("ensure_shape", data, shape=[count if i == axis % found.rank else -1 for i in range(found.rank)])
    return [node.call("take", data, const(index), axis=axis) for index in range(count)]
