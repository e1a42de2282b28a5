"""Layers on integers and on mixed dtypes, and Relay's rarer ones, against PyTorch and against values worked by hand."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import relay_ops as relay
from relay_ops import nn, qnn
from tests import reference
from tests.support import assert_matches, free_like, plan_of, random_data

ONE, ZERO = relay.const(1.0), relay.const(0)


def results(outputs, *inputs):
    return relay.compile(relay.Tuple(outputs), specialize=False)(*inputs)


def convolved(data, weight, **options):
    return F.conv2d(*(torch.tensor(np.float64(x)) for x in (data, weight)), **options).numpy().astype("int64")


def test_integer_layers_are_exact_and_wrap_to_their_result():
    data, weight = random_data((4, 4, 5, 6), "uint8"), random_data((8, 4, 3, 3), "int8")
    x, w, sums = free_like(data), relay.const(weight), convolved(data, weight)
    rows, zeros = random_data((8, 6), "int16"), np.int32([1, -2, 3, 9])
    blocked = nn.conv2d(relay.layout_transform(x, "NCHW", "NCHW2n2c"), w, data_layout="NCHW2n2c", out_dtype="int32")
    depthwise = {"kernel_size": 3, "channels": 8, "groups": 4}
    doubled = weight[:4, :2]
    cases = [
        (nn.conv2d(x, w, out_dtype="int32"), sums.astype("int32")),
        (nn.conv2d(x, w), sums.astype("uint8")),
        (nn.conv2d(x, w, out_dtype="float32"), sums.astype("float32")),
        (relay.layout_transform(blocked, "NCHW2n2c", "NCHW"), sums.astype("int32")),
        (nn.dense(x, relay.const(rows), out_dtype="int64"), np.int64(data) @ rows.T),
        (
            nn.contrib_dense_pack(x, relay.const(rows.reshape(2, 4, 6).mT), "NC4n", out_dtype="int32"),
            np.int32(data) @ rows.T,
        ),
        (
            qnn.conv2d(x, w, relay.const(zeros), ZERO, ONE, ONE, 3, 8, padding=1),
            convolved(data - zeros[:, None, None], weight, padding=1).astype("int32"),
        ),
        (
            qnn.conv2d(x, relay.const(doubled), ZERO, relay.const(zeros), ONE, ONE, **depthwise),
            convolved(data, (doubled - zeros[:, None, None, None]).reshape(8, 1, 3, 3), groups=4).astype("int32"),
        ),
    ]
    outputs, expected = zip(*cases, strict=True)
    for actual, wanted in zip(results(outputs, data), expected, strict=True):
        assert_matches(actual, wanted)


def test_rewrites_keep_the_result_of_mixed_dtypes_and_of_one_bias_for_all():
    data, weight = random_data((1, 3, 4, 4), "int8"), random_data((3, 2, 2, 2)) / 100
    x, image = relay.var("x", shape=data.shape, dtype="int8"), torch.tensor(np.float32(data))
    mixed = nn.conv2d_transpose(x, relay.const(weight), 2, out_dtype="float32")
    first, second = (relay.const(weight[:2, :, :1, n : n + 1]) for n in (0, 1))
    biased = nn.conv2d(nn.bias_add(nn.conv2d(mixed, first), relay.const([0.5])), second)
    [actual] = results([nn.prelu(biased, relay.const([0.25]))], data)
    expected = F.conv_transpose2d(image, torch.tensor(weight), stride=2)
    expected = F.conv2d(F.conv2d(expected, torch.tensor(first.data.copy())) + 0.5, torch.tensor(second.data.copy()))
    assert_matches(actual, F.leaky_relu(expected, 0.25).numpy(), 1e-4)  # Sums of a dozen terms below 128.


def test_deformable_convolution_samples_as_grid_sample_does_and_sums_on_a_template():
    data, weight = random_data((2, 6, 5, 7)) / 100, random_data((4, 3, 1, 2)) / 100
    offset, mask = random_data((2, 12, 5, 6)) / 40, random_data((2, 6, 5, 6)) / 100
    x, moves, w = free_like(data), free_like(offset, "offset"), relay.const(weight)
    groups = {"groups": 2, "deformable_groups": 3}
    outputs = [
        nn.deformable_conv2d(x, moves, w, **groups),
        nn.modulated_deformable_conv2d(x, moves, relay.const(mask), w, **groups),
    ]
    # Axes: image and deformable group, tap, y, x.
    rows, columns = np.moveaxis(offset.reshape(6, 2, 2, 5, 6), 2, 0) + np.indices((5, 6))[:, None, None]
    columns += np.arange(2)[:, None, None]
    grid = torch.tensor(np.stack([columns / 3 - 1, rows / 2 - 1], -1)).flatten(1, 2).float()
    samples = F.grid_sample(torch.tensor(data).reshape(6, 2, 5, 7), grid, align_corners=True).numpy()
    factors = (rows >= 0) & (columns >= 0), mask.reshape(6, 2, 5, 6)
    for actual, factor in zip(results(outputs, data, offset), factors, strict=True):
        scaled = (samples.reshape(6, 2, 2, 5, 6) * factor[:, None]).reshape(2, 2, 3, 2, 5, 6)
        expected = np.einsum("ngctyx,goct->ngoyx", scaled, weight.reshape(2, 2, 3, 2)).reshape(2, 4, 5, 6)
        assert_matches(actual, expected, 1e-5)  # Six terms below 1, at positions that are rounded to float32.
    assert "conv2d" in {node.template for kernel in plan_of(outputs[0]).kernels for node in kernel.operations}


def test_references_give_values_worked_by_hand():
    image = relay.const(np.float32([[[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]]))
    line, queue = relay.const([1, 2]), relay.const([7, 8, 9])
    cases = [
        (nn.correlation(image, image, 1, 1, 1, 1, 0, True, "NCHW"), 5 * np.arange(1, 10)),
        (nn.correlation(image, image, 1, 1, 1, 1, 0, False, "NCHW"), abs(np.arange(1, 10) - 5)),
        (relay.image.dilation2d(image, relay.const(np.float32([[[5, 0], [0, 0]]]))), [6, 7, 9, 10]),
        (nn.dilate(line, [3], -1), [1, -1, -1, 2]),
        (nn.fifo_buffer(line, queue, 0), [9, 1, 2]),
        (
            nn.cross_entropy_with_logits(relay.const([[-1.0, -2.0], [-3.0, -4.0]]), relay.const(np.eye(2), "float32")),
            [2.5],
        ),
        (qnn.simulated_quantize(relay.const([0.25, -0.25, 500.0]), relay.const(0.5), relay.const(2)), [3, 1, 127]),
    ]
    for expr, expected in cases:
        np.testing.assert_array_equal(reference.evaluate(expr, {}).ravel(), expected)


def test_requantize_config_holds_for_compiles_within_it_unless_a_call_says_otherwise():
    x, data = relay.var("x", shape=(2,), dtype="int8"), np.int8([-1, -3])
    halved = (ONE, ZERO, relay.const(2.0), ZERO)
    outputs = [
        qnn.requantize(x, *halved),
        qnn.add(x, x, ONE, ZERO, *halved),
        qnn.requantize(x, *halved, rounding="UPWARD"),
    ]
    module = relay.IRModule.from_expr(relay.Tuple(outputs))
    with qnn.requantize_config(rounding="TONEAREST"):
        np.testing.assert_array_equal(results(outputs, data), [[-1, -2], [-2, -4], [0, -1]])
        fixed = qnn.transform.CanonicalizeOps()(module)
    np.testing.assert_array_equal(results(outputs, data), [[0, -1], [0, -2], [0, -1]])
    np.testing.assert_array_equal(reference.run(fixed, {"x": data}), [[-1, -2], [-2, -4], [0, -1]])


def test_quantised_operators_at_the_ends_of_their_ranges():
    long, row = np.int64([-(2**62), -5, 2**33 + 2**31, 2**62]), np.int8([127] * 4 + [-128] + [100] * 3000)
    pixels = np.int8([[[[1], [2]]]])
    x, y, z = (
        relay.var(name, shape=a.shape, dtype=a.dtype) for name, a in zip("xyz", (long, row, pixels), strict=True)
    )
    same = (ONE, relay.const(9)) * 2
    outputs = [
        qnn.requantize(x, ONE, ZERO, relay.const(2.0**31), ZERO),
        qnn.softmax(y, relay.const(0.125), ZERO, relay.const(1 / 256), relay.const(-128)),
        qnn.avg_pool2d(z, *same, (1, 2), 1, (0, 1), 1),
    ]
    requantized, shares, means = results(outputs, long, row, pixels)
    np.testing.assert_array_equal(requantized, [-128, 0, 5, 127])
    assert shares[0] > shares[-1] == -128  # Its sum is past what Relay's reciprocal can hold.
    np.testing.assert_array_equal(means.ravel(), [5, 1, 5])


def test_a_window_of_padding_alone_gives_the_least_finite_value_but_one_of_infinities_does_not():
    data, least = np.float32([[[-np.inf, 1]]]), np.finfo("float32").min
    x = free_like(data)
    padded = nn.pad(x, [(0, 0), (0, 0), (1, 0)], -np.inf)
    implicit, explicit = results([nn.max_pool1d(x, 1, padding=1), nn.max_pool1d(padded, 1)], data)
    assert_matches(implicit, np.float32([[[least, -np.inf, 1, least]]]))
    assert_matches(explicit, np.float32([[[-np.inf, -np.inf, 1]]]))


def test_builders_give_the_padding_of_every_side():
    x = relay.var("x", shape=(1, 1, 4, 4))
    assert nn.conv2d(x, x, padding=(1, 2)).attrs.padding == nn.get_pad_tuple2d((1, 2)) == (1, 2, 1, 2)
    assert nn.max_pool2d(x, padding=1).attrs.padding == (1, 1, 1, 1)


_IMAGE, _WEIGHT = relay.var("x", shape=(1, 4, 5, 5)), relay.var("w", shape=(2, 4, 3, 3))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.conv2d(_IMAGE, _WEIGHT, out_dtype="int32"), "multiplies float32 by float32, so out_dtype must"),
        (lambda: nn.deformable_conv2d(_IMAGE, _IMAGE, _WEIGHT), r"offset has .* they must be \(1, 3, 3, 18\)"),
        (lambda: nn.deformable_conv2d(_IMAGE, _IMAGE, _WEIGHT, deformable_groups=3), "do not divide 4 channels"),
        (lambda: nn.correlation(_IMAGE, _IMAGE, 2, 1, 1, 1, 0, True, "NCHW"), "kernel_size is 2; it must be odd"),
        (lambda: nn.correlation(_IMAGE, _IMAGE, 1, 3, 1, 1, 0, True, "NCHW"), "too few for a search that spans 7"),
        (lambda: nn.dilate(_IMAGE, [2]), "strides has 1 items"),
        (lambda: relay.image.dilation2d(_IMAGE, relay.var("w", shape=(4, 2, 2)), (1, 2, 2, 1)), "channels of NCHW"),
        (lambda: qnn.simulated_quantize(_IMAGE, ONE, ZERO, out_dtype="int4"), "'int4'; it must be one of"),
        (lambda: qnn.requantize_config(rounding="DOWN"), "requantize_config: rounding is 'DOWN'"),
    ],
)
def test_bad_calls_are_refused(build, message):
    with pytest.raises(relay.Error, match=message):
        relay.transform.InferType()(relay.IRModule.from_expr(build()))
