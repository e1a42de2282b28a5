"""Writing a photo."""

import io
import struct
import zlib

import numpy as np

from relay_ops.cli.messages import report
from relay_ops.cli.photos import netpbm
from relay_ops.cli.photos.photo import Photo, bands
from relay_ops.errors import InputError

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
    ".ppm": "PPM",
    ".pgm": "PPM",
}
_WITH_ALPHA, _WITH_16_BITS = ("PNG", "TIFF", "WEBP"), ("PNG", "TIFF", "PPM")
_WITH_PALETTE, _WITH_PROFILE = ("PNG", "TIFF", "BMP"), ("PNG", "TIFF", "WEBP", "JPEG")
_SETTINGS: dict[str, dict[str, object]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}
_MAX_SIDE = {"JPEG": 65500, "WEBP": 16383}
_PNG_HEADER_BYTES = 33


def encode_photo(photo: Photo, file_format: str) -> bytes:
    height, width, channels = photo.samples.shape
    if channels % 2 == 0 and file_format not in _WITH_ALPHA:
        raise InputError(f"the result has {channels} channels, but {file_format} has no alpha; use .png")
    longest = _MAX_SIDE.get(file_format, 2**31 - 1)
    if max(height, width) > longest:
        raise InputError(f"{width}x{height} pixels cannot be written as {file_format}, whose sides end at {longest}")
    wide = photo.wide and file_format in _WITH_16_BITS
    if photo.wide and not wide:
        report("note", f"{photo.path} is written with 8 bits; .png, .tif, .pgm and .ppm files get 16")
    if photo.color_profile and file_format not in _WITH_PROFILE:
        report("note", f"{photo.path} is written without the photo's colour profile; a .png file keeps it")
    samples = np.empty(photo.samples.shape, "uint16" if wide else "uint8")
    scale = np.iinfo(samples.dtype).max / photo.white
    for band in bands(height, width):
        samples[band] = np.rint(np.clip(photo.samples[band], 0, photo.white) * scale)
    try:
        if wide:
            return _with_16_bits(samples, file_format, photo.color_profile)
        return _with_8_bits(samples, file_format, photo.color_profile, photo.palette)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{width}x{height} pixels cannot be written as {file_format}: {error}") from None


def _with_8_bits(samples: np.ndarray, file_format: str, profile: bytes | None, palette: bytes | None) -> bytes:
    from PIL import Image

    image = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    if palette:
        image.putpalette(palette)
        image = image if file_format in _WITH_PALETTE else image.convert("RGB")
    settings = _SETTINGS.get(file_format, {}) | ({"icc_profile": profile} if profile else {})
    buffer = io.BytesIO()
    image.save(buffer, file_format, **settings)
    return buffer.getvalue()


def _with_16_bits(samples: np.ndarray, file_format: str, profile: bytes | None) -> bytes:
    import imagecodecs

    if file_format == "PPM":
        return netpbm.encode(samples)
    channels = samples.shape[2]
    if file_format == "TIFF":
        return bytes(
            imagecodecs.tiff_encode(
                samples[..., 0] if channels == 1 else samples,
                photometric="rgb" if channels >= 3 else "minisblack",
                planarconfig="contig",
                extrasample=None if channels % 2 else "unassalpha",
                iccprofile=profile,
            )
        )
    png = bytes(imagecodecs.png_encode(samples))
    chunk = _png_chunk(b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile)) if profile else b""
    return png[:_PNG_HEADER_BYTES] + chunk + png[_PNG_HEADER_BYTES:]


def _png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
