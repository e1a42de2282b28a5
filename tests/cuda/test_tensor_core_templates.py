"""Products of float16 and of bytes on tensor cores, against their definitions."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.schedules.cuda.gemm.tensor_cores import TILES
from tests.cuda import templates
from tests.cuda.templates import var, whole_numbers
from tests.cuda.test_network_templates import PLANAR, SAME, layer
from tests.support import random_data


def check(results, calls=({},), **options):
    templates.check(results, calls, **{"data": whole_numbers, "tensor_cores": True, **options})


def halves(*shape):
    return var(*shape, dtype="float16")


def test_one_instruction():
    """On a GPU, these tell a wrong layout or sign from a fault in the tiles."""
    signs = [(a, b) for a in ("int8", "uint8") for b in ("int8", "uint8")]
    results = [layer("nn.dense", var(16, 32, dtype=a), (16, 32), b, out_dtype="int32") for a, b in signs]
    check([*results, layer("nn.dense", halves(16, 16), (16, 16), out_dtype="float32")])


@pytest.mark.parametrize("seed", [None, 1])
def test_convolutions(seed):
    results = [
        relay.nn.relu(layer("nn.conv2d", halves(2, 5, 7, 8), (3, 3, 8, 20), **SAME) + halves(20)),
        layer("nn.conv2d", halves(2, 3, 6, 7), (11, 3, 3, 3), **PLANAR, **SAME),
        layer("nn.conv2d_transpose", halves(1, 3, 4, 12), (4, 3, 12, 10), groups=2, strides=(2, 2)),
        layer("qnn.conv2d", var(1, 5, 6, 16, dtype="uint8"), (3, 3, 16, 36), "int8", **SAME),
        layer("qnn.conv2d", var(1, 5, 6, 7, dtype="int8"), (9, 5, 3, 3), "uint8", **PLANAR, **SAME),
    ]
    check(results, seed=seed)


@pytest.mark.parametrize("tile", TILES)
def test_each_tile(tile):
    rows, columns = tile[0] + 4, tile[1] + 2
    product = layer("qnn.dense", var(rows, 40, dtype="int8"), (columns, 40), "uint8")
    check([product, layer("nn.matmul", halves(19, rows), (19, columns), transpose_a=True)], tile=tile)


def test_matrices_of_any_size():
    a, b = halves(None, None, None), halves(None, None, None)
    sizes = [(1, 1, 1, 1, 1), (3, 3, 7, 0, 5), (1, 2, 13, 37, 70)]
    calls = [{a: (p, m, k), b: (q, k, n)} for p, q, m, k, n in sizes]
    check([relay.nn.batch_matmul(a, b, transpose_b=False)], calls, seed=2)


def test_sums_wrap_and_have_the_range_of_float32():
    many, x, weight = var(9, 36_000, dtype="uint8"), halves(12, 24), halves(10, 24)
    data, factors = whole_numbers((12, 24), "float16"), whole_numbers((10, 24), "float16")
    data[0, 0], data[1, 23], data[2], data[3], factors[0] = np.nan, np.inf, 2**15, 2**-24, 2**15
    results = [relay.nn.dense(many, many, out_dtype="int32"), relay.nn.dense(x, weight, out_dtype="float32")]
    check(results, [{many: random_data((9, 36_000), "uint8") | 0xF0, x: data, weight: factors}])


def test_fractions_differ_only_by_the_rounding_of_float32():
    def fractions(shape, dtype):
        return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)

    check([layer("nn.dense", halves(20, 64), (24, 64), out_dtype="float32")], data=fractions, tolerance=1e-5)


def test_the_same_tiles_on_cuda_cores():
    results = [layer("nn.dense", halves(20, 24), (37, 24)), layer("qnn.dense", var(20, 23, dtype="uint8"), (20, 23))]
    check(results, seed=3, tensor_cores=False)
