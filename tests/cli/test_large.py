"""Files that stream. Here a few hundred bytes count as large, so that small files take the ways of huge ones."""

import mmap
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

import relay_ops as relay
from relay_ops.cli import conversions, disk
from relay_ops.cli.photos import large_tiff, read_photo
from relay_ops.preparation import arrays
from tests.cli.test_tiffs import (
    ARRANGEMENTS,
    CMYK,
    EXTRA_SAMPLES,
    GREY,
    ORIENTATION,
    PALETTE,
    RGB,
    WHITE_IS_ZERO,
    noise,
)
from tests.cli.tiffs import UPRIGHT, tiff

DOUBLE = """def @main(%x: Tensor[(1, 3, ?, ?), float32]) { nn.upsampling(%x, scale_h=2, scale_w=2) }"""
PIXELS = noise(8, 3).astype("uint8")
DOUBLED = PIXELS.repeat(2, 0).repeat(2, 1)


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr(disk, "_LARGE_BYTES", 100)
    monkeypatch.setattr(disk, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(conversions, "_MAX_PIXELS_AROUND", 0)
    monkeypatch.setattr(arrays, "_BAND_PIXELS", 200)


@pytest.fixture
def model(command):
    Path("m.relay").write_text(DOUBLE)


def assert_streams_as_it_loads(path, monkeypatch, case):
    whole = read_photo(path)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "_LARGE_BYTES", 100)
        patch.setattr("relay_ops.cli.photos.tiff._stored", None)
        patch.setattr("relay_ops.cli.photos.rasters.decoded", None)
        found = read_photo(path)
    assert_array_equal(found.samples, whole.samples, str(case))
    assert (found.white, found.color_profile) == (whole.white, whole.color_profile)


@pytest.mark.parametrize("bits", [1, 4, 8, 12, 16])
def test_every_arrangement_streams_as_it_loads(tmp_path, monkeypatch, capfd, bits):
    kinds = [(WHITE_IS_ZERO, 1, {}), (GREY, 2, {}), (RGB, 3, {}), (RGB, 4, {EXTRA_SAMPLES: 1}), (CMYK, 4, {})]
    kinds += [(PALETTE, 1, {320: noise(16, 3, (2**bits,)).ravel()})] * (bits <= 8)
    for number, arrangement in enumerate(ARRANGEMENTS):
        for photometric, channels, tags in kinds:
            tags = {ORIENTATION: 1 + (number + number // 8 + channels) % 8, **tags}
            (path := tmp_path / "a.tif").write_bytes(
                tiff(noise(bits, channels), bits, photometric, tags, **arrangement)
            )
            assert_streams_as_it_loads(path, monkeypatch, (photometric, channels, arrangement))
    assert capfd.readouterr().err == ""


def test_every_compression_streams_as_it_loads(tmp_path, monkeypatch):
    path = tmp_path / "a.tif"
    for compression, mode in [("tiff_lzw", "RGBA"), ("packbits", "P"), ("group4", "1"), ("jpeg", "RGB"), ("jpeg", "L")]:
        Image.fromarray(PIXELS).convert(mode).save(path, compression=compression, strip_size=200)
        assert_streams_as_it_loads(path, monkeypatch, compression)
    for settings in ({"compression": "zstd", "predictor": True, "byteorder": ">"}, {"compression": "jpeg"}):
        for parts in ({"tile": (16, 16)}, {"rowsperstrip": 16}):
            tifffile.imwrite(path, PIXELS, **settings, **parts)
            assert_streams_as_it_loads(path, monkeypatch, (settings, parts))


@pytest.mark.parametrize("deflate", [False, True])
def test_missing_strips_are_not_black(tmp_path, streamed, deflate):
    for tags in ({257: 200}, {279: [0] * 5}, {273: [60000] * 5}, {256: 22}):
        (tmp_path / "a.tif").write_bytes(tiff(PIXELS, 8, RGB, tags, deflate=deflate))
        with pytest.raises(relay.Error, match="tif cannot be read"):
            read_photo(tmp_path / "a.tif")


def test_limits(tmp_path, streamed, monkeypatch):
    (path := tmp_path / "a.tif").write_bytes(tiff(PIXELS, 8, RGB, deflate=True))
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", "200")
    with pytest.raises(relay.Error, match="strips or tiles of 252 bytes each"):
        read_photo(path)
    monkeypatch.setattr(large_tiff, "MAX_PIXELS", 398)
    with pytest.raises(relay.Error, match=r"21 by 19.* 398 pixels"):
        read_photo(path)


def test_tiffs_go_through_a_model(command, model, streamed):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for orientation, arrangement in zip(UPRIGHT, ARRANGEMENTS[::4] + ARRANGEMENTS[3::4], strict=False):
        Path("in.tif").write_bytes(tiff(PIXELS, 8, RGB, {ORIENTATION: orientation, 34675: profile}, **arrangement))
        command("run m.relay -i in.tif -o 0=a.tif -o 0=b.tiff -o 0=c.png")
        for name in ("a.tif", "b.tiff", "c.png"):
            with Image.open(name) as image:
                assert_array_equal(image, UPRIGHT[orientation](DOUBLED))
                assert image.info["icc_profile"] == profile
    assert sorted(path.name for path in Path().iterdir()) == ["a.tif", "b.tiff", "c.png", "in.tif", "m.relay"]


@pytest.mark.parametrize("is_large", [False, True])
def test_arrays_of_pixels_give_pixels(command, model, request, is_large):
    if is_large:
        request.getfixturevalue("streamed")
    wide = PIXELS.astype(">u2") * np.array(257, ">u2")
    for given in (PIXELS, np.asfortranarray(PIXELS), PIXELS[None], np.asfortranarray(wide.astype(">u2"))):
        np.save("in.npy", given)
        command("run m.relay -i in.npy -o out.npy")
        expected = given.repeat(2, -3).repeat(2, -2).astype(given.dtype.name)
        assert_array_equal(np.load("out.npy"), expected, strict=True)
    command("run m.relay -i in.npy -o out.npy --raw-results")
    assert_array_equal(np.load("out.npy"), (DOUBLED.transpose(2, 0, 1)[None] / 255).astype("float32"), strict=True)
    np.save("in.npy", np.asfortranarray(np.load("out.npy").astype(">f4")))
    command("run m.relay -i in.npy -o 0=out.tif -o 0=out.npz")
    assert_array_equal(tifffile.imread("out.tif"), DOUBLED.repeat(2, 0).repeat(2, 1))
    Path("in.npy").write_bytes(Path("in.npy").read_bytes()[:-1])
    command("run m.relay -i in.npy -o out.npy", fails="truncated")


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("%x * 1.5f", "-o 0=out.tif -o 0=out.bmp -o 0=out.npy --mean 0.2,0.3,0.4 --bgr --pad-to 4"),
        ("%x", "-o 0=out.tif -o 0=out.npy --labels --pixels"),
        ("reshape(%x, newshape=[1, -1])", "-o out.npy"),
        ("dyn.reshape(%x, %shape)", "-i shape=[1,19,21,3] -o out.tif"),
    ],
)
def test_conversions_within_a_model_give_what_those_around_it_do(command, request, body, options):
    shape = ", %shape: Tensor[(4), int64]" * ("%shape" in body)
    Path("m.relay").write_text(f"def @main(%x: Tensor[(1, ?, ?, 3), float32]{shape}) {{ {body} }}")
    Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])).save("in.png")

    def outcome():
        printed = command(f"run m.relay -i x=in.png {options}")
        return printed, {path: path.read_bytes() for path in Path().glob("out.*")}

    around = outcome()
    request.getfixturevalue("streamed")
    assert outcome() == around


