import numpy as np
import pytest

import relay_ops as relay
from relay_ops.eager import nnapi
from relay_ops.eager.nnapi import Quantized, execute
from tests.frontend.tflite.litert import RESIZES, one_operator, pixels, run_litert
from tests.support import assert_matches, recorded_array, recorded_cases

BILINEAR, NEAREST = RESIZES
FLOAT32 = np.arange(64, dtype="float32").reshape(4, 2, 2, 4)
FLOAT16 = FLOAT32.astype("float16")
UINT8, INT8 = Quantized(FLOAT32.astype("uint8"), 0.5, 0), Quantized(FLOAT32.astype("int8"), 0.5, -128)
BLOCK, PADDINGS = [2, 2], [[0, 0], [1, 1]]


def operand(record):
    if "value" in record:
        return np.dtype(record["dtype"]).type(record["value"])
    array = recorded_array(record)
    return Quantized(array, record["scale"], record["zero_point"]) if array.itemsize == 1 else array


def values(tensor):
    return tensor.values if isinstance(tensor, Quantized) else tensor


@pytest.mark.parametrize("case", recorded_cases("nnapi"))
def test_conformance(shared, case):
    actual, expected = execute(case["op"], [operand(record) for record in case["operands"]]), operand(case["output"])
    assert type(actual) is type(expected)
    if isinstance(expected, Quantized):
        assert (actual.scale, actual.zero_point) == (expected.scale, expected.zero_point)
    assert_matches(values(actual), values(expected), case["atol"])


@pytest.mark.parametrize(
    ("operation", "dtype"), [(BILINEAR, "uint8"), (BILINEAR, "int8"), (NEAREST, "uint8"), (NEAREST, "float32")]
)
def test_channels_first_by_scale_matches_litert(operation, dtype):
    file, random = one_operator(operation, dtype, [(2,)]), np.random.default_rng(0)
    for _ in range(25):
        x, scales = pixels(random, (2, *random.integers(5, 15, 2), 3), dtype), random.uniform(0.21, 3, 2)
        (expected,) = run_litert(file, x, np.floor(np.float32(x.shape[1:3]) * np.float32(scales)))
        planes = x.transpose(0, 3, 1, 2)
        actual = execute(operation, [planes if dtype == "float32" else Quantized(planes, 1, 0), *scales[::-1], True])
        assert_matches(values(actual).transpose(0, 2, 3, 1), expected)


def test_float16_rows_are_placed_and_summed_in_float32():
    x = np.random.default_rng(1).uniform(1, 2, (1, 2, 4096, 1)).astype("float16")
    (expected,) = run_litert(one_operator(BILINEAR, "float32", [(2,)]), x, [3, 4001])
    actual = execute(BILINEAR, [x, 4001, 3, False])
    assert actual.dtype == "float16"
    # Half a step of float16 between 1 and 2, and the rounding of a float32 sum.
    assert_matches(actual.astype("float32"), expected, 2.0**-11 + 1e-6)


@pytest.mark.parametrize(
    ("dtype", "length", "scale", "size"),
    [("float32", 5, 1.7, 8), ("float32", 90, 0.7, 63), ("float32", 10, 1.3, 13), ("float16", 10, 1.3, 12)],
)
def test_size_by_scale(dtype, length, scale, size):
    assert execute(NEAREST, [np.ones((1, 1, length, 1), dtype), scale, 2.0, False]).shape == (1, 2, size, 1)


def test_an_empty_batch():
    assert execute(BILINEAR, [FLOAT32[:0], 3, 5]).shape == (0, 5, 3, 4)
    assert execute("SPACE_TO_BATCH_ND", [FLOAT32[:0], BLOCK, PADDINGS]).shape == (0, 1, 2, 4)


def test_new_sizes_share_one_model():
    execute(BILINEAR, [FLOAT32, 3, 3])
    built = nnapi._model.cache_info().misses
    for size in range(1, 9):
        assert execute(BILINEAR, [np.ones((1, size, 3, size), "float32"), size, 2]).shape == (1, 2, size, size)
    assert nnapi._model.cache_info().misses == built


