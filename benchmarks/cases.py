"""The operator cases. They are samples: `nearby` gives each a neighbour that must be as fast."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Case:
    name: str
    dtype: str
    layout: str
    shape: tuple[int, ...]
    operation: str  # an interpolation method, or a block operator
    size: tuple[int, ...] = ()
    align_corners: bool = False
    antialias: bool = False
    block: int = 0
    paddings: tuple[int, int] = (0, 0)

    @property
    def is_resize(self) -> bool:
        return bool(self.size)

    @property
    def spatial_axes(self) -> list[int]:
        return [axis for axis, name in enumerate(self.layout) if name in "DHW"]

    def data(self) -> np.ndarray:
        values = np.random.default_rng(0).random(self.shape, "float32")
        return (values * 256).astype("uint8") if self.dtype == "uint8" else values

    def nearby(self, step: int) -> Case:
        """The same case at another size and, for a resize, a slightly different ratio."""
        grow = step * (self.block or 1)
        shape = tuple(dim + grow if axis in self.spatial_axes else dim for axis, dim in enumerate(self.shape))
        axes = self.spatial_axes if self.is_resize else []
        size = tuple(m * shape[axis] // self.shape[axis] + 1 for m, axis in zip(self.size, axes, strict=True))
        return replace(self, shape=shape, size=size)


CASES = [
    Case("decoder", "float32", "NCHW", (1, 64, 128, 128), "linear", (256, 256)),
    Case("pyramid", "float32", "NCHW", (1, 256, 40, 40), "nearest", (80, 80)),
    Case("logits", "float32", "NCHW", (1, 21, 65, 65), "linear", (513, 513), align_corners=True),
    Case("odd", "float32", "NCHW", (1, 32, 100, 100), "linear", (176, 176)),
    Case("cubic", "float32", "NCHW", (1, 3, 360, 640), "cubic", (720, 1280)),
    Case("shrink", "float32", "NCHW", (1, 3, 1080, 1920), "linear", (400, 712)),
    Case("mobile", "float32", "NHWC", (1, 64, 64, 128), "linear", (128, 128)),
    Case("volume", "float32", "NCDHW", (1, 16, 32, 48, 48), "linear", (64, 96, 96)),
    Case("video", "uint8", "NHWC", (1, 720, 1280, 3), "linear", (1080, 1920)),
    Case("thumbnail", "uint8", "NHWC", (1, 1080, 1920, 3), "linear", (224, 224), antialias=True),
    Case("shuffle", "float32", "NCHW", (1, 48, 180, 320), "depth_to_space", block=4),
    Case("focus", "float32", "NCHW", (1, 3, 640, 640), "space_to_depth", block=2),
    Case("atrous", "float32", "NHWC", (1, 65, 65, 256), "space_to_batch", block=2, paddings=(2, 3)),
]
