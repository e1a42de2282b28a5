"""Trained models give what their source runtime gives, on photos."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import relay_ops as relay
from benchmarks.runtimes import source_runtime
from relay_ops import runtime
from tests.models.agreement import TRAINED, assert_floats_agree, assert_tflite_layers_agree
from tests.models.samples import SAMPLES


def test_every_model_in_the_test_data_is_a_sample(shared):
    files = [path.name for path in (shared / "models").iterdir() if path.suffix in (".onnx", ".tflite")]
    assert sorted(files) == sorted(sample.file for sample in SAMPLES)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.file)
def test_results_at_every_size_with_one_compile(shared, tmp_path, sample):
    path = shared / "models" / sample.file
    model, peer = relay.compile(relay.load(path), specialize=False), source_runtime(path, threads=1)
    if len(sample.sizes) == 1 or sample.atol:  # For the others, specialising would take long.
        assert (verification := relay.verify(path, sizes=1, folder=tmp_path)) and not verification.skipped, verification
    if peer.is_quantised():
        return assert_tflite_layers_agree(path.read_bytes(), model, list(sample.images(shared)))
    runners = [model]
    if len(sample.sizes) > 1:
        model.export(tmp_path / "exported")
        runners.append(runtime.load(tmp_path / "exported"))
    for image in sample.images(shared):
        inputs = dict.fromkeys(model.inputs, image)
        expected = peer.run(inputs)
        assert max(np.ptp(output) for output in expected) > 0.5, "the model sees nothing in this photo"
        for runner in runners:
            assert_floats_agree(found := runner.run(inputs), expected, TRAINED)
            if sample.atol:
                np.testing.assert_allclose(found, expected, rtol=0, atol=sample.atol)
    assert model.stats.builds + model.stats.loads == 1


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("yunet_n_dynamic.onnx", r"\(Add_\d+\): .* 5 meets 4"),
        ("ppocrv4_det.onnx", r"\(p2o\.Add\.\d+\): .* 5 meets 6"),
    ],
)
def test_a_size_that_the_model_cannot_take_names_the_node_and_the_sizes(shared, file, message):
    model = relay.compile(relay.load(shared / "models" / file), specialize=False)
    with pytest.raises(relay.Error, match=message):
        model(np.zeros((1, 3, 64, 80), "float32"))


@pytest.mark.parametrize("file", ["fastestdet.onnx", "deeplabv3_dm05_uint8.tflite"])
def test_a_cached_model_loads_without_the_compiler(shared, file):
    path = shared / "models" / file
    relay.compile(relay.load(path), specialize=False)
    script = """if True:
        import sys, relay_ops as relay
        model = relay.compile(relay.load(sys.argv[1]))
        print(model.stats.builds, "tvm" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parents[2], capture_output=True)
    assert done.stdout.split() == [b"0", b"False"], done.stderr.decode()
