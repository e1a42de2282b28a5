"""`tvm.contrib.utils`: a folder for a script's files."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path


class TempDirectory:
    """A new folder, which is removed with this object unless it is to be kept."""

    def __init__(self, custom_path: str | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.temp_dir = custom_path or tempfile.mkdtemp()
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())
        if keep_for_debug:
            self.remove.detach()

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def __truediv__(self, name: str | Path) -> Path:
        return self.path / name

    def __enter__(self) -> "TempDirectory":
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)


tempdir = TempDirectory
