"""`runtime.load_module`."""

import os

from relay_ops.executors.archive import Loaded
from relay_ops.executors.library import GraphLibrary
from relay_ops.executors.vm import Executable


def load_module(path: str | os.PathLike[str], fmt: str = "") -> GraphLibrary | Executable:
    """What `export_library` saved. It holds native code, so load only a file that you trust."""
    loaded = Loaded(path)
    return Executable(loaded) if loaded.mod_name is None else GraphLibrary(loaded, loaded.mod_name)
