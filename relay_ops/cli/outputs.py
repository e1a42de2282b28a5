"""Turns `--output` options and a model's results into files."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relay_ops.cli.destinations import user_path
from relay_ops.cli.disk import map_for_writing
from relay_ops.cli.photos import FORMATS, Photo, write_photo
from relay_ops.cli.photos.writing import empty_tiff
from relay_ops.errors import InputError, abridged, errors_about
from relay_ops.store.files import naming

SUFFIXES = (".npy", ".npz", *FORMATS)
_MAX_LISTED = 8
_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Output:
    """A file, and the positions of the results that it holds, by name."""

    path: Path
    results: Mapping[str, int]

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def photo_format(self) -> str | None:
        return FORMATS.get(self.suffix)

    @property
    def can_be_mapped(self) -> bool:
        return self.suffix == ".npy" or self.photo_format == "TIFF"

    def mapped(self, draft: Path, like: Photo | np.ndarray) -> np.ndarray:
        """Writes all but the elements, and returns the place for those."""
        with naming(self.path):
            if isinstance(like, Photo):
                return empty_tiff(draft, like)
            with draft.open("wb") as file:
                header = {"descr": like.dtype.str, "fortran_order": False, "shape": like.shape}
                np.lib.format.write_array_header_1_0(file, header)
                offset = file.tell()
            return map_for_writing(draft, offset, like.shape, like.dtype)

    def write(self, draft: Path, contents: Sequence[Photo | np.ndarray]) -> None:
        with naming(self.path):
            if isinstance(contents[0], Photo):
                with errors_about(f"--output {self.path}"):
                    write_photo(draft, contents[0], FORMATS[self.suffix])
            elif self.suffix == ".npy":
                with draft.open("wb") as file:
                    np.lib.format.write_array(file, contents[0], allow_pickle=False)
            else:  # `numpy.savez` takes names as keywords, and so not those of its own parameters.
                with zipfile.ZipFile(draft, "w") as archive:
                    for name, array in zip(self.results, contents, strict=True):
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def is_folder(argument: str) -> bool:
    path = user_path(argument)
    return (argument.endswith("/") or os.path.isdir(path)) and path.suffix.lower() not in SUFFIXES


def parse_outputs(arguments: Sequence[str], names: Sequence[str]) -> list[Output]:
    """`names` are those of the results."""
    outputs: list[Output] = []
    in_order, count = 0, len(names)
    for argument in arguments:
        position, text = _chosen(argument, names)
        path = user_path(text)
        if position is None and is_folder(text):
            files = zip(names, _file_names(names), strict=True)
            outputs += [Output(path / f"{file}.npy", {name: index}) for index, (name, file) in enumerate(files)]
            continue
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(
                f"--output {path}: the name must end in one of {', '.join(SUFFIXES)}, or in / for a folder"
            )
        if position is None and path.suffix.lower() == ".npz":
            outputs.append(Output(path, {name: index for index, name in enumerate(names)}))
            continue
        if position is None:
            position, in_order = in_order, in_order + 1
        outputs.append(Output(path, dict.fromkeys(names[position : position + 1], position)))
    if in_order not in (0, count):
        raise InputError(
            f"the model has {count} result{'s' * (count != 1)}, but --output names {in_order}; give a file for each of "
            f"{_listed(names)}, choose some with --output NAME=FILE, or give one .npz file"
        )
    return outputs


def _chosen(argument: str, names: Sequence[str]) -> tuple[int | None, str]:
    """Any result that it names, and the rest. Exporters name results with numbers, so a position comes first."""
    number = re.fullmatch(r"([0-9]{1,9})=(.*)", argument, re.DOTALL)
    if number and int(number[1]) < len(names):
        return int(number[1]), number[2]
    if name := max((name for name in names if argument.startswith(f"{name}=")), key=len, default=None):
        return names.index(name), argument[len(name) + 1 :]
    if number:
        raise InputError(
            f"--output {argument}: the results are numbered from 0 to {len(names) - 1}, and named {_listed(names)}"
        )
    return None, argument


def _listed(names: Sequence[str]) -> str:
    return abridged([repr(name) for name in names], _MAX_LISTED)


def _file_names(names: Sequence[str]) -> list[str]:
    """A name comes from the model's file, and must not lead out of the folder."""
    files: dict[str, str] = {}
    for index, name in enumerate(names):
        file = re.sub(r"[^\w.-]|^\.", "_", name).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        while file.casefold() in files:
            file = f"{file}_{index}"
        files[file.casefold()] = file
    return list(files.values())
