"""Putting a folder in place all at once, over nothing but an earlier export.

The process may be killed between any two steps, so each leaves a state that the next export knows as ours.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from relay_ops.errors import BuildError
from relay_ops.runtime.manifest import MANIFEST, MANIFEST_CHECKSUM, PRODUCT, checksum
from relay_ops.store.files import DRAFTS, drafting, inherit, sweep, write_draft

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
# The manifest's name while the files that it lists move into an empty folder.
_UNFINISHED = ".relay-ops-unfinished"


def destination(folder: str | os.PathLike[str]) -> Path:
    """Where `folder` really is, once it is certain that it can be replaced, and that this loses nothing of the user's.

    An earlier export that a killed one had set aside is put back.
    """
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fspath(folder):
        raise BuildError(f"the folder to export to is {folder!r}; it must be a path")
    path = Path(os.path.realpath(os.path.expanduser(folder)))
    if os.path.exists(path) and not path.is_dir():
        raise BuildError(f"{folder} is a file; export to a new or empty folder")
    with _naming(folder):
        if not path.exists() and _listed(_aside(path) / MANIFEST):
            _aside(path).rename(path)
        earlier = _listed(path / MANIFEST)
        ours = {MANIFEST, *earlier} if earlier else {_UNFINISHED, *_unfinished(path)}
        for found in _files(path):
            is_bytecode = found.parent.name == "__pycache__" and ".pyc" in found.suffixes
            if str(found) not in ours and not (earlier and is_bytecode):
                raise BuildError(
                    f"{folder} holds {found}, which relay-ops did not export; choose a new or empty folder"
                )
        is_held = earlier and (os.path.ismount(path) or Path.cwd().is_relative_to(path))
    if is_held:
        raise BuildError(f"{folder} is a mount point or the current folder, so it cannot be replaced; empty it first")
    changed = [path, path.parent] if earlier else [next(filter(os.path.exists, [path, *path.parents]))]
    for place in changed:
        if not (place.is_dir() and os.access(place, os.W_OK | os.X_OK)):
            raise BuildError(f"{folder} cannot be written: {place} is {'read-only' if place.is_dir() else 'a file'}")
    return path


def publish(folder: Path, files: Mapping[str, bytes]) -> None:
    with _naming(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        # An empty folder is filled where it is, as it may be a mount point or someone's current folder.
        in_place = destination(folder).exists() and not (folder / MANIFEST).exists()
        sweep(folder.parent)
        sweep(folder)
        with drafting(folder if in_place else folder.parent) as scratch:
            draft = scratch / "new"
            for name, content in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                write_draft(draft / name, content)
            if not destination(folder).exists():  # Checked again, as writing takes time.
                draft.rename(folder)
            elif in_place:
                _fill(folder, draft)
            else:
                inherit(draft, folder)
                if not _exchange(draft, folder):
                    _discard_aside(folder)
                    _replace_in_two_steps(draft, folder)
        _discard_aside(folder)


def _listed(manifest: Path) -> dict[str, str | None]:
    """The files that a manifest of ours stands for, with their checksums."""
    try:
        record = json.loads(manifest.read_bytes())
        return {MANIFEST_CHECKSUM: None, **record["checksums"]} if record["product"] == PRODUCT else {}
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return {}


def _files(folder: Path) -> Iterator[Path]:
    """Links are files too, and drafts and the file system's own folder are left out."""
    for item in sorted(folder.iterdir()) if folder.exists() else ():
        if item.is_symlink() or not item.is_dir():
            yield Path(item.name)
        elif not DRAFTS.fullmatch(item.name) and not (item.name == "lost+found" and folder.is_mount()):
            yield from (item.name / found for found in _files(item))


def _unfinished(folder: Path) -> list[str]:
    """The files that an export had moved into an empty folder when it stopped."""
    listed = _listed(folder / _UNFINISHED)
    present = [name for name in map(str, _files(folder)) if name in listed] if listed else []
    return [name for name in present if listed[name] in (None, checksum((folder / name).read_bytes()))]


def _fill(folder: Path, draft: Path) -> None:
    if (folder / MANIFEST).exists():
        raise BuildError(f"another export filled {folder} while this one was written")
    _clear_unfinished(folder)
    try:
        (draft / MANIFEST).rename(folder / _UNFINISHED)
        for name in _files(draft):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).rename(folder / name)
        (folder / _UNFINISHED).rename(folder / MANIFEST)
    finally:
        _clear_unfinished(folder)


def _clear_unfinished(folder: Path) -> None:
    for name in _unfinished(folder):
        (folder / name).unlink()
    parents = {parent for name in _listed(folder / _UNFINISHED) for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with contextlib.suppress(OSError):
            (folder / parent).rmdir()
    (folder / _UNFINISHED).unlink(missing_ok=True)


def _exchange(a: Path, b: Path) -> bool:
    """Some file systems, such as NFS, cannot."""
    return ctypes.CDLL(None).renameat2(_AT_FDCWD, bytes(a), _AT_FDCWD, bytes(b), _RENAME_EXCHANGE) == 0


def _aside(folder: Path) -> Path:
    """Not among the drafts, which may be swept away while this is the only copy."""
    return folder.parent / f".relay-ops-earlier-{folder.name}"


def _replace_in_two_steps(draft: Path, folder: Path) -> None:
    try:
        folder.rename(_aside(folder))
        draft.rename(folder)
    finally:
        if not folder.exists():
            _aside(folder).rename(folder)


def _discard_aside(folder: Path) -> None:
    if _listed(_aside(folder) / MANIFEST):
        with drafting(folder.parent) as scratch:
            _aside(folder).rename(scratch / "old")


@contextlib.contextmanager
def _naming(folder: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BuildError(f"{folder} cannot be written: {error.strerror}") from None
