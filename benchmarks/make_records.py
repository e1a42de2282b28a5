"""Remake the records in tune_logs/: `python -m benchmarks.make_records`. Run it on a quiet machine.

Every trial goes to a log in the work folder, so the same command resumes, and --again searches further.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import relay_ops as relay
from benchmarks import ours
from benchmarks.cases import Case
from relay_ops import tune_logs
from relay_ops.codegen.target import machine_for, supported_targets
from relay_ops.packs.batches import next_batch
from relay_ops.schedules.machine import PORTABLE, Machine
from relay_ops.schedules.tuning.records import verdicts
from relay_ops.schedules.tuning.versions import version_of
from relay_ops.store import logs
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.report import closing_table
from relay_ops.tuning.session import Session, Settings
from relay_ops.tuning.tasks import Task, extract_tasks

# For each kind of resize: channels, the input's size and the output's. They are feature maps and photos
# of common networks, growing and shrinking, by whole and by odd ratios.
_RESIZES = {
    Case("", "float32", "NCHW", (), "linear"): [
        (256, (16, 16), (32, 32)),
        (48, (96, 128), (192, 256)),
        (19, (64, 128), (256, 512)),
        (24, (75, 110), (128, 190)),
        (3, (480, 640), (720, 960)),
        (3, (720, 1280), (320, 576)),
    ],
    Case("", "float32", "NCHW", (), "nearest"): [
        (512, (20, 20), (40, 40)),
        (64, (100, 152), (200, 304)),
        (3, (600, 800), (416, 416)),
    ],
    Case("", "float32", "NCHW", (), "cubic"): [(3, (270, 480), (540, 960)), (3, (768, 1024), (384, 448))],
    Case("", "float32", "NHWC", (), "linear"): [
        (96, (32, 32), (64, 64)),
        (21, (33, 33), (257, 257)),
        (3, (480, 640), (300, 300)),
    ],
    Case("", "float32", "NHWC", (), "nearest"): [(128, (26, 26), (52, 52)), (3, (240, 320), (480, 640))],
    Case("", "float32", "NCDHW", (), "linear"): [(32, (16, 16, 16), (32, 32, 32)), (2, (40, 60, 60), (64, 100, 100))],
    Case("", "uint8", "NHWC", (), "linear"): [(3, (540, 960), (720, 1280)), (3, (720, 1280), (360, 640))],
    Case("", "uint8", "NHWC", (), "linear", antialias=True): [
        (3, (375, 500), (256, 341)),
        (3, (1200, 1600), (300, 400)),
    ],
}
_TARGETS = ("x86-avx512", "x86-avx2")
_BLOCKS = [
    Case("", "float32", "NCHW", (1, 12, 270, 480), "depth_to_space", block=2),
    Case("", "float32", "NCHW", (1, 48, 128, 128), "depth_to_space", block=4),
    Case("", "float32", "NCHW", (1, 3, 416, 416), "space_to_depth", block=2),
    Case("", "float32", "NHWC", (1, 33, 33, 320), "space_to_batch", block=2, paddings=(2, 3)),
]


def _batch(machine: Machine) -> int:
    """One image would leave most of a GPU idle."""
    return 16 if machine.cuda_arch else 1


def resize_tasks(
    kind: Case, sizes: list[tuple[int, tuple[int, ...], tuple[int, ...]]], machine: Machine = PORTABLE
) -> list[Task]:
    """Those of one program that takes any of the sizes, and any channels unless all have the same."""

    def sized(channels: object, before: tuple[int, ...], after: tuple[int, ...]) -> Case:
        shape = (*before, channels) if kind.layout.endswith("C") else (channels, *before)
        return replace(kind, shape=(_batch(machine), *shape), size=after)

    cases = [sized(*size) for size in sizes]
    same_channels = len({channels for channels, _, _ in sizes}) == 1
    program = ours.program(cases[0] if same_channels else sized(relay.Any(), *sizes[0][1:]))
    return extract_tasks(program, [ours.inputs(case, np.zeros(case.shape, case.dtype)) for case in cases], machine)


def _tasks(machine: Machine) -> Iterator[Task]:
    for kind, sizes in _RESIZES.items():
        yield from resize_tasks(kind, sizes, machine)
    for case in (replace(case, shape=(_batch(machine), *case.shape[1:])) for case in _BLOCKS):
        yield from extract_tasks(ours.program(case), [ours.inputs(case, case.data())], machine)


def _make(target: str, tasks: list[Task], options: argparse.Namespace, deadline: float) -> None:
    log = options.work / f"{target}.jsonl"
    with Lab(target) as lab:
        session = Session(lab, log, logs.read_for_writing(log).records)
        settled = {record.workload for record in session.records if record.best and not options.again}
        pending, results = [task for task in tasks if task.workload not in settled], []
        for left, task in zip(range(len(pending), 0, -1), pending, strict=True):
            if (now := time.monotonic()) > deadline:
                print(f"Time ran out with {left} tasks left for {target}; run this again to go on.")
                break
            # The last batch and the final duel come after a task's deadline.
            results += session.run([task], Settings(options.trials, now + 0.7 * (deadline - now) / left))
    if results:
        print(closing_table(results))
    _ship(log, tasks, options)


def _pack(target: str, tasks: list[Task], options: argparse.Namespace) -> None:
    log = options.work / f"{target}.jsonl"
    batch = next_batch(tasks, target, log, options.pack, Settings(options.trials * len(tasks)), options.batch)
    print(batch.describe(options.pack, log))
    if batch.results:
        _ship(log, tasks, options)


def _ship(log: Path, tasks: list[Task], options: argparse.Namespace) -> None:
    current = {task.workload for task in tasks}
    kept = [record for record in verdicts(logs.read_log(log).records) if record.workload in current]
    logs.rewrite(options.output / log.name, logs.Log(sorted(kept, key=lambda record: str(record.workload))))
    print(f"{options.output / log.name}: {len(kept)} records")


def _drop_outdated(path: Path) -> None:
    """From the file of a target that is not measured now."""
    records = logs.read_for_writing(path).records
    kept = [record for record in records if record.workload.version == version_of(record.workload.template)]
    if len(kept) < len(records):
        logs.rewrite(path, logs.Log(kept))
        print(f"{path}: dropped {len(records) - len(kept)} records of templates that have changed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", default=[name for name in _TARGETS if name in supported_targets()])
    parser.add_argument("--minutes", type=float, default=10, help="for all targets together")
    parser.add_argument("--trials", type=int, default=64, help="the most for one task")
    parser.add_argument("--again", action="store_true", help="also search the tasks that have a verdict")
    parser.add_argument("--pack", type=Path, help="for one CUDA target: a folder, as for relay-ops tune --pack")
    parser.add_argument("--batch", type=int, help="the most candidates in that pack")
    parser.add_argument("--work", type=Path, default=Path("build/records"))
    parser.add_argument("--output", type=Path, default=Path(tune_logs.__file__).parent)
    options = parser.parse_args()
    if options.pack and len(options.targets) != 1:
        parser.error("--pack needs one target, as in --targets cuda-sm_90")
    options.work.mkdir(parents=True, exist_ok=True)
    for target in sorted(set(_TARGETS) - set(options.targets)):
        _drop_outdated(options.output / f"{target}.jsonl")
    end = time.monotonic() + 60 * options.minutes
    for left, target in zip(range(len(options.targets), 0, -1), options.targets, strict=True):
        tasks = list(_tasks(machine := machine_for(target)))
        if options.pack:
            _pack(machine.name, tasks, options)
        else:
            _make(machine.name, tasks, options, time.monotonic() + (end - time.monotonic()) / left)


if __name__ == "__main__":
    main()
