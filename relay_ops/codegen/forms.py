"""What a build gives: code, and the form in which it takes each weight. Needs no TVM."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import NamedTuple


class Packer(NamedTuple):
    """A compiled function that packs a constant into `length` elements. Its symbol is a hash of its code."""

    symbol: str
    dtype: str
    length: int


class Form(NamedTuple):
    """The module's constant number `place`, as `packer` leaves it, or with None as it is."""

    place: int
    packer: Packer | None = None


@dataclass(frozen=True)
class Build:
    # A shared library, whose functions take `forms` as their weights.
    code: bytes
    forms: tuple[Form, ...]
    # A shared library of the packers, if there are any. It runs on any CPU, whatever target `code` is for.
    packers: bytes

    def to_bytes(self) -> bytes:
        return b"".join([json.dumps([self.forms, len(self.code)]).encode(), b"\n", self.code, self.packers])

    @staticmethod
    def from_bytes(content: bytes) -> Build:
        line, _, libraries = content.partition(b"\n")
        records, length = json.loads(line)
        forms = tuple(Form(place, packer and Packer(*packer)) for place, packer in records)
        return Build(libraries[:length], forms, libraries[length:])
