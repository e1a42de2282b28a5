"""The cache of compiled kernels and modules on disk."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import os
import platform
import tempfile
import warnings
from pathlib import Path

_CHECKSUM_BYTES = 32


@functools.cache
def _toolchain() -> str:
    """Our own source and TVM's version: a change in either may change the code."""
    root, hashed = Path(__file__).resolve().parents[2], hashlib.sha256()
    for package in ("relay_ops", "schedules", "topi"):
        for path in sorted((root / package).rglob("*.py")):
            hashed.update(path.read_bytes())
    versions = [importlib.metadata.version(name) for name in ("apache-tvm", "apache-tvm-ffi")]
    return " ".join([hashed.hexdigest(), platform.machine(), *versions])


def make_key(**parts: str) -> str:
    return hashlib.sha256(repr(sorted({**parts, "toolchain": _toolchain()}.items())).encode()).hexdigest()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


class Cache:
    """Entries are files that end with a checksum. A damaged one is a miss, and a failed write only warns."""

    def __init__(self, folder: Path | None = None) -> None:
        import platformdirs

        self.folder = (
            folder or Path(os.environ.get("RELAY_OPS_CACHE") or platformdirs.user_cache_dir("relay-ops")).absolute()
        )

    def read(self, key: str) -> bytes | None:
        try:
            stored = (self.folder / key).read_bytes()
        except OSError:
            return None
        content = stored[:-_CHECKSUM_BYTES]
        if stored[-_CHECKSUM_BYTES:] != _checksum(key, content):
            warnings.warn(f"a damaged entry of the cache in {self.folder} will be rebuilt", stacklevel=1)
            return None
        return content

    def write(self, key: str, content: bytes) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder, prefix="partial-") as partial:
                draft = Path(partial) / key
                draft.write_bytes(content + _checksum(key, content))
                draft.replace(self.folder / key)
        except OSError as error:
            warnings.warn(f"the cache in {self.folder} cannot be written: {error.strerror}", stacklevel=1)
