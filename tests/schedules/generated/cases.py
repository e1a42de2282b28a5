"""A function for each template, under its name, gives a few programs that between them reach its main forms."""

import numpy as np

import relay_ops as relay

NHWC = {"data_layout": "NHWC", "kernel_layout": "HWIO"}


def var(*shape, dtype="float32"):
    """A dim of None is free."""
    return relay.var("x", shape=[relay.Any() if dim is None else dim for dim in shape], dtype=dtype)


def weight(*shape, dtype="float32"):
    return relay.const(np.ones(shape, dtype))


def quantised(name, data, weights, **attrs):
    zero_points_and_scales = map(relay.const, (3, 0, 0.5, 0.25))
    return relay.Call(name, [data, weights, *zero_points_and_scales], attrs)


def argsort():
    return [relay.argsort(var(None, None))]


def block_dense():
    stored = weight(40, 2, 16, dtype="uint8"), weight(40, 2), weight(40, 2, dtype="uint8")
    return [relay.Call("qnn.block_dense", [var(None, 64), *stored])]


def fft():
    return [relay.Call("fft", [var(None, None, 2)]), relay.stft(var(2, 100), 12)]


def searchsorted():
    return [relay.searchsorted(var(None), var(None))]


def standardize():
    layer = relay.Call("nn.standardize", [var(None, None, 40)]) * weight(40)
    return [layer, relay.Call("nn.standardize", [var(2, None, None)], {"axis": 1, "centred": False})]


def threefry():
    return [relay.Call("random.bits", [var(10, dtype="uint64"), var(1, dtype="int64")])]


def conv2d():
    return [
        relay.nn.relu(relay.nn.conv2d(var(1, None, None, 24), weight(1, 1, 24, 40), **NHWC)),
        relay.nn.conv2d(var(1, 28, 28, 32), weight(3, 3, 32, 32), padding=1, **NHWC),
        relay.nn.conv2d(var(1, 3, 20, 40), weight(4, 3, 3, 3)),
        quantised("qnn.conv2d", var(1, 9, 9, 8, dtype="uint8"), weight(3, 3, 8, 16, dtype="int8"), **NHWC),
    ]


def conv2d_transpose():
    return [relay.nn.conv2d_transpose(var(1, 12, 12, 8), weight(4, 4, 8, 16), strides=(2, 2), **NHWC)]


def conv3d():
    return [relay.nn.conv3d(var(1, 4, 9, 9, 8), weight(3, 3, 3, 8, 16), data_layout="NDHWC", kernel_layout="DHWIO")]


def depthwise():
    options = {"padding": (1, 1), "groups": 24, **NHWC}
    return [
        relay.nn.conv2d(var(1, None, None, 24), weight(3, 3, 1, 24), **options),
        quantised("qnn.conv2d", var(1, 9, 20, 24, dtype="uint8"), weight(3, 3, 1, 24, dtype="int8"), **options),
    ]


def from_stack():
    return [relay.nn.depth_to_space(var(1, 12, None, None), 2), relay.nn.depth_to_space(var(1, 8, 8, 128), 2, "NHWC")]


def matmul():
    return [relay.nn.dense(var(None, 64), weight(48, 64)), relay.nn.matmul(var(2, 20, 32), weight(2, 32, 40))]


def pick_boxes():
    boxes, scores = var(1, 50, 4), relay.var("scores", shape=(1, 3, 50))
    return [relay.Call("vision.pick_boxes", [boxes, scores, *map(relay.const, (10, 0.5, 0.1))], {})]


def pool():
    return [
        relay.nn.max_pool2d(var(1, None, None, 32), (3, 3), (2, 2), layout="NHWC"),
        relay.nn.avg_pool2d(var(1, 14, 14, 32, dtype="uint8"), (2, 2), (2, 2), layout="NHWC"),
    ]


def attention():
    def layer(queries, masks, **attrs):
        matrices = var(None, 2, queries, 24), var(None, 2, None, 24), var(None, 2, None, 20)
        arguments = [*matrices, relay.Tuple(masks), relay.const(1.0), relay.const(0.2)]
        return relay.Call("nn.attention", arguments, {"fills": [-np.inf] * len(masks), **attrs})

    return [
        layer(None, [var(None, None, dtype="bool"), var(None, 1, dtype="int64")], axes=(0, 2, 1, 3)),
        layer(1, [], cap=5.0, zeros="nan"),
    ]


def recurrence():
    def layer(kind, gates, states, dtype):
        data, columns = var(None, 3, 2, 20 * gates), weight(2, 20 * gates)
        rest = (
            weight(states, 3, 2, 20),
            weight(3, dtype="int32"),
            columns,
            weight(2, 20 * gates, dtype="int32"),
            weight(2, 60),
        )
        arguments = [data, weight(2, 20, 20 * gates, dtype=dtype), columns, *rest]
        return relay.Call("nn.recurrence", arguments, {"kind": kind, "direction": "bidirectional"})

    return [layer("lstm", 4, 2, "int8"), layer("gru", 3, 1, "float32")]


def reduce():
    return [relay.mean(var(1, 64, 64, 24), [1, 2])]


def resize():
    size = relay.var("size", shape=(2,), dtype="int64")
    antialiased = {"layout": "NHWC", "mode": "bilinear", "antialias": True}
    area = {"layout": "NHWC", "mode": "area"}
    return [
        relay.image.resize2d(var(1, 3, None, None), size, method="linear"),
        relay.image.resize2d(var(1, 3, 20, 40), (40, 80), method="nearest_neighbor"),
        relay.image.resize2d(var(1, 10, 10, 32), (20, 20), layout="NHWC", method="linear"),
        relay.Call("image.interpolate", [var(1, 90, 300, 3, dtype="uint8"), relay.const([20, 70])], antialiased),
        relay.Call("image.interpolate", [var(1, 90, 300, 3, dtype="uint8"), relay.const([20, 70])], area),
        relay.Call("image.interpolate", [var(1, 1, None, None, dtype="uint8"), size], {"mode": "bilinear"}),
        relay.Call("image.tflite_resize", [var(1, None, None, 3, dtype="uint8"), size], {}),
        relay.image.resize2d(var(1, 3, 40, 90), (30, 70), method="cubic"),
        relay.nn.relu(relay.image.resize3d(var(1, 2, 4, 6, 40), (7, 9, 77))),
    ]


def scatter():
    return [relay.scatter_elements(var(None, 8), weight(2, 8, dtype="int64"), weight(2, 8))]


def softmax():
    return [relay.nn.softmax(var(None, None)), relay.nn.log_softmax(var(4, 21))]


def to_stack():
    return [
        relay.nn.space_to_depth(var(1, 3, None, None), 2),
        relay.nn.space_to_batch_nd(var(1, 9, 9, 32), (2, 2), ((1, 0), (0, 1))),
    ]


def transpose():
    return [relay.transpose(var(1, 3, None, None), (0, 2, 3, 1)), relay.transpose(var(70, 90), (1, 0))]
