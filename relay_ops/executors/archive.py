"""The file that `export_library` writes, of which every version must keep loading.

Whatever its suffix, it is a tar of an exported folder, with one more file that says how Relay's executors call it.
"""

import io
import json
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relay_ops.errors import BuildError
from relay_ops.executors.compiled import Compiled
from relay_ops.executors.devices import Device
from relay_ops.runtime import deployed
from relay_ops.runtime.manifest import read_manifest
from relay_ops.runtime.runner import Runner
from relay_ops.store.files import check_writable, scratch_folder, write_files

FORMAT = 1
_HEADER = "library.json"
# All that a load unpacks, so that no name leads out of the folder.
_NEEDED = re.compile(r"manifest\.(json|crc32)|weights(-\d+)?\.bin|(modules|lib)/[\w-]+\.so")


def _path(file: object) -> Path:
    if not isinstance(file, str | os.PathLike):
        raise BuildError(f"a library's file is given as {file!r}; it must be a path")
    return Path(os.path.expanduser(file))


def write(file: str | os.PathLike[str], compiled: Compiled, mod_name: str | None, options: Mapping[str, Any]) -> None:
    """Only a graph has a `mod_name`. `options` are those of `export_library`."""
    if unusable := [name for name, value in options.items() if value and name not in ("options", "workspace_dir")]:
        raise BuildError(f"export_library runs no C compiler, so it takes no {', '.join(unusable)}")
    check_writable(path := _path(file))
    header = {"format": FORMAT, "mod_name": mod_name, "names": compiled.names, "places": compiled.places}
    with tempfile.TemporaryDirectory(prefix="relay-ops-") as scratch:
        compiled.export(folder := Path(scratch, "model"))
        (folder / _HEADER).write_text(json.dumps({**header, "weights": compiled.weights}))
        with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
            for item in sorted(filter(Path.is_file, folder.rglob("*"))):
                member = tarfile.TarInfo(str(item.relative_to(folder)))  # which holds no owner and no date
                member.size = item.stat().st_size
                with item.open("rb") as opened:
                    archive.addfile(member, opened)
    write_files({path: content.getvalue()})


def _positions(place: Any) -> list[Any]:
    return [item for field in place for item in _positions(field)] if isinstance(place, list) else [place]


class Loaded(Compiled):
    """It keeps a copy of the file's contents, so the file may go."""

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self._file, self._models = _path(file), dict[Device, Runner]()
        self._folder = scratch_folder(self)
        try:
            header = self._unpack()
            if header["format"] > FORMAT:
                raise BuildError(f"its format is {header['format']}, past the {FORMAT} of this relay-ops; upgrade it")
            super().__init__(header["names"], header["places"], header["weights"])
            self.mod_name: str | None = header["mod_name"]
            count = len(read_manifest(self._folder)["inputs"])
            if len(self.names) != len(self.places) or _positions(self.places) != list(range(count)):
                raise BuildError(f"it is damaged: {_HEADER} does not list the model's inputs")
        except (OSError, BuildError) as error:
            raise self._refusal(getattr(error, "strerror", None) or error) from None
        except (tarfile.TarError, ValueError, LookupError, TypeError, RecursionError):
            raise self._refusal("it is damaged, or relay-ops did not export it; build it again") from None

    def _refusal(self, reason: object) -> BuildError:
        return BuildError(f"{self._file} cannot be loaded: {str(reason).replace(str(self._folder), str(self._file))}")

    def _unpack(self) -> dict[str, Any]:
        with tarfile.open(self._file, "r:") as archive:
            members = {member.name: member for member in archive if member.isfile() and not member.issparse()}
            for name in filter(_NEEDED.fullmatch, members):
                (self._folder / name).parent.mkdir(exist_ok=True)
                with (self._folder / name).open("wb") as copy:
                    shutil.copyfileobj(archive.extractfile(members[name]), copy)  # type: ignore[arg-type]
            return json.load(archive.extractfile(members[_HEADER]))  # type: ignore[arg-type]

    def model(self, device: Device) -> Runner:
        if device not in self._models:
            kind, number = ("cuda", device.device_id) if device.is_gpu else ("cpu", 0)
            try:
                self._models[device] = deployed.load(self._folder, target=kind, device=number)
            except BuildError as error:
                raise self._refusal(error) from None
        return self._models[device]

    def export(self, folder: str | os.PathLike[str]) -> None:
        raise BuildError(f"a loaded library cannot be exported again; copy {self._file}")
