"""SqueezeNet, of Iandola et al., 2016."""

from relay_ops import nn
from relay_ops.ir.expr import Function
from relay_ops.operators.tensor.indexing import concatenate
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.parts import Shape, batch_of, biased_relu, chosen, network

# The channels and kernel size of the stem, and the fire modules that follow a pool.
_VERSIONS = {"1.0": (96, 7, (1, 4, 8)), "1.1": (64, 3, (1, 3, 5))}
_SQUEEZED = (16, 16, 32, 32, 48, 48, 64, 64)


def get_net(batch_size: int, image_shape: Shape, num_classes: int, version: str, dtype: str) -> Function:
    """The network of version "1.0" or "1.1", with untyped parameters."""
    width, size, after_pools = chosen("version", _VERSIONS, version)
    x = biased_relu(batch_of(batch_size, image_shape, dtype), "conv1", width, size, strides=2, padding=size // 2)
    for number, channels in enumerate(_SQUEEZED, 1):
        x = nn.max_pool2d(x, 3, 2) if number in after_pools else x
        x = biased_relu(x, f"fire{number}_input_conv", channels, 1)
        left = biased_relu(x, f"fire{number}_left_conv", 4 * channels, 1)
        x = concatenate([left, biased_relu(x, f"fire{number}_right_conv", 4 * channels, 3, padding=1)], 1)
    x = biased_relu(nn.dropout(x), "conv_final", num_classes, 1)
    return network(nn.softmax(nn.batch_flatten(nn.global_avg_pool2d(x))))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Shape = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    """The module, and random parameters."""
    return create_workload(get_net(batch_size, image_shape, num_classes, version, dtype))
