import itertools
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import relay_ops as relay
from relay_ops.cli.photos import read_photo
from tests.cli.tiffs import UPRIGHT, levels, tiff

WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK, YCBCR = 0, 1, 2, 3, 5, 6
SUBFILE_TYPE, ORIENTATION, COLOR_MAP, EXTRA_SAMPLES, SAMPLE_FORMAT, XMP, PROFILE = 254, 274, 320, 338, 339, 700, 34675
_CHOICES = {"order": "<>", **dict.fromkeys(("big", "tiled", "planar", "deflate"), (False, True))}
ARRANGEMENTS = [dict(zip(_CHOICES, chosen, strict=True)) for chosen in itertools.product(*_CHOICES.values())]


def noise(bits, channels, size=(19, 21)):
    return np.random.default_rng(bits).integers(0, 2**bits, (*size, channels))


@pytest.fixture
def read(tmp_path):
    def from_bytes(content):
        (tmp_path / "a.tif").write_bytes(content)
        return read_photo(tmp_path / "a.tif")

    return from_bytes


@pytest.mark.parametrize("bits", range(1, 17))
def test_every_depth_arrangement_and_orientation(read, capfd, bits):
    kinds = [(WHITE_IS_ZERO, 1), (WHITE_IS_ZERO, 2), (GREY, 1), (GREY, 2), (RGB, 3), (RGB, 4), (CMYK, 4)]
    white, orientations = 2**bits - 1, np.random.default_rng(bits)
    for (photometric, channels), arrangement in itertools.product(kinds, ARRANGEMENTS):
        samples, orientation = noise(bits, channels), orientations.integers(1, 9)
        expected = samples.copy()
        if photometric == WHITE_IS_ZERO:
            expected[..., 0] = white - samples[..., 0]
        elif photometric == CMYK:
            expected = np.rint((white - samples[..., :3]) * (white - samples[..., 3:]) / white)
        photo = read(tiff(samples, bits, photometric, {ORIENTATION: orientation}, **arrangement))
        case = f"{photometric=} {channels=} {arrangement}"
        assert_allclose(levels(photo), UPRIGHT[orientation](expected) / white * 255, rtol=1e-12, err_msg=case)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("size", [(1, 1), (1, 3), (3, 1), (3, 3)])
def test_sides_as_short_as_the_channels(read, size):
    for channels, arrangement in itertools.product((1, 3), ARRANGEMENTS):
        samples = noise(16, channels, size)
        assert_array_equal(read(tiff(samples, 16, GREY if channels == 1 else RGB, **arrangement)).samples, samples)


@pytest.mark.parametrize("compression", ["raw", "group3", "group4"])
def test_faxes(tmp_path, compression):
    samples = noise(1, 1)
    for photometric in (WHITE_IS_ZERO, GREY):
        image = Image.fromarray(samples[..., 0] == 1)
        image.save(tmp_path / "a.tif", compression=compression, tiffinfo={262: photometric})
        assert_array_equal(levels(read_photo(tmp_path / "a.tif")), samples * 255)


@pytest.mark.parametrize("orientation", UPRIGHT)
def test_ycbcr(read, orientation):
    rgb = noise(7, 3).astype("uint8") + 64
    samples = np.asarray(Image.fromarray(rgb).convert("YCbCr"))
    for arrangement in ARRANGEMENTS:
        photo = read(tiff(samples, 8, YCBCR, {ORIENTATION: orientation, 530: [1, 1]}, **arrangement))
        # Pillow truncates each of Y, Cb and Cr, and blue takes Cb's error 1.8 times.
        assert_allclose(levels(photo), UPRIGHT[orientation](rgb).astype(int), atol=3)


@pytest.mark.parametrize(("bits", "factor"), [(8, 1), (8, 256), (8, 257), (16, 1)])
def test_palettes(read, bits, factor):
    table, indices = noise(bits, 3, (16,)), noise(4, 1)
    photo = read(tiff(indices, 4, PALETTE, {COLOR_MAP: table.T.ravel() * factor}))
    assert_array_equal(photo.samples, table[indices[..., 0]])
    assert photo.white == 2**bits - 1


@pytest.mark.parametrize("bits", [8, 16])
def test_premultiplied_alpha(read, bits):
    white = 2**bits - 1
    fifth = white // 5
    photo = read(tiff(np.array([[[fifth, 0, fifth // 3, fifth], [0, 0, 0, 0]]]), bits, RGB, {EXTRA_SAMPLES: 1}))
    assert photo.samples.tolist() == [[[white, 0, white // 3, fifth], [0, 0, 0, 0]]]


def test_inks_follow_their_profile(read, capsys):
    """In this profile each ink alone is a grey of lightness 50, which is 119 in sRGB."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    corners = bytes(part for lightness in (255, *[128] * 14, 0) for part in (lightness, 128, 128))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    assert_allclose(levels(read(tiff(255 * np.eye(4)[None], 8, CMYK, {PROFILE: profile}))), 119, atol=1)
    assert levels(read(tiff(np.zeros((1, 1, 4)), 8, CMYK, {PROFILE: profile[:99]}))).tolist() == [[[255] * 3]]
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize("tag", [270, XMP, PROFILE])
def test_damaged_metadata_spoils_nothing_else(read, tag):
    content = tiff(noise(8, 3), 8, RGB, {tag: bytes(77), ORIENTATION: 6})
    damaged = content.replace(struct.pack("<HHI", tag, 7, 77), struct.pack("<HHI", tag, 7, 10**6))
    assert damaged != content
    assert_array_equal(levels(read(damaged)), np.rot90(noise(8, 3), -1))


def test_a_preview_is_passed_over(tmp_path, capsys):
    full = noise(8, 3).astype("uint8")
    preview, path = Image.new("RGB", (2, 2)), tmp_path / "a.tif"
    preview.save(path, save_all=True, append_images=[Image.fromarray(full)], tiffinfo={SUBFILE_TYPE: 0})
    path.write_bytes(path.read_bytes().replace(*(struct.pack("<HHII", SUBFILE_TYPE, 4, 1, n) for n in (0, 1)), 1))
    assert_array_equal(levels(read_photo(path)), full)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("bits", "channels", "photometric", "tags", "message"),
    [
        (8, 1, GREY, {SAMPLE_FORMAT: 2}, " signed 8-bit"),
        (16, 1, GREY, {SAMPLE_FORMAT: 2}, " signed 16-bit"),
        (32, 1, GREY, {SAMPLE_FORMAT: 2}, " signed 32-bit"),
        (32, 3, RGB, {}, "unsigned 32-bit"),
        (16, 3, RGB, {SAMPLE_FORMAT: 3}, "floating-point 16-bit"),
        (64, 1, GREY, {SAMPLE_FORMAT: 3, ORIENTATION: 6}, "floating-point 64-bit"),
        (8, 3, 8, {}, "Lab colour"),
        (16, 1, 32803, {}, "raw data"),
        (16, 3, GREY, {EXTRA_SAMPLES: [0, 0]}, "3 bands"),
        (8, 1, RGB, {}, "1 bands"),
        (8, 1, PALETTE, {}, "palette is missing"),
        (8, 3, RGB, {SUBFILE_TYPE: 1}, "only a preview"),
        (8, 1, GREY, {256: 60000, 257: 60000}, "60000 by 60000"),
        (8, 1, GREY, {257: 200}, "cannot be read"),
    ],
)
def test_what_has_no_one_reading_is_refused_by_name(read, bits, channels, photometric, tags, message):
    with pytest.raises(relay.Error, match=message):
        read(tiff(noise(2, channels), bits, photometric, tags))
