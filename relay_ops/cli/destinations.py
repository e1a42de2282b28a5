"""Refusing, before the work starts, an output that would replace a file that the command reads or writes."""

import argparse
import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from relay_ops.errors import InputError
from relay_ops.frontend.files import files_of
from relay_ops.store.files import check_writable


def user_path(text: str) -> Path:
    """With any `~` expanded, which shells leave after an `=`."""
    return Path(os.path.expanduser(text))


def same_file(a: Path, b: Path) -> bool:
    """By any spelling or link, whether or not it exists yet."""
    return _identity(a) == _identity(b)


def _identity(path: Path) -> object:
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino


class Destinations:
    """The files of one command. Each output is claimed, under the option that names it."""

    def __init__(self, options: argparse.Namespace, *, reads_logs: bool = True, reads: Iterable[Path] = ()) -> None:
        self._options = options
        self._others = [*reads, *map(user_path, options.tune_logs if reads_logs else [])]
        self._written: dict[object, tuple[Path, str]] = {}

    @functools.cached_property
    def _read(self) -> dict[object, list[Path]]:
        """Hard links to one file may be in several folders."""
        found = defaultdict(list)
        for path in filter(os.path.exists, [*_sources(self._options), *self._others]):
            found[_identity(path)].append(path)
        return found

    def claim_file(self, option: str, path: Path, *, appends: bool = False, makes_folder: bool = False) -> None:
        identity = _identity(path)
        if os.path.exists(path) and identity in self._read:
            raise InputError(f"{option} {path} would overwrite a file that this command reads; choose another name")
        if identity in self._written:
            other, its_option = self._written[identity]
            clash = "is given twice" if option == its_option else f"would overwrite {its_option} {other}"
            raise InputError(f"{option} {path} {clash}")
        if not (appends and os.path.isfile(path)) and not (makes_folder and not os.path.exists(path.parent)):
            check_writable(path)
        self._written[identity] = path, option

    def claim_folder(self, folder: Path, replacer: str) -> None:
        """After the files, none of which may be in it."""
        read = itertools.chain(*self._read.values()) if os.path.exists(folder) else ()
        for path in [*(path for path, _ in self._written.values()), *read]:
            if Path(os.path.realpath(folder)) in Path(os.path.realpath(path)).parents:
                raise InputError(f"{path} is in {folder}, which {replacer} replaces; keep it elsewhere")


def _sources(options: argparse.Namespace) -> Iterator[Path]:
    model = Path(options.model)
    yield from model.rglob("*") if model.is_dir() else files_of(model)
    if options.params:
        yield Path(options.params)
    for argument in getattr(options, "input", ()):
        # Names and paths may both hold `=`, so the path may start after any.
        parts = argument.split("=")
        endings = ("=".join(parts[start:]) for start in range(len(parts)))
        yield from map(user_path, filter(None, endings))
