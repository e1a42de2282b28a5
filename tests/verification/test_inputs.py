"""The inputs that are made up."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.graph.elaborate import Example, elaborate
from relay_ops.verification.data import made_up
from relay_ops.verification.sizes import accepted_shapes


def free(name, *dims):
    return relay.var(name, shape=[relay.Any() if dim is None else dim for dim in dims])


def shapes_for(body):
    module = relay.IRModule.from_expr(body)
    shapes = accepted_shapes(elaborate(module), 2, (75, 53))
    elaborate(module, list(map(Example, shapes)))
    return shapes


def test_multiples_hold_for_two_images_that_must_be_alike():
    first, second = free("first", None, 3, None, None), free("second", None, 3, None, None)
    joined = relay.concatenate([first, second], 1)
    coarse = relay.nn.upsampling(relay.nn.max_pool2d(joined, (16, 16), (16, 16)), 16, 16)
    assert shapes_for(relay.concatenate([coarse, joined], 1)) == [(2, 3, 80, 48)] * 2


def test_a_mask_is_as_long_as_the_past_and_the_new_tokens():
    past, new, mask = (free(name, 1, None) for name in ("past", "new", "mask"))
    assert shapes_for(relay.concatenate([past, new], 1) * mask) == [(1, 53), (1, 53), (1, 106)]


def test_free_channels_are_the_weights_and_a_signal_is_as_long_as_its_window():
    weight = relay.const(np.ones((4, 5, 1, 1), "float32"))
    assert shapes_for(relay.nn.conv2d(free("x", None, None, None, None), weight)) == [(2, 5, 75, 53)]
    [(_, _, length)] = shapes_for(relay.nn.conv1d(free("x", 1, 1, None), relay.const(np.ones((1, 1, 400), "float32"))))
    assert length >= 400


@pytest.mark.parametrize("file", ["yunet_n_dynamic.onnx", "ppocrv4_det.onnx"])
def test_networks_that_need_multiples_get_them(shared, file):
    module = relay.load(shared / "models" / file)
    [shape] = accepted_shapes(elaborate(module), 2, (75, 131))
    elaborate(module, [Example(shape)])
    assert shape[:2] == (2, 3) and 60 < shape[2] < 100 < shape[3] < 170


def test_data_suits_the_name_of_its_input():
    ids, mask, types, positions = (
        made_up(name, (2, 8), "int64") for name in ("input_ids", "attention_mask", "token_type_ids", "position_ids")
    )
    assert ids.min() >= 0 and 2 < ids.max() < 100 and set(types.flat) == {0, 1}
    assert mask.tolist() == [[1] * 8, [1] * 6 + [0] * 2] and positions.tolist() == [list(range(8))] * 2
    assert made_up("input_lengths", (2,), "int64", 8).tolist() == [8, 8]
    assert not np.array_equal(*(made_up(name, (1, 9, 9), "float32") for name in ("left", "right")))
