"""Putting a folder in place all at once, over nothing but an earlier export."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from relay_ops.errors import BuildError
from relay_ops.runtime.manifest import MANIFEST, MANIFEST_CHECKSUM, PRODUCT

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def destination(folder: str | os.PathLike[str]) -> Path:
    """Where `folder` really is, once it is certain that replacing it loses nothing of the user's."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fspath(folder):
        raise BuildError(f"the folder to export to is {folder!r}; it must be a path")
    path = Path(os.path.realpath(os.path.expanduser(folder)))
    if os.path.exists(path) and not path.is_dir():
        raise BuildError(f"{folder} is a file; export to a new or empty folder")
    ours = _exported_files(path)
    for parent, folders, files in os.walk(path):
        links = [name for name in folders if os.path.islink(Path(parent, name))]
        for found in (Path(parent, name).relative_to(path) for name in files + links):
            if str(found) not in ours and not (ours and found.parent.name == "__pycache__"):
                raise BuildError(
                    f"{folder} holds {found}, which relay-ops did not export; choose a new or empty folder"
                )
    if ours and (os.path.ismount(path) or Path.cwd().is_relative_to(path)):
        raise BuildError(f"{folder} is a mount point or the current folder, so it cannot be replaced; empty it first")
    return path


def _exported_files(folder: Path) -> set[str]:
    try:
        record = json.loads((folder / MANIFEST).read_bytes())
        return {MANIFEST, MANIFEST_CHECKSUM, *record["checksums"]} if record["product"] == PRODUCT else set()
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return set()


def publish(folder: Path, files: Mapping[str, bytes]) -> None:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # An empty folder is filled where it is, as it may be a mount point or someone's current folder.
        in_place = folder.exists() and not any(destination(folder).iterdir())
        with tempfile.TemporaryDirectory(
            dir=folder if in_place else folder.parent, prefix=".relay-ops-partial-"
        ) as scratch:
            draft = Path(scratch, "new")
            for name, content in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            if in_place:
                for part in sorted(draft.iterdir(), key=lambda part: part.name == MANIFEST):
                    part.rename(folder / part.name)
            elif not destination(folder).exists():  # Checked again, as a build can take minutes.
                draft.rename(folder)
            else:
                shutil.copymode(folder, draft)
                if not _exchange(draft, folder):
                    _replace_in_two_steps(draft, folder, Path(scratch, "old"))
    except OSError as error:
        raise BuildError(f"{folder} cannot be written: {error.strerror}") from None


def _exchange(a: Path, b: Path) -> bool:
    """Some file systems, such as NFS, cannot."""
    return ctypes.CDLL(None).renameat2(_AT_FDCWD, bytes(a), _AT_FDCWD, bytes(b), _RENAME_EXCHANGE) == 0


def _replace_in_two_steps(draft: Path, folder: Path, aside: Path) -> None:
    folder.rename(aside)
    try:
        draft.rename(folder)
    except BaseException:
        aside.rename(folder)
        raise
