"""Data for inputs of which only the names and types are known."""

import math

import numpy as np

from relay_ops.graph.nodes import MAX_VALUE_ELEMENTS

# Token ids are drawn below each in turn, until the model's tables take them.
ID_LIMITS = (100, 2, 1)
_COARSE_SIDE = 12


def made_up(name: str, shape: tuple[int, ...], dtype: str, length: int = 1, id_limit: int = ID_LIMITS[0]) -> np.ndarray:
    """`length` is that of the sequences in the call."""
    name, kind, size = name.lower(), np.dtype(dtype).kind, math.prod(shape)
    generator = np.random.default_rng([*name.encode(errors="replace"), *shape])
    if "mask" in name and (kind != "f" or len(shape) <= 2):
        mask = np.ones(shape, dtype)
        if len(shape) >= 2 and shape[-1] > 1:  # All sequences but the first are padded.
            mask[1:, ..., shape[-1] * 3 // 4 :] = 0
        return mask
    if kind == "b":
        return np.asarray(generator.random(shape) < 0.5 if size > 1 else np.ones(shape), dtype)
    if kind == "f" and len(shape) <= 1 and size <= MAX_VALUE_ELEMENTS:  # It may be a scale.
        return np.full(shape, 1.5 if size == 1 else 1, dtype)
    if kind == "f" or np.dtype(dtype).itemsize <= 2:
        # Two inputs of one shape must differ, or a mix-up of them would not show.
        return smooth_image(shape, dtype, generator)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape).copy()
    if any(word in name for word in ("len", "size", "shape")):
        return np.full(shape, length, dtype)
    is_type = "type" in name or "segment" in name
    return np.asarray(generator.integers(0, min(id_limit, 2) if is_type else id_limit, shape), dtype)


def smooth_image(shape: tuple[int, ...], dtype: str, generator: np.random.Generator | None = None) -> np.ndarray:
    """Blobs with a little grain, to which a network responds as it does not to noise. Floats are from 0 to 1."""
    from PIL import Image

    generator = generator or np.random.default_rng(0)
    image = generator.random(shape, "float32")
    if len(shape) >= 2 and image.size:
        rows, columns = sorted(np.argsort(shape)[-2:])
        planes = np.moveaxis(image, (rows, columns), (-2, -1))
        for index in np.ndindex(planes.shape[:-2]):
            coarse = Image.fromarray(generator.random((_COARSE_SIDE, _COARSE_SIDE), "float32"))
            blobs = coarse.resize((shape[columns], shape[rows]), Image.Resampling.BILINEAR)
            planes[index] = 0.1 * planes[index] + 0.9 * np.asarray(blobs)
    return np.asarray(image if "float" in dtype else image * 255 - 128 * (dtype == "int8")).astype(dtype)