@pytest.mark.parametrize(
    ("operation", "operands", "since", "feature"),
    [
        (BILINEAR, [FLOAT32, 3, 3], "V1_0", ""),
        ("SPACE_TO_DEPTH", [FLOAT32, 2], "V1_0", ""),
        ("DEPTH_TO_SPACE", [UINT8, 2], "V1_0", ""),
        ("SPACE_TO_BATCH_ND", [UINT8, BLOCK, PADDINGS], "V1_1", "the operation"),
        ("BATCH_TO_SPACE_ND", [FLOAT32, BLOCK], "V1_1", "the operation"),
        (NEAREST, [FLOAT32, 3, 3, False], "V1_2", "the operation"),
        (BILINEAR, [FLOAT32, 1.5, 1.5], "V1_2", "resizing by scale"),
        (BILINEAR, [FLOAT32, 3, 3, False], "V1_2", "the nchw operand"),
        ("DEPTH_TO_SPACE", [FLOAT32, 2, False], "V1_2", "the nchw operand"),
        ("BATCH_TO_SPACE_ND", [FLOAT32, BLOCK, True], "V1_2", "the nchw operand"),
        (BILINEAR, [FLOAT16, 3, 3], "V1_2", "float16 input"),
        ("SPACE_TO_DEPTH", [FLOAT16, 2], "V1_2", "float16 input"),
        (BILINEAR, [UINT8, 3, 3], "V1_2", "resizing uint8"),
        (BILINEAR, [INT8, 3, 3], "V1_3", "int8 input"),
        ("SPACE_TO_BATCH_ND", [INT8, BLOCK, PADDINGS], "V1_3", "int8 input"),
        (BILINEAR, [FLOAT32, 3, 3, False, False], "V1_3", "the align_corners operand"),
        (NEAREST, [FLOAT32, 3, 3, False, False, True], "V1_3", "the align_corners operand"),
    ],
)
def test_hal_refuses_what_came_later(operation, operands, since, feature):
    assert_matches(values(execute(operation, operands, hal=since)), values(execute(operation, operands)))
    for minor in range(int(since[-1])):
        with pytest.raises(relay.Error, match=f"but hal is V1_{minor}") as caught:
            execute(operation, operands, hal=f"V1_{minor}")
        assert minor + 1 < int(since[-1]) or f"{feature} came with HAL {since}" in str(caught.value)


@pytest.mark.parametrize(
    ("operation", "operands", "message"),
    [
        ("CONV_2D", [FLOAT32], "'CONV_2D' is not supported"),
        (BILINEAR, FLOAT32, "must be a list"),
        (NEAREST, [FLOAT32, 3, 3], "takes input, width, height, nchw and optionally"),
        ("BATCH_TO_SPACE_ND", [FLOAT32, BLOCK, PADDINGS, False], "got 4 operands"),
        ("BATCH_TO_SPACE_ND", [FLOAT32, BLOCK, PADDINGS], "nchw is"),
        (BILINEAR, [FLOAT32, 3, 3, False, True, True], "both set"),
        (NEAREST, [FLOAT32, 3, 3, False, True, True], "both set"),
        (BILINEAR, [FLOAT32[0], 3, 3], "must have rank 4"),
        (BILINEAR, [FLOAT32[..., :0], 3, 3], "only its batch may be empty"),
        (BILINEAR, [FLOAT32.astype("float64"), 3, 3], "dtype float64"),
        (BILINEAR, [UINT8.values, 3, 3], "in a Quantized"),
        (BILINEAR, [FLOAT32, 3, 1.5], "both must be integer sizes or both float scales"),
        (BILINEAR, [FLOAT32, 2**32 + 3, 3], "width is 4294967299; it must be a 32-bit integer"),
        (BILINEAR, [FLOAT32, 3, True], "height is True"),
        (BILINEAR, [FLOAT32, 3, 0], "axis H would go from 2 to 0"),
        (BILINEAR, [FLOAT32, 0.4, 1.0], "axis W would go from 2 to 0"),
        (BILINEAR, [FLOAT32, np.nan, 1.0], "positive and finite"),
        (BILINEAR, [FLOAT16, np.float32(2), np.float32(2)], "a scale for float16 must be float16"),
        ("SPACE_TO_DEPTH", [FLOAT32, 0], "block_size is 0"),
        ("SPACE_TO_DEPTH", [FLOAT32[:, :1], 2], "the height is 1, which block_size 2 does not divide"),
        ("SPACE_TO_BATCH_ND", [FLOAT32, [2], PADDINGS], "of shape (2,)"),
        ("SPACE_TO_BATCH_ND", [FLOAT32, BLOCK, [[0], [0, 0]]], "of shape (2, 2)"),
        ("SPACE_TO_BATCH_ND", [FLOAT32, [3, 2], PADDINGS], "does not divide"),
        ("SPACE_TO_BATCH_ND", [FLOAT32, BLOCK, [[-2, 2], [0, 0]]], "paddings is"),
        ("BATCH_TO_SPACE_ND", [FLOAT32, [3, 1]], "the batch is 4"),
    ],
)
def test_refusal(operation, operands, message):
    with pytest.raises(relay.Error, match=operation) as caught:
        execute(operation, operands)
    assert message in str(caught.value)


def test_an_unknown_hal():
    with pytest.raises(relay.Error, match="one of V1_0, V1_1, V1_2, V1_3"):
        execute(BILINEAR, [FLOAT32, 3, 3], hal="1.3")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FLOAT32, 1, 0), "uint8 or int8"),
        ((UINT8.values, 0, 0), "scale is 0"),
        ((UINT8.values, 1, -1), "from 0 to 255"),
        ((INT8.values, 1, 0.5), "from -128 to 127"),
    ],
)
def test_bad_quantisation(arguments, message):
    with pytest.raises(relay.Error, match=message):
        Quantized(*arguments)
