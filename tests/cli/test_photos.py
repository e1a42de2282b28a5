import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

import relay_ops as relay
from relay_ops.cli.photos import FORMATS, Photo, read_photo, write_photo
from tests.cli.tiffs import UPRIGHT, levels

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), "uint8")
WIDE = np.random.default_rng(1).integers(0, 2**16, (6, 8, 4), "uint16")
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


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
    np.testing.assert_array_equal(levels(reread(tmp_path, image, name), 3), image.convert("RGB"))
    assert capsys.readouterr().err == ""


def test_a_transparent_palette_entry_is_alpha(tmp_path):
    image = Image.fromarray(RGB).quantize(4)
    alpha = levels(reread(tmp_path, image, transparency=2), 4)[..., 3]
    np.testing.assert_array_equal(alpha, np.where(np.asarray(image) == 2, 0, 255))


def test_missing_alpha_is_opaque(tmp_path):
    np.testing.assert_array_equal(levels(reread(tmp_path, Image.fromarray(RGB)), 4)[..., 3], 255)


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "CMYK"])
def test_exif_orientation(tmp_path, orientation, mode):
    image = Image.fromarray(RGB).convert(mode)
    files = [("a.tif", {"compression": name}) for name in ("raw", "tiff_lzw", "packbits", "jpeg")]
    files += [("a.webp", {})] + [("a.jpg", {})] * (mode != "RGBA") + [("a.png", {})] * (mode != "CMYK")
    for name, settings in files:
        stored = levels(reread(tmp_path, image, name, **settings))
        turned = levels(reread(tmp_path, image, name, exif=oriented(orientation), **settings))
        np.testing.assert_array_equal(turned, UPRIGHT[orientation](stored), f"{name} {settings}")


def test_xmp_orientation(tmp_path):
    image, xmp = Image.fromarray(RGB), b'<x tiff:Orientation="6"/>'
    tiffs = [("a.tif", {"tiffinfo": {700: xmp}, "compression": name}) for name in ("raw", "jpeg")]
    for name, settings in [("a.jpg", {"xmp": xmp}), ("a.webp", {"xmp": xmp}), *tiffs]:
        stored = levels(reread(tmp_path, image, name, compression=settings.get("compression")))
        np.testing.assert_array_equal(levels(reread(tmp_path, image, name, **settings)), np.rot90(stored, -1))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bit_grey(tmp_path, name):
    photo = reread(tmp_path, Image.fromarray(RGB[..., 0].astype("uint16") * 257), name)
    np.testing.assert_array_equal(levels(photo), RGB[..., :1])


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("size", [(6, 8), (1, 1), (3, 4), (5, 2)])
def test_sixteen_bits_are_written_and_read(tmp_path, capsys, suffix, channels, size):
    path, profile = tmp_path / f"a{suffix}", None if suffix == ".ppm" else SRGB
    photo = Photo(path, WIDE[: size[0], : size[1], :channels], 65535, profile)
    if suffix == ".ppm" and channels % 2 == 0:
        with pytest.raises(relay.Error, match="no alpha"):
            write_photo(path, photo, "PPM")
        return
    write_photo(path, photo, FORMATS[suffix])
    found = read_photo(path)
    np.testing.assert_array_equal(found.samples, photo.samples, strict=True)
    assert (found.white, found.color_profile, capsys.readouterr().err) == (65535, profile, "")
    if channels != 2:
        theirs = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        np.testing.assert_array_equal(theirs[..., [2, 1, 0, 3][:channels]] if channels > 1 else theirs, photo.samples)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_sixteen_bit_colour_goes_through_a_model(command, name):
    cv2.imwrite(name, WIDE[..., 2::-1])
    Path("m.relay").write_text("def @main(%x: Tensor[(?, ?, 3), float32]) { %x }")
    assert command(f"run m.relay -i {name} -o out.PNG").err == ""
    np.testing.assert_array_equal(cv2.imread("out.PNG", cv2.IMREAD_UNCHANGED), WIDE[..., 2::-1])
    Path("m.relay").write_text("def @main(%x: Tensor[(?, ?), float64]) { %x }")
    command(f"run m.relay -i {name} -o 0=luma.npy -o 0=out.PNG --keep-color")
    np.testing.assert_allclose(np.load("luma.npy"), WIDE[..., :3] @ [0.299, 0.587, 0.114] / 65535, rtol=1e-12)
    np.testing.assert_array_equal(cv2.imread("out.PNG", cv2.IMREAD_UNCHANGED), WIDE[..., 2::-1])


