"""The convolutions, products and attention of common networks, as tasks for the shipped records."""

from collections.abc import Iterator

import numpy as np

import relay_ops as relay
from relay_ops.schedules.machine import Machine
from relay_ops.transform.pipeline import optimized
from relay_ops.tuning.nearby import a_third_larger
from relay_ops.tuning.tasks import Task, runs_of, tasks_of

# The bytes that a call touches of a network like MobileNet, and of one like ResNet-50 or BERT.
_SMALL, _LARGE = 16 * 2**20, 128 * 2**20
# Channels, filters (or 0 for a depthwise layer), the window's side, the stride, the image's side, and the network.
_CONVOLUTIONS = [
    (3, 64, 7, 2, 224, _LARGE),
    (64, 64, 3, 1, 56, _LARGE),
    (128, 128, 3, 1, 28, _LARGE),
    (256, 256, 3, 1, 14, _LARGE),
    (512, 512, 3, 1, 7, _LARGE),
    (128, 256, 3, 2, 28, _LARGE),
    (64, 256, 1, 1, 56, _LARGE),
    (1024, 256, 1, 1, 14, _LARGE),
    (512, 2048, 1, 1, 7, _LARGE),
    (32, 32, 3, 1, 160, _SMALL),
    (24, 144, 1, 1, 56, _SMALL),
    (576, 96, 1, 1, 14, _SMALL),
    (144, 0, 3, 1, 56, _SMALL),
    (96, 0, 3, 2, 112, _SMALL),
    (672, 0, 5, 1, 14, _SMALL),
]
# Rows, depth and columns.
_PRODUCTS = [(197, 768, 768), (128, 768, 3072), (128, 3072, 768), (16, 512, 2048)]
# Heads, tokens and the depth of a head.
_ATTENTION = [(12, 197, 64), (8, 512, 64)]


def _weight(*shape: int) -> relay.Expr:
    return relay.const(np.random.default_rng(0).standard_normal(shape, "float32"))


def _layers(batch: int) -> Iterator[tuple[relay.Expr, tuple[int, ...], int]]:
    """Each with the shape of its inputs, and the bytes of its network."""
    for channels, filters, side, stride, size, footprint in _CONVOLUTIONS:
        x = relay.var("x", shape=(batch, relay.Any(), relay.Any(), channels))
        weight = _weight(side, side, channels if filters else 1, filters or channels)
        options = {"data_layout": "NHWC", "kernel_layout": "HWIO", "groups": 1 if filters else channels}
        sums = relay.nn.conv2d(x, weight, strides=(stride, stride), padding=(side // 2,) * 2, **options)
        yield relay.nn.relu(sums + _weight(filters or channels)), (batch, size, size, channels), footprint
    for rows, depth, columns in _PRODUCTS:
        x = relay.var("x", shape=(batch, relay.Any(), depth))
        yield relay.nn.matmul(x, _weight(depth, columns)) + _weight(columns), (batch, rows, depth), _LARGE
    for heads, tokens, depth in _ATTENTION:
        operands = (relay.var(name, shape=(batch, heads, relay.Dim("tokens"), depth)) for name in "qkv")
        arguments = [*operands, relay.Tuple([]), relay.const(1.0), relay.const(depth**-0.5)]
        yield relay.Call("nn.attention", arguments, {"fills": []}), (batch, heads, tokens, depth), _LARGE


def layer_tasks(machine: Machine, batch: int) -> Iterator[Task]:
    for expr, shape, footprint in _layers(batch):
        module = optimized(relay.IRModule.from_expr(expr))
        runs = runs_of(module, [{param.name_hint: np.zeros(shape, "float32") for param in module["main"].params}])
        for task in tasks_of(runs, machine, a_third_larger(runs[0])):
            task.footprint = footprint
            yield task
