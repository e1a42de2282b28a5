import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import relay_ops as relay
from relay_ops.ir.labels import labelled
from tests.support import assert_matches

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), "uint8")
GREY = np.asarray(Image.fromarray(RGB).convert("L"))
UPSAMPLE = "def @main(%x: Tensor[(1, 3, ?, ?), float32], %s: float32) { dyn.nn.upsampling(%x, %s, %s) }"
TWO_RESULTS = "def @main(%x: Tensor[(?), int32]) { (%x, negative(%x)) }"
# Scaled pixels are below 4 and rounded once to float32.
FLOAT32_ROUNDING = 4 * 2**-24


@pytest.fixture(autouse=True)
def _files(command):
    Image.fromarray(RGB).save("in.png")
    Path("up.relay").write_text(UPSAMPLE)
    Path("two.relay").write_text(TWO_RESULTS)


def identity(shape, dtype="float32"):
    """A model whose result is what the command gave it."""
    Path("same.relay").write_text(f"def @main(%x: Tensor[({shape}), {dtype}]) {{ %x }}")
    return "run same.relay"


def photo(path="out.png"):
    with Image.open(path) as image:
        return np.asarray(image)


def test_a_photo_and_a_run_time_scale(command):
    printed = command("run up.relay --input x=in.png --input s=1.5 --output out.png")
    assert_matches(photo(), RGB[np.arange(9) * 2 // 3][:, np.arange(12) * 2 // 3])
    assert printed == ("out.png: Tensor[(1, 3, 9, 12), float32]\n", "")


def test_a_list_and_an_array(command):
    Path("m.relay").write_text("""
        def @main(%"a=b": Tensor[(1, 1, ?, ?), int32], %size: Tensor[(2), int64], %roi: Tensor[(4), float32]) {
          dyn.image.resize2d(%"a=b", %size, %roi, method="nearest_neighbor")
        }
    """)
    data = np.asfortranarray(np.arange(6, dtype=">i4").reshape(1, 1, 2, 3))
    with open("c=d.NPY", "wb") as file:
        np.save(file, data)
    command("run m.relay -i a=b=c=d.NPY -i 'size=[4, 3]' -i roi=[0,0,0,0] -o OUT.NPY")
    assert_matches(np.load("OUT.NPY"), data.repeat(2, axis=2).astype("int32"))


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ("1, 3, ?, ?", "", RGB.transpose(2, 0, 1)[None] / 255),
        ("?, ?, ?, 3", "--scale 1/127.5 --mean 1", RGB[None] / 127.5 - 1),
        (
            "?, ?, 3",
            "--bgr --mean 0.4,0.5,0.6 --std [.2,.3,.4]",
            (RGB[..., ::-1] / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4],
        ),
        ("?, ?, ?, ?", "--layout nhwc", RGB[None] / 255),
    ],
)
def test_scaling_is_applied_and_undone(command, shape, options, expected):
    command(f"{identity(shape)} -i in.png -o 0=out.npy -o 0=out.png {options}")
    assert_matches(np.load("out.npy"), expected.astype("float32"), FLOAT32_ROUNDING)
    assert_matches(photo(), RGB)


def test_integer_models(command):
    command(f"{identity('?, ?, 3', 'uint8')} -i in.png -o out.npy")
    assert_matches(np.load("out.npy"), RGB)
    command(f"{identity('?, ?, 3', 'int8')} -i in.png -o out.npy", fails="int8 cannot hold")
    command("run same.relay -i in.png -o 0=out.npy -o 0=out.png --mean 128")
    assert_matches(np.load("out.npy"), (RGB.astype(int) - 128).astype("int8"))
    assert_matches(photo(), RGB)


def test_the_first_operator_settles_an_open_layout(command):
    command(f"{identity('?, ?, ?, ?')} -i in.png", fails="give --layout")
    command("run up.relay --shape x=?,?,?,? -i x=in.png -i s=2 -o out.png")
    assert_matches(photo(), RGB.repeat(2, 0).repeat(2, 1))


def test_a_one_channel_model_takes_luma(command):
    assert "--keep-color" in command(f"{identity('?, ?')} -i in.png -o out.png").err
    assert_matches(photo(), GREY)
    assert command("run same.relay -i in.png -o out.png --keep-color").err == ""
    assert_matches(photo(), RGB)


def test_output_range_and_clipping(command):
    np.save("x.npy", np.array([[-1, 0, 0.5, 1]], "float32"))
    assert "25% of the values" in command(f"{identity('?, ?')} -i x.npy -o out.png").err
    assert photo().tolist() == [[0, 0, 128, 255]]
    assert command("run same.relay -i x.npy -o out.png --output-range -1 1").err == ""
    assert photo().tolist() == [[0, 128, 191, 255]]
    command("run same.relay -i [[1,2]] -o out.npy --output-range 0 1", fails="applies to photo outputs")
    np.save("x.npy", np.array([[np.nan]], "float32"))
    command("run same.relay -i x.npy -o 0=first.npy -o 0=nan.png", fails="NaN")
    assert not Path("first.npy").exists()


