"""Darknet's rearrangement of pixels into channels."""

from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import TensorType


def _relation(call: CallSite) -> TensorType:
    data, stride = call.type("data", rank=4), call.attrs.stride
    batch, channels, height, width = data.shape
    remainders = channels % stride**2, height % stride, width % stride
    message = "data has shape {}; the stride, {}, must divide the height and width, and its square the channels"
    call.require(scalar.all_of(*(scalar.equal(left, 0) for left in remainders)), message, data.shape, stride)
    shape = (batch, channels * stride**2, height // stride, width // stride)
    call.compute_with("data", shape=shape, stride=stride)
    return TensorType(shape, data.dtype)


register(
    "vision.yolo_reorg",
    attributes={"stride": kinds.integer_in(1, 1024)(1)},
    relation=_relation,
    compute="relay_ops.topi.vision.reorg:yolo_reorg",
    pattern=Pattern.INJECTIVE,
    support_level=5,
)


def yolo_reorg(data: Expr, stride: int) -> Call:
    """YOLOv2's `reorg` layer, in NCHW. It has the shape of `space_to_depth`, but Darknet's own order."""
    return Call("vision.yolo_reorg", [data], {"stride": stride})
