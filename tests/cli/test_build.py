import json
import os
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import relay_ops as relay
from relay_ops.codegen.target import supported_targets
from relay_ops.runtime import cpu
from tests.runtime.serving import ROOT, check


@pytest.fixture(autouse=True)
def _model(tmp_path):
    shutil.copy(ROOT / "examples/cpp/upscale.relay", tmp_path / "m.relay")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="builds for x86-64")
def test_by_default_it_builds_both_x86_targets_even_on_a_cpu_with_neither(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cpu, "cpu_flags", frozenset)
        shapes = "--specialize image=1,1,2,3 scale=2 --specialize scale=2.0 image=1x1x2x3"
        assert "1 specialised, for x86-avx512, x86-avx2" in command(f"build m.relay -o out {shapes}").out
        command("run out", fails="x86-avx2 cannot run on this CPU")
    assert sum(path.stat().st_size for path in Path("out").rglob("*")) < 10e6
    for target in supported_targets()[:-1]:
        model = relay.runtime.load("out", target=target)
        check(model, 2, 3, 2), check(model, 9, 40, 3)
        assert (model.stats.hits, model.stats.misses) == (1, 1)


def test_run_takes_a_folder_and_a_photo(command):
    command("build m.relay -o deep/out/ --target llvm")
    photo = np.arange(12, dtype="uint8").reshape(3, 4)
    Image.fromarray(photo).save("in.png")
    command("run deep/out --target llvm -i image=in.png -i scale=2 -o big.png")
    np.testing.assert_array_equal(Image.open("big.png"), photo.repeat(2, 0).repeat(2, 1))
    command("run deep/out --shape image=1,1,3,4", fails="already built, so --shape cannot apply")
    command("run deep", fails="not a folder that relay-ops exported")


def test_a_size_is_named_as_a_list_and_a_static_input_is_left_out(command):
    x, size = relay.var("x", shape=(1, 1, 2, 2)), relay.var("size", shape=(2,), dtype="int64")
    module = relay.IRModule.from_expr(relay.Function([x, size], relay.image.resize2d(x, size)))
    Path("resize.relay").write_text(module.astext())
    command("build resize.relay -o out --target llvm --specialize size=4,6 --specialize size=[6,4]")
    shapes = json.loads(Path("out/manifest.json").read_text())["shapes"]
    assert [size["values"] for _, size in shapes] == [["4", "6"], ["6", "4"]]
    model = relay.runtime.load("out")
    for size in ([4, 6], [6, 4], [4, 4]):
        np.testing.assert_array_equal(model(np.ones((1, 1, 2, 2), "float32"), size), np.ones((1, 1, *size)))
    assert model.stats.hits == 2


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--specialize image=1,1,2,3", "sizes depend on input 'scale'"),
        ("--specialize scale=2", "give its 4 dims"),
        ("--specialize image=1,1,?,3 scale=2", "give its 4 dims"),
        ("--specialize image=2,1,2,3 scale=2", "has shape (2, 1, 2, 3)"),
        ("--specialize image=1,1,2,3 scale=0", "must be positive"),
        ("--specialize image=1,1,2,3 scale=2 scale=3", "given twice"),
        ("--specialize picture=1,1,2,3", "the model takes image, scale"),
        ("--target metal", "not supported"),
        ("-o .", "holds m.relay"),
    ],
)
def test_bad_options_get_one_message_and_write_nothing(command, options, reason):
    command(f"build m.relay -o out {options}", fails=reason)
    assert os.listdir() == ["m.relay"]


def test_with_no_linker_it_says_so(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    command("build m.relay -o out", fails="needs the system linker")
    assert os.listdir() == ["m.relay"]


def test_a_folder_may_take_pixels_and_gives_what_the_model_does(command):
    """With the options built in, and applied by the command around a plain folder."""
    Path("m.relay").write_text(
        "def @main(%x: Tensor[(1, 3, ?, ?), float32]) { nn.upsampling(%x, scale_h=2, scale_w=2) }"
    )
    photo = np.random.default_rng(0).integers(0, 256, (5, 7, 4), "uint8")
    photo[..., 3] = 100
    Image.fromarray(photo).save("in.png")
    options, expected = "--bgr --mean 0.1,0.2,0.3 --pad-to 4", photo.repeat(2, 0).repeat(2, 1)
    printed = command(f"build m.relay -o built --target llvm --pixels --channels 4 {options} --specialize 5,7,4").out
    assert "takes x: Tensor[(?, ?, 4), uint8]" in printed
    np.testing.assert_array_equal(relay.runtime.load("built")(photo), expected, strict=True)
    command("build m.relay -o plain --target llvm")
    for line in ("built", f"plain {options}"):
        command(f"run {line} -i in.png -o out.png")
        np.testing.assert_array_equal(Image.open("out.png"), expected)
    command(f"run plain {options} -i in.png -o out.npy")
    assert np.load("out.npy").shape == (1, 3, 10, 14)
    command("run built -i in.png --bgr", fails="takes pixels as they are")
    command("build m.relay -o built --bgr", fails="--bgr applies only with --pixels")


def test_labels_that_are_built_in_get_their_colours(command):
    Path("scores.relay").write_text("def @main(%x: Tensor[(1, 3, ?, ?), float32]) { %x }")
    Image.fromarray(np.uint8([[[9, 0, 0], [0, 9, 0]], [[0, 0, 9], [0, 9, 0]]])).save("photo.png")
    command("build scores.relay --pixels --labels --target cpu -o labels")
    command("run labels -i photo.png -o labels.png")
    command("run labels -i photo.png -o labels.npy")
    with Image.open("labels.png") as found:
        assert found.mode == "P"
        assert np.asarray(found).tolist() == np.load("labels.npy")[..., 0].tolist() == [[0, 1], [2, 1]]


def test_raw_results_of_a_folder_that_takes_pixels_may_be_given_a_range(command):
    Path("depth.relay").write_text("def @main(%x: Tensor[(?, ?), float32]) { %x }")
    Image.fromarray(np.uint8([[0, 1], [2, 5]])).save("photo.png")
    command("build depth.relay --pixels --scale 1 --raw-results --target cpu -o depth")
    command("run depth -i photo.png -o depth.png --output-range 0 5")
    assert np.asarray(Image.open("depth.png")).tolist() == [[0, 51], [102, 255]]
