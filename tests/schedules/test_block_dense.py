"""Products with weights of a few bits. Small whole numbers and powers of two make every sum exact."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.target import supported_targets
from tests import bounds, reference
from tests.support import assert_matches, random_data


def layer(x, units, blocks, size, bits):
    codes, rng = random_data((units, blocks, size), "uint8"), np.random.default_rng(0)
    scales, zeros = 2.0 ** rng.integers(-1, 2, (units, blocks)), rng.integers(0, 2**bits, (units, blocks))
    stored = map(relay.const, (codes, scales.astype("float32"), zeros.astype("uint8")))
    return relay.nn.relu(relay.Call("qnn.block_dense", [x, *stored], {"bits": bits}))


@pytest.mark.parametrize("target", supported_targets())
def test_every_height_at_odd_widths(target):
    x = relay.var("x", shape=(relay.Any(), relay.Any(), 288))
    layers = [layer(x, 70, 9, 16, 4), layer(x, 16, 1, 288, 8), layer(x, 5, 18, 4, 2)]
    module = relay.IRModule.from_expr(relay.Tuple(layers))
    with bounds.checked(optimise=False):
        model = relay.compile(module, target, specialize=False)
        for rows in [(1, 1), (3, 3), (1, 193), (0, 2)]:
            inputs = {"x": random_data((*rows, 288)) // 25}
            inputs["x"][1:2, 0, 5] = np.inf
            with np.errstate(invalid="ignore"):
                expected = reference.run(module, inputs)
            for found, wanted in zip(model.run(inputs), expected, strict=True):
                np.testing.assert_array_equal(found, wanted, strict=True)


def test_a_vector_and_blocks_that_fill_no_word():
    x = relay.var("x", shape=(24,))
    module = relay.IRModule.from_expr(relay.Tuple([layer(x, 3, 3, 4, 4), layer(x, 3, 4, 3, 4)]))
    inputs = {"x": random_data((24,)) // 25}
    for found, expected in zip(relay.compile(module).run(inputs), reference.run(module, inputs), strict=True):
        assert_matches(found + 0, expected + 0)
