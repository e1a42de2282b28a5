import numpy as np
import pytest

import relay_ops as relay
from relay_ops.plan.steps import make_plan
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


def test_arithmetic_stays_with_its_template_and_not_with_a_later_copy():
    y = relay.nn.upsampling(X, 1, 1, method="bilinear")
    joined = relay.concatenate([y * relay.sigmoid(y), relay.tanh(X)], 1)
    assert kernels(joined) == ["nn.upsampling + sigmoid + multiply", "tanh + concatenate"]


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


def test_a_closure_does_not_reuse_what_a_branch_skipped():
    choose, local, y = relay.var("choose", shape=(), dtype="bool"), relay.var("local"), relay.nn.relu(X)
    both = relay.Tuple([relay.If(choose, y, X), relay.Function([local], local + y)(X)])
    for _, result in both_tiers(both, {"choose": False, "x": DATA}):
        assert_matches(result, DATA + np.maximum(DATA, 0))


def test_a_branch_that_can_never_succeed_is_refused():
    choose, x = relay.var("choose", shape=(), dtype="bool"), relay.var("x", shape=(1, 1, 4, 4))
    for doomed, message in [(relay.nn.upsampling(x, 0.1, 0.1), "from 4 to 0"), (relay.nn.depth_to_space(x, 0), "is 0")]:
        with pytest.raises(relay.Error, match=message):
            relay.compile(relay.If(choose, doomed, x))


def test_a_shape_that_only_a_skipped_branch_refuses_can_be_specialised():
    negative = relay.less(relay.take(relay.reshape(X, [-1]), relay.const(0)), relay.const(0.0))
    data = np.abs(DATA[:, :, :5])
    for (result,) in both_tiers(relay.If(negative, relay.nn.space_to_depth(X, 2), X), {"x": data}):
        assert_matches(result, data)


def test_the_tiers_agree_on_shape_arithmetic_with_an_empty_axis():
    x = relay.var("x", shape=(relay.Any(), 3, 4))
    batch = relay.strided_slice(relay.shape_of(x), [0], [1])
    sized = relay.image.resize1d(
        relay.const(np.ones((1, 1, 2), "float32")), relay.floor_divide(batch, batch) + relay.const(1)
    )
    empty = np.zeros((0, 3, 4), "float32")
    for [flat] in both_tiers(relay.reshape(x, [0, -1]), {"x": empty}):
        assert flat.shape == (0, 12)
    model = relay.compile(sized, specialize=False)
    for attempt in (model.run, model.specialize):
        with pytest.raises(relay.Error, match="floor_divide: a divisor is 0"):
            attempt({"x": empty})


def test_programs_that_share_equal_constants_differently_do_not_share_code():
    def full(value):
        return relay.const(np.full(64, value, "float32"))

    x, one, two = relay.var("x", shape=(64,)), full(1), full(2)
    for expr in (((x + one) * two + full(1)) * two, ((x + one) * two + one) * full(2)):
        assert relay.compile(expr)(np.zeros(64, "float32"))[0] == 6


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_an_arg_max_over_the_last_axis_joins_a_resize(layout):
    x = relay.var("x", shape=(1, relay.Any(), relay.Any(), 5))
    y = relay.cast(relay.argmax(relay.nn.upsampling(x, 2, 3, layout) * relay.const(-1.0), -1), "uint8")
    assert kernels(y) == ["nn.upsampling + multiply + argmax + cast"]
    module, data = relay.IRModule.from_expr(y), random_data((1, 7, 30, 5))
    for (result,) in both_tiers(module, {"x": data}):
        assert_matches(result, reference.run(module, {"x": data})[0])


def test_slices_pads_and_concatenations_of_channels_join_a_convolution():
    x = relay.var("x", shape=(1, relay.Any(), relay.Any(), 20))
    weight = relay.const(np.random.default_rng(0).integers(-3, 4, (1, 1, 20, 37)).astype("float32"))
    padded = relay.nn.pad(relay.strided_slice(x, [3], [16], axes=[3]), [(0, 0), (0, 0), (0, 0), (2, 2)], 7.0)
    y = relay.nn.conv2d(x, weight, data_layout="NHWC", kernel_layout="HWIO") + relay.concatenate([padded, x], 3)
    assert len(kernels(y)) == 1
    module, data = relay.IRModule.from_expr(y), random_data((1, 3, 5, 20)).round()
    for (result,) in both_tiers(module, {"x": data}):
        assert_matches(result, reference.run(module, {"x": data})[0])


@pytest.mark.parametrize(("dtype", "factor"), [("int32", 1103515245), ("int64", 6364136223846793005)])
def test_a_branch_or_a_size_sees_data_wrap_as_a_kernel_does(dtype, factor):
    x, zero, k = relay.var("x", shape=(), dtype=dtype), relay.const(0, dtype), relay.const(factor, dtype)
    tests = [relay.less(value, zero) for value in (x * k, x * k * x, (x * k).astype("int32").astype(dtype), k * k * x)]
    tests.append(relay.equal(relay.floor_divide(x * k, k), x))
    branches = [relay.If(test, relay.const(True), relay.const(False)) for test in tests]
    steps = relay.arange(zero, relay.floor_mod(x * k, relay.const(7, dtype)), relay.const(1, dtype), dtype)
    model = relay.compile(relay.Tuple([*branches, *tests, steps]), specialize=False)
    for value in np.arange(1, 9, dtype=dtype):
        if value == 2:
            model.specialize([value])
        *flags, found = model(value)
        product = np.array([value]) * np.array([factor], dtype)
        assert flags[0] == (product < 0) and len(found) == product % 7
        assert flags[: len(tests)] == flags[len(tests) :]
