"""Refusing, before the work starts, an output that would replace a file that the command reads or writes."""

import argparse
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from relay_ops.errors import InputError
from relay_ops.frontend.files import files_of
from relay_ops.store.files import check_writable


def user_path(text: str) -> Path:
    """With any `~` expanded, which shells leave after an `=`."""
    return Path(os.path.expanduser(text))


def same_file(a: Path, b: Path) -> bool:
    """By any spelling or link, whether or not it exists yet."""
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)


class Destinations:
    """The files of one command. Each output is claimed, under the option that names it."""

    def __init__(self, options: argparse.Namespace, *, reads_logs: bool = True) -> None:
        self._options, self._logs = options, options.tune_logs if reads_logs else []
        self._written: dict[Path, str] = {}

    @functools.cached_property
    def _read(self) -> list[Path]:
        return list(filter(os.path.exists, [*_sources(self._options), *map(user_path, self._logs)]))

    def claim_file(self, option: str, path: Path, *, appends: bool = False) -> None:
        if os.path.exists(path) and any(same_file(path, source) for source in self._read):
            raise InputError(f"{option} {path} would overwrite a file that this command reads; choose another name")
        for other, its_option in self._written.items():
            if same_file(path, other):
                clash = "is given twice" if option == its_option else f"would overwrite {its_option} {other}"
                raise InputError(f"{option} {path} {clash}")
        if not (appends and os.path.isfile(path)):
            check_writable(path)
        self._written[path] = option

    def claim_folder(self, folder: Path, replacer: str) -> None:
        """After the files, none of which may be in it."""
        for path in [*self._written, *(self._read if os.path.exists(folder) else ())]:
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
