"""Tuning for a GPU whose host has no compiler: taking back a batch's records, and packing the next batch."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from relay_ops.codegen.choices import gpu_device
from relay_ops.errors import BuildError, InputError
from relay_ops.export.publish import destination
from relay_ops.packs.host import RESULTS
from relay_ops.packs.measuring import measure_batch, task_to_json
from relay_ops.packs.writing import Writer
from relay_ops.progress import progress
from relay_ops.runtime.manifest import read_manifest
from relay_ops.schedules.tuning.records import Record, to_line
from relay_ops.store import logs
from relay_ops.store.logs import LogPath
from relay_ops.tuning.history import History
from relay_ops.tuning.lab import Workshop
from relay_ops.tuning.report import TaskResult, closing_table
from relay_ops.tuning.session import TRIALS_PER_TASK, Settings, cost_model, known_records, share_out
from relay_ops.tuning.tasks import Task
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
        lines = [f"{self.taken} records came back into {log}."] if self.taken else []
        if self.results or not self.tasks:
            lines.append(closing_table(self.results))
        if self.tasks:
            lines.append(f"{folder}: {self.candidates} candidates of {self.tasks} tasks, {self.size / 1e6:.1f} MB.")
            lines.append(f"On the GPU's host, run: python {folder / 'run.py'}")
            lines.append(f"Then copy {RESULTS} into {folder}, and repeat this command.")
        else:
            lines.append("The search has ended, so no batch is packed.")
        return "\n".join(lines)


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
        # Trials on any card of the target count, as a cost is a ratio to the default.
        histories = [History(task, space, records) for task, space in workshop.tunable(tasks)]
        known = known_records(writer.machine.name, records)
        model, device = cost_model(writer.machine.name, records), gpu_device(writer.machine.name, "")
        quotas = _share_out(histories, settings, size)
        for history, quota in progress(quotas.items(), desc="Packing", unit="task", leave=False):
            search = history.start_search(model, device, settings.tuner, settings.seed)
            candidates = search.propose(quota) if quota else []
            if not _add_job(writer, workshop, history, candidates, history.incumbent(known)):
                break
    results = [history.result() for history in histories if history.default_seconds]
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


def _share_out(histories: Sequence[History], settings: Settings, size: int | None) -> dict[History, int]:
    """The new trials of each task that has work, those with the most to gain first."""
    budget = (settings.trials or TRIALS_PER_TASK * len(histories)) - sum(len(history.done) for history in histories)
    quotas = share_out(histories, min(budget, size or min(_BATCH_PER_TASK * len(histories), _MAX_BATCH)), settings)
    return dict(quotas) | {history: quotas[history] for history in histories if history.needs_verdict}


def _add_job(writer: Writer, workshop: Workshop, history: History, candidates: Sequence[int], incumbent: int) -> bool:
    """As many of the candidates as fit, beside those that the final needs. False once the pack is full."""
    task, space = history.task, history.space
    finalists = history.finalists(incumbent)
    numbers = list(dict.fromkeys([*finalists, *candidates]))
    libraries = workshop.build([(task.kernel, space.config(number) if number else {}) for number in numbers])
    if isinstance(libraries[0], Failure):
        raise BuildError(f"{task.kernel.name} fails with its default knobs: {libraries[0]}")
    count = _count_fitting(libraries, writer.room)
    if count < min(len(finalists) + 1, len(numbers)):
        if not writer.jobs:
            raise BuildError(f"the candidates of {task.kernel.name} are too large for a pack")
        return False
    add = functools.cache(lambda library: writer.add(library.read_bytes(), ".so"))
    built = {
        number: {"file": add(library)} if isinstance(library, Path) else {"error": str(library)}
        for number, library in zip(numbers[:count], libraries, strict=False)
    }
    writer.jobs.append(
        {
            **task_to_json(task),
            "knobs": space.knobs,
            "built": built,
            "candidates": [number for number in candidates if number in built],
            "incumbent": incumbent,
            "earlier": list(map(to_line, history.own)),
        }
    )
    return count == len(numbers)


def _count_fitting(libraries: Sequence[Path | Failure], room: int) -> int:
    for count, library in enumerate(libraries):
        if isinstance(library, Path) and library not in libraries[:count]:
            room -= library.stat().st_size
        if room < 0:
            return count
    return len(libraries)
