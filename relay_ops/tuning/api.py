"""`relay.tune`."""

import math
import numbers
import time
from collections.abc import Mapping, Sequence
from typing import Any

from relay_ops.codegen.choices import Choices
from relay_ops.compiler.program import prepare
from relay_ops.errors import InputError
from relay_ops.ir.module import IRModule
from relay_ops.schedules.tuning.records import Record, verdicts
from relay_ops.schedules.tuning.search import SEARCHES
from relay_ops.store import logs
from relay_ops.store.cache import Cache
from relay_ops.store.logs import LogPath
from relay_ops.transform.bind import with_params
from relay_ops.tuning.acceptance import Judge
from relay_ops.tuning.bands import BandSearch, band_searches, search_all
from relay_ops.tuning.lab import Lab, machine_to_tune
from relay_ops.tuning.nearby import a_third_larger
from relay_ops.tuning.remote import Tracker
from relay_ops.tuning.report import TaskResult, closing_table, kernels_line
from relay_ops.tuning.session import Session, Settings
from relay_ops.tuning.tasks import runs_of, tasks_of

# Of a budget of minutes. The rest is left for timing the winners, and then the whole model.
_SEARCH_SHARE = 0.85
# Of either budget, the most that goes to trials of the whole model.
_BANDS_SHARE = 0.15


def check_settings(trials: object, minutes: object, tuner: object, early_stopping: object, seed: object) -> None:
    for name, count in (("trials", trials), ("early_stopping", early_stopping)):
        if count is not None and not (isinstance(count, numbers.Integral) and int(count) > 0):
            raise InputError(f"{name} is {count!r}; it must be a whole number from 1")
    if minutes is not None and not (isinstance(minutes, numbers.Real) and 0 < float(minutes) < math.inf):
        raise InputError(f"minutes is {minutes!r}; it must be a positive number")
    if not isinstance(seed, numbers.Integral):
        raise InputError(f"seed is {seed!r}; it must be a whole number")
    if not isinstance(tuner, str) or tuner not in SEARCHES:
        raise InputError(f"tuner is {tuner!r}; it must be one of {', '.join(SEARCHES)}")


def tune(
    module: IRModule,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    log: LogPath,
    target: str = "cpu",
    params: Mapping[str, Any] | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    tuner: str = "xgb",
    early_stopping: int | None = None,
    seed: int = 0,
    tracker: str | None = None,
    key: str | None = None,
) -> list[TaskResult]:
    """Search the schedules of the module's kernels, print the gains and return a result for each.

    On this machine, what it finds is kept only if the whole model is then faster.
    Pass the log to `relay.compile(module, tune_logs=[log])`. The same call again resumes where it stopped.

    Args:
        inputs: One example of the inputs by name, or several. The generic module is tuned too.
        log: The file that each trial is appended to.
        target: As for `relay.compile`. One for CUDA is timed on this machine's first GPU, or on the tracker's.
        trials: For all tasks together, counting those in the log. With no budget, it is 64 times the tasks.
        minutes: For all tasks together, from now.
        tuner: `"xgb"`, `"random"` or `"exhaustive"`.
        early_stopping: End a task after this many trials with no gain.
        tracker: HOST:PORT of TVM's RPC tracker, to measure on its devices that have `key`.
    """
    started = time.monotonic()
    module = with_params("relay.tune", module, params)
    check_settings(trials, minutes, tuner, early_stopping, seed)
    if key is not None and tracker is None:
        raise InputError(f"the key {key!r} names devices of a tracker, but no tracker is given")
    remote = None if tracker is None else Tracker.parse(tracker, key)
    machine = machine_to_tune(target, remote)
    examples: Any = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not examples:
        raise InputError("the list of examples is empty; give at least one mapping of the inputs")
    runs = runs_of(prepare(module, machine, Cache()).module, examples)
    near = a_third_larger(min(runs, key=lambda run: sum(math.prod(each.shape) for each in run.examples)))
    tasks = tasks_of(runs, machine, near)
    records = logs.read_for_writing(log).records
    logs.append(log, [])
    results, judge = [], None
    if tasks:
        deadline = None if minutes is None else started + 60 * minutes * _SEARCH_SHARE
        searches, proposed = list[BandSearch](), list[Record]()
        with Lab(target, remote) as lab:
            session = Session(lab, log, records)
            if not remote:
                standing = Choices(machine).amended(verdicts(r for r in records if r.device.target == machine.name))
                judge = Judge(module, examples, near.inputs if near else None, standing)
            if lab.is_this_cpu:
                searches = band_searches(module, runs, standing, records)
                until = started + 60 * (minutes or math.inf) * _BANDS_SHARE
                proposed = search_all(
                    searches, math.floor(trials * _BANDS_SHARE) if trials else math.inf, until, session.keep
                )
            left = trials and max(trials - sum(search.trial_count for search in searches), 1)
            settings = Settings(left, deadline, tuner, early_stopping, int(seed))
            results = session.run(tasks, settings, (lambda found: judge.accepted(found + proposed)) if judge else list)
        for search in (search for search in searches if search.trial_count):
            search.recall(session.records)
            results.append(search.result())
    print(closing_table(results))
    if results:
        print(judge.line if judge else kernels_line(results))
    return results
