"""Products of float32 on tensor cores, against their definitions."""

from functools import partial
from operator import itemgetter

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.schedules.cuda import launch
from relay_ops.schedules.cuda.gemm import direct
from tests.cuda import templates
from tests.cuda.templates import var, whole_numbers
from tests.cuda.test_network_templates import PLANAR, SAME, layer

check = partial(templates.check, data=whole_numbers, split_floats=itemgetter(1))


def fractions(shape, dtype="float32"):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


@pytest.mark.parametrize("tile", direct.TILES)
def test_each_tile(tile, monkeypatch):
    monkeypatch.setattr(direct, "TILES", [tile])
    rows, columns = tile[0] + 3, tile[1] + 4
    results = [layer("nn.dense", var(rows, 22), (columns, 22)), layer("nn.matmul", var(rows, 40), (40, columns))]
    check(results, split_floats=lambda forms: forms[1 + sum(tile) // 8 % (len(forms) - 1)])


def test_layouts_groups_and_phases():
    blocked = {"data_layout": "NCHW4c", "kernel_layout": "OIHW4i4o"}
    results = [
        relay.nn.relu(layer("nn.conv2d", var(2, 5, 7, 8), (3, 3, 8, 20), **SAME) + var(20)) + var(2, 5, 7, 20),
        layer("nn.conv2d", var(1, 9, 8, 6), (3, 2, 2, 9), padding=(2, 1), dilation=(2, 1), strides=(1, 2), groups=3),
        layer("nn.conv2d", var(1, 2, 5, 6, 4), (3, 2, 2, 2, 4, 4), **blocked, **SAME),
        layer("nn.conv2d", var(1, 3, 4, 7), (1, 1, 7, 1)),
        layer("nn.conv2d_transpose", var(1, 3, 4, 6), (4, 3, 6, 2), groups=2, strides=(3, 4), dilation=(2, 2)),
        layer("nn.matmul", var(2, 1, 10, 8), (3, 10, 19), transpose_a=True),
    ]
    check(results)


def test_a_kernel_for_any_size_changes_form(monkeypatch):
    monkeypatch.setattr(direct, "_UNITS", 4)
    x, a, b = var(None, None, None, 4), var(None, None, None), var(None, None, None)
    results = [layer("nn.conv2d", x, (3, 3, 4, 24), **SAME), relay.nn.batch_matmul(a, b, transpose_b=False)]
    sizes = [(1, 1, 1, 1), (3, 7, 0, 5), (2, 70, 9, 70)]
    check(results, [{x: (1, m, n // 10 + 1, 4), a: (p, m, k), b: (p, k, n)} for p, m, k, n in sizes])


def test_indices_of_64_bits(monkeypatch):
    monkeypatch.setattr(launch, "NARROW_LIMIT", 0)
    check([layer("nn.conv2d", var(1, 3, 18, 4), (3, 3, 4, 7), **SAME)])


def test_attention():
    query, key, value = (var(2, None, size) for size in (36, 36, 40))
    result = relay.Call("nn.attention", [query, key, value, relay.Tuple([]), relay.const(0.5), relay.const(0.7)], {})
    holed = fractions((2, 67, 40))
    holed[1, 66, 3] = np.inf
    calls = [{query: (2, 75, 36), key: (2, 67, 36), value: given} for given in ((2, 67, 40), holed)]
    check([result], calls, data=fractions, tolerance=1e-6)


def test_fractions_differ_only_by_the_rounding_of_float32():
    """TF32 alone would be off by 3e-3."""
    results = [layer("nn.dense", var(20, 64), (24, 64)), layer("nn.conv2d", var(1, 7, 5, 5), (9, 7, 3, 3), **PLANAR)]
    check(results, data=fractions, tolerance=4e-6)


def test_factors_far_from_one_keep_their_precision():
    x, weight = var(20, 64), var(24, 64)
    calls = [{x: np.ldexp(fractions((20, 64)), n), weight: np.ldexp(fractions((24, 64)), -n)} for n in (-100, 100, 120)]
    check([relay.nn.dense(x, weight)], calls, tolerance=4e-6)


@pytest.mark.parametrize("shares", [1, 2])
def test_infinities_and_nans_are_where_the_definition_has_them(shares, monkeypatch):
    monkeypatch.setattr(direct, "_SHARES", [shares])
    x, weight = var(1, 6, 7, 8), var(3, 3, 8, 12)
    data, factors = whole_numbers((1, 6, 7, 8)), whole_numbers((3, 3, 8, 12))
    data[0, 0, 0, 1], data[0, 5, 6, 7], data[0, 3, 3, 0], factors[1, 1, 2, 11] = np.inf, -np.inf, np.nan, np.inf
    result = relay.nn.conv2d(x, weight, data_layout="NHWC", kernel_layout="HWIO", **SAME) + var(12)
    check([result], [{x: data, weight: factors}])
