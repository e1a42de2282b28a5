"""What to feed a model: the inputs that are saved beside it, or else images of sizes that its types allow."""

from __future__ import annotations

import itertools
import random
from pathlib import Path

import numpy as np

import relay_ops as relay
from relay_ops.graph.elaborate import Example, elaborate
from relay_ops.verification.data import smooth_image
from relay_ops.verification.sizes import shape_near

Size = tuple[int, int]

_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128)
_SPREAD = 0.2  # of the sizes of a stream, around the repeated one


def saved_cases(path: Path) -> dict[str, dict[str, np.ndarray]]:
    """The inputs in each MODEL.CASE.npz beside the model, by the name of the case."""
    files = sorted(file for file in path.parent.glob("*.*.npz") if Path(file.stem).stem == path.stem)
    return {Path(file.stem).suffix[1:]: dict(np.load(file)) for file in files}


def cases(path: Path, module: relay.IRModule, near: Size) -> dict[str, dict[str, np.ndarray]]:
    """The saved cases, or with none, an image that is named by its shape."""
    if saved := saved_cases(path):
        return saved
    inputs = Feeder(module, near).inputs()
    return {"x".join(map(str, next(iter(inputs.values())).shape)): inputs}


class Feeder:
    """The last two free dims after the batch are an input's height and width. Its other free dims are 1."""

    def __init__(self, module: relay.IRModule, near: Size) -> None:
        self._module = module
        self._types = {param.name_hint: param.type_annotation for param in module["main"].params}
        self.is_dynamic = self._shapes((1, 1)) != self._shapes((2, 2))
        self._multiple = self._find_multiple(near) if self.is_dynamic else 1
        self.size = _nearest(near, self._multiple)

    def _shapes(self, size: Size) -> list[tuple[int, ...]]:
        return [shape_near(declared.shape, 1, size) for declared in self._types.values()]

    def _find_multiple(self, near: Size) -> int:
        """A model that takes an odd multiple of a number is held to take them all."""
        for multiple in _MULTIPLES:
            height, width = (length + multiple for length in _nearest(near, 2 * multiple))
            try:
                elaborate(self._module, [Example(shape) for shape in self._shapes((height, width))])
                return multiple
            except relay.Error as error:
                refusal = error
        raise refusal

    def stream(self, length: int) -> list[Size]:
        """Sizes near the repeated one that differ from it and from each other."""
        reaches = [max(2, int(_SPREAD * n / self._multiple)) * self._multiple for n in self.size]
        axes = [range(n - reach, n + reach + 1, self._multiple) for n, reach in zip(self.size, reaches, strict=True)]
        sizes = [size for size in itertools.product(*axes) if size != self.size and min(size) > 0]
        return random.Random(0).sample(sizes, min(length, len(sizes)))

    def inputs(self, size: Size | None = None) -> dict[str, np.ndarray]:
        shapes = self._shapes(size or self.size)
        return {
            name: smooth_image(shape, t.dtype) for (name, t), shape in zip(self._types.items(), shapes, strict=True)
        }


def _nearest(size: Size, multiple: int) -> Size:
    height, width = (max(1, round(length / multiple)) * multiple for length in size)
    return height, width
