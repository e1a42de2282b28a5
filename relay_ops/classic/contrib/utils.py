"""`tvm.contrib.utils`: a folder for a script's files."""

import os
import shutil
import tempfile
from pathlib import Path

from relay_ops.store.files import scratch_folder


class TempDirectory:
    """A new folder, which is removed with this object unless it is named or to be kept."""

    def __init__(self, custom_path: str | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.path = Path(custom_path or (tempfile.mkdtemp() if keep_for_debug else scratch_folder(self)))
        self.temp_dir = str(self.path)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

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


tempdir = TempDirectory
