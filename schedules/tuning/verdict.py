"""Deciding whether a candidate beats the default by more than the noise."""

from __future__ import annotations

import numpy as np

ROUNDS = 21
# A sign test: a candidate that is no faster wins this many of the rounds in 1.3% of duels.
_ROUNDS_TO_WIN = 16
# Where a kernel's code and data happen to lie moves its time by about this much.
_MARGIN = 0.02


def wins(candidate: np.ndarray, default: np.ndarray) -> bool:
    """From the seconds of each, by shape and round. It must gain overall, and lose at no shape."""
    gains = candidate.sum(axis=0) < (1 - _MARGIN) * default.sum(axis=0)
    loses = np.median(candidate / default, axis=1) > 1 + _MARGIN
    return bool(gains.sum() >= _ROUNDS_TO_WIN and not loses.any())


def paired_seconds(candidate: np.ndarray, default: np.ndarray) -> tuple[float, float]:
    """One time for each, whose ratio is the median of the rounds' ratios."""
    default_seconds = float(np.median(default.sum(axis=0)))
    return default_seconds * float(np.median(candidate.sum(axis=0) / default.sum(axis=0))), default_seconds
