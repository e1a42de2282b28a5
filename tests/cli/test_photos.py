from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

import relay_ops as relay
from relay_ops.cli.photos import FORMATS, encode_photo, read_photo

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), "uint8")


def reread(tmp_path, image, name="photo.png", **settings):
    image.save(tmp_path / name, **settings)
    return read_photo(tmp_path / name)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("RGBA", "a.png"),
        ("P", "a.png"),
        ("P", "a.gif"),
        ("L", "a.PNG"),
        ("LA", "a.png"),
        ("1", "a.bmp"),
        ("CMYK", "a.tif"),
    ],
)
def test_every_mode_gives_rgb(tmp_path, capsys, mode, name):
    image = Image.fromarray(RGB).convert(mode)
    np.testing.assert_array_equal(reread(tmp_path, image, name).with_channels(3), image.convert("RGB"))
    assert capsys.readouterr().err == ""


def test_a_transparent_palette_entry_is_alpha(tmp_path):
    image = Image.fromarray(RGB).quantize(4)
    alpha = reread(tmp_path, image, transparency=2).with_channels(4)[..., 3]
    np.testing.assert_array_equal(alpha, np.where(np.asarray(image) == 2, 0, 255))


def test_missing_alpha_is_opaque(tmp_path):
    np.testing.assert_array_equal(reread(tmp_path, Image.fromarray(RGB)).with_channels(4)[..., 3], 255)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_orientation(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    np.testing.assert_array_equal(reread(tmp_path, Image.fromarray(np.rot90(RGB)), name, exif=exif).levels, RGB)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bit_grey(tmp_path, name):
    photo = reread(tmp_path, Image.fromarray(RGB[..., 0].astype("uint16") * 257), name)
    np.testing.assert_array_equal(photo.levels, RGB[..., :1])


def test_what_is_lost_is_noted(tmp_path, capsys):
    import cv2

    cv2.imwrite(str(tmp_path / "wide.png"), RGB[..., ::-1].astype("uint16") * 257)
    np.testing.assert_array_equal(read_photo(tmp_path / "wide.png").levels, RGB)
    assert "16-bit colour" in capsys.readouterr().err
    reread(tmp_path, Image.fromarray(RGB), "a.tif", save_all=True, append_images=[Image.fromarray(RGB[::-1])])
    assert "several frames" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [suffix for suffix, name in FORMATS.items() if name != "JPEG"])
def test_lossless_formats(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    path.write_bytes(encode_photo(reread(tmp_path, Image.fromarray(RGB)), FORMATS[suffix]))
    np.testing.assert_array_equal(read_photo(path).levels, RGB)


def test_the_colour_profile_is_kept(command):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(RGB).save("in.png", icc_profile=profile)
    Path("m.relay").write_text("def @main(%x: Tensor[(?, ?, 3), float32]) { %x }")
    command("run m.relay -i in.png -o out.jpg")
    assert read_photo(Path("out.jpg")).color_profile == profile


def test_unreadable_photos(tmp_path):
    with pytest.raises(relay.Error, match="32-bit pixels"):
        reread(tmp_path, Image.fromarray(np.ones((2, 2), "float32")), "a.tif")
    path = reread(tmp_path, Image.fromarray(RGB)).path
    path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(relay.Error, match="cannot be read"):
        read_photo(path)
