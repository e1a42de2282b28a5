"""The names of results, a model's metadata, and results written into the caller's arrays."""

import collections
import platform

import numpy as np
import onnx.parser
import pytest
import torch

import relay_ops as relay
from relay_ops.ir.labels import metadata_of, output_names_of
from tests.runtime.serving import image, upscale
from tests.stored import FORMATS

METADATA = {"character": 'a\n"é"\\\n字 😀', "empty": ""}
NAMES = ["doubled", "flat", "x", "doubled_3", "places"]
X = np.array([[1, 0, 2], [0, 3, 4]], "float32")
EXPECTED = [2 * X, -2 * X.ravel(), X, 2 * X, np.array(X.nonzero())]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Its results are one that is read again, a view, an input, a repeat, and one that data give their size."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        many (float[H, 3] x) => (float[] doubled, float[] flat, float[] x, float[] doubled, int64[] places) {
            doubled = Add(x, x)
            negated = Neg(doubled)
            all = Constant<value_ints = [-1]>()
            flat = Reshape(negated, all)
            places = NonZero(x)
        }""")
    onnx.helper.set_model_props(model, METADATA)
    onnx.save(model, path := tmp_path_factory.mktemp("outputs") / "many.onnx")
    return path


@pytest.fixture(scope="module")
def models(file):
    compiled = relay.compile(relay.load(file), specialize=False)
    compiled.specialize([X[:1]])
    compiled.export(file.with_name("folder"))
    return compiled, relay.runtime.load(file.with_name("folder"))


@pytest.fixture(params=[0, 1], ids=["compiled", "loaded"])
def model(models, request):
    return models[request.param]


def test_a_model_has_its_files_names_and_metadata(model):
    assert list(model.outputs) == NAMES and model.metadata == METADATA
    assert str(model.outputs["doubled"]) == "Tensor[(?, 3), float32]"


def test_the_cache_the_passes_and_saved_programs_keep_the_labels(file, models, tmp_path):
    module = relay.load(file)
    (tmp_path / "saved.relay").write_text(module.astext())
    passes = relay.transform.Sequential([relay.transform.ToANormalForm(), relay.transform.FuseOps()])
    unfrozen = relay.frontend.from_onnx(file.read_bytes(), freeze_params=False)[0]
    for kept in (module, passes(module), unfrozen, relay.load(tmp_path / "saved.relay", shapes={"x": (2, 3)})):
        assert output_names_of(kept["main"])[:3] == NAMES[:3] and metadata_of(kept["main"]) == METADATA
    assert "character" not in str(module)
    warm = relay.compile(module)
    assert (list(warm.outputs), warm.metadata, warm.stats.builds) == (NAMES, METADATA, 0)


def test_pytorch_results_are_named_by_their_keys_and_fields():
    Pair = collections.namedtuple("Pair", "low high")

    class Network(torch.nn.Module):
        def forward(self, x):
            return {"logits": x + 1, "loss": None, "states": [x + 2, x + 3], "pair": Pair(x - 1, x - 2)}

    module, _ = relay.frontend.from_pytorch(Network(), [("x", (2,))])
    assert output_names_of(module["main"]) == ["logits", "states.0", "states.1", "pair.low", "pair.high"]


def test_shapes_are_known_before_a_call_unless_data_decide_them(model):
    shapes = [found.shape for found in model.outputs_for({"x": X}).values()]
    assert shapes == [(2, 3), (6,), (2, 3), (2, 3), (2, relay.Any())]
    with pytest.raises(relay.Error, match=r"has shape \(3, 2\)"):
        model.outputs_for({"x": X.T})


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_results_go_to_mapped_strided_and_foreign_arrays(model, rows, tmp_path):
    expected = model.run({"x": X[:rows]})
    mapped = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", "float32", (2, 3))[:rows]
    out = [mapped, np.zeros(3 * rows, "float32"), torch.zeros(rows, 3), np.zeros((3, rows), "float32").T, None]
    for out[-1] in (None, np.zeros_like(expected[-1])):
        results = model.run({"x": X[:rows]}, out=out)
        assert all(given is None or result is given for result, given in zip(results, out, strict=True))
        for result, wanted in zip(results, EXPECTED if rows == 2 else expected, strict=True):
            np.testing.assert_array_equal(result, wanted)


def test_interleaved_arrays_are_apart(model):
    both = np.zeros((2, 3, 2), "float32")
    model.run({"x": X}, out=[both[..., 0], None, both[..., 1], None, None])
    np.testing.assert_array_equal(both, np.stack([2 * X, X], -1))


def test_unfit_arrays_are_refused(model):
    fit, x = np.zeros_like(X), X.copy()
    repeated = np.lib.stride_tricks.as_strided(fit, strides=(4, 4))
    for out, message in [
        (fit, "out is a ndarray; it must be a list with an array or None for each of doubled, flat"),
        ([fit], "out has 1 items"),
        ([fit[:1], *[None] * 4], r"out\[0\], for 'doubled', is float32 of shape \(1, 3\), but must be Tensor\[\(2, 3"),
        ([fit.astype(">f4"), *[None] * 4], "is >f4 of shape"),
        ([np.broadcast_to(fit, (2, 3)), *[None] * 4], "is read-only"),
        ([repeated, *[None] * 4], "its elements may overlap"),
        ([fit.tolist(), *[None] * 4], "is a list; it must be a NumPy array"),
        ([x, *[None] * 4], "shares memory with input 'x'"),
        ([fit, fit.ravel(), *[None] * 3], r"out\[1\], for 'flat', shares memory with out\[0\]"),
        ([*[None] * 4, np.zeros((2, 9), "int64")], r"must be Tensor\[\(2, 4\), int64\]"),
    ]:
        with pytest.raises(relay.Error, match=message):
            model.run({"x": x}, out=out)


def test_nothing_of_a_results_size_is_allocated(exported, monkeypatch):
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(2**20))
    inputs, out = {"image": image(30, 40), "scale": 32}, np.zeros((1, 1, 960, 1280), "float32")
    for model in (relay.compile(upscale(), specialize=False), relay.runtime.load(exported)):
        assert list(model.outputs) == ["output_0"]
        with pytest.raises(relay.Error, match="memory limit"):
            model.run(inputs)
        out[...] = 0
        model.run(inputs, out=[out])
        np.testing.assert_array_equal(out[..., ::32, ::32], inputs["image"])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the samples hold x86-64 code")
@pytest.mark.parametrize(
    ("sample", "outputs", "metadata"),
    [
        ("folder-3", "{'output_0': Tensor[(1, 1, ?, ?), float32]}", {}),
        ("folder-3-named", "{'large': Tensor[(1, 1, 4, 6), float32]}", {"key": "value"}),
    ],
)
def test_stored_folders_with_and_without_names(sample, outputs, metadata):
    model, inputs = relay.runtime.load(FORMATS / sample), {"image": image(2, 3), "scale": 2}
    assert (str(model.outputs_for(inputs)), model.metadata) == (outputs, metadata)
    [expected] = model.run(inputs)
    np.testing.assert_array_equal(model.run(inputs, out=[np.zeros_like(expected)])[0], expected)
