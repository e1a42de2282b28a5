"""PGM and PPM files, whose white is any number up to 65535. Pillow rounds most of those to 8 bits."""

import re
from pathlib import Path

import numpy as np

from relay_ops.cli.photos.photo import Photo, check_size
from relay_ops.cli.photos.rasters import note_frames

SIGNATURES = (b"P2", b"P3", b"P5", b"P6")
_COMMENT = rb"#[^\r\n]*+"
_HEADER = re.compile(rb"P(.)" + (rb"(?:\s|%b)++([0-9]{1,10})" % _COMMENT) * 3 + rb"(?:%b)?\s" % _COMMENT)


def read(path: Path, content: bytes) -> Photo:
    if not (header := _HEADER.match(content)):
        raise ValueError("its header is damaged")
    kind, width, height, white = map(int, header.groups())
    check_size(path, width, height)
    if not 0 < white < 2**16:
        raise ValueError(f"its maxval is {white}; it must be from 1 to 65535")
    channels, dtype = 3 if kind in (3, 6) else 1, np.dtype(">u2" if white > 255 else "u1")
    count, start = height * width * channels, header.end()
    if kind in (2, 3):
        text, further, _ = re.sub(_COMMENT, b"", content[start:]).partition(b"P")
        samples = np.fromstring(text.strip(), "int64", sep=" ")[:count]
    else:
        samples = np.frombuffer(content, dtype, min(count, (len(content) - start) // dtype.itemsize), start)
        further = content[start + samples.nbytes :].lstrip()[:1]
    if samples.size < count:
        raise ValueError("it is truncated")
    if samples.min() < 0 or samples.max() > white:
        raise ValueError(f"its pixels run from {samples.min()} to {samples.max()}, but its maxval is {white}")
    if further == b"P":
        note_frames(path)
    return Photo(path, samples.astype(dtype.name, copy=False).reshape(height, width, channels), white)


def encode(samples: np.ndarray) -> bytes:
    height, width, channels = samples.shape
    header = f"P{5 if channels == 1 else 6}\n{width} {height}\n{np.iinfo(samples.dtype).max}\n"
    return header.encode() + samples.astype(samples.dtype.newbyteorder(">")).tobytes()