@pytest.mark.parametrize("white", [1, 100, 255, 256, 1023, 65535])
@pytest.mark.parametrize("kind", [2, 3, 5, 6])
def test_any_maxval(tmp_path, kind, white):
    samples = WIDE[..., : 3 if kind % 3 == 0 else 1].astype(int) % (white + 1)
    text, binary = " ".join(map(str, samples.flat)).encode(), samples.astype(">u2" if white > 255 else "u1").tobytes()
    content = b"P%d\n# 1 2\n8 6 %d\n" % (kind, white) + (text if kind < 5 else binary)
    (path := tmp_path / "a.pgm").write_bytes(content)
    np.testing.assert_allclose(levels(read_photo(path)), samples / white * 255, rtol=1e-12)
    path.write_bytes(content[:-9])
    with pytest.raises(relay.Error, match="truncated"):
        read_photo(path)


def test_a_transparent_colour_of_sixteen_bits(tmp_path):
    photo = reread(tmp_path, Image.fromarray(np.uint16([[7, 263, 1799]])), transparency=263)
    assert photo.samples.tolist() == [[[7, 65535], [263, 0], [1799, 65535]]]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
@pytest.mark.parametrize("block", [b"II*\0", b"nonsense", b"II*\0\xff\xff\0\0", b"II*\0\x08\0\0\0\x09\0\x12\x01"])
def test_damaged_exif_is_noted(tmp_path, capsys, name, block):
    image = Image.fromarray(RGB)
    damaged = reread(tmp_path, image, name, exif=b"Exif\0\0" + block, icc_profile=b"nonsense", xmp=b"<\xff")
    assert "EXIF data" in capsys.readouterr().err
    np.testing.assert_array_equal(levels(damaged), levels(reread(tmp_path, image, name)))


@pytest.mark.parametrize("suffix", [*FORMATS, ".gif"])
def test_a_truncated_file_is_refused_or_has_all_its_pixels(tmp_path, suffix):
    whole = reread(tmp_path, Image.fromarray(RGB), f"a{suffix}")
    content = whole.path.read_bytes()
    for length in range(0, len(content), 3):
        whole.path.write_bytes(content[:length])
        try:
            np.testing.assert_array_equal(levels(read_photo(whole.path)), levels(whole))
        except relay.Error as error:
            assert whole.path.name in str(error)


def test_a_size_past_the_limit_is_refused_by_its_header(tmp_path):
    path = reread(tmp_path, Image.fromarray(RGB), "a.jpg").path
    path.write_bytes(path.read_bytes().replace(struct.pack(">BHH", 8, 6, 8), struct.pack(">BHH", 8, 30000, 20000), 1))
    with pytest.raises(relay.Error, match=r"20000 by 30000.*500,000,000"):
        read_photo(path)


def test_a_huge_jpeg_is_fitted_in_little_memory(command):
    small = Image.fromarray(RGB[..., 0]).resize((64, 48), Image.Resampling.BICUBIC)
    huge = small.resize((16320, 12240), Image.Resampling.NEAREST)
    huge.save("a.jpg", exif=oriented(6), quality=90)
    Path("m.relay").write_text("def @main(%x: Tensor[(32, ?), uint8]) { %x }")
    command("run m.relay -i a.jpg --fit -o out.npy")
    # A level each for the JPEG, and for the rounding of the two resizes.
    expected = np.rot90(huge.resize((32, 24), Image.Resampling.BILINEAR), -1)
    np.testing.assert_allclose(np.load("out.npy"), expected.astype(int), atol=2)
    assert read_photo(Path("a.jpg"), fit_within=32).samples.nbytes < 4e6


def test_bands_give_what_the_whole_would(command, monkeypatch):
    monkeypatch.setattr("relay_ops.preparation.arrays._BAND_PIXELS", 30)
    Image.fromarray(RGB).save("a.bmp")
    Path("m.relay").write_text("def @main(%x: Tensor[(1, 3, 11, 7), uint8]) { %x }")
    command("run m.relay -i a.bmp --fit -o out.bmp")
    with Image.open("out.bmp") as found:
        np.testing.assert_array_equal(found, Image.fromarray(RGB).resize((7, 11), Image.Resampling.BILINEAR))


def test_one_clipped_value_is_noted(command):
    np.save("x.npy", np.pad(np.int32([[300]]), 20))
    Path("m.relay").write_text("def @main(%x: Tensor[(?, ?), int32]) { %x }")
    assert "runs from 0 to 300" in command("run m.relay -i x.npy -o out.png").err


def test_further_frames_are_noted(tmp_path, capsys):
    reread(tmp_path, Image.fromarray(RGB), "a.tif", save_all=True, append_images=[Image.fromarray(RGB[::-1])])
    assert "several frames" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [suffix for suffix, name in FORMATS.items() if name != "JPEG"])
def test_lossless_formats(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_photo(path, reread(tmp_path, Image.fromarray(RGB)), FORMATS[suffix])
    np.testing.assert_array_equal(levels(read_photo(path)), RGB)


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
