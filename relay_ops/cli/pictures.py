"""Results as photos, with a note of what each cannot hold."""

from __future__ import annotations

from collections import Counter

import numpy as np

from relay_ops.cli.conversions import Granted
from relay_ops.cli.messages import report
from relay_ops.cli.outputs import Output
from relay_ops.cli.photos import Photo
from relay_ops.cli.photos.writing import WITH_PROFILE
from relay_ops.errors import InputError
from relay_ops.ir.types import TensorType
from relay_ops.preparation import axes
from relay_ops.preparation.outlet import MAX_CLASSES, Outlet

_MAX_ALIKE = 3


class Notes:
    """Many photos tend to earn the same note, so only the first few of a topic are shown."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, topic: str, message: str) -> None:
        self._counts[topic] += 1
        if self._counts[topic] <= _MAX_ALIKE:
            report("note", message)

    def sum_up(self) -> None:
        for topic, count in self._counts.items():
            if count > _MAX_ALIKE:
                report("note", f"and {count - _MAX_ALIKE} more like that, on {topic}")


def palette() -> bytes:
    """PASCAL VOC's colours: a label's bits are dealt to red, green and blue in turn, from the top bit of each."""
    labels, channels = np.arange(MAX_CLASSES)[:, None], np.arange(3)
    return np.sum([(labels >> (3 * turn + channels) & 1) << (7 - turn) for turn in range(3)], 0, "uint8").tobytes()


def content_of(
    output: Output | None, tensor: np.ndarray, outlet: Outlet | None, source: Photo | None
) -> Photo | np.ndarray:
    """What the output holds. An array of pixels has the rank of the one that was given, if it can."""
    if not outlet:
        return tensor
    if not (output and output.photo_format):
        rank = source.array_rank if source else None
        return tensor[None] if rank == 4 else tensor[..., 0] if rank == 2 and tensor.shape[2] == 1 else tensor
    if outlet.options.labels:
        return Photo(output.path, tensor, palette=palette())
    profile = source.color_profile if source and source.kind.colors == outlet.samples.colors else None
    return Photo(output.path, tensor, outlet.samples.white, profile)


def result_type(granted: Granted) -> TensorType:
    """Before it became pixels."""
    if not (outlet := granted.outlet):
        return TensorType(granted.tensor.shape, granted.tensor.dtype)
    named = dict(zip("HWC", (*granted.tensor.shape[:2], outlet.channels), strict=True))
    return TensorType(axes.shape_of(named, outlet.layout, outlet.result.found.rank), outlet.dtype)


def check_values(granted: Granted, shown: object, notes: Notes) -> None:
    """Refuses those that no pixel stands for."""
    assert granted.outlet
    if not granted.tensor.size:
        raise InputError("the result is empty, so it is no photo; use a .npy file")
    if not granted.survey:
        return
    low, high, *clipped = map(float, granted.survey)
    if np.isnan(low):
        raise InputError(f"the result, {result_type(granted)}, holds NaN, so it is no photo; use a .npy file")
    if granted.outlet.options.labels:
        if granted.outlet.channels == 1 and not 0 <= low <= high < MAX_CLASSES:
            raise InputError(
                f"--labels takes labels from 0 to {MAX_CLASSES - 1}, but these run from {low:g} to {high:g}; "
                "use a .npy file"
            )
    elif clipped[0]:
        share = clipped[0] / granted.tensor[..., 0].size / granted.outlet.channels
        notes.add(
            "clipped values",
            f"{100 * share:.3g}% of the values in {shown} are clipped to black or white; the result runs from "
            f"{low:g} to {high:g} (see --output-range, or use a .npy file)",
        )


def note_losses(output: Output, photo: Photo, outlet: Outlet, source: Photo | None, notes: Notes) -> None:
    path = output.path
    if outlet.is_wide and not photo.wide:
        notes.add("outputs of 8 bits", f"{path} is written with 8 bits; .png, .tif, .pgm and .ppm files get 16")
    if photo.color_profile and output.photo_format not in WITH_PROFILE:
        message = f"{path} is written without the photo's colour profile; a .png file keeps it"
        notes.add("colour profiles", message)
    taken = outlet.result.source
    is_luma = taken and taken.intake.channels(taken.samples) == outlet.samples.colors == 1
    if source and is_luma and not outlet.options.labels and source.has_color:
        notes.add("grey outputs", f"the model works on luma, so {path} is grey; --keep-color adds the photo's colours")