def test_a_model_of_pixels_writes_straight_to_its_output(command, streamed, monkeypatch):
    monkeypatch.setattr(disk.Disk, "empty", None)
    Path("m.relay").write_text("def @main(%x: Tensor[(?, ?, 3), uint8]) { bitwise_not(%x) }")
    np.save("in.npy", PIXELS)
    command("run m.relay -i in.npy -o out.tif")
    assert_array_equal(tifffile.imread("out.tif"), ~PIXELS)


def test_a_refused_result_leaves_the_earlier_file(command, streamed):
    Path("m.relay").write_text("def @main(%x: Tensor[(?, ?, 3), float32]) { sqrt(%x - 0.5f) }")
    Image.fromarray(PIXELS).save("in.tif")
    Path("out.tif").write_bytes(b"earlier")
    command("run m.relay -i in.tif -o out.tif", fails="NaN")
    assert (Path("out.tif").read_bytes(), len(list(Path().iterdir()))) == (b"earlier", 3)


def test_a_full_disk_is_an_error_before_the_work(command, model, streamed, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    np.save("in.npy", PIXELS)
    monkeypatch.setattr("os.posix_fallocate", full)
    command("run m.relay -i in.npy -o out.npy", fails="out.npy cannot be written: No space")
    command("run m.relay -i in.npy -o out.png", fails="a temporary file of 4,788 bytes cannot be made")


def test_numpy_holds_nothing_as_large_as_the_image(command, model, monkeypatch):
    image = np.resize(PIXELS, (1500, 1400, 3))
    tifffile.imwrite("in.tif", image, compression="zlib", tile=(64, 64), extratags=[(ORIENTATION, "H", 1, 6)])
    monkeypatch.setattr(disk, "_LARGE_BYTES", 2**20)
    monkeypatch.setattr(conversions, "_MAX_PIXELS_AROUND", 0)
    Image.fromarray(PIXELS).save("small.tif")
    command("run m.relay -i small.tif -o out.tif")  # It imports and compiles.
    tracemalloc.start()
    try:
        command("run m.relay -i in.tif -o out.tif")
        assert tracemalloc.get_traced_memory()[1] < image.nbytes / 2
    finally:
        tracemalloc.stop()
    assert_array_equal(tifffile.imread("out.tif")[::2, 1::2], np.rot90(image, -1))


def test_a_mapped_array_keeps_its_values_as_its_pages_are_released(streamed):
    array = disk.Disk().empty((300, 300), "int32")
    array[:] = np.arange(300)
    array.base.madvise(mmap.MADV_DONTNEED)
    assert_array_equal(array, np.broadcast_to(np.arange(300), (300, 300)))


def test_a_large_photo_is_fitted_a_part_at_a_time(streamed, monkeypatch):
    monkeypatch.setattr(arrays, "_WHOLE_PIXELS", 10)
    across = Image.fromarray(PIXELS).resize((8, 19), Image.Resampling.BILINEAR)
    found = arrays.Arrays().resized(PIXELS[None], 30, 8, "bilinear")
    assert_array_equal(found[0], across.resize((8, 30), Image.Resampling.BILINEAR))
