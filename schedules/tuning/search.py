"""Choosing which candidates to measure next."""

import itertools
import math
import random
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from relay_ops.schedules.tuning.records import Record
from relay_ops.schedules.tuning.space import Space
from relay_ops.schedules.tuning.workload import Workload

_MAX_RANKED = 4096
_MAX_RELATED = 6
# With nothing to learn from, this many trials go to covering the knobs' values.
_OPENING = 4
_EXPLORE_EVERY = 8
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
    """Ranks candidates. `groups` hold their costs so far: the first at this task, and each other at a related one."""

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


class Search:
    """Exhaustive search, in order. `costs` holds each measured candidate's time as a share of the default's."""

    def __init__(
        self,
        space: Space,
        seed: int,
        related: Sequence[Mapping[int, float]] = (),
        candidates: Sequence[int] | None = None,
    ) -> None:
        """`related` are the costs at similar tasks, the nearest first. `candidates` narrows the space."""
        self.costs: dict[int, float] = {0: 1.0}
        self._space, self._related, self._random = space, related, random.Random(seed)
        self._candidates = range(space.size) if candidates is None else candidates

    def propose(self, count: int) -> list[int]:
        """Up to `count` candidates that have no cost yet. None are left when it gives none."""
        return self._unmeasured(self._candidates, count)

    def _unmeasured(self, numbers: Iterable[int], count: int) -> list[int]:
        return list(itertools.islice((number for number in numbers if number not in self.costs), count))

    def _sample(self, count: int) -> list[int]:
        drawn = min(count + len(self.costs), len(self._candidates))
        return self._unmeasured(self._random.sample(self._candidates, drawn), count)


class RandomSearch(Search):
    def propose(self, count: int) -> list[int]:
        return self._sample(count)


class ModelSearch(Search):
    """Takes what XGBoost ranks first and, now and then, the candidate least like any so far."""

    def propose(self, count: int) -> list[int]:
        pool = self._sample(_MAX_RANKED)
        if len(pool) == _MAX_RANKED:
            leaders = [n for costs in (self.costs, *self._related) for n in sorted(costs, key=costs.__getitem__)[:4]]
            near = (n for leader in leaders for n in (leader, *self._space.neighbours(leader)))
            pool = list(dict.fromkeys([*pool, *(n for n in near if n not in self.costs and n in self._candidates)]))
        if len(pool) <= count:
            return pool
        informed = len(self.costs) > _OPENING or any(len(costs) > 1 for costs in self._related)
        model = CostModel(self._space, [self.costs, *self._related], pool) if informed else None
        places: list[int] = []
        for trial in range(len(self.costs), len(self.costs) + count):
            if model and trial % _EXPLORE_EVERY:
                scores = model.scores(self._random.getrandbits(31))
            else:
                scores = self._novelty(pool, [*self.costs, *(pool[place] for place in places)])
            scores[places] = -np.inf
            places.append(int(scores.argmax()))  # The pool is shuffled, which breaks ties at random.
        return [pool[place] for place in places]

    def _novelty(self, pool: Sequence[int], tried: Sequence[int]) -> np.ndarray:
        """Higher for candidates whose values have been tried less."""
        uses = (self._space.features(tried) == 1).sum(axis=0)
        return -((self._space.features(pool) == 1) @ np.log1p(uses))


SEARCHES: dict[str, type[Search]] = {"xgb": ModelSearch, "random": RandomSearch, "exhaustive": Search}


def related_costs(records: Iterable[Record], workload: Workload, space: Space) -> list[dict[int, float]]:
    """What `records` of the same template say about the candidates of `space`, at the nearest workloads."""
    groups: dict[tuple, dict[int, float]] = {}
    for record in records:
        alike = (record.workload.template, record.workload.version) == (workload.template, workload.version)
        if alike and (number := space.number(record.knobs)):
            groups.setdefault((record.workload, record.device), {0: 1.0})[number] = record.cost

    def remoteness(key: tuple) -> tuple[bool, bool, float]:
        return key[0].form != workload.form, key[0].family != workload.family, workload.distance(key[0])

    return [groups[key] for key in sorted(groups, key=remoteness)[:_MAX_RELATED]]
