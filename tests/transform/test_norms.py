"""Norms are found however they are written, and the reshapes of a transformer cost no kernel."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.plan.steps import make_plan
from relay_ops.transform.pipeline import optimized
from tests.transform.graphs import ANY, assert_kept, call, conv, module_of, names, weights

X = relay.var("x", shape=(ANY, ANY, 24))
GAMMA, BETA, EPSILON, TWO = weights(24), weights(24, low=0), relay.const(1e-3), relay.const(2.0)


def mean(x, axis=(-1,)):
    return call("mean", x, axis=axis, keepdims=True)


def by_division(x, axis=(-1,), variance_axis=(-1,)):
    centred = x - mean(x, axis)
    return centred / call("sqrt", mean(call("power", centred, TWO), variance_axis) + EPSILON)


def as_tensorflow(x):
    centre = mean(x)
    distance = x - centre
    factor = call("rsqrt", mean(distance * distance) + EPSILON) * GAMMA
    return x * factor + (BETA - centre * factor)


def kernels(module):
    return [step.kernel.name for step in make_plan(module).steps if step.kernel]


@pytest.mark.parametrize(
    "norm",
    [
        relay.nn.layer_norm(X, GAMMA, BETA),
        by_division(X) * GAMMA + BETA,
        by_division(X, (1, 2), (1, 2)),
        as_tensorflow(X),
        GAMMA * (X * call("rsqrt", mean(call("power", X, TWO)) + EPSILON)),
        X * call("power", EPSILON + mean(X * X), relay.const(-0.5)),
        X / call("sqrt", mean(X * X)),
    ],
)
def test_a_norm_is_one_kernel(norm):
    before = module_of(relay.nn.relu(norm))
    [kernel] = kernels(after := optimized(before))
    assert kernel.startswith("nn.standardize")
    assert_kept(before, after, (2, 5, 24))


@pytest.mark.parametrize(
    "other",
    [
        by_division(X, (1,), (1,)),
        (X - mean(X, (1, 2))) / call("sqrt", call("variance", X, mean(X), axis=[-1], keepdims=True)),
        X / call("sqrt", call("variance", X, mean(X), axis=[-1], keepdims=True)),
        (X - mean(X)) / call("sqrt", call("variance", X, mean(X), axis=[-1], keepdims=True, unbiased=True)),
    ],
)
def test_other_statistics_stay(other):
    assert not names(optimized(module_of(other)))["nn.standardize"]


def test_a_group_norm_through_reshapes_stays_channels_last():
    image = conv(relay.var("x", shape=(ANY, 3, ANY, ANY)), 3, 12)
    ones, zeros = (relay.const(np.full(4, value, "float32")) for value in (1, 0))
    normal = relay.nn.instance_norm(relay.reshape(image, [0, 4, -1]), ones, zeros)
    before = module_of(conv(relay.reshape(normal, relay.shape_of(image, "int64")) * weights(12, 1, 1), 12, 3))
    after = optimized(before)
    assert sum("transpose" in kernel for kernel in kernels(after)) == 2
    assert_kept(before, after, (2, 3, 5, 6))


@pytest.mark.parametrize("size", [(ANY, ANY), (5, 6)])
def test_pixels_become_tokens_and_pixels_again_with_no_transpose(size):
    image = conv(relay.var("x", shape=(2, 3, *size)), 3, 24)
    tokens = relay.nn.layer_norm(relay.transpose(relay.reshape(image, [0, 0, -1]), (0, 2, 1)), GAMMA, BETA)
    before = module_of(conv(relay.reshape(relay.transpose(tokens, (0, 2, 1)), relay.shape_of(image, "int64")), 24, 3))
    after = optimized(before)
    assert (names(after)["transpose"], names(after)["nn.standardize"]) == (2, 1)
    assert_kept(before, after, (2, 3, 5, 6))


def test_a_layer_on_flattened_rows_takes_in_what_follows():
    rows = relay.nn.bias_add(call("nn.matmul", relay.reshape(X, [-1, 24]), weights(24, 24)), BETA)
    before = module_of(relay.reshape(rows, relay.shape_of(X, "int64")) + X)
    assert kernels(after := optimized(before)) == ["nn.matmul + nn.bias_add + add"]
    assert_kept(before, after, (2, 5, 24))


def test_a_residual_joins_its_layer_after_a_mask_has_broadcast():
    masked = relay.reshape(X * relay.var("mask", shape=(ANY, ANY, 1)), relay.shape_of(X, "int64"))
    before = module_of(call("nn.matmul", masked, weights(24, 24)) + X)
    assert kernels(after := optimized(before)) == ["multiply", "nn.matmul + add"]
    assert_kept(before, after, (2, 5, 24), (1, 5, 1))


def test_a_norm_over_a_computed_image_stays_as_statistics_that_bands_can_gather():
    image = relay.var("x", shape=(1, 24, ANY, ANY))
    for data, fused in ((image, 1), (relay.nn.max_pool2d(image, (2, 2)), 0)):
        assert names(optimized(module_of(relay.nn.instance_norm(data, GAMMA, BETA))))["nn.standardize"] == fused
    assert not names(optimized(module_of(conv(relay.nn.instance_norm(image, GAMMA, BETA), 24, 3))))["nn.standardize"]
