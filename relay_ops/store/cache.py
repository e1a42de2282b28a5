"""The cache of compiled kernels, programs and weights on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import platform
import re
import shutil
import stat
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from blake3 import blake3

from relay_ops.errors import BuildError
from relay_ops.limits import setting
from relay_ops.runtime.weights import WEIGHT_ALIGNMENT
from relay_ops.store.files import DRAFTS, drafting, sweep, write_private
from relay_ops.store.mapping import map_file

Content = TypeVar("Content")

_DEFAULT_LIMIT = 16 * 2**30
# One model's weights may take this share of the limit, as they are held in up to three forms.
_WEIGHT_SHARE = 1 / 4
# They leave this much of the disk free.
_SPARE_BYTES = 2**30
# Eviction lists the folder, so it frees this share of the limit at once, and waits until that is written.
_SLACK = 1 / 16
_SCRATCH_BYTES = 64 * 2**20
_CHECKSUM_BYTES = 32
_MAX_LABEL, _MAX_LINE = 200, 1024
_ENTRY = re.compile(r"[0-9a-f]{64}")
_LIBRARIES = ("apache-tvm", "apache-tvm-ffi", "numpy", "onnx")

_room: dict[Path, float] = {}  # what this process may write to a folder before it evicts again
_warned: set[str] = set()


@functools.cache
def _toolchain() -> str:
    """Our own source and the versions of our libraries: a change in any may change an entry."""
    hashed = blake3()
    for folder, folders, names in os.walk(Path(__file__).resolve().parents[1], followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__", "cli"})
        for name in sorted(names):
            if name.endswith((".py", ".c", ".h", ".cuh", ".ll")):
                hashed.update(Path(folder, name).read_bytes())
    return " ".join([hashed.hexdigest(), platform.machine(), *map(importlib.metadata.version, _LIBRARIES)])


def make_key(**parts: str) -> str:
    return hashlib.sha256(repr(sorted({**parts, "toolchain": _toolchain()}.items())).encode()).hexdigest()


def _label_line(label: str) -> bytes:
    """Padded, so that the content is aligned."""
    text = " ".join(label.split())[:_MAX_LABEL].encode(errors="replace")
    return text + b" " * (-(len(text) + 1 + _CHECKSUM_BYTES) % WEIGHT_ALIGNMENT) + b"\n"


def digest_of(file: BinaryIO, prefix: bytes = b"") -> bytes:
    """Of the rest of the file. It is read in blocks, and so takes no memory."""
    return hashlib.file_digest(file, lambda: blake3(prefix)).digest()  # type: ignore[call-overload]


def _is_whole(key: str, file: BinaryIO) -> bool:
    """Leaves the file at the start of its content."""
    line, checksum = file.readline(_MAX_LINE), file.read(_CHECKSUM_BYTES)
    found = digest_of(file, key.encode() + line)
    file.seek(len(line) + _CHECKSUM_BYTES)
    return found == checksum


def _warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, stacklevel=1)


def _only_we_can_write(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _open_entry(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(),) * 2)  # The file system's own clock is too coarse to order uses.


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    last_used: float

    @property
    def label(self) -> str:
        with contextlib.suppress(OSError), open(self.path, "rb", opener=_open_entry) as file:
            return "".join(filter(str.isprintable, file.readline(_MAX_LINE).decode(errors="ignore"))).rstrip()
        return ""


class Cache:
    """An entry is a file of a label's line, a checksum and the content. No fault does more than warn and miss.

    There are no locks: entries appear by rename, and two with one key are equally good.
    """

    def __init__(self, folder: Path | None = None) -> None:
        import platformdirs

        chosen = folder or os.environ.get("RELAY_OPS_CACHE") or platformdirs.user_cache_dir("relay-ops")
        self.folder = Path(os.path.expanduser(chosen)).absolute()
        self.limit = setting("RELAY_OPS_CACHE_LIMIT", "bytes", 2**50) or _DEFAULT_LIMIT

    def read(self, key: str) -> bytes | None:
        return self._take(key, lambda file: file.read())

    def map(self, key: str) -> np.ndarray | None:
        """The content's bytes, which stay valid if the entry goes."""
        return self._take(key, lambda file: map_file(file, file.tell()))

    def _take(self, key: str, content: Callable[[BinaryIO], Content]) -> Content | None:
        path = self.folder / key
        with contextlib.suppress(OSError):
            if not self._is_private():
                return None
            with open(path, "rb", opener=_open_entry) as file:
                if _only_we_can_write(os.fstat(file.fileno())) and _is_whole(key, file):
                    _mark_used(path)
                    return content(file)
            _warn_once(f"a damaged entry of the cache in {self.folder} will be rebuilt")
            path.unlink()
        return None

    def holds(self, key: str) -> bool:
        """Without checking the entry, but counting as a use of it."""
        _mark_used(self.folder / key)
        return os.path.exists(self.folder / key)

    def has_room_for_weights(self, size: int, missing: int) -> bool:
        """For a model's `size` bytes, of which `missing` have yet to be written."""
        with contextlib.suppress(OSError):
            if size <= self.limit * _WEIGHT_SHARE and self._create():
                return not missing or shutil.disk_usage(self.folder).free >= missing + _SPARE_BYTES
        return False

    def write(self, key: str, content: bytes | memoryview, label: str = "") -> None:
        line = _label_line(label)
        checksum = blake3(key.encode() + line).update(content).digest()
        size = len(line) + len(checksum) + len(content)
        try:
            if size > self.limit or not self._create():
                return
            _room[self.folder] = _room.get(self.folder, 0) - size
            if _room[self.folder] < 0:
                _room[self.folder] = self.limit * _SLACK
                self._evict(keep=self.limit * (1 - _SLACK) - size)
            write_private(self.folder / key, line, checksum, content)
            _mark_used(self.folder / key)
        except OSError as error:
            _warn_once(f"the cache in {self.folder} cannot be written: {error.strerror}")

    def entries(self) -> list[Entry]:
        """The most recently used first."""
        return sorted(self._listing(), key=lambda entry: -entry.last_used)

    def clear(self) -> None:
        """Removes nothing but the cache's own files, and leaves builds that are under way alone."""
        self._evict(keep=0)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder to build in: within the cache if it can be, and else among the system's temporary files."""
        with contextlib.ExitStack() as stack:
            for in_cache in (True, False):
                try:
                    parent = self.folder if in_cache and self._create() else Path(tempfile.gettempdir())
                    if shutil.disk_usage(parent).free < _SCRATCH_BYTES:  # LLVM aborts the process when a write fails.
                        continue
                    folder = stack.enter_context(drafting(parent))
                except OSError:
                    continue
                yield folder
                return
        raise BuildError(
            f"building needs {_SCRATCH_BYTES >> 20} MiB of writable space in {self.folder} or in the temporary folder"
        )

    def _create(self) -> bool:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._is_private()

    def _is_private(self) -> bool:
        """Entries are code that we run, so no one else may write them."""
        status = self.folder.stat()
        if status.st_uid == os.geteuid() and status.st_mode & 0o077:
            # A folder that holds other things, such as /tmp, is not ours to close.
            with contextlib.suppress(OSError), os.scandir(self.folder) as items:
                if all(_ENTRY.fullmatch(item.name) or DRAFTS.fullmatch(item.name) for item in items):
                    self.folder.chmod(status.st_mode & 0o700)
                    status = self.folder.stat()
        if not _only_we_can_write(status):
            _warn_once(f"the cache in {self.folder} is not used, as another user can write there; set RELAY_OPS_CACHE")
        return _only_we_can_write(status)

    def _listing(self) -> Iterator[Entry]:
        for name in filter(_ENTRY.fullmatch, os.listdir(self.folder) if self.folder.is_dir() else ()):
            with contextlib.suppress(FileNotFoundError):  # Another process removed it.
                status = os.lstat(self.folder / name)
                yield Entry(self.folder / name, status.st_size, status.st_mtime)

    def _evict(self, keep: float) -> None:
        sweep(self.folder)
        for entry in self.entries():
            keep -= max(entry.size, 1)
            if keep < 0:
                try:
                    entry.path.unlink(missing_ok=True)
                except IsADirectoryError:
                    shutil.rmtree(entry.path, ignore_errors=True)
