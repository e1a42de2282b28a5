"""A result that fits its dtype is right, however large, small or many the values on the way to it are."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops import nn
from relay_ops.qnn import op as qnn
from tests import reference
from tests.frontend.onnx.models import compiled_together, imported, one_node
from tests.operators.test_arithmetic import compiled, each_target
from tests.support import free_like, random_data

HALF = float(np.finfo("float16").eps)


def of_halves(x, dtype):
    ones, spread = relay.const(np.ones(8, dtype)), relay.const(np.full(8, 6e4, dtype))
    rows, small = relay.reshape(x, [8, -1]), relay.const(np.full((40, 2), 2**-20, dtype))
    return {
        "layer_norm": nn.layer_norm(x, ones, ones, axis=1),
        "instance_norm": nn.instance_norm(x, ones, ones),
        "group_norm": nn.group_norm(x, ones, ones, 2),
        "batch_norm": nn.batch_norm(x, ones, ones, -spread, spread)[0],
        "l2_normalize": nn.l2_normalize(x, 1e-20, [1]),
        "lrn": nn.lrn(x, 3),
        "lrn by pow": nn.lrn(x, 3, bias=-1, alpha=-1e-6, beta=2),
        "softmax": nn.softmax(x, 1),
        "mean": relay.mean(x, [2, 3]),
        "std": relay.std(x, [2, 3]),
        "logsumexp": relay.logsumexp(x, 1),
        "avg_pool": nn.avg_pool2d(x, 3),
        "adaptive_avg_pool": nn.adaptive_avg_pool2d(x, (2, 3)),
        "einsum": relay.einsum([rows, small], "ij,jk->k"),
        "einsum of three": relay.einsum([rows, rows, small], "ij,ij,jk->ik"),
    }


@each_target
def test_half_floats_overflow_nowhere_inside_an_operator(target):
    half, double = (relay.var("x", shape=(1, 8, 5, 8), dtype=dtype) for dtype in ("float16", "float64"))
    model, exact = compiled(of_halves(half, "float16").values(), target), of_halves(double, "float64")
    random = np.random.default_rng(0)
    for scale, offset in [(3e4, 0), (1e3, 6e4), (1e-4, 0), (1, -1000), (300, 0), (0, 0)]:
        data = (random.uniform(-1, 1, (1, 8, 5, 8)) * scale + offset).astype("float16")
        for (name, call), found in zip(exact.items(), model(data), strict=True):
            expected = reference.evaluate(call, {double: data.astype("float64")})
            fits = np.abs(expected) < 6e4
            # Half a unit in the last place, the least subnormal, and float32's error in a sum of such terms.
            slack = 2**-24 + 1e-4 * np.abs(expected[fits]).max(initial=0)
            np.testing.assert_allclose(found[fits], expected[fits], HALF, slack, err_msg=f"{name} at {scale, offset}")


def test_activations_of_half_floats_are_rounded_once():
    data = np.linspace(-17, 12, 999).astype("float16")
    names = ["HardSwish", "Swish", "Gelu", "Selu", "Softplus", "Softsign", "Mish"]
    halves = compiled_together([one_node(name, {"x": ("float16", [None])}) for name in names])
    for name, [found] in zip(names, halves([[data]] * len(names)), strict=True):
        single = imported(one_node(name, {"x": ("float32", [None])}))["main"]
        expected = reference.evaluate(single.body, {single.params[0]: data.astype("float32")})
        np.testing.assert_allclose(found, expected, HALF, 1e-6, err_msg=name)


@each_target
def test_a_large_mean_costs_no_digits(target):
    data = (np.random.default_rng(0).standard_normal((3, 2500)) * 0.2 + 1e6).astype("float32")
    x, wide = free_like(data), data.astype("float64")
    vectors = [relay.const(np.full(3, value, "float32")) for value in (1, 0, 1e6, 0.03)]
    outputs = [relay.variance(x, 1), relay.std(x, 0, unbiased=True), *relay.mean_variance(x)]
    outputs.append(nn.batch_norm(x, *vectors, axis=0, epsilon=0)[0])
    expected = [wide.var(1), wide.std(0, ddof=1), wide.mean(), wide.var(), (wide - 1e6) / np.sqrt(np.float32(0.03))]
    for found, wanted in zip(compiled(outputs, target)(data), expected, strict=True):
        assert found.dtype == "float32"
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_long_sums_keep_their_digits():
    data = np.full((1, 601, 601, 2), 0.1, "float32")
    x, count = relay.var("x", shape=data.shape), 601 * 601
    column = relay.reshape(x, [-1, 2]) * relay.const(np.float32(np.arange(count) > 0)[:, None])
    outputs = [nn.adaptive_avg_pool2d(x, 2, "NHWC"), nn.avg_pool2d(x, 600, layout="NHWC"), nn.softmax(-column, 0)]
    adaptive, sliding, shares = compiled(outputs, "cpu")(data)
    np.testing.assert_allclose([adaptive, sliding], 0.1, rtol=2e-7)
    np.testing.assert_allclose(shares.sum(0, "float64"), 1, rtol=1e-6)
    zeros = free_like(np.zeros(1, "float16"))
    assert compiled([relay.logsumexp(zeros)], "cpu")(np.zeros(count, "float16"))[0] == np.float16(np.log(count))


@each_target
def test_the_mean_of_integers_does_not_wrap(target):
    signed, unsigned = random_data((50, 7), "int64"), random_data((50, 7), "uint64")
    signed[:3] = [[2**63 - 1] * 7, [-(2**63)] * 7, [-7, 0, 0, 0, 0, 0, 0]]
    model = compiled([relay.mean(free_like(x, name), 1) for x, name in ((signed, "a"), (unsigned, "b"))], target)
    for found, rows in zip(model(signed, unsigned), (signed, unsigned), strict=True):
        totals = list(map(sum, rows.tolist()))
        assert found.tolist() == [total // 7 if total > 0 else -(-total // 7) for total in totals]
    with pytest.raises(relay.Error, match=r"mean: the data has shape \(50, 0\)"):
        model(signed[:, :0], unsigned)


@each_target
def test_quantised_arithmetic_saturates_and_never_wraps(target):
    def pair(scale, zero):
        return relay.const(scale, "float32"), relay.const(zero, "int32")

    inputs, outputs = {}, []
    for dtype in ("int8", "uint16", "int32"):
        limits, random = np.iinfo(dtype), np.random.default_rng(1)
        values = np.concatenate(
            [[limits.min, limits.max, 0, 1], random_data((60,), dtype) >> random.integers(0, 31, 60)]
        )
        a, b = (relay.var(name + dtype, shape=values.shape, dtype=dtype) for name in "ab")
        inputs |= {a: values.astype(dtype), b: np.roll(values, 1).astype(dtype)}
        given = [*pair(0.5, limits.max), *pair(4.0, 0)]
        outputs += [qnn.requantize(a, *pair(3e8, 1), *pair(1.0, 0), out_dtype=out) for out in ("int8", "int32")]
        outputs.append(
            qnn.requantize(a, *pair(0.3, limits.max), *pair(1.0, -9), rounding="TONEAREST", out_dtype="int32")
        )
        outputs += [qnn.add(a, b, *given, *pair(0.5, 7)), qnn.subtract(a, b, *given, *pair(2**-26, 7))]
        outputs.append(qnn.dequantize(a, *pair(0.5, limits.max)))
        outputs.append(qnn.mul(a, b, *pair(1.0, 0), *pair(1.0, 0), *pair(2.0 ** (limits.bits - 2), 3)))
    outputs.append(qnn.quantize(outputs[-2], *pair(0.25, 5), out_dtype="int32"))
    results = compiled(outputs, target).run({variable.name_hint: value for variable, value in inputs.items()})
    for number, (found, call) in enumerate(zip(results, outputs, strict=True)):
        np.testing.assert_array_equal(found, reference.evaluate(call, inputs), err_msg=str(number), strict=True)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_a_huge_box_is_sampled_at_every_pixel(mode):
    image = np.zeros((1, 2, 1, 3000), "float32")
    image[0, 0, 0, ::3], image[0, 0, 0, 2902], image[0, 1] = 1, 1, -1
    rois = np.float32([[0, 0, 0, 2999, 0], [0, -5000, 0, 8000, 0], [0, 5000, 0, 9000, 0], [0, -900, 0, -9, 0]])
    x, boxes = free_like(image), free_like(rois, "rois")
    call = relay.Call("vision.roi_align", [x, boxes], {"pooled_size": [1, 1], "spatial_scale": 1, "mode": mode})
    model = compiled([call], "cpu")
    np.testing.assert_allclose(model(image, rois)[0], reference.evaluate(call, {x: image, boxes: rois}), rtol=1e-5)
    assert np.abs(model(image, np.float32([[0, -1e9, -1e9, 1e9, 1e9]]))[0]).max() <= 1
