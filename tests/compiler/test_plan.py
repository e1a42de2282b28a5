import numpy as np
import pytest

import relay_ops as relay
from relay_ops.compiler.plan import make_plan
from tests import reference
from tests.support import assert_matches, both_tiers, random_data

X = relay.var("x", shape=(1, 4, relay.Any(), relay.Any()))
DATA = random_data((1, 4, 6, 10))


def kernels(expr):
    return [step.kernel.name for step in make_plan(relay.IRModule.from_expr(expr)).steps if step.kernel]


def test_what_follows_a_convolution_joins_it():
    y = relay.nn.bias_add(
        relay.nn.conv2d(X, relay.const(random_data((4, 4, 3, 3))), padding=1), relay.const(DATA[0, :, 0, 0])
    )
    y = relay.nn.relu(y) + (y - relay.abs(y)) * relay.const(0.25) + X
    assert kernels(y) == ["nn.conv2d + nn.bias_add + nn.relu + abs + subtract + multiply + add + add"]


def test_a_tensor_with_other_readers_is_computed_once():
    y = relay.tanh(X)
    assert kernels(relay.Tuple([relay.nn.relu(y), relay.nn.upsampling(y, 2, 2)])) == [
        "tanh",
        "nn.relu",
        "nn.upsampling",
    ]


def test_shape_arithmetic_needs_no_kernel_and_keeps_dims_equal():
    size = relay.strided_slice(relay.shape_of(X, "int64"), [2], [4])
    back = relay.image.resize2d(relay.nn.upsampling(X, 0.5, 0.5), size)
    assert kernels(relay.reshape(back + X, [0, 0, -1])) == ["nn.upsampling", "dyn.image.resize2d + add"]


def test_a_size_may_depend_on_computed_data():
    scale = relay.take(relay.reshape(relay.abs(X), [-1]), relay.const(1))
    module = relay.IRModule.from_expr(relay.nn.upsampling(X, scale, scale))
    data = DATA.copy()
    data.flat[1] = -1.5
    for (result,) in both_tiers(module, {"x": data}):
        assert_matches(result, reference.run(module, {"x": data})[0])
    data.flat[1] = 0
    with pytest.raises(relay.Error, match="scale_h is 0"):
        relay.compile(module)(data)


def test_only_the_branch_taken_is_checked_and_run():
    grow, scale, local = relay.var("grow", shape=(), dtype="bool"), relay.var("s", shape=()), relay.var("local")
    double = relay.Function([local], local + local)
    chosen = relay.If(grow, relay.nn.upsampling(X, scale, scale), relay.nn.space_to_depth(X, 2))
    bound = relay.var("bound")
    module = relay.IRModule.from_expr(relay.Function([grow, X, scale], relay.Let(bound, chosen, double(bound))))
    odd = DATA[:, :, :5]
    for (result,) in both_tiers(module, {"grow": True, "x": odd, "s": 2}):
        assert_matches(result, 2 * odd.repeat(2, axis=2).repeat(2, axis=3))
    for (result,) in both_tiers(module, {"grow": False, "x": DATA, "s": -1}):
        assert_matches(result, 2 * reference.compute("nn.space_to_depth", [DATA], {"block_size": 2}))
    with pytest.raises(relay.Error, match="the height is 5"):
        relay.compile(module)(False, odd, 2)


def test_results_share_memory_with_nothing():
    y, weight = relay.nn.relu(X), relay.const(np.ones(3, "float32"))
    model = relay.compile(relay.Tuple([X, relay.reshape(X, [-1]), relay.Tuple([y, y]), weight]))
    same, flat, (first, second), ones = model(DATA)
    arrays = [DATA, same, flat, first, second]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    ones[:] = 0
    assert model(DATA)[3].tolist() == [1, 1, 1]
    assert_matches(flat, DATA.ravel())
