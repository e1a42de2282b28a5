"""Initialisers that are also inputs."""

import pickle

import numpy as np
import onnx
import onnx.parser
import pytest

import relay_ops as relay
from tests.frontend.onnx.models import compiled, imported, onnx_runtime
from tests.support import assert_matches

X, GAIN, SHIFT = np.float32([[1, 2], [3, 4]]), np.float32([5, 7]), np.float32([100])


def source(inputs=", float[K] gain, float[1] shift, int64[1] shape", ir_version=9):
    return onnx.parser.parse_model(f"""<ir_version: {ir_version}, opset_import: ["": 9]>
        g (float[N, 2] x {inputs}) => (y) <float[1] gain = {{2}}, float[1] shift = {{10}}, int64[1] shape = {{-1}}> {{
            scaled = Mul(x, gain)  moved = Add(scaled, shift)  y = Reshape(moved, shape)
        }}""")


def test_a_call_may_override_any_of_them(tmp_path):
    onnx.save(source(), tmp_path / "model.onnx")
    module, theirs = relay.load(tmp_path / "model.onnx"), onnx_runtime(source())
    (tmp_path / "model.onnx").unlink()
    ours = relay.compile(pickle.loads(pickle.dumps(module)), specialize=False)
    for given in ({}, {"gain": GAIN}, {"gain": -GAIN}, {"shift": SHIFT, "shape": np.int64([4])}, {}):
        assert_matches(ours.run({"x": X, **given})[0], theirs({"x": X, **given}))
    assert list(ours.inputs) == ["x"]
    assert_matches(ours(X), theirs({"x": X}))
    with pytest.raises(relay.Error, match="'shift'"):
        ours.run({"x": X, "shift": GAIN})


def test_left_alone_they_are_weights():
    assert imported(source()) == imported(source(inputs=""))


def test_params_replace_them_for_good():
    ours = relay.compile(imported(source()), params={"gain": (reused := GAIN.copy())}, specialize=False)
    reused[:] = 0
    assert_matches(ours(X), (X * GAIN + 10).ravel())
    assert_matches(ours.run({"x": X, "shift": SHIFT})[0], (X * GAIN + SHIFT).ravel())


def test_where_they_cannot_be_overridden_the_name_is_refused(tmp_path):
    edited = imported(source())
    edited["main"] = relay.Function(edited["main"].params, -edited["main"].body)
    compiled(source()).export(tmp_path / "folder")
    for model in (compiled(source(ir_version=3)), relay.compile(edited), relay.runtime.load(tmp_path / "folder")):
        with pytest.raises(relay.Error, match="input 'gain' is unknown; the model takes x"):
            model.run({"x": X, "gain": GAIN})
