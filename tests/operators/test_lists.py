"""Operators that give several results, some of them lists with a count: every result, also of empty data."""

import numpy as np
import pytest

import relay_ops as relay
from tests import reference

vision, ANY = relay.vision, relay.Any()


def quarters(*shape):
    return (np.random.default_rng(sum(shape)).integers(-2, 8, shape) / 4).astype("float32")


def assert_as_defined(function, *calls):
    module = relay.IRModule.from_expr(function)
    model = relay.compile(module, specialize=False)
    for arrays in calls:
        inputs = dict(zip(model.inputs, arrays, strict=True))
        for found, wanted in zip(model.run(inputs), reference.run(module, inputs), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def test_suppression_of_rows():
    rows = relay.var("rows", shape=(ANY, ANY, 6))
    counts, valid, numbers = vision.get_valid_counts(rows, -0.3, id_index=-1)
    options = {"iou_threshold": 0.125, "force_suppress": True}
    results = [counts, *vision.non_max_suppression(valid, counts, numbers, **options)]
    results.append(vision.non_max_suppression(valid, counts, numbers, 4, 0.125, return_indices=False))
    calls = [[quarters(*shape, 6)] for shape in [(3, 50), (1, 1), (2, 0), (0, 3)]]
    assert_as_defined(relay.Function([rows], relay.Tuple(results)), *calls)


def test_suppression_in_each_class():
    boxes, scores = relay.var("boxes", shape=(ANY, ANY, 4)), relay.var("scores", shape=(ANY, 3, ANY))
    results = [*vision.all_class_non_max_suppression(boxes, scores, 4, 0.25, -0.3)]
    results += vision.regular_non_max_suppression(boxes, relay.transpose(scores, [0, 2, 1]), 3, 5, 2, 0.25, 0.5)
    calls = [[quarters(n, count, 4), quarters(n, 3, count)] for n, count in [(2, 40), (1, 1), (2, 0), (0, 3)]]
    assert_as_defined(relay.Function([boxes, scores], relay.Tuple(results)), *calls)


def test_unique_searching_and_segments():
    x = relay.var("x", shape=(ANY,))
    ids = relay.searchsorted(relay.sort(x), x, right=True)
    results = [*relay.unique(x, is_sorted=False, return_counts=True), ids, relay.segment_sum(x, ids)]
    specials = np.float32([np.nan, 1, -np.inf, np.nan, np.inf, 1])
    assert_as_defined(relay.Function([x], relay.Tuple(results)), [specials], *([quarters(n)] for n in (0, 1, 300)))


def test_a_key_gives_the_words_that_it_gave_in_relay():
    drawn = relay.random.threefry_generate(relay.random.threefry_key(2**70 + 3), [6])
    key, words = relay.compile(relay.IRModule.from_expr(drawn))()
    assert key.tolist() == [3, 64, 0, 0, 0, 0, 0, 8, 2**63, 0]
    assert words[[0, 5]].tolist() == [3927223648519972062, 10824604865813122047]


def test_the_bits_of_a_seed_and_its_neighbours_are_even_and_unrelated():
    bits = [reference.compute("random.bits", [relay.random.threefry_key(n).data, [2**14]], {}) for n in (0, 1)]
    for words in (bits[0], bits[0] ^ bits[1], bits[0][4:] ^ bits[0][:-4], bits[0][1:] ^ bits[0][:-1]):
        shares = np.unpackbits(words.view("uint8")).reshape(-1, 64).mean(0)
        assert np.abs(shares - 0.5).max() < 5 * 0.5 / np.sqrt(len(words))


def of(*shape, dtype="float32"):
    return relay.var("x", shape=shape, dtype=dtype)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: vision.get_valid_counts(of(1, 5, 6), 0, score_index=6)[0],
            "score_index is 6, but a box has 6 columns",
        ),
        (lambda: vision.all_class_non_max_suppression(of(1, 5, 4), of(1, 2, 6))[0], r"boxes has shape \(1, 5, 4\)"),
        (lambda: vision.multibox_prior(of(1, 1, 2, 2), sizes=[]), "sizes is .*one or more positive"),
        (lambda: vision.yolo_reorg(of(1, 3, 4, 4), 2), "its square the channels"),
        (lambda: relay.stft(of(7), 8), "a signal has 7 samples"),
        (lambda: relay.searchsorted(of(2, 3), of(3, 3)), "may differ only in the last dim"),
        (lambda: relay.random.uniform(of(9, dtype="uint64"), [2]), "key has 9 elements"),
        (lambda: relay.random.threefry_key(-1), "seed is -1"),
    ],
)
def test_a_bad_call_is_refused(build, message):
    with pytest.raises(relay.Error, match=message):
        relay.compile(relay.IRModule.from_expr(build()))
