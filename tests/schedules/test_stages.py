"""Plain loops, cut at their seams and written in vectors, against NumPy. Inputs end at a page that may not be read."""

import numpy as np
import pytest

import relay_ops as relay
from tests import bounds
from tests.schedules.test_templates import guarded
from tests.support import random_data

ANY = relay.Any()


def columns(x, start, stop, step=1):
    return relay.strided_slice(x, [start], [stop], [step], axes=[1])


def pad(x, widths, mode="constant"):
    return relay.nn.pad(x, ((0, 0), widths), 7, mode)


def join(*parts):
    return relay.concatenate(parts, 1)


CASES = [
    (lambda x: join(columns(x, 0, 1), columns(x, 0, 5), x), lambda x: np.hstack([x[:, :1], x[:, :5], x])),
    (lambda x: join(columns(x, 1, 999, 2), relay.negative(x)), lambda x: np.hstack([x[:, 1::2], -x])),
    (lambda x: columns(x, 0, 999, 3), lambda x: x[:, ::3]),
    (lambda x: columns(x, -1, -999, -1), lambda x: x[:, ::-1]),
    (lambda x: columns(x, -2, -999, -4), lambda x: x[:, -2::-4]),
    (lambda x: pad(x, (3, 10)), lambda x: np.pad(x, ((0, 0), (3, 10)), constant_values=7)),
    (lambda x: pad(x, (2, 1), "reflect"), lambda x: np.pad(x, ((0, 0), (2, 1)), "reflect")),
    (
        lambda x: columns(pad(join(x, x), (4, 0)), 2, -1),
        lambda x: np.pad(np.hstack([x, x]), ((0, 0), (4, 0)), constant_values=7)[:, 2:-1],
    ),
    (lambda x: columns(join(x, x), 1, 999, 2), lambda x: np.hstack([x, x])[:, 1::2]),
    # Inside a pad that repeats the data, the seams of what it pads show.
    *(
        (
            lambda x, mode=mode, widths=widths: pad(join(x, relay.negative(x)), widths, mode),
            lambda x, mode=mode, widths=widths: np.pad(np.hstack([x, -x]), ((0, 0), widths), mode),
        )
        for mode in ("reflect", "symmetric", "wrap")
        for widths in ((0, 4), (2, 3))
    ),
    (
        lambda x: pad(pad(x, (2, 2)), (0, 4), "reflect"),
        lambda x: np.pad(np.pad(x, ((0, 0), (2, 2)), constant_values=7), ((0, 0), (0, 4)), "reflect"),
    ),
]


@pytest.mark.parametrize(("dtype", "widths"), [("float32", [43]), ("int8", [131]), ("float32", [3, 8, 16, 67])])
def test_seams_and_steps(dtype, widths):
    x = relay.var("x", shape=(ANY, widths[0] if len(widths) == 1 else ANY), dtype=dtype)
    model = relay.compile(relay.Tuple([build(x) for build, _ in CASES]), specialize=False)
    for rows, width in [*((2, width) for width in widths), (1001, widths[-1])]:
        data = random_data((rows, width), dtype)
        for found, (_, expected) in zip(model(guarded(data)), CASES, strict=True):
            np.testing.assert_array_equal(found, expected(data))


def test_threads_share_a_row_that_has_seams():
    data = random_data((1, 100_003))
    x = relay.var("x", shape=data.shape)
    found = relay.compile(pad(join(x, relay.negative(x)), (5, 9)), specialize=False)(guarded(data))
    np.testing.assert_array_equal(found, np.pad(np.hstack([data, -data]), ((0, 0), (5, 9)), constant_values=7))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("length", [5, 16, 37, None])
def test_an_extreme_or_a_nan_is_found_in_any_lane(dtype, length):
    x = relay.var("x", shape=(relay.Any(), 2, length or relay.Any()), dtype=dtype)
    results = [
        relay.max(x, [2]),
        relay.min(-x, [1, 2]),
        relay.argmax(x, [2]),
        relay.argmin(-x, [2], False, False, True),
    ]
    with bounds.checked(optimise=False):
        model = relay.compile(relay.IRModule.from_expr(relay.Tuple(results)), specialize=False)
        for n in [length] if length else [3, 16, 41]:
            peaks = np.eye(n) + np.eye(n, k=2)
            data = np.stack([peaks - 5, np.where(peaks > 0, np.nan, np.inf)], 1).astype(dtype)
            for rows in (data, data[:, [0, 0]]):
                last = n - 1 - rows[..., ::-1].argmax(2)
                np.testing.assert_equal(model(rows), (rows.max(2), -rows.max((1, 2)), rows.argmax(2), last))
