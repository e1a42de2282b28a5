"""A batch of tuning candidates on its host. They meet an ordinary session's trials and duel, and leave a tuning log."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import numpy as np

from relay_ops.codegen.choices import gpu_device
from relay_ops.errors import BuildError
from relay_ops.packs.host import Job, Pack
from relay_ops.packs.native import hold_in_pack
from relay_ops.plan.kernel import Kernel, Slot
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.records import Record, from_line
from relay_ops.schedules.tuning.space import Space
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.store import logs
from relay_ops.tuning.report import TaskResult, closing_table
from relay_ops.tuning.tasks import Task
from relay_ops.tuning.timing import Arguments, Contest
from relay_ops.tuning.trials import Trials
from relay_ops.workers import Failure, Pool


class _PackedBench:
    """What `Trials` asks of a lab, for one job."""

    def __init__(self, pack: Pack, job: Job, timer: Pool) -> None:
        self.device, self.space = gpu_device(pack.target, pack.card.name), Space(job["knobs"])
        self._timer, self._gpu = timer, (pack.card.number, pack.support_path)
        self._built: dict[int | None, Path | Failure] = {
            int(number): pack.folder / entry["file"] if "file" in entry else Failure(entry["error"])
            for number, entry in job["built"].items()
        }

    def build(self, candidates: Sequence[tuple[Kernel, Config]]) -> list[Path | Failure]:
        return [self._built.get(self.space.number(config), Failure("it is not packed")) for _, config in candidates]

    def time(
        self, contests: Sequence[Contest], default_seconds: float | None = None
    ) -> Iterator[tuple[int, np.ndarray | Failure]]:
        for place, contest in enumerate(contests):
            yield place, self._timer.call(contest.patience(default_seconds), hold_in_pack, contest, *self._gpu)


def task_to_json(task: Task) -> Job:
    """Of its kernel, the host needs only the name."""
    cases = []
    for case in task.cases:
        tensors = [(list(map(int, slot.shape)), slot.dtype) for slot in case.tensors]
        cases.append((tensors, case.scalars))
    return {"name": task.kernel.name, "workload": asdict(task.workload), "cases": cases, "calls": task.calls}


def _task_from_json(job: Job) -> Task:
    workload = Workload(**job["workload"] | {"shapes": tuple(map(tuple, job["workload"]["shapes"]))})
    cases = []
    for tensors, scalars in job["cases"]:
        slots = tuple(Slot(tuple(shape), dtype) for shape, dtype in tensors)
        cases.append(Arguments(slots, tuple(scalars)))
    return Task(workload, cast(Kernel, SimpleNamespace(name=job["name"], constants=())), cases, job["calls"])


def _measure(pack: Pack, job: Job, timer: Pool, measured: Sequence[Record]) -> TaskResult:
    bench, task = _PackedBench(pack, job, timer), _task_from_json(job)
    print(f"{task.workload}: {len(job['candidates'])} candidates", flush=True)
    # Earlier batches may have met another model of card. Their leaders are timed again on this one.
    earlier = [replace(from_line(line), device=bench.device) for line in job["earlier"]]
    [default] = bench.build([(task.kernel, {})])
    trials = Trials(bench, task, bench.space, default, [*earlier, *measured], lambda r: logs.append(pack.results, [r]))
    if waiting := [number for number in job["candidates"] if number not in trials.done]:
        trials.measure(waiting)
    return trials.settle(job["incumbent"])


def measure_batch(pack: Pack) -> bool:
    """Check and time these tuning candidates, and append their records to a tuning log."""
    measured = logs.read_for_writing(pack.results).records
    logs.append(pack.results, [])
    results, went_well = [], True
    with contextlib.closing(Pool(1, on_gpu=True)) as timer:
        for place, job in enumerate(pack.in_time(pack.jobs), 1):
            print(f"[{place}/{len(pack.jobs)}]", end=" ")
            try:
                results.append(_measure(pack, job, timer, measured))
            except BuildError as error:
                print(f"error: {error}", file=sys.stderr)
                went_well = False
    if results:
        print(closing_table(results))
    return went_well
