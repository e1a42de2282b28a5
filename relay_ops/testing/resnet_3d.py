"""ResNet for video."""

from relay_ops.ir.expr import Function
from relay_ops.testing import resnet
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.parts import Shape


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Shape = (3, 16, 112, 112),
    layout: str = "NCDHW",
    dtype: str = "float32",
    **kwargs: object,
) -> Function:
    """The network, with untyped parameters."""
    return resnet.get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Shape = (3, 16, 112, 112),
    layout: str = "NCDHW",
    dtype: str = "float32",
    **kwargs: object,
) -> Workload:
    """The module, and random parameters. As in Relay, other keywords have no effect."""
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
