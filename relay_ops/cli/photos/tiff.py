"""TIFF files. libtiff, or tifffile for a large one, gives the stored samples, and the tags say what they mean."""

import contextlib
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from relay_ops.cli.disk import Content, Disk, is_large
from relay_ops.cli.messages import report
from relay_ops.cli.photos import inks, large_tiff, rasters
from relay_ops.cli.photos.photo import Photo, check_size, unknown_range
from relay_ops.cli.photos.tiff_tags import Page, Tag, pages
from relay_ops.errors import InputError

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_COLOR_SAMPLES = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3}
_OTHER_COLORS = dict.fromkeys((8, 9, 10), "in Lab colour") | dict.fromkeys((32803, 34892), "a camera's raw data")
_NUMBER_KINDS = {1: "unsigned", 2: "signed", 3: "floating-point", 4: "unsigned"}
_JPEG = (6, 7)
_NOT_ALPHA, _PREMULTIPLIED, _ALPHA = 0, 1, 2
_PREVIEW_OR_MASK = 0b101
_MAX_SAMPLES = 8


def read(path: Path, content: Content, disk: Disk) -> Photo:
    page = _main_page(path, content)
    _check_samples(path, page)
    photometric, is_jpeg = _photometric(path, page), page.number(Tag.COMPRESSION, 1) in _JPEG
    width, height, bits = page.number(Tag.WIDTH, 0), page.number(Tag.HEIGHT, 0), page.number(Tag.BITS, 1)
    # tifffile turns YCbCr to RGB only in JPEG data, and leaves a JPEG's inks to guesswork.
    streams = photometric in (_BLACK_IS_ZERO, _RGB, _YCBCR) if is_jpeg else photometric != _YCBCR
    samples = None
    if streams and is_large(width * height * page.number(Tag.SAMPLES, 1) * -(-bits // 8)):
        samples = large_tiff.stored(path, content, page.offset, disk)
    if samples is None:
        check_size(path, width, height)
    if samples is None and is_jpeg:
        with rasters.opened(path, bytes(page.first_with({Tag.ORIENTATION: 1}))) as file:
            file.info.pop("xmp", None)  # Pillow would turn the photo by it.
            photo = rasters.decoded(path, file, disk)
    else:
        samples = _stored(path, page, photometric) if samples is None else samples
        photo = Photo(path, samples, 2**bits - 1, _metadata(page, Tag.COLOR_PROFILE) or None)
        photo = _interpreted(photo, page, photometric, disk)
    return photo.turned(page.number(Tag.ORIENTATION, rasters.xmp_orientation(_metadata(page, Tag.XMP))))


def _main_page(path: Path, content: Content) -> Page:
    if not any(pages(content)):
        raise ValueError("it is damaged or truncated")
    full = (p for p in pages(content) if Tag.WIDTH in p and not p.number(Tag.SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK)
    found = list(itertools.islice(full, 2))
    if not found:
        raise InputError(f"{path} has only a preview among its pages, as a camera's raw file does; save it as RGB")
    if len(found) > 1:
        rasters.note_frames(path)
    return found[0]


def _check_samples(path: Path, page: Page) -> None:
    check_size(path, page.number(Tag.WIDTH, 0), page.number(Tag.HEIGHT, 0), large_tiff.MAX_PIXELS)
    check_size(path, page.number(Tag.TILE_WIDTH, 1), page.number(Tag.TILE_HEIGHT, 1))
    bits, kind = page.number(Tag.BITS, 1), _NUMBER_KINDS.get(page.number(Tag.SAMPLE_FORMAT, 1), "complex")
    if kind != "unsigned" or bits > 16:
        raise unknown_range(path, kind, bits)
    if bits != 8 and page.number(Tag.COMPRESSION, 1) in _JPEG:
        raise InputError(f"{path} holds {bits}-bit JPEG data; save it with another compression")


def _photometric(path: Path, page: Page) -> int:
    count = page.number(Tag.SAMPLES, 1)
    if Tag.PHOTOMETRIC not in page and count < 3:
        raise InputError(f"{path} has no photometric tag, to say whether 0 is black or white")
    photometric = page.number(Tag.PHOTOMETRIC, _RGB)
    if photometric not in _COLOR_SAMPLES or (photometric == _CMYK and page.number(Tag.INK_SET, 1) != 1):
        kind = _OTHER_COLORS.get(photometric, f"not grey, RGB or CMYK (its photometric tag is {photometric})")
        raise InputError(f"{path} is {kind}; save it as RGB")
    colors = _COLOR_SAMPLES[photometric]
    others = count - colors - _has_alpha(page, colors)
    if others < 0 or count > _MAX_SAMPLES or (others and colors == 1):
        raise InputError(f"{path} has {count} bands, which its tags do not name as colours; give them as a .npy file")
    if others:
        report("note", f"{path} has {others} more bands than its colours and alpha; they are ignored")
    return photometric


def _has_alpha(page: Page, colors: int) -> bool:
    """Some writers leave out the tag that says so."""
    extra = page.number(Tag.SAMPLES, 1) - colors
    return extra > 0 and page.number(Tag.EXTRA_SAMPLES, _ALPHA if extra == 1 else _NOT_ALPHA) != _NOT_ALPHA


def _stored(path: Path, page: Page, photometric: int) -> np.ndarray:
    """YCbCr comes as RGB. libtiff is shown no orientation and no inks, as it would apply the one by half, and the
    other with 8 bits."""
    import imagecodecs

    changes = {Tag.ORIENTATION: 1, Tag.PHOTOMETRIC: _YCBCR if photometric == _YCBCR else _BLACK_IS_ZERO}
    samples = imagecodecs.tiff_decode(page.first_with(changes))
    if samples.ndim == 3 and page.number(Tag.PLANAR, 1) == 2 and photometric != _YCBCR:
        samples = np.moveaxis(samples, 0, 2)
    if samples.shape[:2] != (page.number(Tag.HEIGHT, 0), page.number(Tag.WIDTH, 0)) or samples.ndim > 3:
        raise InputError(f"{path} holds a volume, of shape {samples.shape}; give it as a .npy file")
    return np.atleast_3d(samples.astype("uint8") if samples.dtype == bool else samples)


def _interpreted(photo: Photo, page: Page, photometric: int, disk: Disk) -> Photo:
    colors, white = _COLOR_SAMPLES[photometric], photo.white
    has_alpha = _has_alpha(page, colors)
    photo = replace(photo, samples=photo.samples[..., : colors + has_alpha])
    if photometric == _PALETTE:
        return _looked_up(photo, page.values(Tag.COLOR_MAP), disk)
    is_premultiplied = has_alpha and page.number(Tag.EXTRA_SAMPLES, _ALPHA) == _PREMULTIPLIED

    def plain(rows: np.ndarray) -> np.ndarray:
        color, alpha = np.split(rows, [colors], axis=2)
        if is_premultiplied:
            color = np.minimum(np.rint(color / np.maximum(alpha, 1) * white), white).astype(rows.dtype)
        return np.dstack([white - color if photometric == _WHITE_IS_ZERO else color, alpha])

    if is_premultiplied or photometric == _WHITE_IS_ZERO:
        photo = photo.converted(plain, disk)
    return inks.to_rgb(photo, disk) if photometric == _CMYK else photo


def _looked_up(photo: Photo, color_map: np.ndarray, disk: Disk) -> Photo:
    if color_map.size != 3 * (photo.white + 1):
        raise ValueError("its palette is missing or damaged")
    table, white = color_map.astype("uint16").reshape(3, -1).T, 65535
    # Writers put an 8-bit colour in the low byte, the high one, or both.
    for factor in (1, 256, 257):
        if not (table % factor).any() and table.max() <= 255 * factor:
            table, white = (table // factor).astype("uint8"), 255
            break

    def colored(rows: np.ndarray) -> np.ndarray:
        return np.dstack([table[rows[..., 0]], np.rint(rows[..., 1:] * (white / photo.white)).astype(table.dtype)])

    return replace(photo.converted(colored, disk), white=white)


def _metadata(page: Page, tag: Tag) -> bytes:
    """Nothing if it is damaged, since the pixels do not depend on it."""
    with contextlib.suppress(ValueError):
        return page.values(tag).tobytes()
    return b""
