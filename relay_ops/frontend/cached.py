"""Finding a file's module in the cache by the file's digest, so that only the first process imports it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from relay_ops.errors import ProgramError
from relay_ops.frontend.common.external_files import located
from relay_ops.ir.module import IRModule
from relay_ops.store.cache import Cache, digest_of
from relay_ops.store.listing import program_key, read_module, write_module


def cached_import(
    files: Sequence[Path], options: str, locations: Callable[[], Iterable[str]], imported: Callable[[], IRModule]
) -> IRModule:
    """What `imported` makes of these files with these options. The first is the model, which names `locations`."""
    cache, model = Cache(), files[0]

    def key() -> str:
        return program_key(files=repr(list(map(_digest, files))), kind=model.suffix.lower(), options=options)

    # Here and below, a file that cannot be read is the importer's to explain.
    with contextlib.suppress(OSError, ProgramError):
        if found := read_module(cache, key()):
            module, external = found
            if all(_digest(located(location, model)) == digest for location, digest in external.items()):
                return module
    before = None
    with contextlib.suppress(OSError, ProgramError):
        external = {location: located(location, model) for location in locations()}
        before = _stamps([*files, *external.values()])
    module = imported()
    with contextlib.suppress(OSError):
        if before:
            name, digests = key(), {location: _digest(file) for location, file in external.items()}
            if _stamps([*files, *external.values()]) == before:  # Or else the module is not of the files as they are.
                write_module(cache, name, module, digests, f"import of {model.name}")
    return module


def _digest(path: Path) -> str:
    if not path.is_file():  # A pipe or a device may never end.
        raise FileNotFoundError(path)
    with open(path, "rb") as file:
        return digest_of(file).hex()


def _stamps(files: Iterable[Path]) -> list[tuple[int, ...]]:
    return [(status.st_ino, status.st_size, status.st_ctime_ns) for status in map(os.stat, files)]
