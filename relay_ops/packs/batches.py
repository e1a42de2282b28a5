"""Tuning for a GPU whose host has no compiler: taking back a batch's records, and packing the next batch."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from relay_ops.errors import BuildError, InputError
from relay_ops.export.publish import destination
from relay_ops.packs.host import RESULTS
from relay_ops.packs.measuring import measure_batch
from relay_ops.packs.writing import Writer
from relay_ops.progress import progress
from relay_ops.runtime.manifest import read_manifest
from relay_ops.schedules.tuning.records import Record, to_line, verdicts
from relay_ops.schedules.tuning.search import SEARCHES, related_costs
from relay_ops.schedules.tuning.space import Space
from relay_ops.store import logs
from relay_ops.store.logs import LogPath
from relay_ops.tuning.lab import Workshop
from relay_ops.tuning.report import TaskResult, closing_table
from relay_ops.tuning.session import TRIALS_PER_TASK, Settings, incumbent, known_records
from relay_ops.tuning.tasks import Task
from relay_ops.tuning.trials import finalists_of, is_settled, result_of, since_improvement, trials_among
from relay_ops.workers import Failure

# Enough that a trip to the host is worth it, and few enough that the model learns between trips.
_BATCH_PER_TASK, _MAX_BATCH = 16, 256


class Batch(NamedTuple):
    taken: int  # records that came back
    results: list[TaskResult]  # so far
    candidates: int
    tasks: int  # none, once the search has ended
    size: int  # in bytes

    def describe(self, folder: Path, log: LogPath) -> str:
        lines = [f"{self.taken} records came back into {log}."] * bool(self.taken)
        lines += [closing_table(self.results)] * bool(self.results or not self.tasks)
        if not self.tasks:
            return "\n".join([*lines, "The search has ended, so no batch is packed."])
        packed = f"{folder}: {self.candidates} candidates of {self.tasks} tasks, {self.size / 1e6:.1f} MB."
        steps = f"On the GPU's host, run: python {folder / 'run.py'}\nThen copy {RESULTS} into {folder}"
        return "\n".join([*lines, packed, f"{steps}, and repeat this command."])


class _Search:
    """Where a task stands. Trials on any card of the target count, as a cost is a ratio to the default."""

    def __init__(self, task: Task, space: Space, records: Sequence[Record]) -> None:
        self.task, self.space, self.quota = task, space, 0
        self.own = [record for record in records if record.workload == task.workload]
        self.done = trials_among(self.own, space)
        self.verdict = max(verdicts(self.own), key=lambda record: record.time, default=None)
        self.seconds = next((r.default_seconds for r in reversed(self.own) if r.default_seconds), 0.0)

    def left(self, settings: Settings) -> float:
        patience = (settings.early_stopping or math.inf) - since_improvement(self.done)
        return min(self.space.size - 1 - len(self.done), patience) - self.quota

    def propose(self, known: Sequence[Record], settings: Settings) -> list[int]:
        others = [record for record in known if record.workload != self.task.workload or record.best]
        search = SEARCHES[settings.tuner](
            self.space, settings.seed, related_costs(others, self.task.workload, self.space)
        )
        search.costs.update((number, record.cost) for number, record in self.done.items())
        return search.propose(self.quota) if self.quota else []


def next_batch(
    tasks: Sequence[Task], target: str, log: LogPath, folder: Path, settings: Settings, size: int | None = None
) -> Batch:
    """Move the records in `folder` to the log, and replace it with at most `size` candidates that the log lacks."""
    writer, folder = Writer(folder, target, measure_batch), folder.expanduser()
    if Path(log).expanduser().resolve().is_relative_to(folder.resolve()):
        raise InputError(f"the log {log} is in {folder}, which each batch replaces; keep it elsewhere")
    records = logs.read_for_writing(log).records
    taken = _take_back(folder, log, records)
    destination(folder)
    records = [record for record in records + taken if record.device.target == writer.machine.name]
    with Workshop(writer.machine) as workshop:
        spaces = workshop.spaces([task.kernel for task in tasks])
        searches = [_Search(t, space, records) for t, space in zip(tasks, spaces, strict=True) if space.size > 1]
        results = [result_of(s.task, s.space, s.done, s.verdict, s.seconds) for s in searches if s.seconds]
        known = known_records(writer.machine.name, records)
        for search in progress(_share_out(searches, settings, size), desc="Packing", unit="task", leave=False):
            if not _add_job(writer, workshop, search, search.propose(known, settings), known):
                break
    packed = sum(len(job["candidates"]) for job in writer.jobs)
    return Batch(len(taken), results, packed, len(writer.jobs), writer.publish() if writer.jobs else 0)


def _take_back(folder: Path, log: LogPath, records: Sequence[Record]) -> list[Record]:
    returned, seen = folder / RESULTS, set(map(to_line, records))
    if not os.path.isfile(returned) or read_manifest(folder).get("pack", {}).get("program") != measure_batch.__name__:
        logs.append(log, [])
        return []
    found = logs.read_for_writing(returned)
    if found.later:
        raise InputError(f"{returned} holds records of a later release of relay-ops; upgrade, or move it away")
    new = [record for record in found.records if to_line(record) not in seen]
    logs.append(log, new)
    returned.unlink()
    return new


def _share_out(searches: Sequence[_Search], settings: Settings, size: int | None) -> list[_Search]:
    """Set the quotas, so that each task's trials follow its share of the time. Gives those with work, slowest first."""
    # A task that has never been timed may be the slowest.
    longest = max((search.seconds for search in searches), default=0) or 1
    loads = {search: search.task.load(search.seconds or longest) for search in searches}
    budget = (settings.trials or TRIALS_PER_TASK * len(searches)) - sum(len(search.done) for search in searches)
    for _ in range(min(budget, size or min(_BATCH_PER_TASK * len(searches), _MAX_BATCH))):
        if not (wanting := [search for search in searches if search.left(settings) > 0]):
            break
        min(wanting, key=lambda s: (len(s.done) + s.quota + 1) / loads[s]).quota += 1
    busy = [s for s in searches if s.quota or (s.done and not is_settled(s.done, s.verdict))]
    return sorted(busy, key=lambda search: -loads[search])


