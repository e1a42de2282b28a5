"""The builders of windows, masks, diagonals, crops and their like, on free dims, against values worked out by hand."""

import numpy as np
import pytest

import relay_ops as relay

X = relay.var("x", shape=(relay.Any(), relay.Any()), dtype="int32")
CODES = relay.var("codes", shape=(2,), dtype="int64")
IMAGE = relay.expand_dims(X.astype("float32"), 0, 2)
c = relay.const


def crop(box, size, image=0, **options):
    return relay.image.crop_and_resize(IMAGE, c([box], "float32"), c([image]), size, "NCHW", **options)


def test_values():
    cases = [
        (relay.sliding_window(X, 1, [2], [1]), [[[0, 1], [1, 2]], [[3, 4], [4, 5]]]),
        (relay.strided_set(X, c(9), [0, 2], [2, -9], [1, -2]), [[9, 1, 9], [9, 4, 9]]),
        (relay.sequence_mask(X, c([1, 2]), -1, axis=1), [[0, -1, -1], [3, 4, -1]]),
        (relay.matrix_set_diag(X, c([[6, 7], [8, 9]]), (1, 2)), [[0, 8, 7], [3, 4, 9]]),
        (relay.matrix_set_diag(X, c([[6, 7], [8, 9]]), (1, 2), "LEFT_RIGHT"), [[0, 8, 6], [3, 4, 9]]),
        (relay.unravel_index(X, c([3, 2])), [[[0, 0, 1], [1, 2, 2]], [[0, 1, 0], [1, 0, 1]]]),
        (relay.reverse_reshape(relay.expand_dims(X, 0), (-1, 0)), [[0, 1, 2], [3, 4, 5]]),
        (relay.reshape(relay.expand_dims(X, 2), CODES), [[0], [1], [2], [3], [4], [5]]),
        (relay.reverse_sequence(X, c([-1, 7])), [[0, 1, 2], [5, 4, 3]]),
        (relay.tile(X, c([1.0, 2.0])), [[0, 1, 2, 0, 1, 2], [3, 4, 5, 3, 4, 5]]),
        (relay.fixed_point_multiply(-X, 2**30, 0), [[0, 0, -1], [-1, -2, -2]]),
        (relay.reinterpret(X + c(0x4B000000), "float32") - c(2.0**23), [[0, 1, 2], [3, 4, 5]]),
        (relay.topk(X, c([2.0]), ret_type="values"), [[2, 1], [5, 4]]),
        (relay.sum(X.astype("bool"), 0), [True] * 3),
        (relay.prod(X.astype("bool"), 0), [False, True, True]),
        (relay.mean_std(X.astype("float32"), 0)[1], [1.5] * 3),
        (relay.dft(IMAGE, IMAGE * c(0.0))[0], [[[[3, -1.5, -1.5], [12, -1.5, -1.5]]]]),
        (crop([0, 0.25, 1, 1.25], (1, 3), extrapolation_value=-1), [[[[2, 3, -1]]]]),
        (crop([1, 0.25, 0, 0.7], (2, 2), method="nearest_neighbor"), [[[[4, 4], [1, 1]]]]),
    ]
    model = relay.compile(relay.Function([X, CODES], relay.Tuple(expr for expr, _ in cases)), specialize=False)
    results = model(np.arange(6, dtype="int32").reshape(2, 3), np.array([-3, 0]))
    for result, (_, expected) in zip(results, cases, strict=True):
        assert result.tolist() == expected


def test_relays_spelling_of_a_mode():
    assert relay.nn.depth_to_space(IMAGE, 1, mode="CDR").attrs.mode == "CRD"


FIXED = relay.var("x", shape=(2, 3), dtype="int32")


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (relay.sliding_window(FIXED, 1, [4], [1]), r"window_shape is \(4\); it must fit within \(3\)"),
        (relay.sliding_window(FIXED, 0, [1], [1]), "each needs 2 items"),
        (relay.sequence_mask(FIXED, c([1, 2])), "valid_length has 2 elements, but the batch has 3"),
        (relay.matrix_set_diag(FIXED, c([1, 2, 3])), r"diagonal has shape \(3\); it must have \(2\)"),
        (relay.matrix_set_diag(FIXED, c([1]), 3), "k runs from 3 to 3"),
        (relay.unravel_index(c([6]), c([2, 3])), "an index is 6; it must be from 0 to 5"),
        (relay.reinterpret(FIXED, "int8"), "it must have the 32 bits"),
        (crop([0, 0, 1, 1], (2, 2), image=1), "a box's index is 1; it must be from 0 to 0"),
        (relay.Call("dyn.reshape", [FIXED, c([-3])], {"merges": False}), "no other negative size"),
    ],
)
def test_refusals(expr, message):
    with pytest.raises(relay.Error, match=message):
        relay.compile(expr)
