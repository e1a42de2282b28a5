"""MobileNet, of Howard et al., 2017."""

from typing import Any

from relay_ops import nn
from relay_ops.ir.expr import Expr, Function, var
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.layers import batch_norm_infer, conv2d, conv_kernel_layout, dense_add_bias
from relay_ops.testing.parts import Shape, layouts, network

# The channels that each separable block gives, and its stride.
_START = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2))
_DEEP_END = (*[(512, 1)] * 5, (1024, 2), (1024, 1))
_SHALLOW_END = ((1024, 2), (1024, 2))


def mobile_net(
    num_classes: int = 1000,
    data_shape: Shape = (1, 3, 224, 224),
    dtype: str = "float32",
    alpha: float = 1.0,
    is_shallow: bool = False,
    layout: str = "NCHW",
) -> Function:
    """The network, with untyped parameters. `alpha` scales the number of channels."""

    def layer(data: Expr, name: str, norm: str, size: int, **options: Any) -> Expr:
        sums = conv2d(data, name=name, kernel_size=size, padding=size // 2, **layouts(layout) | options)
        return nn.relu(batch_norm_infer(sums, name=norm, axis=layout.index("C")))

    width, depthwise_layout = int(32 * alpha), conv_kernel_layout(layout, is_depthwise=True)
    x = layer(
        var("data", shape=data_shape, dtype=dtype), "conv_block_1_conv", "conv_block_1_bn", 3, channels=width, strides=2
    )
    for number, (channels, stride) in enumerate((*_START, *(_SHALLOW_END if is_shallow else _DEEP_END)), 1):
        name = f"separable_conv_block_{number}"
        x = layer(
            x, name, f"{name}_bn1", 3, channels=width, groups=width, strides=stride, kernel_layout=depthwise_layout
        )
        width = int(channels * alpha)
        x = layer(x, f"{name}_conv2", f"{name}_bn2", 1, channels=width)
    x = nn.batch_flatten(nn.global_avg_pool2d(x, layout=layout))
    return network(nn.softmax(dense_add_bias(x, units=num_classes, name="fc")))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Shape = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    """The module, and random parameters."""
    return create_workload(mobile_net(num_classes, (batch_size, *image_shape), dtype, layout=layout))
