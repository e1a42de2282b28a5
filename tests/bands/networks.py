"""Small networks that have what makes banding hard, in few kernels."""

import numpy as np

import relay_ops as relay

ANY = relay.Any()


def image(shape=(ANY, ANY, ANY, 2), dtype="float32"):
    return relay.var("x", shape=shape, dtype=dtype)


def conv(x, channels, filters, dilation=1):
    weight = np.random.default_rng(dilation).normal(0, 0.4, (3, 3, channels, filters)).astype("float32")
    options = {"padding": dilation, "dilation": dilation, "data_layout": "NHWC", "kernel_layout": "HWIO"}
    return relay.nn.conv2d(x, relay.const(weight), **options)


def with_a_skip(x):
    """The skip waits for rows that go down a level, through a wide window, and up to its own size. Two results."""
    skip = conv(x, 2, 6)
    low = relay.nn.max_pool2d(skip, 2, strides=2, layout="NHWC")
    low = relay.nn.avg_pool2d(low, 9, padding=4, layout="NHWC")
    size = relay.strided_slice(relay.shape_of(skip), [1], [3])
    high = relay.image.resize2d(low, size, layout="NHWC", method="linear")
    return relay.Tuple([relay.sum(high * skip, axis=3), relay.max(low, axis=3)])


def normalised(x):
    """Twice by the statistics of each image, which lie far from zero."""
    x = conv(x, 2, 6) + relay.const(100.0)
    for _ in range(2):
        mean, variance = relay.mean_variance(x, axis=(1, 2), keepdims=True)
        x = relay.nn.avg_pool2d((x - mean) * relay.rsqrt(variance), 3, padding=1, layout="NHWC")
    return relay.sum(x, axis=3)


def of_bytes(x):
    """Planar, with statistics of integers."""
    x = relay.nn.max_pool2d(relay.nn.upsampling(x, 3, 3), 3, padding=1)
    wide = relay.cast(x, "int32") * relay.const(2**20)  # Its sum wraps.
    return relay.Tuple([relay.nn.max_pool2d(x, 3, strides=3), relay.sum(wide, axis=(2, 3)), relay.min(x)])


def pixels(shape, dtype="float32"):
    values = np.random.default_rng(0).random(shape, "float32")
    return (values * 255).astype(dtype) if dtype == "uint8" else values
