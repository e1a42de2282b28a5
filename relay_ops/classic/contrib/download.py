"""`tvm.contrib.download`, with which scripts fetch their own models and pictures."""

import os
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from relay_ops.errors import InputError
from relay_ops.store.files import write_files

_PATIENCE_SECONDS = 60


def download(url: str, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Save `url` as `path`, unless that exists."""
    file = Path(path)
    if overwrite or not file.exists():
        try:
            with urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS) as response:
                content = response.read()
        except (OSError, ValueError) as error:
            raise InputError(f"{url} cannot be downloaded: {error}") from None
        file.parent.mkdir(parents=True, exist_ok=True)
        write_files({file: content})


def download_testdata(
    url: str, relpath: str, module: str | Sequence[str] | None = None, overwrite: bool = False
) -> str:
    """The path of `url` in the folder where TVM kept such files."""
    root = os.getenv("TEST_DATA_ROOT_PATH") or Path.home() / ".tvm_test_data"
    path = Path(root, *([module] if isinstance(module, str) else module or ()), relpath)
    download(url, path, overwrite)
    return str(path)
