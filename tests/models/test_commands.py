"""The manual's command lines for whole models."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.runtimes import source_runtime
from tests.cli.conftest import command  # noqa: F401 (a fixture)
from tests.models.agreement import TRAINED, assert_floats_agree
from tests.models.samples import SAMPLES


@pytest.fixture
def run(command, shared):  # noqa: F811
    """Runs a sample on a photo, and returns what its source runtime gives for that photo at this size."""

    def run(file, options, height, width):
        path, photo = shared / "models" / file, shared / "images" / "astronaut.png"
        command(f"run '{path}' -i '{photo}' --fit {options}")
        [sample] = [sample for sample in SAMPLES if sample.file == file]
        with Image.open(photo) as image:
            return source_runtime(path, threads=1).run({"input": sample.image(image, 1, height, width)})

    return run


def test_labels(run):
    [expected] = run("deeplabv3_dm05_uint8.tflite", "--labels -o labels.png", 513, 513)
    with Image.open("labels.png") as image:
        assert np.mean(np.asarray(image) == expected[0]) >= 0.97


def test_scores(run):
    [expected] = run("deeplabv3_257_float.tflite", "--scale 1/127.5 --mean 1 --labels -o labels.png", 257, 257)
    with Image.open("labels.png") as image:
        assert np.mean(np.asarray(image) == expected[0].argmax(2)) > 0.999  # Two scores may all but tie.


def test_several_results_at_a_chosen_size(run):
    expected = run("yunet_n_dynamic.onnx", "--shape input=1,3,96,128 --bgr --scale 1 -o all.npz", 96, 128)
    with np.load("all.npz") as saved:
        assert_floats_agree(list(saved.values()), expected, TRAINED)


def test_every_command_applies_the_passes(command):  # noqa: F811
    """Only they turn a batch norm into kernels."""
    Path("m.relay").write_text("""def @main(%x: Tensor[(1, 2, ?), float32]) {
        %0 = full(4f, shape=[2], dtype="float32");
        nn.batch_norm(%x, %0, %0, %0, %0, epsilon=0f).0 }""")
    program, kernels = command("inspect m.relay -i 1x2x3").out.split("Inputs:")
    assert "nn.batch_norm" in program and "multiply" in kernels and "sqrt" not in kernels
    assert "multiply" in command("bench m.relay -i 1x2x3 --seconds 0").out
    command("build m.relay --target cpu -o folder")
    command("run folder -i [[[5],[6]]] -o y.npy")
    assert np.load("y.npy").tolist() == [[[6], [8]]]
