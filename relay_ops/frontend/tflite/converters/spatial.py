"""Converters of the resizes and the block operators.

As in LiteRT, resizes and depth operators work on stored values whatever the quantisation of their result,
while the batch operators need it to be that of their input.
"""

from relay_ops.frontend.tflite.node import INDICES, Node
from relay_ops.frontend.tflite.quantization import require_same_quantization, zero_of
from relay_ops.ir.expr import Expr
from relay_ops.ir.types import Any as AnyDim


def _shaped(node: Node, position: int, name: str, shape: tuple[int, ...]) -> Expr:
    """An integer operand that must have this shape. Dims that the file leaves dynamic are checked at run time."""
    operand = node.operand(position, INDICES)
    found = node.type_of(operand)
    if found.rank != len(shape) or any(dim not in (n, AnyDim()) for dim, n in zip(found.shape, shape, strict=True)):
        node.refuse(f"{name} is {found}; for spatial rank {shape[0]} its shape must be {shape}")
    return operand if found.shape == shape else node.call("ensure_shape", operand, shape=shape)


def resize(node: Node, method: str) -> Expr:
    return node.call(
        "image.tflite_resize",
        node.operand(0),
        _shaped(node, 1, "size", (2,)),
        method=method,
        align_corners=node.option("align_corners"),
        half_pixel_centers=node.option("half_pixel_centers"),
        truncate_uint8=node.context.truncate_uint8,
    )


def depth(node: Node, operator: str) -> Expr:
    return node.call(operator, node.operand(0), block_size=node.option("block_size"), layout="NHWC")


def _batch(node: Node, operator: str, margins_name: str, **attributes: object) -> Expr:
    require_same_quantization(node, 0)
    data = node.operand(0)
    found = node.type_of(data)
    if found.rank not in (3, 4):
        node.refuse(f"the data is {found}, of rank {found.rank}; it must have rank 3 or 4")
    block = _shaped(node, 1, "block_shape", (found.rank - 2,))
    margins = _shaped(node, 2, margins_name, (found.rank - 2, 2))
    known_block, known_margins = node.known(1), node.known(2)
    if known_block is None or known_margins is None:
        return node.call(f"dyn.{operator}", data, block, margins, **attributes)
    return node.call(operator, data, block_shape=known_block, **{margins_name: known_margins}, **attributes)


def space_to_batch(node: Node) -> Expr:
    """Like Samsung ONE, it holds the result to each dim that the file does not mark as dynamic."""
    output = node.outputs[0]
    result = _batch(node, "nn.space_to_batch_nd", "paddings", pad_value=zero_of(node, output))
    if not (output.shape and node.context.keeps_shapes):
        return result
    checked = node.call("ensure_shape", result, shape=output.shape)
    return result if node.type_of(checked) == node.type_of(result) else checked


def batch_to_space(node: Node) -> Expr:
    return _batch(node, "nn.batch_to_space_nd", "crops")
