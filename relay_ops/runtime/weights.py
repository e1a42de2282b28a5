"""Memory for weights."""

import numpy as np

# A cache line. A vector that straddles two takes twice as long to load.
WEIGHT_ALIGNMENT = 64


def aligned_zeros(size: int) -> np.ndarray:
    """So many bytes."""
    block = np.zeros(size + WEIGHT_ALIGNMENT, "uint8")
    return block[-block.ctypes.data % WEIGHT_ALIGNMENT :][:size]


def bytes_of(array: np.ndarray) -> memoryview:
    """Of a contiguous array, with no copy."""
    return array.reshape(-1).view("uint8").data
