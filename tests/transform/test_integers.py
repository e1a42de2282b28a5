"""The rules that keep quantised networks in 8 bits. None may change a value."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.target import supported_targets
from relay_ops.transform.pipeline import optimized
from tests import bounds, reference
from tests.support import assert_matches, plan_of, random_data
from tests.transform.graphs import ANY, calls, module_of

OP = relay.qnn.op
# The zero points and the scales of a layer.
UNSCALED = relay.const(99), relay.const(0), relay.const(1.0), relay.const(1.0)


def pair(scale, zero_point):
    return relay.const(scale, "float32"), relay.const(zero_point, "int32")


def real(x, scale=0.05, zero_point=3):
    return OP.dequantize(x, *pair(scale, zero_point))


def stored(x, dtype="uint8", scale=0.02, zero_point=9):
    return relay.Call("qnn.quantize", [x, *pair(scale, zero_point)], {"out_dtype": dtype, "rounding": "TOEVEN"})


def silu(x, dtype="uint8"):
    gate = stored(relay.sigmoid(value := real(x)), "uint8", 1 / 255, 0)
    return stored(value * real(gate, 1 / 255, 0), dtype)


def kept(body, **inputs):
    """The operators of the optimised program, which must give the same results."""
    before = module_of(body)
    after = optimized(before)
    for found, expected in zip(reference.run(after, inputs), reference.run(before, inputs), strict=True):
        assert_matches(found, expected)
    return [call.op.name for call in calls(after) if call.op.name != "ensure_sizes"]


def _gated(x):
    gate = OP.sigmoid(x, *pair(0.05, 3), *pair(1 / 256, 0))
    return relay.Call("qnn.mul", [x, gate, *pair(0.05, 3), *pair(1 / 256, 0), *pair(0.03, 7)], {"rounding": "TOEVEN"})


def _rescaled(x):
    attrs = {"rounding": "TOEVEN", "out_dtype": "int8"}
    return OP.tanh(relay.Call("qnn.requantize", [x, *pair(0.5, 3), *pair(1, -4)], attrs), *pair(0.1, 0), *pair(0.01, 0))


CHAINS = {
    "silu": silu,
    "hard swish": lambda x: stored(real(x) * relay.clip(real(x) * relay.const(1 / 6) + relay.const(0.5), 0, 1), "int8"),
    "leaky": lambda x: OP.quantize(relay.nn.leaky_relu(real(x, 0.5), 0.25), *pair(1, 0)),
    "nan": lambda x: stored(relay.log(real(x))),
    "clipped": lambda x: relay.clip(silu(x), 10, 200),
    "gated": _gated,
    "rescaled": _rescaled,
}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_from_bytes_to_bytes_is_a_table(name, dtype):
    every = np.arange(256).astype(dtype)
    assert kept(CHAINS[name](relay.var("x", shape=(ANY,), dtype=dtype)), x=every) == ["qnn.look_up"]


def test_what_no_table_states_stays():
    x, y = (relay.var(name, shape=(5, 3), dtype="uint8") for name in "xy")
    inputs = {"x": random_data((5, 3), "uint8"), "y": random_data((5, 3), "uint8")[::-1]}
    assert "qnn.look_up" not in kept(stored(real(x) + real(y)), **inputs)
    assert "qnn.look_up" not in kept(stored(real(x) * relay.const(np.float32([1, 2, 3]))), x=inputs["x"])


def test_slices_and_concatenations_move_bytes():
    x = relay.var("x", shape=(ANY, 6), dtype="uint8")
    left, right = relay.split(real(x), 2, axis=1)
    body = stored(relay.concatenate([right, real(x, 0.02, 9), left], axis=1))
    names = kept(body, x=random_data((9, 6), "uint8"))
    assert sorted(names) == ["concatenate", *["qnn.look_up"] * 2, *["strided_slice"] * 2]


def _layer(name, x, weight, filters, **attrs):
    zeros = relay.const(random_data((filters,), weight.dtype.name).astype("int32"))
    return relay.Call(name, [x, relay.const(weight), relay.const(5), zeros, relay.const(1.0), relay.const(1.0)], attrs)


@pytest.mark.parametrize(
    ("name", "data", "weight", "dtype", "attrs"),
    [
        ("qnn.conv2d", (2, 4, 5, 7), (6, 4, 3, 3), "uint8", {"padding": (1, 1), "channels": 6}),
        ("qnn.conv2d", (1, 6, 5, 7), (6, 1, 3, 3), "int8", {"groups": 6, "strides": (2, 2)}),
        ("qnn.conv2d_transpose", (1, 4, 3, 3), (4, 6, 3, 3), "int8", {"strides": (2, 2)}),
        ("qnn.dense", (3, 9), (6, 9), "uint8", {"units": 6}),
        ("qnn.batch_matmul", (2, 3, 9), (9, 6), "int8", {}),
    ],
)
def test_a_zero_point_for_each_filter_gets_templates(name, data, weight, dtype, attrs):
    body = _layer(name, relay.var("x", shape=data, dtype="uint8"), random_data(weight, dtype), 6, **attrs)
    kept(body, x=random_data(data, "uint8"))
    assert sum(bool(kernel.anchor) and name in kernel.name for kernel in plan_of(_body(body)).kernels) == 2


def _body(expr):
    return optimized(module_of(expr))["main"].body


def test_a_layer_stores_bytes_and_not_their_real_values():
    x = relay.var("x", shape=(ANY, 8), dtype="uint8")

    def layer(seed):
        sums = OP.dense(x, relay.const(np.full((8, 8), seed, "int8")), *UNSCALED, 8)
        return real(OP.requantize(sums, *pair(0.01, 0), *pair(1, 0)))

    plan = plan_of(stored(layer(1) + layer(2)))
    assert [kernel.operations[-1].result.dtype for kernel in plan.kernels] == ["int8", "uint8"]


@pytest.mark.parametrize("target", supported_targets())
def test_tables_in_plain_loops_and_in_an_epilogue(target):
    x, row = relay.var("x", shape=(ANY, 8), dtype="uint8"), relay.var("row", shape=(ANY,), dtype="int8")
    sums = OP.dense(x, relay.const(random_data((43, 8), "int8")), *UNSCALED, 43)
    module = module_of(relay.Tuple([silu(OP.requantize(sums, *pair(0.001, 0), *pair(1, 0))), silu(row, "int8")]))
    with bounds.checked(optimise=False):
        model = relay.compile(module, target, specialize=False)
        for length in (1, 37, 300):
            inputs = {"x": random_data((length, 8), "uint8"), "row": np.arange(length).astype("int8")}
            for found, expected in zip(model.run(inputs), reference.run(module, inputs), strict=True):
                assert_matches(found, expected)
