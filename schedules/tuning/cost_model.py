"""Ranking candidates by the measurements so far."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from relay_ops.schedules.tuning.space import Space

_TREES = 30
_PARAMETERS = {
    "objective": "rank:pairwise",
    "lambdarank_pair_method": "mean",
    "lambdarank_num_pair_per_sample": 8,
    "eta": 0.3,
    "max_depth": 4,
    # There are only tens of measurements, so a leaf may rest on one.
    "min_child_weight": 0,
    "lambda": 0.1,
    "colsample_bylevel": 0.6,
    "tree_method": "exact",
    "nthread": 1,
    "verbosity": 0,
}
# A failed trial ranks with candidates this many times slower than the default.
_WORST_COST = 100


class CostModel:
    """`groups` hold the cost of candidates: the first at this task, and each other at a related one."""

    def __init__(self, space: Space, groups: Sequence[Mapping[int, float]], candidates: Sequence[int]) -> None:
        import xgboost

        def rows(numbers: Sequence[int], group: int) -> np.ndarray:
            # The group's number lets trees set this task apart once its own measurements disagree with the rest.
            return np.hstack([space.features(numbers), np.full((len(numbers), 1), group)])

        used = [(number, group) for number, group in enumerate(groups) if len(group) > 1]
        merits = [math.log(_WORST_COST / min(cost, _WORST_COST)) for _, group in used for cost in group.values()]
        self._measured = xgboost.DMatrix(
            np.vstack([rows(list(group), number) for number, group in used]),
            merits,
            group=[len(group) for _, group in used],
            weight=[1 if number == 0 else 1 / (len(groups) - 1) for number, _ in used],
            nthread=1,
        )
        self._candidates = xgboost.DMatrix(rows(candidates, 0), nthread=1)

    def scores(self, seed: int) -> np.ndarray:
        """Higher for candidates that look faster. Seeds disagree where the measurements leave room."""
        import xgboost

        return xgboost.train({**_PARAMETERS, "seed": seed}, self._measured, _TREES).predict(self._candidates)
