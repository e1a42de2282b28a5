"""Recorded outputs, the onnx package's own cases, and trained models."""

import base64
import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as backend
from PIL import Image

import relay_ops as relay
from relay_ops.frontend.onnx import load_onnx
from tests.frontend.onnx.models import compiled, imported, onnx_runtime
from tests.support import assert_matches, both_tiers, recorded_array, recorded_cases


def backend_cases():
    # Importing a module of cases enters them in a list. `collect_testcases` would build every operator's.
    for name in ("resize", "upsample", "spacetodepth", "depthtospace"):
        importlib.import_module(f"{backend.__name__}.{name}")
    prefixes = ("test_resize", "test_upsample", "test_spacetodepth", "test_depthtospace")
    cases = [case for case in backend._NodeTestCases if case.name.startswith(prefixes)]
    assert all(any(case.name.startswith(prefix) for case in cases) for prefix in prefixes)
    return [pytest.param(case, id=case.name) for case in cases]


@pytest.mark.parametrize("case", recorded_cases("onnx"))
def test_recorded_case(shared, case):
    module = imported(onnx.load_from_string(base64.b64decode(case["model"])))
    inputs = {name: recorded_array(record) for name, record in case["inputs"].items()}
    for (output,) in both_tiers(module, inputs):
        assert_matches(output, recorded_array(case["output"]), case["atol"])


@pytest.mark.parametrize("case", backend_cases())
def test_backend_case(case):
    model = compiled(case.model)
    for inputs, (expected,) in case.data_sets:
        output = model(*inputs)
        assert (output.shape, output.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(output, expected, rtol=case.rtol, atol=case.atol)


@pytest.mark.parametrize("name", ["espcn_x2", "fsrcnn_x3"])
def test_trained_model_enlarges_each_photo_with_one_compile(shared, name):
    path = shared / "models" / f"{name}.onnx"
    model, reference = relay.compile(load_onnx(path, None), specialize=False), onnx_runtime(onnx.load(path))
    for photo in ("astronaut", "coffee", "text"):
        with Image.open(shared / "images" / f"{photo}.png") as image:
            luma = np.asarray(image.convert("L"), "float32")[None, :, :, None] / 255
        assert_matches(model(luma), reference({"input": luma}), atol=1e-4)
