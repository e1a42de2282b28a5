"""TIFF files of any depth and arrangement, written from the specification."""

import struct
import zlib

import numpy as np

from relay_ops.preparation.arrays import Arrays

# What a viewer shows for each orientation.
UPRIGHT = {
    1: lambda stored: stored,
    2: np.fliplr,
    3: lambda stored: np.rot90(stored, 2),
    4: np.flipud,
    5: lambda stored: np.fliplr(np.rot90(stored, -1)),
    6: lambda stored: np.rot90(stored, -1),
    7: lambda stored: np.flipud(np.rot90(stored, -1)),
    8: np.rot90,
}
_TILE, _STRIP = 16, 4


def levels(photo, channels=None):
    """From 0 to 255, as a model of so many channels gets them."""
    return photo.kind.as_channels(Arrays(), photo.samples[None], range(channels or photo.channels))[0]


def _packed(block, bits, order):
    rows = block.reshape(len(block), -1).astype("uint64")
    if bits in (16, 32, 64):
        return rows.astype(f"{order}u{bits // 8}").tobytes()
    digits = rows[..., None] >> np.arange(bits, dtype="uint64")[::-1] & 1
    return np.packbits(digits.reshape(len(block), -1).astype("uint8"), axis=1).tobytes()


def _blocks(plane, tiled):
    height, width, _ = plane.shape
    if not tiled:
        return [plane[top : top + _STRIP] for top in range(0, height, _STRIP)]
    padded = np.pad(plane, ((0, _TILE), (0, _TILE), (0, 0)))
    return [padded[y : y + _TILE, x : x + _TILE] for y in range(0, height, _TILE) for x in range(0, width, _TILE)]


def tiff(samples, bits, photometric, tags=(), *, order="<", big=False, tiled=False, planar=False, deflate=False):
    """`tags` maps numbers to a value, a list or bytes."""
    height, width, count = samples.shape
    planes = np.split(samples, count, axis=2) if planar else [samples]
    blocks = [_packed(block, bits, order) for plane in planes for block in _blocks(plane, tiled)]
    blocks = list(map(zlib.compress, blocks)) if deflate else blocks
    word, size = ("Q", 8) if big else ("I", 4)
    lengths = list(map(len, blocks))
    offsets = np.cumsum([2 * size, *lengths[:-1]])
    fields = {256: width, 257: height, 258: [bits] * count, 259: 8 if deflate else 1, 262: photometric, 277: count}
    fields |= (
        {322: _TILE, 323: _TILE, 324: offsets, 325: lengths} if tiled else {273: offsets, 278: _STRIP, 279: lengths}
    )
    body, entries = b"".join(blocks), []
    for tag, value in sorted((fields | {284: 1 + planar} | dict(tags)).items()):
        is_bytes = isinstance(value, bytes)
        data = value if is_bytes else np.array(value, f"{order}u2").tobytes()
        entry = struct.pack(f"{order}HH{word}", tag, 7 if is_bytes else 3, len(data) // (1 if is_bytes else 2))
        if len(data) > size:
            data, body = struct.pack(order + word, 2 * size + len(body)), body + data
        entries.append(entry + data.ljust(size, b"\0"))
    header = (b"II" if order == "<" else b"MM") + (
        struct.pack(f"{order}3H", 43, 8, 0) if big else struct.pack(f"{order}H", 42)
    )
    directory = struct.pack(order + ("Q" if big else "H"), len(entries)) + b"".join(entries) + bytes(size)
    return header + struct.pack(order + word, 2 * size + len(body)) + body + directory
