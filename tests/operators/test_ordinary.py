"""The edges of the ordinary operators. The random graphs cover their usual cases."""

import numpy as np
import pytest
import torch

import relay_ops as relay
from tests.support import assert_matches, both_tiers, free_like, random_data


def test_a_dim_that_turns_out_to_be_one_broadcasts():
    a, b = (relay.var(name, shape=(relay.Any(), relay.Any())) for name in "ab")
    model = relay.compile(a - b, specialize=False)
    for first, second in [((3, 40), (3, 40)), ((1, 40), (3, 1)), ((3, 1), (1, 1)), ((0, 2), (1, 2))]:
        x, y = random_data(first), random_data(second) / 3
        assert_matches(model(x, y), x - y)
    with pytest.raises(relay.Error, match=r"subtract: shapes \(2, 4\) and \(3, 4\) do not broadcast: 2 meets 3"):
        model(random_data((2, 4)), random_data((3, 4)))


def test_integer_division_never_traps():
    x, y = np.array([7, -7, 7, -(2**31)], "int32"), np.array([2, 2, -1, -1], "int32")
    a, b = free_like(x, "a"), free_like(y, "b")
    quotient, floored = relay.compile(relay.Tuple([a / b, relay.floor_divide(a, b)]))(x, y)
    assert (quotient.tolist(), floored.tolist()) == ([3, -3, -7, -(2**31)], [3, -4, -7, -(2**31)])


def test_fusing_does_not_change_a_product():
    x = random_data((1000,))
    a = free_like(x)
    assert_matches(relay.compile(a * relay.const(0.7) + a)(x), x * np.float32(0.7) + x)


def test_nan_passes_through():
    x = np.array([np.nan, -1, 2] * 20, "float32")
    a, one = free_like(x), relay.const(1.0)
    results = [relay.nn.relu(a), relay.clip(a, 0, 1), relay.tanh(a), relay.maximum(a, one), relay.minimum(one, a)]
    for result in relay.compile(relay.Tuple(results))(x):
        assert np.array_equal(np.isnan(result), np.isnan(x))


def test_tanh():
    x = np.concatenate([np.linspace(-12, 12, 20001), [1e-30, np.inf, -np.inf]]).astype("float32")
    np.testing.assert_allclose(relay.compile(relay.tanh(free_like(x)))(x), np.tanh(x.astype("float64")), rtol=5e-7)


def test_floats_saturate_on_the_way_to_integers():
    x = np.array([-1e10, -3.7, 3.7, 300, 1e10], "float32")
    narrow, wide = relay.compile(relay.Tuple([relay.cast(a := free_like(x), "uint8"), relay.cast(a, "int32")]))(x)
    assert (narrow.tolist(), wide.tolist()) == ([0, 0, 3, 255, 255], [-(2**31), -3, 3, 300, 2**31 - 128])


def test_slices_follow_python_at_any_size():
    slices = [slice(2, -1, 2), slice(-3, 2**63 - 1, 1), slice(-1, -(2**63), -2), slice(5, 1, -1), slice(4, 2, 1)]
    x = relay.var("x", shape=(relay.Any(),), dtype="int64")
    model = relay.compile(relay.Tuple([relay.strided_slice(x, [s.start], [s.stop], [s.step]) for s in slices]))
    for length in range(9):
        data = np.arange(length)
        assert [result.tolist() for result in model(data)] == [data[s].tolist() for s in slices]


@pytest.mark.parametrize(
    ("options", "dtype", "layouts"),
    [
        ({"padding": (2, 1)}, "float32", ("NCHW", "OIHW")),
        ({"strides": (2, 3), "dilation": (2, 1), "groups": 2}, "float32", ("NCHW", "OIHW")),
        ({"padding": (1, 1)}, "float64", ("NHWC", "HWIO")),
    ],
)
def test_convolution_matches_pytorch(options, dtype, layouts):
    data, weight = (
        random_data((2, 4, 9, 70), dtype) / 100,
        random_data((10, 4 // options.get("groups", 1), 3, 3), dtype) / 100,
    )
    renamed = {"stride" if name == "strides" else name: value for name, value in options.items()}
    expected = torch.nn.functional.conv2d(torch.from_numpy(data), torch.from_numpy(weight), **renamed).numpy()
    data, expected = (x.transpose([*map("NCHW".index, layouts[0])]) for x in (data, expected))
    weight = relay.const(weight.transpose([*map("OIHW".index, layouts[1])]))
    y = relay.nn.conv2d(free_like(data), weight, data_layout=layouts[0], kernel_layout=layouts[1], **options)
    for (result,) in both_tiers(y, {"x": data}):
        assert_matches(result, expected, 1e-5)  # 36 terms below 1


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap(dtype):
    x, y = random_data((50,), dtype), random_data((51,), dtype)[:50]
    x[0] = np.iinfo(dtype).min
    a, b = free_like(x, "a"), free_like(y, "b")
    results = relay.Tuple([a + b, a - b, a * b, -a, relay.abs(a), relay.less(a + b, a), relay.floor_mod(a, b)])
    for result, expected in zip(
        relay.compile(results)(x, y), [x + y, x - y, x * y, -x, abs(x), x + y < x, x % y], strict=True
    ):
        assert_matches(result, expected)
