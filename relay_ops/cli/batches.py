"""Running a model on each file of a folder or a pattern."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relay_ops.cli.destinations import user_path
from relay_ops.cli.inputs import typed_value
from relay_ops.cli.jobs import Done
from relay_ops.cli.messages import report
from relay_ops.cli.outputs import SUFFIXES, Output, parse_outputs
from relay_ops.cli.photos import FORMATS
from relay_ops.errors import InputError
from relay_ops.ir.types import TensorType, Type
from relay_ops.limits import core_limit
from relay_ops.progress import progress

PHOTO_SUFFIXES = (*FORMATS, ".gif")
_READABLE = (*PHOTO_SUFFIXES, ".npy")
# Photos that a user would miss in the outputs.
_UNREADABLE = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf")
# Each holds a result in memory while it encodes it.
_MAX_WRITERS = 8


@dataclass(frozen=True)
class Batch:
    """The files for one input. Their outputs are arranged as they are below `root`."""

    name: str
    root: Path
    files: Sequence[Path]

    @staticmethod
    def among(sources: Mapping[str, str], types: Mapping[str, Type | None]) -> Batch | None:
        batches = [batch for name, source in sources.items() if (batch := _batch(name, source, types[name]))]
        if len(batches) > 1:
            raise InputError(f"inputs {batches[0].name!r} and {batches[1].name!r} both name many files; only one may")
        return batches[0] if batches else None

    def patterns(
        self, given: Sequence[str], names: Sequence[str], picture_suffix: Callable[[], str | None]
    ) -> list[Output]:
        """From the `--output` options, for results of these names. A folder gets one file for each of ours."""
        if len(given) == 1 and "*" not in given[0] and Path(given[0]).suffix.lower() not in SUFFIXES:
            suffix = (picture_suffix() or ".npy") if len(names) == 1 else ".npz"
            return [Output(user_path(given[0]) / f"*{suffix}", {name: index for index, name in enumerate(names)})]
        if not given or not all(Path(text).stem.count("*") == text.count("*") == 1 for text in given):
            raise InputError(
                f"input {self.name!r} names many files, so give --output one folder, or patterns with one * in the "
                "name, such as 'out/*.png'"
            )
        return parse_outputs(given, names)

    def outputs(self, pattern: Output) -> list[Output]:
        """One for each file. A `*` in the pattern's name is the file's stem, and the suffix `.*` its own format.

        Files that would get one output, as a.jpg and a.png may, keep their suffixes in its name.
        """

        def path_for(file: Path, stem: str) -> Path:
            own = file.suffix if file.suffix.lower() in (*FORMATS, ".npy") else ".png"
            name = pattern.path.stem.replace("*", stem) + (own if pattern.suffix == ".*" else pattern.path.suffix)
            return pattern.path.parent / file.parent.relative_to(self.root) / name

        paths = {file: path_for(file, file.stem) for file in self.files}
        while True:  # A longer name may be one that another file had to itself.
            uses = Counter(str(path).casefold() for path in paths.values())
            longer = {file: path_for(file, file.name) for file, path in paths.items() if uses[str(path).casefold()] > 1}
            if longer.items() <= paths.items():
                return [replace(pattern, path=path) for path in paths.values()]
            paths |= longer


def _batch(name: str, source: str, declared: Type | None) -> Batch | None:
    # Folders of photos have names such as 2024, and no image is one number.
    is_dated = source.isdigit() and isinstance(declared, TensorType) and declared.rank > 1
    if typed_value(source) is not None and not is_dated:
        return None
    if os.path.isdir(source):
        root, what = Path(source), "holds"
        files = [file for file in root.iterdir() if not file.name.startswith(".")]
    elif (wildcard := re.search(r"[*?[]", source)) and not os.path.exists(source):
        root, what = Path(os.path.dirname(source[: wildcard.start()])), "matches"
        files = list(map(Path, glob.glob(source, recursive=True)))
        if not files and (source.startswith("[") and source.endswith("]")):
            return None  # It is more likely a list with a slip in it.
    else:
        return None
    # A pattern with a suffix of its own may name photos of any suffix.
    is_chosen = what == "matches" and not source.endswith("*")
    files = [file for file in files if file.is_file() or not file.exists()]
    unread = [file for file in files if not is_chosen and file.suffix.lower() in _UNREADABLE]
    files = [file for file in files if is_chosen or file.suffix.lower() in _READABLE]
    if unread:
        report("note", f"{source} {what} {len(unread)} of a format that is not read, such as {min(unread).name}")
    if not files:
        raise InputError(f"input {name!r}: {source} {what} no photo or .npy file")
    if any(".." in file.relative_to(root).parts for file in files):
        raise InputError(f"input {name!r}: {source} has .. after a wildcard, so its outputs would have no one folder")
    return Batch(name, root, sorted(set(files)))


def run_each(files: Sequence[Path], read: Callable[[Path], Any], run: Callable[[int, Any], Done]) -> int:
    """Returns how many failed. While the model runs, the next file is read and the earlier ones are written."""
    failures, writers = 0, min(core_limit(), _MAX_WRITERS)
    writing: deque[tuple[Path, Future[None]]] = deque()

    @contextmanager
    def reporting(file: Path) -> Iterator[None]:
        nonlocal failures
        try:
            yield
        except (InputError, OSError, MemoryError) as error:
            reason = "there is not enough memory for it" if isinstance(error, MemoryError) else str(error)
            report("error", reason if reason.startswith(f"{file} ") else f"{file}: {reason}")
            failures += 1
            bar.update()

    def wait_until(left: int) -> None:
        while len(writing) > left or (writing and writing[0][1].done()):
            file, saved = writing.popleft()
            with reporting(file):
                saved.result()
                bar.update()

    with progress(total=len(files), unit="file") as bar, ThreadPoolExecutor(1) as reader:
        with ThreadPoolExecutor(writers) as writer:
            coming = reader.submit(read, files[0])
            for number, file in enumerate(files):
                current = coming
                if number + 1 < len(files):
                    coming = reader.submit(read, files[number + 1])
                with reporting(file):
                    writing.append((file, writer.submit(run(number, current.result()).save)))
                wait_until(writers)
            wait_until(0)
    return failures
