"""The formats that Pillow opens: JPEG, PNG, BMP, WebP and GIF."""

from __future__ import annotations

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from relay_ops.cli.disk import Disk
from relay_ops.cli.messages import report
from relay_ops.cli.photos import inks
from relay_ops.cli.photos.photo import Photo, check_size, unknown_range
from relay_ops.cli.photos.tiff_tags import Tag
from relay_ops.errors import InputError
from relay_ops.preparation.arrays import bands

if TYPE_CHECKING:
    from PIL import Image

# Only plain raster formats: Pillow would hand some others to an outside program.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM", "GIF")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# A JPEG this large is decoded at a fraction of its size, if that leaves so many pixels along each fitted one.
_HUGE_PIXELS, _OVERSAMPLING = 100_000_000, 8


def read(path: Path, content: bytes, disk: Disk, fit_within: int | None = None) -> Photo:
    with opened(path, content) as file:
        # A phone's JPEG (MPO) carries previews and gain maps as further frames.
        if file.format != "MPO" and getattr(file, "is_animated", False):
            note_frames(path)
        if fit_within and file.width * file.height > _HUGE_PIXELS:
            _decode_smaller(file, _OVERSAMPLING * fit_within)
        file.load()
        orientation = _orientation(path, file)
        if file.format != "PNG":
            return decoded(path, file, disk).turned(orientation)
        profile = file.info.get("icc_profile")
    import imagecodecs

    # Pillow cuts 16-bit colour to 8 bits, misses some transparency, and does not check the pixels' checksums.
    samples = np.atleast_3d(imagecodecs.png_decode(content))
    return Photo(path, samples, np.iinfo(samples.dtype).max, profile).turned(orientation)


@contextlib.contextmanager
def opened(path: Path, content: bytes) -> Iterator[Image.Image]:
    """Under our limit on size, in place of Pillow's."""
    from PIL import Image, UnidentifiedImageError

    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with contextlib.closing(Image.open(io.BytesIO(content), formats=_FORMATS)) as file:
            check_size(path, *file.size)
            yield file
    except UnidentifiedImageError:
        raise InputError(
            f"{path} is not a .npy file or a photo ({', '.join(_FORMATS)}), or its header is damaged or of a rare "
            "kind, such as a 12-bit JPEG's"
        ) from None
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def decoded(path: Path, file: Image.Image, disk: Disk) -> Photo:
    """Of at most 8 bits."""
    if file.mode == "F":
        raise unknown_range(path, "floating-point", 32)
    file.load()
    channels = (1 if file.mode in ("1", "L", "LA", "La") else 3) + file.has_transparency_data
    mode = "CMYK" if file.mode == "CMYK" else _MODES[channels]
    samples = disk.empty((file.height, file.width, len(mode)), "uint8")
    for band in bands(file.height, file.width):
        samples[band] = np.atleast_3d(np.asarray(file.crop((0, band.start, file.width, band.stop)).convert(mode)))
    profile = file.info.get("icc_profile")
    photo = Photo(path, samples, color_profile=profile if isinstance(profile, bytes) else None)
    return inks.to_rgb(photo, disk) if mode == "CMYK" else photo


def note_frames(path: Path) -> None:
    report("note", f"{path} has several frames; only the first is used")


def xmp_orientation(xmp: bytes) -> int:
    found = re.search(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([0-9])""", xmp)
    return int(found[1]) if found else 1


def _orientation(path: Path, file: Image.Image) -> int:
    from PIL import Image

    with warnings.catch_warnings(record=True, action="always") as complaints:
        try:
            if "exif" in file.info:  # Afresh, since Pillow hides the faults of a JPEG's when it opens the file.
                exif = Image.Exif()
                exif.load(file.info["exif"])
            else:
                exif = file.getexif()
            found = exif.get(Tag.ORIENTATION)
        except Exception:
            found = "damaged"
    if isinstance(found, int):
        return found
    xmp = file.info.get("xmp")
    orientation = xmp_orientation(xmp if isinstance(xmp, bytes) else b"")
    if orientation == 1 and (complaints or found is not None):
        report("note", f"the EXIF data of {path} is damaged, so the photo is taken as it is stored, and not turned")
    return orientation


def _decode_smaller(file: Image.Image, least_side: int) -> None:
    """Only by a factor of both sides, so that the photo covers the same area. Other formats than JPEG ignore it."""
    for factor in (8, 4, 2):
        if file.width % factor == file.height % factor == 0 and min(file.size) >= factor * least_side:
            file.draft(None, (file.width // factor, file.height // factor))
            return
