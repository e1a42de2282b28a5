"""Tensors that are kept in files beside the model."""

import os

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.external_data_helper import set_external_data

import relay_ops as relay
from tests.frontend.onnx.models import imported

TEXT = """<ir_version: 9, opset_import: ["": 18, "local": 1]>
    g (float[2] x, bool flag) => (y) <float[2] w = {1, 2}> {
        c = Constant <value = float[2] {3, 4}> ()
        s = Sum(x, w, c)
        y = If(flag) <then_branch = t () => (p) <float[2] k = {5, 6}> { p = Add(s, k) },
                      else_branch = e () => (q) { q = local.F(s) }>
    }
    <domain: "local", opset_import: ["": 18]> F (a) => (b) { d = Constant <value = float[2] {7, 8}> ()  b = Mul(a, d) }
"""


def save(folder, location="weights.bin", **entries):
    """With a tensor of the graph, an attribute, a branch and a function in one file. `entries` spoil the first."""
    model, data = onnx.parser.parse_model(TEXT), b""
    graph, function = model.graph, model.functions[0]
    branch = graph.node[2].attribute[0].g
    tensors = graph.initializer[0], graph.node[0].attribute[0].t, branch.initializer[0], function.node[0].attribute[0].t
    for tensor in tensors:
        tensor.raw_data = content = np.float32(tensor.float_data).tobytes()
        set_external_data(tensor, location, len(data), len(content))
        tensor.ClearField("float_data")
        tensor.ClearField("raw_data")
        data += content
    for entry in graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    folder.mkdir(exist_ok=True)
    (folder / "weights.bin").write_bytes(data)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def assert_whole(path):
    assert relay.load(path) == relay.transform.InferType()(imported(onnx.parser.parse_model(TEXT)))


def test_it_is_read_from_beside_the_model_or_below(tmp_path):
    assert_whole(path := save(tmp_path))
    with pytest.raises(relay.Error, match="external data that was not loaded"):
        imported(onnx.load(path, load_external_data=False))
    save(tmp_path, "./data/weights.bin")
    (tmp_path / "data").mkdir()
    (tmp_path / "weights.bin").rename(tmp_path / "data" / "weights.bin")
    assert_whole(path)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_files_may_be_links_into_a_folder_of_blobs(tmp_path, link):
    blobs, snapshot = save(tmp_path / "blobs").parent, tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for number, name in enumerate(("model.onnx", "weights.bin")):
        link((blobs / name).rename(blobs / str(number)), snapshot / name)
    assert_whole(snapshot / "model.onnx")
    (tmp_path / "alias").symlink_to(snapshot)
    assert_whole(tmp_path / "alias" / "model.onnx")


@pytest.mark.parametrize(
    "location", ["../weights.bin", "data/../../weights.bin", "{}/weights.bin", "link", "up/weights.bin"]
)
def test_a_path_out_of_the_folder_is_refused(tmp_path, location):
    save(tmp_path)
    path = save(tmp_path / "folder", location.format(tmp_path))
    path.with_name("link").symlink_to(tmp_path / "weights.bin")
    path.with_name("up").symlink_to(tmp_path)
    with pytest.raises(relay.Error, match=r"tensor .* not within the model's folder"):
        relay.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent"}, "there is no file"),
        ({"location": "."}, "there is no file"),
        ({"location": ""}, "its location is ''"),
        ({"location": "a\0b"}, "its location is"),
        ({"offset": "28"}, "it ends at byte 36, but .* has 32"),
        ({"offset": "-8"}, "its offset is '-8'"),
        ({"length": "many"}, "its length is 'many'"),
        ({"length": "4"}, r"a length of 4 bytes does not fit its shape \(2,\)"),
    ],
)
def test_missing_or_short_data_says_so(tmp_path, entries, message):
    with pytest.raises(relay.Error, match=f"external data is missing, damaged or truncated: {message}"):
        relay.load(save(tmp_path, **entries))
