"""The deep Q-network of Mnih et al., 2015."""

from relay_ops import nn
from relay_ops.ir.expr import Expr, Function
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.layers import dense_add_bias
from relay_ops.testing.parts import Shape, batch_of, biased_relu, network

# The channels, kernel size and stride of each convolution.
_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))


def get_net(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Shape = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Function:
    """The network, with untyped parameters."""
    x: Expr = batch_of(batch_size, image_shape, dtype)
    for number, (channels, size, stride) in enumerate(_LAYERS, 1):
        x = biased_relu(x, f"conv{number}", channels, size, layout, strides=stride)
    x = nn.relu(dense_add_bias(nn.batch_flatten(x), units=512, name="dense1"))
    return network(dense_add_bias(x, units=num_actions, name="dense2"))


def get_workload(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Shape = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    """The module, and random parameters."""
    return create_workload(get_net(batch_size, num_actions, image_shape, dtype, layout))
