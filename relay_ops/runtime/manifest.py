"""Reading an exported folder. docs/deploying.md describes the format, of which every version must keep loading."""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.errors import BuildError
from relay_ops.runtime.weights import aligned_zeros

PRODUCT, FORMAT = "relay-ops", 3
MANIFEST, MANIFEST_CHECKSUM = "manifest.json", "manifest.crc32"
RUNTIME = "lib/libtvm_runtime.so"


def checksum(content: bytes | memoryview) -> str:
    return f"{zlib.crc32(content):08x}"


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise BuildError(f"{folder} is not a folder that relay-ops exported: there is no {folder / MANIFEST}")
    content = _read(folder / MANIFEST)
    try:
        manifest = json.loads(content)
    except (ValueError, RecursionError):
        raise BuildError(f"{folder / MANIFEST} is damaged: it is not JSON") from None
    if not isinstance(manifest, dict) or manifest.get("product") != PRODUCT:
        raise BuildError(f"{folder} is not a folder that relay-ops exported: {MANIFEST} is another program's")
    # Before the checksum, which a newer format may keep in another way.
    if isinstance(version := manifest.get("format"), int) and version > FORMAT:
        raise BuildError(f"{folder} has format {version}, and this relay-ops reads up to {FORMAT}; upgrade it")
    _verify(folder / MANIFEST, content, _read(folder / MANIFEST_CHECKSUM).decode("latin-1").strip())
    return _migrated(manifest)


def _migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """Before format 3 all targets took the same weights, and format 1 did not say which inputs decide sizes."""
    if "weights" in manifest:
        weights = {"file": "weights.bin", "tensors": manifest.pop("weights")}
        manifest["targets"] = [{**target, "weights": weights} for target in manifest["targets"]]
    return {"by_value": [], **manifest}


def read_file(folder: Path, manifest: dict[str, Any], name: str) -> bytes:
    content = _read(folder / name)
    _verify(folder / name, content, manifest["checksums"][name])
    return content


def read_weights(folder: Path, manifest: dict[str, Any], weights: dict[str, Any]) -> list[np.ndarray]:
    """They are not mapped: a copy over the folder would then change a running model, or crash it."""
    path = folder / weights["file"]
    with _reading(path), open(path, "rb") as file:
        content = aligned_zeros(os.fstat(file.fileno()).st_size)
        file.readinto(content.data)
    _verify(path, content.data, manifest["checksums"][weights["file"]])
    return [np.ndarray(item["shape"], item["dtype"], content, item["offset"]) for item in weights["tensors"]]


def _read(path: Path) -> bytes:
    with _reading(path):
        return path.read_bytes()


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BuildError(f"{path} cannot be read: {error.strerror}") from None


def _verify(path: Path, content: bytes | memoryview, expected: str) -> None:
    if checksum(content) != expected:
        raise BuildError(f"{path} is damaged: its checksum is not the recorded one; copy or export the folder again")
