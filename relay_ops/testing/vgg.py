"""VGG, of Simonyan and Zisserman, 2014."""

from relay_ops import nn
from relay_ops.ir.expr import Expr, Function, var
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.layers import batch_norm_infer, conv2d, dense_add_bias
from relay_ops.testing.parts import Shape, batch_of, chosen, network

_WIDTHS = (64, 128, 256, 512, 512)
_DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def get_net(
    batch_size: int, image_shape: Shape, num_classes: int, dtype: str, num_layers: int = 11, batch_norm: bool = False
) -> Function:
    """The network of 11, 13, 16 or 19 layers, with untyped parameters."""
    x: Expr = batch_of(batch_size, image_shape, dtype)
    for stage, (depth, width) in enumerate(zip(chosen("num_layers", _DEPTHS, num_layers), _WIDTHS, strict=True), 1):
        for place in (f"{stage}_{number + 1}" for number in range(depth)):
            x = conv2d(x, name=f"conv{place}", channels=width, kernel_size=3, padding=1)
            x = nn.bias_add(x, var(f"conv{place}_bias"))
            x = nn.relu(batch_norm_infer(x, name=f"bn{place}") if batch_norm else x)
        x = nn.max_pool2d(x, 2, 2)
    x = nn.batch_flatten(x)
    for name in ("fc6", "fc7"):
        x = nn.dropout(nn.relu(dense_add_bias(x, units=4096, name=name)))
    return network(nn.softmax(dense_add_bias(x, units=num_classes, name="fc8")))


def get_workload(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Shape = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Workload:
    """The module, and random parameters."""
    return create_workload(get_net(batch_size, image_shape, num_classes, dtype, num_layers, batch_norm))
