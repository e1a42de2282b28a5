import numpy as np
import pytest

import relay_ops as relay
from relay_ops.ir.expr import post_order
from relay_ops.plan.steps import make_plan
from relay_ops.transform import FuseOps
from relay_ops.transform.flow import name_of
from tests import reference
from tests.random_graphs.generator import generate
from tests.support import assert_matches
from tests.transform.graphs import ANY, assert_kept, conv, module_of, weights, without_checks


def groups(module):
    functions = [expr for expr in post_order(module["main"].body) if isinstance(expr, relay.Function)]
    return [" + ".join(filter(None, map(name_of, post_order(function.body)))) for function in functions]


def network():
    x = relay.var("x", shape=(1, 4, ANY, ANY))
    y = relay.nn.relu(relay.nn.bias_add(conv(x, 4, 4), weights(4)) + x)
    y = relay.tanh(relay.nn.depth_to_space(y, 2))
    return module_of(relay.nn.upsampling(y, 2, 2, method="bilinear") * relay.const(255.0))


def test_the_groups_are_the_kernels_that_are_compiled():
    before = network()
    after = FuseOps()(before)
    expected = ["nn.conv2d + nn.bias_add + add + nn.relu", "nn.depth_to_space + tanh", "nn.upsampling + multiply"]
    assert sorted(groups(after)) == expected == [kernel.name for kernel in make_plan(before).kernels]
    assert_kept(before, after, (1, 4, 3, 5), exact=True)
    assert relay.parse(after.astext()) == after == FuseOps()(after)


def test_level_zero_fuses_nothing():
    found = groups(FuseOps(0)(network()))
    assert len(found) == 8
    assert not any("+" in group for group in found)


def test_a_fused_module_compiles_with_sizes_that_come_from_inside_it():
    x, scale = relay.var("x", shape=(1, 1, ANY, ANY)), relay.var("scale", shape=())
    large = -relay.nn.upsampling(x, scale * relay.const(2.0), scale)
    joined = relay.concatenate(
        [relay.image.resize2d(x, relay.strided_slice(relay.shape_of(large), [2], [4])), large], 1
    )
    before = module_of(relay.abs(joined))
    inputs = {"x": np.arange(6, dtype="float32").reshape(1, 1, 2, 3), "scale": 2.0}
    assert_matches(relay.compile(FuseOps()(before)).run(inputs)[0], reference.run(before, inputs)[0], atol=1e-5)


@pytest.mark.parametrize("seed", range(15))
def test_random_graphs_keep_their_results(seed):
    case = generate(seed)
    inputs, after = case.inputs(0), without_checks(FuseOps()(case.module))
    for actual, expected in zip(reference.run(after, inputs), reference.run(case.module, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
