"""One measurement of many candidates of some models' heaviest layers, and searches replayed over it."""

from __future__ import annotations

import json
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import timing
from relay_ops.schedules.tuning.cost_model import CostModel
from relay_ops.schedules.tuning.records import Device, Record
from relay_ops.schedules.tuning.search import SEARCHES
from relay_ops.schedules.tuning.space import Space
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.tuning.calls import Run
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.rates import rates_of
from relay_ops.tuning.roofline import limit_of
from relay_ops.tuning.session import cost_model
from relay_ops.tuning.tasks import Task, tasks_of
from relay_ops.tuning.trials import TRIAL_ROUNDS, paired_seconds
from relay_ops.workers import Failure

_TASKS_A_MODEL = 2
_LEAST_SPACE, _MOST_MEASURED = 36, 96
# The best of many quick timings is a lucky one. So a search sees a trial's rounds, and is scored by further ones.
_SCORED_ROUNDS = 7
_FINALISTS = 2
_BATCH = 2
_SEEDS = {"random": 200, "xgb": 3}


@dataclass
class Table:
    """Of one task. For each candidate that was measured: the cost that a trial finds, and that which scores it."""

    workload: Workload
    space: Space
    costs: dict[int, list[float]]

    def speed(self, tried: Sequence[int]) -> float:
        """Over the default's, of what a session would keep of these."""
        finalists = sorted((self.costs[n] for n in tried if self.costs[n][0] < 1), key=lambda cost: cost[0])
        return 1 / min([1, *(scored for _, scored in finalists[:_FINALISTS])])


def _heaviest(lab: Lab, run: Run) -> list[tuple[Task, Space]]:
    rates, tasks = rates_of(lab.machine), [task for task in tasks_of([run], lab.machine) if not task.workload.generic]
    tasks.sort(key=lambda task: -task.load(limit_of(task.kernel, task.cases[0], rates, 1, task.footprint).seconds))
    return [pair for pair in lab.tunable(tasks[: 4 * _TASKS_A_MODEL]) if pair[1].size > _LEAST_SPACE][:_TASKS_A_MODEL]


def _measure(lab: Lab, task: Task, table: Table, numbers: Sequence[int]) -> None:
    default, *built = lab.build([(task.kernel, table.space.config(n) if n else {}) for n in (0, *numbers)])
    for number, library in zip(numbers, built, strict=True):
        seconds: np.ndarray | Failure = Failure()
        if isinstance(default, Path) and isinstance(library, Path):
            [(_, seconds)] = lab.time([task.contest([default, library], TRIAL_ROUNDS + _SCORED_ROUNDS)])
        if isinstance(seconds, Failure) or library == default:
            table.costs[number] = [1.0 if library == default else math.inf] * 2
        else:
            parts = (paired_seconds(part[1], part[0]) for part in np.split(seconds, [TRIAL_ROUNDS], axis=2))
            table.costs[number] = [own / of_default for own, of_default in parts]


def _tables(lab: Lab, runs: Sequence[Run], file: Path, minutes: float) -> list[Table]:
    """They grow together and in a shuffled order, so that any that are cut short are fair samples of their spaces."""
    saved, end = json.loads(file.read_text()) if file.exists() else {}, time.monotonic() + 60 * minutes
    tasks, tables = zip(*((t, Table(t.workload, s, {})) for run in runs for t, s in _heaviest(lab, run)), strict=True)
    for table in tables:
        table.costs |= {int(number): costs for number, costs in saved.get(repr(table.workload), {}).items()}
    orders = [random.Random(0).sample(range(1, t.space.size), min(t.space.size - 1, _MOST_MEASURED)) for t in tables]
    for start in range(0, _MOST_MEASURED, step := 2 * lab.width):
        if time.monotonic() > end:
            break
        for task, table, order in zip(tasks, tables, orders, strict=True):
            _measure(lab, task, table, [number for number in order[start : start + step] if number not in table.costs])
        file.write_text(json.dumps(saved | {repr(table.workload): table.costs for table in tables}))
    return list(tables)


def replay(tables: Sequence[Table], device: Device, tuner: str, model: CostModel, seed: int, trials: int) -> np.ndarray:
    """The tasks' mean `speed` after each number of trials for each, from 1. They take turns, as in a session."""
    searches = [
        SEARCHES[tuner](t.space, seed + 997 * n, model, (t.workload, device), list(t.costs))
        for n, t in enumerate(tables)
    ]
    for _ in range(0, trials, _BATCH):
        for table, search in zip(tables, searches, strict=True):
            for number in search.propose(_BATCH):
                cost = search.costs[number] = table.costs[number][0]
                if tuner == "xgb":
                    knobs, changes = table.space.config(number), table.space.changes(number)
                    model.learn(Record(table.workload, device, False, knobs, cost, 1.0, None, 0, changes=changes))
    tried = [list(search.costs)[1:] for search in searches]
    speeds = [[table.speed(own[: n + 1]) for table, own in zip(tables, tried, strict=True)] for n in range(trials)]
    return np.exp(np.log(speeds).mean(axis=1))


def report(runs: Sequence[Run], work: Path, target: str, minutes: float) -> None:
    with Lab(target) as lab:
        device = lab.device
        tables = _tables(lab, runs, work / f"table-{device.target}-{device.threads}.json", minutes)
    measured = [len(table.costs) for table in tables]
    # Given most of a table, chance would do as well as anything.
    trials = max(int(np.median(measured)) // 6, 1) * 3
    contenders = {
        "Random": ("random", CostModel),
        "XGBoost": ("xgb", lambda: cost_model(device.target, [])),
        "XGBoost with no shipped trials": ("xgb", CostModel),
    }
    curves = {
        name: np.mean([replay(tables, device, tuner, model(), seed, trials) for seed in range(_SEEDS[tuner])], axis=0)
        for name, (tuner, model) in contenders.items()
    }
    best = timing.geometric_mean(table.speed(list(table.costs)) for table in tables)
    print(
        f"\nSearches replayed over {sum(measured)} candidates of {len(tables)} layers, of which the best are "
        f"{best:.3f} times as fast as the defaults. Speeds after so many trials for each layer:\n"
    )
    counts, goal = [trials * thirds // 3 for thirds in (1, 2, 3)], curves["Random"][-1]
    rows = [
        [name, *(f"{curve[n - 1]:.3f}" for n in counts), np.argmax(curve >= goal) + 1 if curve[-1] >= goal else "more"]
        for name, curve in curves.items()
    ]
    timing.print_table(["Search", *map(str, counts), f"Trials to match random's {trials}"], rows)
