"""The pages of a TIFF file, and their tags. Each is read on demand, so a damaged one spoils no other."""

import enum
import struct
from collections.abc import Iterator, Mapping

import numpy as np

from relay_ops.cli.disk import Content

# The types of whole numbers, and of bytes.
_TYPES = {1: "u1", 2: "u1", 3: "u2", 4: "u4", 6: "i1", 7: "u1", 8: "i2", 9: "i4", 16: "u8", 17: "i8"}
_SHORT = 3


class Tag(enum.IntEnum):
    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    ORIENTATION = 274
    SAMPLES = 277
    PLANAR = 284
    COLOR_MAP = 320
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    INK_SET = 332
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    XMP = 700
    COLOR_PROFILE = 34675


class Page:
    def __init__(self, content: Content, link: int) -> None:
        """`link` is where the file holds this page's offset."""
        self._content, self._order = content, "<" if content[:2] == b"II" else ">"
        count_format, self._word = ("Q", "Q") if _is_big(content) else ("H", "I")
        self._word_bytes = struct.calcsize(f"<{self._word}")
        [self.offset] = self._unpack(self._word, link)
        [count] = self._unpack(count_format, self.offset)
        first, step = self.offset + struct.calcsize(f"<{count_format}"), 4 + 2 * self._word_bytes
        self.next_link = first + count * step
        self._entries = {self._unpack("H", at)[0]: at for at in reversed(range(first, self.next_link, step))}

    def __contains__(self, tag: Tag) -> bool:
        return tag in self._entries

    def values(self, tag: Tag) -> np.ndarray:
        """Empty if the tag is absent."""
        if tag not in self:
            return np.zeros(0, "u1")
        _, kind, count, offset = self._unpack(f"HH2{self._word}", self._entries[tag])
        if kind in _TYPES:
            dtype = np.dtype(self._order + _TYPES[kind])
            if count * dtype.itemsize <= self._word_bytes:
                offset = self._entries[tag] + 4 + self._word_bytes
            if offset + count * dtype.itemsize <= len(self._content):
                return np.frombuffer(self._content, dtype, count, offset)
        raise ValueError(f"its {tag.name.lower().replace('_', ' ')} tag is damaged or truncated")

    def number(self, tag: Tag, default: int) -> int:
        return int(next(iter(self.values(tag)), default))

    def first_with(self, changes: Mapping[Tag, int]) -> bytearray:
        """A copy of the file in which this page comes first, and those of the tags that it has are changed."""
        changed = bytearray(self._content)
        struct.pack_into(self._order + self._word, changed, self._word_bytes, self.offset)
        for tag in changes.keys() & self._entries.keys():
            struct.pack_into(f"{self._order}HH{self._word}H", changed, self._entries[tag], tag, _SHORT, 1, changes[tag])
        return changed

    def _unpack(self, fields: str, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(self._order + fields, self._content, offset)


def pages(content: Content) -> Iterator[Page]:
    """Up to the end of the chain, or a break in it."""
    link, seen = 8 if _is_big(content) else 4, {0}
    while True:
        try:
            page = Page(content, link)
        except (struct.error, OverflowError):
            return
        if page.offset in seen:
            return
        yield page
        seen.add(page.offset)
        link = page.next_link


def _is_big(content: Content) -> bool:
    return b"+" in content[2:4]
