"""The whole-model benchmark finds its own sizes, and times only results that are right."""

import numpy as np
import onnx.parser
import pytest

import relay_ops as relay
from benchmarks import models
from benchmarks.model_inputs import Feeder
from tests.frontend.tflite.litert import FREE, Writer


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Holds a model whose height and width must be multiples of 8."""
    monkeypatch.setenv("TVM_NUM_THREADS", "2")  # The benchmark sets it, and this restores it.
    w = Writer()
    w.node("SPACE_TO_DEPTH", [w.input("x", (None, None, None, 3))], "y", FREE, blockSize=8)
    w.graph.tensors[0].shape = [1, 8, 8, 3]
    (tmp_path / "blocks.tflite").write_bytes(w.finish())
    (tmp_path / "README.md").touch()
    return tmp_path


def test_sizes_fit_the_model_and_never_repeat(folder):
    feeder = Feeder(relay.load(folder / "blocks.tflite"), (50, 70))
    sizes = np.array([feeder.size, *feeder.stream(20)])
    assert feeder.inputs()["x"].shape == (1, 48, 72, 3)
    assert len(np.unique(sizes, axis=0)) == 21
    assert np.gcd.reduce(sizes.ravel()) == 8


def test_report_and_profile(folder, capsys):
    models.main([str(folder), "--threads", "2", "--rounds", "1", "--stream", "2", "--size", "16", "24"])
    row, means = (line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[-2:])
    assert [cell.strip() for cell in row[:2]] == ["blocks.tflite", "1x16x24x3"]
    ours, source, openvino, lead = map(float, row[2:6])
    assert lead == pytest.approx(min(source, openvino) / ours, rel=0.02)
    assert means[5:] == row[5:]
    models.main([str(folder), "--profile", "--size", "16", "24"])
    assert "nn.space_to_depth | 1x16x24x3 -> 1x2x3x192" in capsys.readouterr().out


def test_inputs_that_are_saved_beside_a_model_are_its_cases(folder, capsys):
    for case, height in [("low", 8), ("tall", 40)]:
        np.savez(folder / f"blocks.{case}.npz", x=np.random.default_rng(0).random((1, height, 8, 3), "float32"))
    models.main([str(folder), "--threads", "2", "--rounds", "1", "--specialised"])
    header, _, *rows, _ = capsys.readouterr().out.splitlines()[-5:]
    assert "Specialised" in header and "new sizes" not in header
    assert [row.split("|")[2].strip() for row in rows] == ["low", "tall"]


def test_the_profile_gives_a_kernel_its_packed_weights(tmp_path, capsys):
    """Five columns are padded to a whole vector, so the plain weights would be read far past their end."""
    text = """<ir_version: 9, opset_import: ["": 19]> g (float[2, 400000] x) => (float[2, 5] y) { y = MatMul(x, w) }"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((400000, 5), "float32"), "w"))
    onnx.save(model, tmp_path / "product.onnx")
    models.main([str(tmp_path), "--profile"])
    assert "2x400000, 400000x5 -> 2x5" in capsys.readouterr().out


def test_a_wrong_result_is_caught():
    expected = np.linspace(0, 10, 100, dtype="float32")
    models.check([expected + 0.005], [expected], quantised=False)
    for wrong in (np.where(expected == 0, 0.02, expected), expected * np.nan, expected[1:]):
        with pytest.raises(models.Mismatch):
            models.check([wrong], [expected], quantised=False)
    with pytest.raises(models.Mismatch, match=r"96\.00%"):
        models.check([np.arange(100).clip(4)], [np.arange(100)], quantised=True)
