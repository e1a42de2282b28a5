"""Inception v3, of Szegedy et al., 2015."""

from typing import NamedTuple

from relay_ops import nn
from relay_ops.ir.expr import Expr, Function, var
from relay_ops.operators.tensor.indexing import concatenate
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.layers import batch_norm_infer, conv2d, dense_add_bias
from relay_ops.testing.parts import Shape, batch_of, network


class _Conv(NamedTuple):
    """A convolution, normalised and rectified. With a stride of 1 it keeps the size, unless it is not `padded`."""

    channels: int
    height: int = 1
    width: int = 1
    stride: int = 1
    padded: bool = True

    def __call__(self, data: Expr, name: str) -> Expr:
        size = self.height, self.width
        padding = [taps // 2 for taps in size] if self.padded and self.stride == 1 else 0
        sums = conv2d(
            data, name=f"{name}_conv1", channels=self.channels, kernel_size=size, strides=self.stride, padding=padding
        )
        return nn.relu(batch_norm_infer(sums, name=f"{name}_bn", epsilon=2e-5, scale=False))


def _numbered(name: str, number: int) -> str:
    return f"{name}_{number}" if number else name


def _tower(data: Expr, name: str, *layers: _Conv) -> Expr:
    for number, layer in enumerate(layers):
        data = layer(data, _numbered(f"{name}_conv", number))
    return data


def _average(data: Expr) -> Expr:
    return nn.avg_pool2d(data, 3, padding=1, count_include_pad=True)


def _squares(x: Expr, name: str, pooled: int) -> list[Expr]:
    return [
        _tower(x, name, _Conv(64)),
        _tower(x, f"{name}_tower", _Conv(48), _Conv(64, 5, 5)),
        _tower(x, f"{name}_tower_1", _Conv(64), _Conv(96, 3, 3), _Conv(96, 3, 3)),
        _tower(_average(x), f"{name}_tower_2", _Conv(pooled)),
    ]


def _first_halving(x: Expr, name: str) -> list[Expr]:
    return [
        _tower(x, name, _Conv(384, 3, 3, 2)),
        _tower(x, f"{name}_tower", _Conv(64), _Conv(96, 3, 3), _Conv(96, 3, 3, 2)),
        nn.max_pool2d(x, 3, 2),
    ]


def _strips(x: Expr, name: str, inner: int) -> list[Expr]:
    row, column = _Conv(inner, 1, 7), _Conv(inner, 7, 1)
    return [
        _tower(x, name, _Conv(192)),
        _tower(x, f"{name}_tower", _Conv(inner), row, _Conv(192, 7, 1)),
        _tower(x, f"{name}_tower_1", _Conv(inner), column, row, column, _Conv(192, 1, 7)),
        _tower(_average(x), f"{name}_tower_2", _Conv(192)),
    ]


def _second_halving(x: Expr, name: str) -> list[Expr]:
    return [
        _tower(x, f"{name}_tower", _Conv(192), _Conv(320, 3, 3, 2)),
        _tower(x, f"{name}_tower_1", _Conv(192), _Conv(192, 1, 7), _Conv(192, 7, 1), _Conv(192, 3, 3, 2)),
        nn.max_pool2d(x, 3, 2),
    ]


def _forks(x: Expr, name: str, pooled: Expr) -> list[Expr]:
    results = [_tower(x, name, _Conv(320))]
    for tower, layers in ((f"{name}_tower", [_Conv(384)]), (f"{name}_tower_1", [_Conv(448), _Conv(384, 3, 3)])):
        stem = _tower(x, tower, *layers)
        results += [_Conv(384, 1, 3)(stem, f"{tower}_mixed_conv"), _Conv(384, 3, 1)(stem, f"{tower}_mixed_conv_1")]
    return [*results, _tower(pooled, f"{name}_tower_2", _Conv(192))]


def get_net(batch_size: int, num_classes: int, image_shape: Shape, dtype: str) -> Function:
    """The network, with untyped parameters."""
    x = _Conv(32, 3, 3, 2)(batch_of(batch_size, image_shape, dtype), "conv")
    x = nn.max_pool2d(_Conv(64, 3, 3)(_Conv(32, 3, 3, padded=False)(x, "conv_1"), "conv_2"), 3, 2)
    x = nn.max_pool2d(_Conv(192, 3, 3, padded=False)(_Conv(80)(x, "conv_3"), "conv_4"), 3, 2)
    names = (_numbered("mixed", number) for number in range(11))
    for pooled in (32, 64, 64):
        x = concatenate(_squares(x, next(names), pooled), 1)
    x = concatenate(_first_halving(x, next(names)), 1)
    for inner in (128, 160, 160, 192):
        x = concatenate(_strips(x, next(names), inner), 1)
    x = concatenate(_second_halving(x, next(names)), 1)
    x = concatenate(_forks(x, next(names), _average(x)), 1)
    x = concatenate(_forks(x, next(names), nn.max_pool2d(x, 3, padding=1)), 1)
    x = nn.batch_flatten(nn.avg_pool2d(x, 8, count_include_pad=True))
    return network(nn.softmax(dense_add_bias(x, bias=var("fc2_bias"), units=num_classes, name="fc1")))


def get_workload(
    batch_size: int = 1, num_classes: int = 1000, image_shape: Shape = (3, 299, 299), dtype: str = "float32"
) -> Workload:
    """The module, and random parameters."""
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
