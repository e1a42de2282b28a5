"""Converters of the operators that read shapes, change them, or make a tensor of one."""

import numpy as np

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks, selections
from relay_ops.frontend.tflite import quantization
from relay_ops.frontend.tflite.node import INDICES, Node
from relay_ops.frontend.tflite.reader import enum_name
from relay_ops.ir.expr import Constant, Expr


def shape(node: Node) -> Expr:
    dtype = enum_name("TensorType", node.option("out_type")).lower()
    # Without options, out_type reads as float32.
    return node.call("shape_of", node.operand(0), dtype=node.outputs[0].dtype if dtype == "float32" else dtype)


def rank(node: Node) -> Expr:
    return Constant(np.array(node.rank(node.operand(0)), "int32"))


def reshape(node: Node) -> Expr:
    data, dims = node.operand(0), list(node.option("new_shape"))
    if node.has(1) and node.rank(node.operand(1)) == 1:  # The operand overrides the option.
        known = node.known(1)
        if known is None:
            return node.call("dyn.reshape", data, node.operand(1), allowzero=True, merges=False)
        dims = known.tolist()
    elif dims == [0]:  # how old converters wrote a scalar
        dims = []
    if min(dims, default=0) < -1:
        node.refuse(f"the new shape is {dims}; it may hold one -1 and no other negative size")
    return node.call("reshape", data, newshape=dims, allowzero=True)


def squeeze(node: Node) -> Expr:
    data, axes = node.operand(0), list(node.option("squeeze_dims"))
    return node.call("squeeze", data, axis=axes) if axes else selections.squeeze_ones(node, data)


def expand_dims(node: Node) -> Expr:
    return node.call("expand_dims", node.operand(0), axis=node.axis(1))


def broadcast_to(node: Node) -> Expr:
    return build.broadcast_to(node, node.operand(0), node.dims(1, "shape"))


def broadcast_args(node: Node) -> Expr:
    """The shape of a sum of two tensors with these shapes, which is never computed."""
    zero = Constant(np.zeros((), "int8"))
    operands = (build.broadcast_to(node, zero, node.dims(position, "each shape")) for position in range(2))
    return node.call("shape_of", node.call("add", *operands), dtype=node.tensor(0).dtype)


def fill(node: Node) -> Expr:
    return build.broadcast_to(node, build.reshape(node, node.operand(1), []), node.dims(0, "dims"))


def zeros_like(node: Node) -> Expr:
    return build.full_like(node, node.operand(0), 0)


def sequence(node: Node) -> Expr:
    """LiteRT refuses a step that leads away from the limit, where Relay gives nothing."""
    start, limit, delta = (build.reshape(node, node.operand(position), []) for position in range(3))
    rises, is_upward = node.call("less", start, limit), build.apply(node, "less", 0, delta)
    arrives = node.call("logical_or", node.call("equal", rises, is_upward), node.call("equal", start, limit))
    delta = checks.provided(node, delta, arrives, "delta is {}; it must lead from the start to the limit", delta)
    return node.call("arange", start, limit, delta, dtype=node.tensor(0).dtype)


def one_hot(node: Node) -> Expr:
    depth = node.constant(1, "depth")
    if len(depth) != 1:
        node.refuse(f"depth is {depth}; it must be one number")
    on, off = (build.reshape(node, node.operand(position), []) for position in (2, 3))
    attributes = {"depth": depth[0], "axis": node.option("axis"), "dtype": node.tensor(2).dtype}
    return node.call("one_hot", node.operand(0, INDICES), on, off, **attributes)


def tile(node: Node) -> Expr:
    data, counts = node.operand(0), node.dims(1, "multiples")
    if len(counts) != node.rank(data):
        node.refuse(f"multiples has {len(counts)} entries; it needs one for each axis of {node.type_of(data)}")
    return build.call_twin(node, "tile", data, reps=counts)


def _check_shape_of_paddings(node: Node) -> None:
    found, wanted = node.type_of(node.operand(1)), (node.rank(node.operand(0)), 2)
    if found.shape != wanted:
        node.refuse(f"paddings is {found}; its shape must be {wanted}")


def _padded(node: Node, value: Expr, mode: str) -> Expr:
    data, known = node.operand(0), node.known(1)
    if known is None:
        return node.call("dyn.nn.pad", data, checks.within(node, node.operand(1), "a padding", 0), value, pad_mode=mode)
    if (known < 0).any():
        node.refuse(f"paddings is {known.tolist()}; none may be negative")
    return node.call("nn.pad", data, value, pad_width=known.tolist(), pad_mode=mode)


def pad(node: Node) -> Expr:
    _check_shape_of_paddings(node)
    if node.has(2):
        return _padded(node, build.reshape(node, quantization.like_output(node, 2), []), "constant")
    zero = quantization.zero_of(node, node.outputs[0])
    return _padded(node, build.number(node, zero, like=node.operand(0)), "constant")


def mirror_pad(node: Node) -> Expr:
    mode = node.choice("mode", "MirrorPadMode", ("REFLECT", "SYMMETRIC"))
    _check_shape_of_paddings(node)
    # LiteRT mirrors once, where `nn.pad` would go back and forth. The fill has the check, so the data still fuses.
    lengths = build.shape_tensor(node, build.dims(node, node.operand(0)))
    room = build.apply(node, "maximum", build.apply(node, "subtract", lengths, int(mode == "REFLECT")), 0)
    widest = node.call("max", build.cast(node, node.operand(1), "int64"), axis=[1])
    excess = node.call("max", node.call("subtract", widest, room))
    fits = build.apply(node, "less_equal", excess, 0)
    zero = build.number(node, 0, like=node.operand(0))
    fill = checks.provided(node, zero, fits, "a padding is {} more than its axis can mirror", excess)
    return _padded(node, fill, mode.lower())
