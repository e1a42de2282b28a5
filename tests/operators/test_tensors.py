"""Selecting, padding, creating and reducing, with every dim free, against the reference."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.ir.expr import free_vars
from relay_ops.operators.nn.padding import mirror_pad, pad
from tests import reference
from tests.support import free_like, random_data


def check(outputs, *runs):
    """One generic module gives the reference's results for each run, which maps variables to values."""
    body = relay.Tuple(outputs)
    model, variables = relay.compile(body, specialize=False), free_vars(body)
    for run in runs:
        values = {variable: np.asarray(run[variable], variable.type_annotation.dtype) for variable in variables}
        results = model.run({variable.name_hint: value for variable, value in values.items()})
        for number, (result, expected) in enumerate(zip(results, reference.evaluate(body, values), strict=True)):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), number
            # Sums are made in float64 on both sides, so they differ by the last rounding at most.
            np.testing.assert_allclose(result, expected, rtol=2e-7 * (result.dtype.kind == "f"), err_msg=str(number))
    return model


def free(name, rank, dtype="float32"):
    return relay.var(name, shape=[relay.Any()] * rank, dtype=dtype)


def integers(name, *shape):
    return relay.var(name, shape=shape, dtype="int64")


def test_padding_in_every_mode():
    x, widths, value = free("x", 2), integers("widths", 2, 2), relay.var("value", "int32")
    outputs = [pad(x, widths, value, mode) for mode in ("constant", "edge", "reflect", "symmetric", "wrap")]
    outputs += [pad(x, [(0, 0), (2, -1)], 1.5), mirror_pad(x, [(1, 0), (0, 2)], "REFLECT")]
    cases = [
        ((3, 20), [[1, 2], [0, 3]]),
        ((1, 2), [[4, 3], [7, 5]]),
        ((4, 5), [[-1, 4], [6, -2]]),
        ((3, 3), [[0, -1], [0, 0]]),
    ]
    model = check(outputs, *({x: random_data(shape), widths: pairs, value: 7} for shape, pairs in cases))
    with pytest.raises(relay.Error, match="axis 1 has 3 elements, too few to pad by -2 and -2 in mode constant"):
        model(random_data((3, 3)), np.int64([[0, 0], [-2, -2]]), 7)
    with pytest.raises(relay.Error, match="axis 0 has 0 elements, too few to pad by 1 and 0 in mode edge"):
        model(random_data((0, 3)), np.int64([[1, 0], [0, 0]]), 7)
    with pytest.raises(relay.Error, match=r"pad_width is .*; each item must be from"):
        model(random_data((3, 3)), np.int64([[2**63 - 1, 2**63 - 1], [0, 0]]), 7)


def test_slices_with_bounds_that_are_known_only_at_run_time():
    x, begin, end, step = free("x", 2, "int32"), *(integers(name, 1) for name in ("begin", "end", "step"))
    outputs = [relay.strided_slice(x, begin, end, step, [1]), relay.strided_slice(x, begin, end, None, [-1], "size")]
    bounds, steps = [-(2**63), -9, -2, 0, 1, 4, 2**63 - 1], [-(2**63), -2, -1, 1, 3, 2**63 - 1]
    runs = [{begin: [a], end: [b], step: [c]} for a in bounds for b in bounds for c in steps]
    model = check(outputs, *({x: random_data((2, length), "int32"), **run} for length in (0, 5) for run in runs))
    with pytest.raises(relay.Error, match=r"strides \(0\) hold no 0"):
        model(random_data((2, 2), "int32"), *np.int64([[0], [1], [0]]))


def test_rearranging():
    x, like, reps, axis = free("x", 3, "int16"), free("like", 2), integers("reps", 4), integers("axis", 1)
    blocked = relay.layout_transform(x, "CHW", "CHW2c")
    outputs = [
        *relay.split(x, 2, 0)[1:],
        *relay.split(x, [1, 3], -1),
        relay.reverse(x, 1),
        relay.slice_like(x, like),
        relay.tile(x, reps),
        relay.repeat(x, 3, 1),
        relay.stack([x, -x], -2),
        blocked,
        relay.layout_transform(blocked, "CHW2c", "HWC4c"),
        relay.squeeze(relay.expand_dims(x, axis), axis),
    ]
    runs = [((4, 3, 5), [1, 1, 2, 3], [-1]), ((8, 2, 2), [2, 1, 0, 1], [1])]
    model = check(
        outputs, *({x: random_data(s, "int16"), like: np.zeros((3, 2)), reps: r, axis: a} for s, r, a in runs)
    )
    rest = np.zeros((1, 1), "float32"), np.int64([1] * 4), np.int64([0])
    with pytest.raises(relay.Error, match="split: axis 0 has 3 elements, which do not split into 2 equal sections"):
        model(random_data((3, 1, 1), "int16"), *rest)
    with pytest.raises(relay.Error, match="axis C has 6 elements, but layout HWC4c needs a multiple of 4"):
        model(random_data((6, 1, 1), "int16"), *rest)


