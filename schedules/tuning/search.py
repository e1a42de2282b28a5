"""Choosing which candidates of one task to measure next."""

import itertools
import random
from collections.abc import Iterable, Sequence

import numpy as np

from relay_ops.schedules.tuning.cost_model import CostModel, log_cost
from relay_ops.schedules.tuning.features import Features, Row
from relay_ops.schedules.tuning.records import Device
from relay_ops.schedules.tuning.space import Space
from relay_ops.schedules.tuning.workload import Workload

_SAMPLED = 192
# So many of the best, as measured and as estimated, add their neighbours to the sample.
_LEADERS = 3
_BORROWED = 2
_MOST_METHODS = 3
# In the logarithm of a cost: how far the cost model may be wrong about a task, and how far a trial may be.
_DOUBT, _NOISE = 0.12, 0.03
# A candidate is ranked as if it were this many deviations better than it is estimated to be.
_HOPE = 1.5


class Search:
    """Exhaustive search, in order. `costs` holds each measured candidate's time as a share of the default's."""

    def __init__(
        self,
        space: Space,
        seed: int,
        model: CostModel,
        task: tuple[Workload, Device],
        candidates: Sequence[int] | None = None,
    ) -> None:
        """The caller keeps `costs` and `model` up to date. `candidates` narrows the space."""
        self.costs: dict[int, float] = {0: 1.0}
        self._space, self._model, self._workload, self._random = space, model, task[0], random.Random(seed)
        self._features, self._rows = Features(*task), dict[int, Row]()
        self._candidates = range(space.size) if candidates is None else candidates

    def propose(self, count: int) -> list[int]:
        """Up to `count` candidates that have no cost yet. None are left when it gives none."""
        return self._unmeasured(self._candidates, count)

    def _unmeasured(self, numbers: Iterable[int], count: int | None = None) -> list[int]:
        found = (number for number in numbers if number not in self.costs and number in self._candidates)
        return list(itertools.islice(found, count))

    def _sample(self, count: int) -> list[int]:
        drawn = min(count + len(self.costs), len(self._candidates))
        return self._unmeasured(self._random.sample(self._candidates, drawn), count)


class RandomSearch(Search):
    def propose(self, count: int) -> list[int]:
        return self._sample(count)


class ModelSearch(Search):
    """Takes what has won at similar tasks, and then what XGBoost estimates to be the fastest.

    A Gaussian process over the knobs corrects the estimates by this task's own trials. It also says how much is still
    in doubt, which draws trials to untried values, and keeps those of one batch apart.
    """

    def propose(self, count: int) -> list[int]:
        winners = map(self._space.nearest, self._model.winners_near(self._workload)[:_BORROWED])
        chosen = self._unmeasured(winners, 1)
        pool = self._pool(chosen)
        if len(pool) <= count:
            return pool
        effects = self._effects([*self.costs, *pool])
        agree = effects[:, None] == effects
        mean, covariance = self._posterior(pool, agree.mean(axis=2))
        # Those that should make the same code as a trial come last.
        to_trials, to_pool = np.hsplit(agree[len(self.costs) :].all(axis=2), [len(self.costs)])
        is_repeat = to_trials.any(axis=1)
        places: list[int] = []
        for turn in range(count):
            hopes = mean - _HOPE * np.sqrt(np.maximum(covariance.diagonal(), 0)) + is_repeat
            hopes[places] = np.inf
            # The pool is shuffled, which breaks ties at random.
            places.append(place := turn if turn < len(chosen) else int(hopes.argmin()))
            covariance -= np.outer(covariance[place], covariance[place]) / (covariance[place, place] + _NOISE**2)
            is_repeat |= to_pool[place]
        return [pool[place] for place in places]

    def _effects(self, numbers: Sequence[int]) -> np.ndarray:
        """As `Space.places`, with one place for the values that have been seen to make the same code.

        Such trials share a measurement, and so a cost. A first knob of few values is a method, and what the others do
        may depend on it.
        """
        places, first_with_cost = self._space.places(numbers), dict[float, int]()
        methods = places[:, :1] * (places[:, 0].max() < _MOST_METHODS)
        for row, cost in enumerate(self.costs.values()):
            twin = first_with_cost.setdefault(cost, row)
            if twin != row and cost < np.inf and methods[row] == methods[twin]:
                is_merged = (places == places[row]) & (methods == methods[row])
                places = np.where(is_merged, places[twin], places)
        return places

    def _pool(self, chosen: Sequence[int]) -> list[int]:
        """The candidates to rank, from those already `chosen`."""
        pool = self._sample(_SAMPLED)
        if len(pool) == _SAMPLED:
            estimated = (pool[place] for place in np.argsort(self._estimates(pool))[:_LEADERS])
            leaders = [*sorted(self.costs, key=self.costs.__getitem__)[:_LEADERS], *estimated, *chosen]
            pool += self._unmeasured(number for leader in leaders for number in self._space.neighbours(leader))
        return list(dict.fromkeys([*chosen, *pool]))

    def _estimates(self, numbers: Sequence[int]) -> np.ndarray:
        for number in set(numbers) - self._rows.keys():
            self._rows[number] = self._features.row(self._space.config(number), self._space.changes(number))
        return self._model.estimate([self._rows[number] for number in numbers])

    def _posterior(self, pool: Sequence[int], alike: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of the pool's `log_cost`. `alike` is the share of the knobs in which two agree."""
        known, estimates = len(self.costs), self._estimates([*self.costs, *pool])
        # Half of an error is a sum over the knobs, and half lies in how they combine.
        prior = _DOUBT**2 * (alike + alike**4) / 2
        errors = np.array(list(map(log_cost, self.costs.values()))) - estimates[:known]
        gains = np.linalg.solve(prior[:known, :known] + _NOISE**2 * np.eye(known), prior[:known, known:]).T
        return estimates[known:] + gains @ errors, prior[known:, known:] - gains @ prior[:known, known:]


SEARCHES: dict[str, type[Search]] = {"xgb": ModelSearch, "random": RandomSearch, "exhaustive": Search}
