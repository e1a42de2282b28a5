"""Writing a photo."""

import io
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.cli.disk import map_for_writing
from relay_ops.cli.photos import netpbm
from relay_ops.cli.photos.photo import Photo
from relay_ops.errors import InputError
from relay_ops.limits import memory_limit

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
WITH_ALPHA, WITH_16_BITS = ("PNG", "TIFF", "WEBP"), ("PNG", "TIFF", "PPM")
_WITH_PALETTE, WITH_PROFILE = ("PNG", "BMP"), ("PNG", "TIFF", "WEBP", "JPEG")
_SETTINGS: dict[str, dict[str, object]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}
_MAX_SIDE = {"JPEG": 65500, "WEBP": 16383}
_PNG_HEADER_BYTES = 33
_STRIP_BYTES = 2**18
_ENCODING_BYTES = 8  # of a pixel, in Pillow's copy and in the file


def check_encodable(shape: tuple[int, ...], file_format: str) -> None:
    height, width, channels = shape
    if channels % 2 == 0 and file_format not in WITH_ALPHA:
        raise InputError(f"the result has {channels} channels, but {file_format} has no alpha; use .png")
    longest = _MAX_SIDE.get(file_format, 2**31 - 1)
    if max(height, width) > longest:
        raise InputError(f"{width}x{height} pixels cannot be written as {file_format}, whose sides end at {longest}")
    if file_format != "TIFF" and height * width * _ENCODING_BYTES > memory_limit():
        raise InputError(f"{width}x{height} pixels are over the memory limit as {file_format}; use .tif or .npy")


def write_photo(file: Path, photo: Photo, file_format: str) -> None:
    """Its samples are uint8 or, in a format that has 16 bits, uint16."""
    check_encodable(photo.samples.shape, file_format)
    if file_format == "TIFF":
        _write_tiff(file, photo, data=photo.samples[..., 0] if photo.channels == 1 else photo.samples)
        return
    try:
        if photo.wide:
            content = _with_16_bits(photo.samples, file_format, photo.color_profile)
        else:
            content = _with_8_bits(photo.samples, file_format, photo.color_profile, photo.palette)
    except (OSError, ValueError, RuntimeError) as error:
        height, width, _ = photo.samples.shape
        raise InputError(f"{width}x{height} pixels cannot be written as {file_format}: {error}") from None
    file.write_bytes(content)


def empty_tiff(file: Path, like: Photo) -> np.ndarray:
    """Writes all of a TIFF file but its samples, and returns the place for those."""
    shape, dtype = like.samples.shape, like.samples.dtype
    offset, _ = _write_tiff(file, like, shape=shape[: 2 if like.channels == 1 else 3], dtype=dtype, returnoffset=True)
    return map_for_writing(file, offset, shape, dtype)


def _write_tiff(file: Path, photo: Photo, **samples: Any) -> Any:
    """In plain strips, one after another. Past 4 GB it is a BigTIFF."""
    import tifffile

    colors = "palette" if photo.palette else "rgb" if photo.channels >= 3 else "minisblack"
    return tifffile.imwrite(
        file,
        photometric=colors,
        planarconfig="contig" if photo.channels > 1 else None,
        extrasamples=["unassalpha"] if photo.kind.has_alpha else None,
        colormap=np.frombuffer(photo.palette, "uint8").reshape(-1, 3).T * np.uint16(257) if photo.palette else None,
        iccprofile=photo.color_profile,
        rowsperstrip=max(1, _STRIP_BYTES // photo.samples[0].nbytes),
        metadata=None,
        software=False,
        **samples,
    )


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
    png = bytes(imagecodecs.png_encode(samples.copy()))
    chunk = _png_chunk(b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile)) if profile else b""
    return png[:_PNG_HEADER_BYTES] + chunk + png[_PNG_HEADER_BYTES:]


def _png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
