import numpy as np
import pytest

from relay_ops.verification.agreement import agrees, is_as_near, says_little

NOISE = np.random.default_rng(0).normal(size=1000).astype("float32")


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize("large", [None, 640, -3e38, -np.inf, np.nan])
def test_one_wrong_float_shows_even_beside_huge_ones(large):
    expected = NOISE if large is None else changed(NOISE, slice(40), large)
    assert agrees(expected + np.float32(1e-5), expected)
    for wrong in (expected[50] + 0.01, np.nan, np.inf):
        assert not agrees(changed(expected, 50, wrong), expected)
    assert not agrees(changed(expected, 0, 0), expected)


def test_shapes_dtypes_and_integers_must_be_equal():
    numbers = np.arange(1000) + 2**60
    assert agrees(numbers, numbers) and agrees(NOISE[:0], NOISE[:0]) and agrees(NOISE[0, ...], NOISE[0, ...])
    assert not agrees(NOISE[None], NOISE) and not agrees(NOISE.astype("float64"), NOISE)
    assert not agrees(changed(numbers, 1, numbers[2]), numbers, quantised=True)


def test_some_quantised_values_may_be_a_step_off():
    stored = np.repeat(np.uint8([255, 0]), [100, 300])
    assert agrees(changed(stored, slice(10), 254), stored, quantised=True)
    assert not agrees(changed(stored, slice(10), 254), stored)
    for wrong in (changed(stored, slice(50), 254), changed(stored, 0, 253), changed(stored, 0, 0)):
        assert not agrees(wrong, stored, quantised=True)


def test_a_result_may_be_about_as_far_as_a_sound_one():
    assert is_as_near(NOISE + 0.02, NOISE, [NOISE, NOISE - 0.01])
    assert not is_as_near(NOISE + 0.1, NOISE, [NOISE - 0.01])


def test_a_class_or_a_flat_map_says_little():
    assert says_little(np.array([7])) and says_little(NOISE * 1e-7) and says_little(NOISE * np.nan)
    assert not says_little(NOISE) and not says_little(np.arange(100))
