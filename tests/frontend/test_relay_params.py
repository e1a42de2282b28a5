import struct

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.dtypes import DTYPES
from tests.support import assert_matches

SAVED = bytes.fromhex(
    "b79c04054f8de5f7 0000000000000000 0100000000000000 0100000000000000 77 0100000000000000"
    "3fa1b496f0405edd 0000000000000000 01000000 00000000 01000000 00100100"
    "0200000000000000 0400000000000000 0100 feff"
)


def test_the_stored_form():
    weights = np.array([1, -2], "int16")
    assert relay.save_param_dict({"w": weights}) == SAVED
    assert_matches(relay.load_param_dict(bytearray(SAVED))["w"], weights)


@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trip(dtype):
    block = np.arange(24).reshape(2, 3, 4).astype(dtype)
    params = {"größe/w:0": block, "": block[0, 0, 1], "empty": block[:, :0], "strided": block.T[::-1]}
    loaded = relay.load_param_dict(relay.save_param_dict(params | {"big": block.astype(block.dtype.newbyteorder(">"))}))
    assert list(loaded) == [*params, "big"]
    for name, array in (params | {"big": block}).items():
        assert_matches(loaded[name], np.asarray(array))
        assert loaded[name].flags.writeable


def test_files_that_relay_saved(shared):
    import onnx

    for name in ("deeplabv3_dm05_uint8", "subpixel_cnn_x3"):
        saved = (shared / "models" / "relay" / f"{name}.params").read_bytes()
        params = relay.load_param_dict(saved)
        assert relay.save_param_dict(params) == saved
    source = onnx.load(shared / "models" / "subpixel_cnn_x3.onnx").graph.initializer
    assert len(params) == len(source) == 8
    for tensor in source:
        assert_matches(params[tensor.name], onnx.numpy_helper.to_array(tensor))


def test_every_truncation_is_refused():
    for length in range(len(SAVED)):
        with pytest.raises(relay.Error, match=r"cut short|not a Relay parameter file"):
            relay.load_param_dict(SAVED[:length])


@pytest.mark.parametrize(
    ("offset", "patch", "message"),
    [
        (16, struct.pack("<Q", 2**60), "cut short"),
        (32, b"\xff", "parameter names"),
        (33, b"\x02", "a name of its own"),
        (65, struct.pack("<i", 2**30), "parameter 'w': its rank"),
        (69, b"\x04", "parameter 'w': its dtype"),
        (73, struct.pack("<2q", 2**40, 2**41), "cut short"),
        (73, struct.pack("<q", -2), "does not take 4 bytes"),
        (len(SAVED), b"\0", "1 bytes follow"),
    ],
)
def test_damage_is_named(offset, patch, message):
    with pytest.raises(relay.Error, match=message):
        relay.load_param_dict(SAVED[:offset] + patch + SAVED[offset + len(patch) :])


@pytest.mark.parametrize("params", [[1], {1: np.ones(1)}, {"w": "text"}, {"w": np.ones(1, "complex64")}])
def test_what_cannot_be_saved(params):
    with pytest.raises(relay.Error, match="param"):
        relay.save_param_dict(params)
