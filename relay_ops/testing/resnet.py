"""ResNet with pre-activation, of He et al., 2016. A layout with a depth gives the network for video."""

from collections.abc import Sequence
from typing import Any

from relay_ops import nn
from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Expr, Function, var
from relay_ops.testing import layers
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.parts import Shape, chosen, layouts, network

_UNITS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}


def _normalised(data: Expr, name: str, layout: str, scale: bool = True) -> Expr:
    return layers.batch_norm_infer(data, name=name, axis=layout.index("C"), epsilon=2e-5, scale=scale)


def _convolved(data: Expr, name: str, channels: int, size: Any, strides: Any, **in_layouts: str) -> Expr:
    convolve = layers.conv3d if "D" in in_layouts["data_layout"] else layers.conv2d
    padding = size // 2 if isinstance(size, int) else [taps // 2 for taps in size]
    return convolve(
        data, name=name, channels=channels, kernel_size=size, strides=strides, padding=padding, **in_layouts
    )


def residual_unit(
    data: Expr,
    num_filter: int,
    stride: Shape | int,
    dim_match: bool,
    name: str,
    bottle_neck: bool = True,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
) -> Expr:
    """Two or three convolutions, added to `data` if `dim_match`, and else to a projection of it."""
    in_layouts = {"data_layout": data_layout, "kernel_layout": kernel_layout}
    steps = [(num_filter // 4, 1), (num_filter // 4, 3), (num_filter, 1)] if bottle_neck else [(num_filter, 3)] * 2
    x = shortcut = data
    for number, (channels, size) in enumerate(steps, 1):
        x = nn.relu(_normalised(x, f"{name}_bn{number}", data_layout))
        if number == 1 and not dim_match:
            shortcut = _convolved(x, f"{name}_sc", num_filter, 1, stride, **in_layouts)
        x = _convolved(x, f"{name}_conv{number}", channels, size, stride if number == 1 else 1, **in_layouts)
    return x + shortcut


def resnet(
    units: Sequence[int],
    num_stages: int,
    filter_list: Sequence[int],
    num_classes: int,
    data_shape: Shape,
    bottle_neck: bool = True,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    """A network with `units` in each stage. `filter_list` has the channels of the stem, and then of each stage."""
    if not len(units) == num_stages < len(filter_list):
        raise ProgramError(f"units is {units} and filter_list {filter_list}; they must cover {num_stages} stages")
    in_layouts, is_video = layouts(layout), "D" in layout
    x = _normalised(var("data", shape=data_shape, dtype=dtype), "bn_data", layout, scale=False)
    if data_shape[layout.index("H")] <= 32:
        x = _convolved(x, "conv0", filter_list[0], 3, 1, **in_layouts)
    else:
        size, strides = ((3, 7, 7), (1, 2, 2)) if is_video else (7, 2)
        x = nn.relu(_normalised(_convolved(x, "conv0", filter_list[0], size, strides, **in_layouts), "bn0", layout))
        x = x if is_video else nn.max_pool2d(x, 3, 2, padding=1, layout=layout)
    for stage, count in enumerate(units, 1):
        for unit in range(1, count + 1):
            stride, name = 2 if stage > 1 and unit == 1 else 1, f"stage{stage}_unit{unit}"
            x = residual_unit(x, filter_list[stage], stride, unit > 1, name, bottle_neck, **in_layouts)
    pool = nn.global_avg_pool3d if is_video else nn.global_avg_pool2d
    x = nn.batch_flatten(pool(nn.relu(_normalised(x, "bn1", layout)), layout=layout))
    return network(nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc1")))


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Shape = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **kwargs: object,
) -> Function:
    """The network, with untyped parameters. Images up to 28 high get the three stages that were made for CIFAR."""
    layouts(layout)
    data_shape = (batch_size, *image_shape)
    if data_shape[layout.index("H")] > 28:
        units, bottle_neck = chosen("num_layers", _UNITS, num_layers), num_layers >= 50
        widths = [64, 64, 128, 256, 512]
    else:
        bottle_neck, widths = num_layers >= 164, [16, 16, 32, 64]
        count, rest = divmod(num_layers - 2, 9 if bottle_neck else 6)
        if rest or count < 1:
            raise ProgramError(f"num_layers is {num_layers}; for small images it must be 6n + 2, or from 164 on 9n + 2")
        units = [count] * 3
    widths[1:] = [width * (4 if bottle_neck else 1) for width in widths[1:]]
    return resnet(units, len(units), widths, num_classes, data_shape, bottle_neck, layout, dtype)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Shape = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **kwargs: object,
) -> Workload:
    """The module, and random parameters. As in Relay, other keywords have no effect."""
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