def test_no_index_reads_outside_the_data():
    x, picks = free("x", 3), free("picks", 2, "int64")
    outputs = [
        relay.take(x, picks),
        relay.take(x, picks, 2, batch_dims=1, mode="wrap"),
        relay.Call("gather", [x, relay.expand_dims(picks, 1)], {"axis": -1, "index_mode": "clip"}),
        relay.Call("gather_nd", [x, relay.stack([picks, picks], 0)], {"index_mode": "clip"}),
        relay.Call("gather_nd", [x, relay.expand_dims(picks, 0)], {"batch_dims": 1, "index_mode": "clip"}),
        relay.one_hot(picks, relay.const(3.0), relay.const(-1.0), 4, 1, "int8"),
    ]
    wild = [[0, -1, 2, 2**63 - 1], [-(2**63), -3, 70, 1]]
    body = relay.Tuple(outputs)
    # NumPy wraps an index by repeated addition.
    check([outputs[1]], {x: random_data((2, 3, 5)), picks: np.fmod(wild, 1000)})
    model = check(body[:1] + body[2:], {x: random_data((2, 3, 5)), picks: wild})
    with pytest.raises(relay.Error, match="nothing to take"):
        model(random_data((2, 3, 0)), np.int64(wild))


def test_creating():
    x, shape, value = free("x", 2, "uint8"), integers("shape", 3), relay.var("value", "float32")
    outputs = [
        relay.ones(shape, "bool"),
        relay.zeros_like(x),
        relay.full_like(x, value),
        relay.broadcast_to(x, shape, bidirectional=True),
        relay.arange(value, 3.5, -0.3),
        relay.arange(7, relay.ndarray_size(x, "int64"), 2, "int64"),
    ]
    runs = [((1, 40), [2, 3, 1], 300), ((2, 1), [0, 2, 5], -2)]
    model = check(outputs, *({x: random_data(s, "uint8"), shape: dims, value: v} for s, dims, v in runs))
    with pytest.raises(relay.Error, match=r"shape is \(1, -1, 1\); each item must be from 0"):
        model.run({"x": np.zeros((1, 1), "uint8"), "shape": np.int64([1, -1, 1]), "value": 1.0})
    with pytest.raises(relay.Error, match="endless or too long"):
        model.run({"x": np.zeros((1, 1), "uint8"), "shape": np.int64([1, 1, 1]), "value": np.inf})


def test_reductions():
    x, n = free("x", 3), free("n", 3, "int8")
    outputs = [
        relay.sum(x, 1),
        relay.mean(x, 0, True, exclude=True),
        relay.variance(x, [0, 2], unbiased=True),
        relay.max(x, -1),
        relay.prod(n, 0),
        relay.mean(n),
        relay.min(n, [0, 1], True),
        relay.any(relay.greater(n, relay.const(100, "int8")), 2),
        relay.cumsum(x, 2, exclusive=True),
        relay.cumprod(n, 1, "int32"),
    ]
    shapes = [(2, 3, 37), (3, 1, 300), (1, 18, 1)]
    runs = [{x: random_data(shape), n: random_data(shape, "int8")} for shape in shapes]
    runs[0][x][1, 1, 5] = np.nan
    check(outputs, *runs, {x: np.zeros((2, 2, 0)), n: np.ones((1, 1, 1))})


def test_the_position_of_an_extreme_breaks_ties_as_numpy_does():
    x, n = free("x", 3), free("n", 2, "uint8")
    outputs = [relay.argmax(x, -1), relay.argmin(x, 1, select_last_index=True), relay.argmax(x, [0, 2], True)]
    outputs += [relay.argmin(n, 1), relay.argmax(n, 0, select_last_index=True)]
    random = np.random.default_rng(0)
    values = [[-np.inf], [np.inf], [-np.inf, 0, 1, 2], [np.nan, 1, 2, 3, np.inf]]
    runs = [{x: random.choice(v, (4, 5, 21)), n: random.choice([0, 255][: len(v)], (3, 70))} for v in values]
    model = check(outputs, *runs, {x: np.ones((1, 1, 1)), n: np.full((2, 2), 255)})
    with pytest.raises(relay.Error, match="argmax: it is to choose among 0 elements"):
        model(np.zeros((1, 1, 0), "float32"), np.zeros((1, 1), "uint8"))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_mean_over_a_million_pixels_is_accurate(dtype):
    data = (random_data((2, 1000, 1000)) / 100 + 200).astype(dtype)
    result = relay.compile(relay.mean(free_like(data), [1, 2]))(data)
    np.testing.assert_allclose(result, data.mean((1, 2), "float64"), rtol=2 * np.finfo(dtype).eps)
