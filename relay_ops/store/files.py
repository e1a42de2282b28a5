"""The one way that a file is written: whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import shutil
import stat
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from relay_ops.errors import InputError

_PREFIX = ".relay-ops-partial-"
DRAFTS = re.compile(rf"{re.escape(_PREFIX)}[a-z0-9_]{{8}}")
_STANDARD_OUTPUT = 1


def write_files(contents: Mapping[Path, bytes]) -> None:
    """As `whole_files`, for contents that are ready."""
    with whole_files(contents) as drafts:
        for path, content in contents.items():
            with naming(path):
                drafts[path].write_bytes(content)


@contextlib.contextmanager
def whole_files(paths: Iterable[Path], *, sweeps: bool = True) -> Iterator[dict[Path, Path]]:
    """A draft to write for each path. All then take their places or, on any failure, none.

    A link is followed, and a file keeps its owner and permissions. What cannot be replaced, such as a pipe, is written
    to once the others are ready.
    """
    with contextlib.ExitStack() as stack:
        drafts, targets = {}, {}
        for path in paths:
            check_writable(path)
            with naming(path):
                if target := _replaceable(path):
                    targets[path] = target
                    if sweeps:
                        sweep(target.parent)
                    folder = stack.enter_context(drafting(target.parent))
                else:
                    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="relay-ops-")))
                drafts[path] = folder / "new"
        yield drafts
        for path, target in targets.items():
            with naming(path):
                _wait_for_disk(drafts[path])
                inherit(drafts[path], target)
        for path in (path for path in drafts if path not in targets):
            with naming(path), drafts[path].open("rb") as draft, path.open("wb") as stream:
                shutil.copyfileobj(draft, stream)
        with contextlib.ExitStack() as undo:
            for path, target in targets.items():
                with naming(path):
                    if len(targets) > 1:
                        _prepare_undo(undo, target, drafts[path].with_name("old"))
                    os.replace(drafts[path], target)
            undo.pop_all()


def write_private(path: Path, *parts: bytes | memoryview) -> None:
    """A file that only we may read, and that we can make again: it replaces even a link, and waits for no disk.

    It is read-only, as a write into it would reach every process that has it mapped.
    """
    with drafting(path.parent) as folder:
        with open(folder / "new", "wb", opener=partial(os.open, mode=0o400)) as file:
            file.writelines(parts)
        os.replace(folder / "new", path)


def check_writable(path: Path) -> None:
    """Refuse now what `write_files` would refuse after the work."""
    with naming(path):
        target = _replaceable(path)
    if os.path.isdir(path):
        reason = "this is a folder"
    elif os.path.exists(path) and not os.access(path, os.W_OK):
        reason = "the file is read-only"
    elif target and not target.parent.is_dir():
        reason = f"there is no folder {target.parent if path.is_symlink() else path.parent}"
    elif target and not os.access(target.parent, os.W_OK | os.X_OK):
        reason = f"the folder {target.parent} is read-only"
    else:
        return
    raise InputError(f"{path} cannot be written: {reason}")


def scratch_folder(owner: object) -> Path:
    """A new temporary folder that goes when `owner` does, though not when a fork of this process ends."""
    folder, process = Path(tempfile.mkdtemp(prefix="relay-ops-")), os.getpid()

    def remove() -> None:
        if os.getpid() == process:
            shutil.rmtree(folder, ignore_errors=True)

    weakref.finalize(owner, remove)
    return folder


def is_standard_output(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(_STANDARD_OUTPUT))
    except OSError:
        return False


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A hidden folder within `folder`. It is locked while in use, so `sweep` can tell when its process was killed."""
    while True:
        scratch = Path(tempfile.mkdtemp(dir=folder, prefix=_PREFIX))
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            with contextlib.suppress(OSError):  # Where it cannot be locked, it cannot be swept either.
                stack.enter_context(_locked(scratch, wait=True))
            if scratch.exists():  # Or else it was swept before it was locked.
                yield scratch
                return


def sweep(folder: Path) -> None:
    """Remove the drafts that killed processes left in `folder`."""
    with contextlib.suppress(OSError):
        for name in filter(DRAFTS.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError), _locked(folder / name, wait=False):
                shutil.rmtree(folder / name)


def write_draft(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    _wait_for_disk(path)


def _wait_for_disk(path: Path) -> None:
    """Some report that they are full only then, and a rename may reach one first."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def inherit(draft: Path, earlier: Path) -> None:
    """Give `draft` the owner and permissions of what it will replace, as far as we and the file system can."""
    if earlier.exists():
        status = earlier.stat()
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(draft, *owner)
        with contextlib.suppress(OSError):
            shutil.copystat(earlier, draft)
        os.utime(draft)


def _replaceable(path: Path) -> Path | None:
    """The name to rename a draft to. A pipe, a device or a file that is reached by its descriptor has none."""
    target = Path(os.path.realpath(path))
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return target
    return target if stat.S_ISREG(status.st_mode) and target.exists() and not is_standard_output(path) else None


def _prepare_undo(undo: contextlib.ExitStack, target: Path, spare: Path) -> None:
    if not target.exists():
        undo.callback(target.unlink, missing_ok=True)
        return
    try:
        os.link(target, spare)
    except OSError:  # Some file systems, such as FAT, have no links.
        shutil.copy2(target, spare)
    undo.callback(os.replace, spare, target)


@contextlib.contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failure of the system within is one to write `path`."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EPIPE:
            raise
        reason = "it is a mount point; mount its folder" if error.errno == errno.EBUSY else error.strerror or error
        raise InputError(f"{path} cannot be written: {reason}") from None
