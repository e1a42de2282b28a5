"""The ways in which a file shrinks its weights: sparse storage, and two 4-bit values to a byte."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_ops.frontend.tflite.records import Damage


@dataclass(frozen=True)
class Level:
    """One axis of a sparse tensor, as a level of a tree whose leaves are the stored values.

    A dense level gives each node `size` children. In a compressed one, the children of node `i` lie at
    `indices[segments[i]:segments[i + 1]]`.
    """

    size: int
    segments: np.ndarray | None = None
    indices: np.ndarray | None = None


def densify(
    values: np.ndarray, shape: Sequence[int], order: Sequence[int], blocked: Sequence[int], levels: Sequence[Level]
) -> np.ndarray:
    """`order` gives the axis of each level. Axis `rank + i` runs within the blocks of axis `blocked[i]`."""
    rank = len(shape)
    count = rank + len(blocked)
    if sorted(order) != list(range(count)) or len(levels) != count or len({*blocked} & {*range(rank)}) < len(blocked):
        raise Damage(f"its {len(levels)} sparse levels are no arrangement of the axes of shape {shape}")
    lengths, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = levels[order.index(rank + number)].size
        if block < 1 or shape[axis] % block:
            raise Damage(f"blocks of {block} do not tile axis {axis} of shape {shape}")
        lengths.append(block)
        steps.append(steps[axis])
        lengths[axis], steps[axis] = shape[axis] // block, steps[axis] * block
    places = np.zeros(1, "int64")
    for axis, level in zip(order, levels, strict=True):
        places = _descend(places, level, lengths[axis], steps[axis])
    if places.size != values.size:
        raise Damage(f"it has {places.size} sparse places, but {values.size} values")
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[places] = values
    return dense


def _descend(places: np.ndarray, level: Level, length: int, step: int) -> np.ndarray:
    """Where each node of a level starts in the dense tensor, from where its parent does."""
    if level.segments is None or level.indices is None:
        if level.size != length:
            raise Damage(f"a dense level has {level.size} entries, but its axis has {length}")
        return (places[:, None] + step * np.arange(length)).reshape(-1)
    segments, indices = level.segments.astype("int64"), level.indices.astype("int64")
    counts = np.diff(segments)
    fits = len(segments) == len(places) + 1 and (segments[0], segments[-1]) == (0, len(indices))
    if not fits or ((counts < 0) | (counts > length)).any() or ((indices < 0) | (indices >= length)).any():
        raise Damage(f"its sparse indices do not fit an axis of {length}")
    return np.repeat(places, counts) + step * indices


def widen_int4(stored: np.ndarray) -> np.ndarray:
    """The low half of a byte comes first."""
    signed = stored.view("int8")
    return np.stack([signed << 4 >> 4, signed >> 4], axis=1).reshape(-1)
