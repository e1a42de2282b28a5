"""Neural network operators, under Relay's names."""

from relay_ops.operators.blocks import batch_to_space_nd, depth_to_space, space_to_batch_nd, space_to_depth
from relay_ops.operators.convolution import conv2d
from relay_ops.operators.elementwise import bias_add, leaky_relu, relu
from relay_ops.operators.upsampling import upsampling, upsampling3d

__all__ = [
    "batch_to_space_nd",
    "bias_add",
    "conv2d",
    "depth_to_space",
    "leaky_relu",
    "relu",
    "space_to_batch_nd",
    "space_to_depth",
    "upsampling",
    "upsampling3d",
]
