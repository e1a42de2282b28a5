"""The files in which a model keeps tensors, apart from its own."""

import os
from pathlib import Path

from relay_ops.errors import ProgramError


def located(location: object, model: Path) -> Path:
    """A link may also lead to where the model's own link does, as in Hugging Face's cache. ONNX Runtime agrees."""
    if not isinstance(location, str) or not location or "\0" in location:
        raise damaged(f"its location is {location!r}")
    relative = Path(os.path.normpath(location))
    if relative.is_absolute() or ".." in relative.parts:
        raise ProgramError(f"its external data is at {location!r}, which is not within the model's folder")
    file = Path(os.path.realpath(model.parent / relative))
    folders = os.path.realpath(model.parent), os.path.dirname(os.path.realpath(model))
    if not any(map(file.is_relative_to, folders)):
        raise ProgramError(
            f"its external data {location!r} is a link to {file}, which is not within the model's folder, "
            "or the one that the model links to; copy or hard-link it there"
        )
    return file


def damaged(reason: str) -> ProgramError:
    return ProgramError(f"its external data is missing, damaged or truncated: {reason}")
