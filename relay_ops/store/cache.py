"""The cache of compiled kernels and modules on disk."""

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
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from relay_ops.errors import BuildError
from relay_ops.limits import setting
from relay_ops.store.files import DRAFTS, write_private

_DEFAULT_LIMIT = 2**30
# Eviction lists the folder, so it frees this share of the limit at once, and waits until that is written.
_SLACK = 1 / 16
_ABANDONED_SECONDS = 3600
_SCRATCH_BYTES = 64 * 2**20
_CHECKSUM_BYTES = 32
_MAX_LABEL = 200
_ENTRY, _PARTIAL = re.compile(r"[0-9a-f]{64}"), re.compile(rf"partial-relay-ops-\w+|{DRAFTS.pattern}")
_PARTIAL_PREFIX = "partial-relay-ops-"

_room: dict[Path, float] = {}  # what this process may write to a folder before it evicts again
_warned: set[str] = set()


@functools.cache
def _toolchain() -> str:
    """Our own source and TVM's version: a change in either may change the code."""
    root, hashed = Path(__file__).resolve().parents[1], hashlib.sha256()
    for part in sorted(root.iterdir()):
        if part.name not in ("cli", "export", "frontend", "packs"):
            for path in sorted([part, *part.rglob("*")]):
                if path.suffix in (".py", ".c", ".h", ".cuh", ".ll"):
                    hashed.update(path.read_bytes())
    versions = [importlib.metadata.version(name) for name in ("apache-tvm", "apache-tvm-ffi")]
    return " ".join([hashed.hexdigest(), platform.machine(), *versions])


def make_key(**parts: str) -> str:
    return hashlib.sha256(repr(sorted({**parts, "toolchain": _toolchain()}.items())).encode()).hexdigest()


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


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
            return "".join(filter(str.isprintable, file.readline(4 * _MAX_LABEL).decode(errors="ignore")))
        return ""


class Cache:
    """An entry is a file of a label's line, the content and a checksum. No fault does more than warn and miss.

    There are no locks: entries appear by rename, and two with one key are equally good.
    """

    def __init__(self, folder: Path | None = None) -> None:
        import platformdirs

        chosen = folder or os.environ.get("RELAY_OPS_CACHE") or platformdirs.user_cache_dir("relay-ops")
        self.folder = Path(os.path.expanduser(chosen)).absolute()
        self.limit = setting("RELAY_OPS_CACHE_LIMIT", "bytes", 2**50) or _DEFAULT_LIMIT

    def read(self, key: str) -> bytes | None:
        path = self.folder / key
        try:
            if not self._is_private():
                return None
            with open(path, "rb", opener=_open_entry) as file:
                stored = file.read() if _only_we_can_write(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        body = stored[:-_CHECKSUM_BYTES]
        if stored[-_CHECKSUM_BYTES:] != _checksum(key, body):
            _warn_once(f"a damaged entry of the cache in {self.folder} will be rebuilt")
            return None
        _mark_used(path)
        return body.partition(b"\n")[2]

    def write(self, key: str, content: bytes, label: str = "") -> None:
        body = " ".join(label.split())[:_MAX_LABEL].encode(errors="replace") + b"\n" + content
        size = len(body) + _CHECKSUM_BYTES
        try:
            if size > self.limit or not self._create():
                return
            _room[self.folder] = _room.get(self.folder, 0) - size
            if _room[self.folder] < 0:
                _room[self.folder] = self.limit * _SLACK
                self._evict(keep=self.limit * (1 - _SLACK) - size)
            write_private(self.folder / key, body + _checksum(key, body))
            _mark_used(self.folder / key)
        except OSError as error:
            _warn_once(f"the cache in {self.folder} cannot be written: {error.strerror}")

    def entries(self) -> list[Entry]:
        """The most recently used first."""
        return sorted(self._listing(_ENTRY), key=lambda entry: -entry.last_used)

    def clear(self) -> None:
        """Removes nothing but the cache's own files, and leaves builds that are under way alone."""
        self._evict(keep=0)

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """A folder to build in: within the cache if it can be, where what a killed build leaves is swept away."""
        for parent in (self.folder, None):
            with contextlib.suppress(OSError):
                # Checked first, as LLVM aborts the process when a write fails.
                usable = parent is None or self._create()
                if usable and shutil.disk_usage(parent or tempfile.gettempdir()).free >= _SCRATCH_BYTES:
                    return tempfile.TemporaryDirectory(dir=parent, prefix=_PARTIAL_PREFIX, ignore_cleanup_errors=True)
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
                if all(_ENTRY.fullmatch(item.name) or _PARTIAL.fullmatch(item.name) for item in items):
                    self.folder.chmod(status.st_mode & 0o700)
                    status = self.folder.stat()
        if not _only_we_can_write(status):
            _warn_once(f"the cache in {self.folder} is not used, as another user can write there; set RELAY_OPS_CACHE")
        return _only_we_can_write(status)

    def _listing(self, pattern: re.Pattern[str]) -> Iterator[Entry]:
        for name in filter(pattern.fullmatch, os.listdir(self.folder) if self.folder.is_dir() else ()):
            with contextlib.suppress(FileNotFoundError):  # Another process removed it.
                status = os.lstat(self.folder / name)
                yield Entry(self.folder / name, status.st_size, status.st_mtime)

    def _evict(self, keep: float) -> None:
        doomed = [left for left in self._listing(_PARTIAL) if time.time() - left.last_used > _ABANDONED_SECONDS]
        for entry in self.entries():
            keep -= max(entry.size, 1)
            if keep < 0:
                doomed.append(entry)
        for entry in doomed:
            try:
                entry.path.unlink(missing_ok=True)
            except IsADirectoryError:
                shutil.rmtree(entry.path, ignore_errors=True)
