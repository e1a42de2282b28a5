"""Register an operator of your own, then parse and compile a program that uses it."""

import numpy as np
from tvm import te

import relay_ops as relay


def box_shrink_relation(call):
    """The dims may be symbols, so this one rule is both the type relation and the shape function."""
    data, factor = call.type("data", rank=4, dtypes=["float32"]), call.attrs.factor
    batch, channels, height, width = data.shape
    call.require(factor >= 1, "factor is {}; it must be at least 1", factor)
    fits = relay.op.all_of(height >= factor, width >= factor)
    call.require(fits, "an image of {} by {} is smaller than the factor, {}", height, width, factor)
    return relay.TensorType((batch, channels, height // factor, width // factor), data.dtype)


def box_shrink_compute(data, factor):
    batch, channels, height, width = data.shape
    dy, dx = te.reduce_axis((0, factor)), te.reduce_axis((0, factor))
    return te.compute(
        (batch, channels, height // factor, width // factor),
        lambda n, c, y, x: te.sum(data[n, c, y * factor + dy, x * factor + dx] / factor**2, axis=[dy, dx]),
    )


relay.op.register(
    "example.box_shrink",
    relation=box_shrink_relation,
    compute=box_shrink_compute,
    pattern="out_elemwise_fusable",
    attributes={"factor": 2},
)

module = relay.parse("""
def @main(%image: Tensor[(1, 3, ?, ?), float32]) {
  %0 = example.box_shrink(%image, factor=3);
  nn.upsampling(%0, scale_h=3f, scale_w=3f)
}
""")
pixelate = relay.compile(module)

image = np.random.default_rng(0).random((1, 3, 30, 45), "float32")
means = image.reshape(1, 3, 10, 3, 15, 3).mean(axis=(3, 5))
np.testing.assert_allclose(pixelate(image), means.repeat(3, axis=2).repeat(3, axis=3), atol=1e-6)
print(module)