def _add_job(
    writer: Writer, workshop: Workshop, search: _Search, candidates: Sequence[int], known: Sequence[Record]
) -> bool:
    """As many of the candidates as fit, beside those that the final needs. False once the pack is full."""
    task, space = search.task, search.space
    rival = incumbent(known, task.workload, space)
    finalists = finalists_of(space, search.done, search.verdict, rival)
    numbers = list(dict.fromkeys([*finalists, *candidates]))
    libraries = workshop.build([(task.kernel, space.config(number) if number else {}) for number in numbers])
    if isinstance(libraries[0], Failure):
        raise BuildError(f"{task.kernel.name} fails with its default knobs: {libraries[0]}")

    def size_of(count: int) -> int:
        return sum(library.stat().st_size for library in set(libraries[:count]) if isinstance(library, Path))

    count = max(count for count in range(len(numbers) + 1) if not count or size_of(count) <= writer.room)
    if count < min(len(finalists) + 1, len(numbers)):
        if not writer.jobs:
            raise BuildError(f"the candidates of {task.kernel.name} are too large for a pack")
        return False
    files = {path: writer.add(path.read_bytes(), ".so") for path in set(libraries[:count]) if isinstance(path, Path)}
    built: dict[int, Any] = {
        number: {"file": files[library]} if isinstance(library, Path) else {"error": str(library)}
        for number, library in zip(numbers[:count], libraries, strict=False)
    }
    writer.jobs.append(
        {
            "name": task.kernel.name,
            "workload": dataclasses.asdict(task.workload),
            "cases": [
                ([(list(map(int, slot.shape)), slot.dtype) for slot in case.tensors], case.scalars)
                for case in task.cases
            ],
            "calls": task.calls,
            "knobs": space.knobs,
            "built": built,
            "candidates": [number for number in candidates if number in built],
            "incumbent": rival,
            "earlier": list(map(to_line, search.own)),
        }
    )
    return count == len(numbers)
