"""DenseNet, of Huang et al., 2016, as Relay has it: a layer reads only the one before, and a block joins them all."""

from relay_ops import nn
from relay_ops.ir.expr import Expr
from relay_ops.operators.tensor.indexing import concatenate
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.layers import batch_norm_infer, conv2d, dense_add_bias
from relay_ops.testing.parts import Shape, batch_of, chosen, network

# The channels of the stem, those that a layer adds, and the layers in each block. The 69 is Relay's.
_SIZES = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (69, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


def _layer(data: Expr, norm: str, name: str, channels: int, size: int) -> Expr:
    active = nn.relu(batch_norm_infer(data, name=norm))
    return conv2d(active, name=name, channels=channels, kernel_size=size, padding=size // 2)


def get_workload(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Shape = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    """The module, and random parameters."""
    width, growth, depths = chosen("densenet_size", _SIZES, densenet_size)
    x = conv2d(
        batch_of(batch_size, image_shape, dtype), name="conv1", channels=width, kernel_size=7, strides=2, padding=3
    )
    x = nn.max_pool2d(nn.relu(batch_norm_infer(x, name="batch1")), 3, 2, padding=1)
    for block, depth in enumerate(depths):
        results = []
        for place in (f"{block}_{number}" for number in range(depth)):
            x = _layer(x, f"batch_1_{place}", f"conv2d_1_{place}", 4 * growth, 1)
            x = _layer(x, f"batch_2_{place}", f"conv2d_2_{place}", growth, 3)
            results.append(x)
        x, width = concatenate(results, 1), (width + depth * growth) // 2
        if block < len(depths) - 1:
            x = nn.avg_pool2d(_layer(x, f"batch_t_{block}", f"conv_t_{block}", width, 1), 2, 2)
    x = nn.batch_flatten(nn.avg_pool2d(nn.relu(batch_norm_infer(x, name="batch2")), 7))
    return create_workload(network(dense_add_bias(x, units=classes, name="dense")))
