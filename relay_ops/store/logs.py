"""Tuning logs on disk."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import importlib.resources
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeAlias

from relay_ops.errors import InputError
from relay_ops.schedules.tuning.records import AutoTVMRecord, LaterFormat, Record, from_line, to_line
from relay_ops.store.files import write_files

LogPath: TypeAlias = str | os.PathLike[str]

TRIALS_SUFFIX = ".trials.jsonl"
_MAX_WARNINGS = 10
_LINE_START = b'{"format"'


@dataclass
class Log:
    records: list[Record] = field(default_factory=list)
    # Lines in a later format, which a rewrite must keep.
    later: list[bytes] = field(default_factory=list)
    from_autotvm: bool = False
    # Whether it has content, of which none is or was a record.
    foreign: bool = False


def _path(path: LogPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a tuning log is given as {path!r}; it must be a path")
    return Path(os.path.expanduser(path))


def _parse(path: Path) -> tuple[Log, list[str]]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise InputError(f"the tuning log {path} cannot be read: {error.strerror}") from None
    log, faults = Log(), []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and not line.startswith(b"#"):
                log.records.append(from_line(line))
        except AutoTVMRecord:
            log.from_autotvm = True
        except LaterFormat:
            log.later.append(line + b"\n")
        except ValueError as error:
            faults.append(f"{path}, line {number} is skipped: {error}")
    torn = all(_LINE_START.startswith(line[: len(_LINE_START)]) for line in map(bytes.strip, lines))
    log.foreign = not (log.records or log.later or torn)
    if len(faults) > _MAX_WARNINGS:
        faults[_MAX_WARNINGS:] = [f"{path}: {len(faults) - _MAX_WARNINGS} more damaged lines are skipped"]
    if log.from_autotvm:
        faults.append(f"{path} is an AutoTVM log, whose schedules do not apply here; tune again, into a new file")
    if log.later:
        faults.append(f"{path}: {len(log.later)} records are skipped, as they need a later release of relay-ops")
    return log, faults


def _warn(faults: Iterable[str]) -> None:
    for fault in faults:
        warnings.warn(fault, stacklevel=1)


def read_log(path: LogPath) -> Log:
    """Warns of what it skips."""
    log, faults = _parse(_path(path))
    _warn(faults)
    return log


def read_for_writing(path: LogPath) -> Log:
    """What a log that is about to change holds. It may be absent, but not some other kind of file."""
    file = _path(path)
    log, faults = _parse(file) if file.exists() else (Log(), [])
    if log.from_autotvm or log.foreign:
        found = "an AutoTVM log, whose schedules do not apply here" if log.from_autotvm else "not a tuning log"
        raise InputError(f"{file} is {found}. It is left as it is; name a new file")
    _warn(faults)
    return log


@functools.cache
def shipped_records(target: str) -> list[Record]:
    """The verdicts that every build uses."""
    return _shipped(f"{target}.jsonl")


def shipped_trials(target: str) -> list[Record]:
    """What the cost model starts from. They have a file of their own, which no build has to read."""
    return _shipped(f"{target}{TRIALS_SUFFIX}")


def _shipped(name: str) -> list[Record]:
    file = importlib.resources.files("relay_ops.tune_logs") / name
    return list(map(from_line, file.read_text("utf-8").splitlines())) if file.is_file() else []


@contextlib.contextmanager
def locked(path: LogPath) -> Iterator[BinaryIO]:
    """The log, open for appending, while no one else appends to it or replaces it."""
    while True:
        with _path(path).open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), _path(path).stat()):
                yield file
                return


def append(path: LogPath, records: Iterable[Record]) -> None:
    """Once this returns, the records survive the end of the process. If it fails, none is added. Several may append."""
    try:
        with locked(path) as file:
            size = file.seek(0, os.SEEK_END)
            torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            rest = b"\n" * torn + "".join(map(to_line, records)).encode()
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                with contextlib.suppress(OSError):
                    file.truncate(size)
                raise
    except OSError as error:
        raise InputError(f"the tuning log {path} cannot be written: {error.strerror}") from None


def rewrite(path: LogPath, log: Log) -> None:
    """Replace the file in one step."""
    write_files({_path(path): "".join(map(to_line, log.records)).encode() + b"".join(log.later)})
