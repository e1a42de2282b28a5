"""Products of float32 on tensor cores, against their definitions."""

from functools import partial

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.schedules.cuda.gemm import direct
from tests.cuda import templates
from tests.cuda.templates import var, whole_numbers
from tests.cuda.test_network_templates import PLANAR, SAME, layer

check = partial(templates.check, data=whole_numbers)


def fractions(shape, dtype="float32"):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


@pytest.mark.parametrize("tile", direct.TILES)
def test_each_tile(tile, monkeypatch):
    monkeypatch.setattr(direct, "TILES", [tile])
    rows, columns = tile[0] + 3, tile[1] + 4
    results = [layer("nn.dense", var(rows, 22), (columns, 22)), layer("nn.matmul", var(rows, 40), (40, columns))]
    check(results, seed=sum(tile))


def test_fractions_differ_only_by_the_rounding_of_float32():
    """TF32 alone would be off by 3e-3."""
    results = [layer("nn.dense", var(20, 64), (24, 64)), layer("nn.conv2d", var(1, 7, 5, 5), (9, 7, 3, 3), **PLANAR)]
    check(results, data=fractions, tolerance=4e-6)


def test_factors_far_from_one_keep_their_precision():
    x, weight = var(20, 64), var(24, 64)
    calls = [{x: np.ldexp(fractions((20, 64)), n), weight: np.ldexp(fractions((24, 64)), -n)} for n in (-100, 100, 120)]
    check([relay.nn.dense(x, weight)], calls, tolerance=4e-6)


@pytest.mark.parametrize("shares", [1, 2])
def test_infinities_and_nans_are_where_the_definition_has_them(shares):
    x, weight = var(1, 6, 7, 8), var(3, 3, 8, 12)
    data, factors = whole_numbers((1, 6, 7, 8)), whole_numbers((3, 3, 8, 12))
    data[0, 0, 0, 1], data[0, 5, 6, 7], data[0, 3, 3, 0], factors[1, 1, 2, 11] = np.inf, -np.inf, np.nan, np.inf
    result = relay.nn.conv2d(x, weight, data_layout="NHWC", kernel_layout="HWIO", **SAME) + var(12)
    check([result], [{x: data, weight: factors}], shares=shares)