def test_a_mask_is_not_unscaled_as_the_photo_was(command):
    Path("m.relay").write_text("def @main(%x: Tensor[(?, ?, 3), float32]) { take(%x, 0, axis=2) }")
    command("run m.relay -i in.png -o out.png --scale 1/510")
    assert np.abs(photo() - RGB[..., 0] / 2).max() <= 0.5


def test_label_maps_keep_their_numbers_and_gain_colours(command):
    Path("m.relay").write_text("def @main(%x: Tensor[(1, ?, ?, 3), float32]) { argmax(%x, axis=[3]) }")
    command("run m.relay -i in.png -o 0=out.png -o 0=out.webp -o 0=out.tif --labels")
    with Image.open("out.tif") as tiff, Image.open("out.png") as png:
        assert (tiff.tobytes(), tiff.getpalette()) == (png.tobytes(), png.getpalette())
    assert_matches(photo(), RGB.argmax(2).astype("uint8"))
    assert_matches(photo("out.webp"), np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0]])[RGB.argmax(2)])
    command("run m.relay -i in.png -o out.bmp")
    with Image.open("out.bmp") as image:
        assert_matches(np.asarray(image.convert("L")), RGB.argmax(2).astype("uint8"))  # grey, unless asked
    command(f"{identity('?, ?', 'int32')} -i [[0,256]] -o out.png --labels", fails="run from 0 to 256")


def test_scores_become_a_label_map(command):
    scores = np.random.default_rng(0).random((1, 21, 5, 7), "float32")
    np.save("x.npy", scores)
    command(f"{identity('1, ?, ?, ?')} -i x.npy -o out.png", fails="or --labels")
    command("run same.relay -i x.npy -o out.png --labels", fails="give --layout")
    command("run same.relay -i x.npy -o out.png --labels --layout NCHW")
    assert_matches(photo(), scores[0].argmax(0).astype("uint8"))
    with Image.open("out.png") as image:
        assert image.getpalette()[45:48] == [192, 128, 128]  # a person, in PASCAL VOC
    command(f"{identity('?, ?')} -i in.png -o out.png --labels", fails="2 to 256 channels")


@pytest.mark.parametrize(("shape", "size"), [("5, 11, 3", (11, 5)), ("3, ?, 3", (4, 3))])
def test_a_photo_is_resized_to_a_fixed_size_only_when_asked(command, shape, size):
    command(f"{identity(shape, 'uint8')} -i in.png -o out.png --layout NHWC", fails="--fit")
    command("run same.relay -i in.png -o out.png --layout NHWC --fit")
    assert_matches(photo(), np.asarray(Image.fromarray(RGB).resize(size, Image.Resampling.BILINEAR)))


def test_sixteen_bits_survive(command):
    wide = np.array([[0, 1, 258, 40000, 65535]], "uint16")
    Image.fromarray(wide).save("in.png")
    command(f"{identity('?, ?')} -i in.png -o 0=out.png -o 0=out.npy")
    assert_matches(photo(), wide)
    assert_matches(np.load("out.npy"), (wide / 65535).astype("float32"), FLOAT32_ROUNDING)
    assert "written with 8 bits" in command("run same.relay -i in.png -o out.bmp").err


def test_alpha(command):
    rgba = np.dstack([RGB, GREY])
    Image.fromarray(rgba).save("in.png")
    assert "transparency" in command(f"{identity('?, ?, 3')} -i in.png -o out.bmp").err
    assert_matches(photo("out.bmp"), RGB)
    assert command("run same.relay -i in.png -o out.png").err == ""
    assert_matches(photo(), rgba)
    command(f"{identity('?, ?, ?')} -i in.png -o out.png --layout NHWC --bgr")
    assert_matches(photo(), rgba)
    command("run same.relay -i in.png -o out.jpg --layout NHWC", fails="JPEG has no alpha")


def test_several_results(command):
    command("run two.relay -i [1,2] -o a.npy -o b.npy")
    command("run two.relay -i [3] -o 1=c.npy -o all.npz")
    assert [np.load(f"{name}.npy").tolist() for name in "abc"] == [[1, 2], [-1, -2], [-3]]
    with np.load("all.npz") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == {"output_0": [3], "output_1": [-3]}
    assert "result 1: Tensor[(1), int32]\n[-7]" in command("run two.relay -i [7]").out


