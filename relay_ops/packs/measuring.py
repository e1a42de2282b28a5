"""A batch of tuning candidates on its host. They meet an ordinary session's trials and duel, and leave a tuning log."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from relay_ops.codegen.choices import gpu_device
from relay_ops.errors import BuildError
from relay_ops.packs.host import Job, Pack
from relay_ops.packs.native import hold_in_pack
from relay_ops.plan.kernel import Kernel, Slot
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.records import from_line
from relay_ops.schedules.tuning.space import Space
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.store import logs
from relay_ops.tuning.report import closing_table
from relay_ops.tuning.tasks import Task
from relay_ops.tuning.timing import Arguments, Contest
from relay_ops.tuning.trials import Trials
from relay_ops.workers import Failure, Worker


class _PackedBench:
    """What `Trials` asks of a lab, for one job."""

    def __init__(self, pack: Pack, job: Job, worker: Worker) -> None:
        self.device, self.space = gpu_device(pack.target, pack.card.name), Space(job["knobs"])
        self._worker, self._gpu = worker, (pack.card.number, pack.support_path)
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
            try:
                yield place, self._worker.call(contest.patience(default_seconds), hold_in_pack, contest, *self._gpu)
            except Failure as failure:
                yield place, failure


def _task(job: Job) -> Task:
    workload = Workload(**job["workload"] | {"shapes": tuple(map(tuple, job["workload"]["shapes"]))})
    cases = [
        Arguments(tuple(Slot(tuple(shape), dtype) for shape, dtype in tensors), tuple(scalars))
        for tensors, scalars in job["cases"]
    ]
    kernel: Any = SimpleNamespace(name=job["name"])
    return Task(workload, kernel, cases, job["calls"])


def measure_batch(pack: Pack) -> bool:
    """Check and time these tuning candidates, and append their records to a tuning log."""
    measured, results, went_well = logs.read_for_writing(pack.results).records, [], True
    logs.append(pack.results, [])
    with contextlib.closing(Worker(on_gpu=True)) as worker:
        for place, job in enumerate(pack.in_time(pack.jobs), 1):
            bench, task = _PackedBench(pack, job, worker), _task(job)
            print(f"[{place}/{len(pack.jobs)}] {task.workload}: {len(job['candidates'])} candidates", flush=True)
            # Earlier batches may have met another model of card. Their leaders are timed again on this one.
            earlier = [dataclasses.replace(from_line(line), device=bench.device) for line in job["earlier"]]
            [default] = bench.build([(task.kernel, {})])
            try:
                trials = Trials(
                    bench, task, bench.space, default, earlier + measured, lambda r: logs.append(pack.results, [r])
                )
            except BuildError as error:
                print(f"error: {error}", file=sys.stderr)
                went_well = False
                continue
            if waiting := [number for number in job["candidates"] if number not in trials.done]:
                trials.measure(waiting)
            results.append(trials.settle(job["incumbent"]))
    if results:
        print(closing_table(results))
    return went_well
