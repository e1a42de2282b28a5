"""Python sources that travel in a folder, to run where relay-ops is not installed."""

import ast
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def with_imports(modules: Iterable[str], packages: Collection[str] = ("relay_ops",)) -> dict[Path, bytes]:
    """The files of `modules`, and of all in `packages` that they import at their tops, by their paths from `ROOT`.

    A package comes empty, or it would bring TVM, unless its `__init__` is among `modules`.
    """
    files: dict[Path, bytes] = {}
    waiting = list(modules)
    while waiting:
        path = Path(*waiting.pop().split(".")).with_suffix(".py")
        if path.parts[0] in packages and path not in files and (ROOT / path).is_file():
            files[path] = (ROOT / path).read_bytes()
            waiting += _imports(files[path])
    empty = {package / "__init__.py": b"" for path in files for package in path.parents[:-1]}
    return dict(sorted((empty | files).items()))


def _imports(source: bytes) -> Iterator[str]:
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            yield from (statement.module, *(f"{statement.module}.{item.name}" for item in statement.names))
