"""A perceptron of three layers."""

from relay_ops import nn
from relay_ops.ir.expr import Expr, Function
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.layers import dense_add_bias
from relay_ops.testing.parts import Shape, batch_of, network


def get_net(
    batch_size: int, num_classes: int = 10, image_shape: Shape = (1, 28, 28), dtype: str = "float32"
) -> Function:
    """The network, with untyped parameters."""
    x: Expr = nn.batch_flatten(batch_of(batch_size, image_shape, dtype))
    x = nn.relu(dense_add_bias(x, units=128, name="fc1"))
    x = nn.relu(dense_add_bias(x, units=64, name="fc2"))
    return network(nn.softmax(dense_add_bias(x, units=num_classes, name="fc3")))


def get_workload(
    batch_size: int, num_classes: int = 10, image_shape: Shape = (1, 28, 28), dtype: str = "float32"
) -> Workload:
    """The module, and random parameters."""
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
