"""Elementwise operators join the kernel of a convolution along one axis."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.plan.steps import make_plan
from relay_ops.transform.pipeline import optimized
from tests import reference
from tests.support import assert_matches, random_data


@pytest.mark.parametrize("layout", ["NCW", "NWC"])
@pytest.mark.parametrize("convolve", [relay.nn.conv1d, relay.nn.conv1d_transpose])
def test_a_bias_an_activation_and_a_residual_join_the_convolution(convolve, layout):
    axis = layout.index("C")

    def shaped(batch, length):
        return [{"N": batch, "C": 16, "W": length}[name] for name in layout]

    def weights(*shape):
        return relay.const(random_data(shape) / 1000)

    x = data = relay.var("x", shape=shaped(2, relay.Any()))
    for _ in range(2):
        y = relay.nn.bias_add(convolve(data, weights(16, 16, 3), padding=1, data_layout=layout), weights(16), axis)
        y = relay.nn.prelu(y * relay.tanh(y * weights(*shaped(1, 1)[axis:])), weights(16), axis)
        data = y * weights(2, 1, 1) + data
    module, inputs = relay.IRModule.from_expr(data), {x.name_hint: np.tanh(random_data(shaped(2, 7)))}
    fused = optimized(module)
    names = [kernel.name for kernel in make_plan(fused).kernels if kernel.name != "transpose"]
    assert names and all(name.startswith("nn.conv2d") and name.endswith("add") for name in names), names
    assert_matches(*reference.run(fused, inputs), *reference.run(module, inputs), 1e-6)
