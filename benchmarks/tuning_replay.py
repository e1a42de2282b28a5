"""One exhaustive measurement of a space at several shapes, and searches replayed over it."""

from __future__ import annotations

import json
import math
import random
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.make_records import resize_tasks
from relay_ops.schedules.tuning.search import ModelSearch, Search
from relay_ops.schedules.tuning.space import Space
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.tasks import Task
from relay_ops.workers import Failure

# One generic kernel serves them all, so one build of each candidate gives six tasks.
_KIND = Case("", "float32", "NCHW", (), "linear")
_SIZES = [
    (16, (128, 128), (256, 256)),
    (32, (100, 100), (176, 176)),
    (8, (65, 65), (513, 513)),
    (256, (14, 14), (28, 28)),
    (3, (360, 640), (540, 960)),
    (3, (720, 1280), (270, 480)),
]
_CLOSE = 1.05
_SEEDS = range(5)
_BATCH = 4
_ROUNDS, _CAREFUL_ROUNDS = 3, 15
# The fastest of hundreds of quick timings is a lucky one, so this many leaders of each task are timed again.
_LEADERS = 4
# What an earlier log holds for the warm start: this many random trials at each of the other five shapes.
_EARLIER_TRIALS = 16


class Table:
    """The cost of each candidate at each shape. It is saved as it grows, and stale once the template changes."""

    def __init__(self, lab: Lab, task: Task, work: Path) -> None:
        self._lab, self._task = lab, task
        [self.space] = lab.spaces([task.kernel])
        self._file = work / f"table-{lab.machine.name}-{lab.device.threads}-{task.workload.version}.json"
        saved = json.loads(self._file.read_text()) if self._file.exists() else {"codes": {}, "costs": {}, "careful": []}
        self.codes = {int(number): code for number, code in saved["codes"].items()}
        self._costs, self._careful = saved["costs"], saved["careful"]
        [self._default] = lab.build([(task.kernel, {})])
        self.codes[0], self._costs[self._default.name] = self._default.name, [1.0] * len(task.cases)

    def costs(self, case: int) -> dict[int, float]:
        return {number: self._costs[code][case] if code else math.inf for number, code in sorted(self.codes.items())}

    def _measure(self, numbers: Sequence[int], *, careful: bool) -> None:
        built = self._lab.build([(self._task.kernel, self.space.config(number)) for number in numbers])
        new = list({b for b in built if not isinstance(b, Failure) and (careful or b.name not in self._costs)})
        rounds = _CAREFUL_ROUNDS if careful else _ROUNDS
        for place, seconds in self._lab.time([self._task.contest([self._default, b], rounds) for b in new]):
            failed = [math.inf] * len(self._task.cases)
            costs = failed if isinstance(seconds, Failure) else np.median(seconds[1] / seconds[0], axis=1).tolist()
            self._costs[new[place].name] = costs
        self.codes |= {n: "" if isinstance(b, Failure) else b.name for n, b in zip(numbers, built, strict=True)}
        self._careful += [library.name for library in new] if careful else []
        draft = self._file.with_suffix(".partial")
        draft.write_text(json.dumps({"codes": self.codes, "costs": self._costs, "careful": self._careful}))
        draft.replace(self._file)

    def fill(self, minutes: float) -> None:
        """In a shuffled order, so that a table cut short is a fair sample of the space."""
        started, order = time.monotonic(), random.Random(0).sample(range(self.space.size), self.space.size)
        missing = [number for number in order if number not in self.codes]
        while missing and time.monotonic() < started + 0.8 * 60 * minutes:
            self._measure(missing[:8], careful=False)
            del missing[:8]
        while time.monotonic() < started + 60 * minutes and (leaders := self._unsure_leaders()):
            self._measure(leaders[:4], careful=True)

    def _unsure_leaders(self) -> list[int]:
        numbers = {code: number for number, code in self.codes.items() if code and code != self._default.name}
        ranked = [sorted(numbers, key=lambda code: self._costs[code][case]) for case in range(len(self._task.cases))]
        leaders = dict.fromkeys(code for row in list(zip(*ranked, strict=True))[:_LEADERS] for code in row)
        return [numbers[code] for code in leaders if code not in self._careful]


def _close_to_best(costs: Mapping[int, float]) -> set[int]:
    """The default is no trial, so that a task where it is already close still tests the search."""
    trials = {number: cost for number, cost in costs.items() if number}
    goal = _CLOSE * min(trials.values())
    return {number for number, cost in trials.items() if cost <= goal}


def trials_needed(search: Search, costs: Mapping[int, float]) -> int:
    close = _close_to_best(costs)
    while True:
        for number in search.propose(_BATCH):
            search.costs[number] = costs[number]
            if number in close:
                return len(search.costs) - 1


def _row(space: Space, tables: Sequence[Mapping[int, float]], case: int) -> list[float]:
    costs, numbers = tables[case], list(tables[case])
    close = len(_close_to_best(costs))

    def earlier(seed: int) -> list[dict[int, float]]:
        generator, count = random.Random(seed), min(_EARLIER_TRIALS, len(numbers))
        return [{n: t[n] for n in [0, *generator.sample(numbers, count)]} for t in tables if t is not costs]

    cold = [trials_needed(ModelSearch(space, seed, [], numbers), costs) for seed in _SEEDS]
    warm = [trials_needed(ModelSearch(space, seed, earlier(seed), numbers), costs) for seed in _SEEDS]
    # The exact mean over all seeds, which five of them would only estimate.
    by_chance = len(numbers) / (close + 1)
    return [1 / min(costs.values()), close, by_chance, statistics.fmean(cold), statistics.fmean(warm)]


def report(work: Path, target: str, minutes: float) -> None:
    task = resize_tasks(_KIND, _SIZES)[-1]
    with Lab(target) as lab:
        table = Table(lab, task, work)
        table.fill(minutes)
    tables = [table.costs(case) for case in range(len(task.cases))]
    names = [" to ".join("x".join(map(str, slot.shape)) for slot in case.tensors) for case in task.cases]
    rows = [_row(table.space, tables, case) for case in range(len(tables))]
    chance, cold, warm = (sum(row[column] for row in rows) for column in (2, 3, 4))
    print(
        f"\nTrials to come within 5% of the best, as means over {len(_SEEDS)} seeds. {len(table.codes)} of "
        f"{table.space.size} candidates were measured, and they make {len(set(table.codes.values()))} kernels.\n"
    )
    timing.print_table(
        ["Task", "Default / best", "Within 5%", "Random", "XGBoost", "XGBoost, earlier log"],
        [*([name, *row] for name, row in zip(names, rows, strict=True)), ["Total", None, None, chance, cold, warm]],
    )