def test_a_model_that_needs_multiples_says_which(command):
    Path("m.relay").write_text("""def @main(%x: Tensor[(1, 3, ?, ?), float32]) {
        maximum(%x, nn.upsampling(nn.max_pool2d(0f - %x, pool_size=[4, 4], strides=[4, 4]), scale_h=4, scale_w=4)) }""")
    command("run m.relay -i in.png -o out.png", fails="so give --pad-to 4")
    command("run m.relay -i in.png -o out.png --pad-to 4")
    assert_matches(photo(), RGB)


def test_results_go_by_their_names(command):
    main = relay.parse("def @main(%x: Tensor[(?), int32]) { (%x, negative(%x), %x + %x, %x * %x) }")["main"]
    module = relay.IRModule({"main": labelled(main, ["file", "../a=b", "0", "7"], {})})
    Path("m.relay").write_text(module.astext())
    command("run m.relay -i [3] -o all.npz -o ../a=b=name.npy -o 0=position.npy -o 7=number.npy -o new/")
    with np.load("all.npz") as saved:
        assert {name: array.item() for name, array in saved.items()} == {"file": 3, "../a=b": -3, "0": 6, "7": 9}
    assert [np.load(f"{name}.npy").item() for name in ("name", "position", "number")] == [-3, 3, 9]
    assert {path.stem: np.load(path).item() for path in Path("new").iterdir()} == {
        "file": 3,
        "_._a_b": -3,
        "0": 6,
        "7": 9,
    }
    assert "result 0, file: Tensor[(1), int32]" in command("run m.relay -i [3]").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("up.relay -i x=in.png", "still needs 's'"),
        ("up.relay -i in.png -i s=2", "needs a name"),
        ("up.relay -i y=in.png", "no input 'y'; it takes 'x', 's'"),
        ("up.relay -i s=1 -i s=2", "given twice"),
        ("up.relay -i x=absent.png -i s=2", "input 'x': 'absent.png' is not a file"),
        ("up.relay -i x=in.png -i s=1,5", "a number such as 1.5"),
        ("up.relay -i x=two.relay -i s=2", "is not a .npy file or a photo"),
        ("up.relay -i x=in.png -i s=in.png", "float32 is not one photo"),
        ("up.relay -i x=in.png -i s=0 -o out.png", "scale_h"),
        ("up.relay -i x=in.png -i s=nan -o out.png", "scale_h"),
        ("up.relay -i x=in.png -i s=2 --shape x=1,3,5,7", "8 wide and 6 high, but the model takes 7 by 5"),
        ("up.relay -i x=in.png -i s=2 --mean 1,2", "one per channel (3)"),
        ("up.relay -i x=in.png -i s=2 --std 0", "holds a 0"),
        ("up.relay -i x=in.png -i s=2 --scale 1/0", "not a finite number"),
        ("up.relay -i x=in.png -i s=2 -o out.gif", "must end in"),
        ("up.relay -i x=in.png -i s=2 -o absent/out.png", "no folder absent"),
        ("up.relay -i x=in.png -i s=2 -o ./in.png", "would overwrite"),
        ("two.relay -i [1] -o a.npy", "has 2 results, but --output names 1"),
        ("two.relay -i [1] -o 2=a.npy", "from 0 to 1"),
        ("two.relay -i [1] -o a.npy -o ./a.npy", "given twice"),
        ("two.relay -i [1] -o 0=a.png", "not one photo"),
        ("two.relay -i [1] --bgr", "--bgr applies to photos"),
        ("two.relay -i [1] --fit", "--fit applies to photo inputs"),
        ("two.relay -i [1] --labels", "--labels applies to photo outputs"),
        ("two.relay -i [1.5]", "'x'"),
        ("two.relay -i [[1],[2,3]]", "'x'"),
        ("""two.relay -i '["1",null]'""", "'x'"),
    ],
)
def test_errors_are_one_line_and_write_nothing(command, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    command(f"run {line}", fails=message)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_not_overwritten_through_a_link(command, link):
    link("in.png", "out.png")
    command("run up.relay -i x=in.png -i s=2 -o out.png", fails="would overwrite")


def test_an_array_is_never_unpickled(command):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.save("x.npy", np.array([MakesAFolder()]))
    command("run two.relay -i x.npy", fails="not an array of numbers")
    assert not Path("unpickled").exists()


def test_super_resolution_needs_no_options(command, shared):
    import onnxruntime

    model, source = shared / "models" / "espcn_x2.onnx", shared / "images" / "coffee.png"
    command(f"run '{model}' --input 'input={source}' --output out.png")
    with Image.open(source) as image:
        luma = np.asarray(image.convert("L"), "float32")[None, ..., None] / 255
    [expected] = onnxruntime.InferenceSession(model).run(None, {"input": luma})
    # Half a level of rounding, and the 1e-4 by which the two runtimes may differ.
    np.testing.assert_allclose(photo(), expected[0, ..., 0].clip(0, 1) * 255, rtol=0, atol=0.5 + 255e-4)
