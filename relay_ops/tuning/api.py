"""`relay.tune`."""

import math
import numbers
import time
from collections.abc import Mapping, Sequence
from typing import Any

from relay_ops.errors import InputError
from relay_ops.ir.module import IRModule
from relay_ops.schedules.tuning.search import SEARCHES
from relay_ops.store import logs
from relay_ops.store.logs import LogPath
from relay_ops.transform.bind import bound_module
from relay_ops.tuning.lab import Lab, machine_to_tune
from relay_ops.tuning.remote import Tracker
from relay_ops.tuning.report import TaskResult, closing_table
from relay_ops.tuning.session import Session, Settings
from relay_ops.tuning.tasks import extract_tasks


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
    """Search the schedules of the module's kernels, print a table of the gains and return a result for each.

    Pass the log to `relay.compile(module, tune_logs=[log])`. The same call again resumes where it stopped.

    Args:
        inputs: One example of the inputs by name, or several. With several, the generic module is tuned too.
        log: The file that each trial is appended to.
        target: As for `relay.compile`. One for CUDA is timed on this machine's first GPU, or on the tracker's.
        trials: For all tasks together, counting those in the log. With no budget, it is 64 times the tasks.
        minutes: For all tasks together, from now.
        tuner: `"xgb"`, `"random"` or `"exhaustive"`.
        early_stopping: End a task after this many trials with no gain.
        tracker: HOST:PORT of TVM's RPC tracker, to measure on its devices that have `key`.
    """
    started = time.monotonic()
    module = bound_module("relay.tune", module, params)
    check_settings(trials, minutes, tuner, early_stopping, seed)
    if key is not None and tracker is None:
        raise InputError(f"the key {key!r} names devices of a tracker, but no tracker is given")
    remote = None if tracker is None else Tracker.parse(tracker, key)
    machine = machine_to_tune(target, remote)
    examples: Any = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not examples:
        raise InputError("the list of examples is empty; give at least one mapping of the inputs")
    tasks = extract_tasks(module, examples, machine)
    records = logs.read_for_writing(log).records
    logs.append(log, [])
    results = []
    if tasks:
        deadline = None if minutes is None else started + 60 * minutes
        settings = Settings(trials, deadline, tuner, early_stopping, int(seed))
        with Lab(target, remote) as lab:
            results = Session(lab, log, records).run(tasks, settings)
    print(closing_table(results))
    return results
