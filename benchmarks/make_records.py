"""Remake the records in tune_logs/: `python -m benchmarks.make_records`. Run it on a quiet machine.

Every trial goes to a log in the work folder, so the same command resumes.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import relay_ops as relay
from benchmarks import ours
from benchmarks.cases import Case
from benchmarks.common_layers import layer_tasks
from relay_ops import tune_logs
from relay_ops.codegen.target import machine_for, supported_targets
from relay_ops.packs.batches import next_batch
from relay_ops.schedules.machine import Machine
from relay_ops.schedules.tuning.records import Record, verdicts
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.store import logs
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.report import closing_table
from relay_ops.tuning.session import Session, Settings
from relay_ops.tuning.tasks import Task, extract_tasks

# For each kind of resize: channels, the input's size and the output's. They are feature maps and photos
# of common networks, growing and shrinking, by whole and by odd ratios.
_Sizes: TypeAlias = list[tuple[Any, tuple[int, ...], tuple[int, ...]]]
_RESIZES: dict[Case, _Sizes] = {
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
_PARTS = ("layers", "resizes")
_CLEAR_GAIN = 0.95
# Of each task, for the cost model.
_SHIPPED_TRIALS = 24
_BLOCKS = [
    Case("", "float32", "NCHW", (1, 12, 270, 480), "depth_to_space", block=2),
    Case("", "float32", "NCHW", (1, 48, 128, 128), "depth_to_space", block=4),
    Case("", "float32", "NCHW", (1, 3, 416, 416), "space_to_depth", block=2),
    Case("", "float32", "NHWC", (1, 33, 33, 320), "space_to_batch", block=2, paddings=(2, 3)),
]


def _batch(machine: Machine) -> int:
    """One image would leave most of a GPU idle."""
    return 16 if machine.cuda_arch else 1


def _resize_tasks(kind: Case, sizes: _Sizes, machine: Machine) -> list[Task]:
    """Those of one program that takes any of the sizes, and any channels unless all have the same."""

    def sized(channels: Any, before: tuple[int, ...], after: tuple[int, ...]) -> Case:
        shape = (*before, channels) if kind.layout.endswith("C") else (channels, *before)
        return replace(kind, shape=(_batch(machine), *shape), size=after)

    cases = [sized(*size) for size in sizes]
    same_channels = len({channels for channels, _, _ in sizes}) == 1
    program = ours.program(cases[0] if same_channels else sized(relay.Any(), *sizes[0][1:]))
    return extract_tasks(program, [ours.inputs(case, np.zeros(case.shape, case.dtype)) for case in cases], machine)


def _moving_tasks(machine: Machine) -> Iterator[Task]:
    for kind, sizes in _RESIZES.items():
        yield from _resize_tasks(kind, sizes, machine)
    for case in (replace(case, shape=(_batch(machine), *case.shape[1:])) for case in _BLOCKS):
        yield from extract_tasks(ours.program(case), [ours.inputs(case, case.data())], machine)


def _parts(machine: Machine) -> dict[str, list[Task]]:
    return {"layers": list(layer_tasks(machine, _batch(machine))), "resizes": list(_moving_tasks(machine))}


def _make(target: str, tasks: list[Task], options: argparse.Namespace, deadline: float) -> None:
    """Every task counts alike, whatever its size."""
    log = options.work / f"{target}.jsonl"
    with Lab(target) as lab:
        settings = Settings(options.trials * len(tasks), deadline, skips_at_limit=False, is_even=True)
        print(closing_table(Session(lab, log, logs.read_for_writing(log).records).run(tasks, settings)))


def _pack(target: str, tasks: list[Task], options: argparse.Namespace) -> None:
    log = options.work / f"{target}.jsonl"
    batch = next_batch(tasks, target, log, options.pack, Settings(options.trials * len(tasks)), options.batch)
    print(batch.describe(options.pack, log))


def _ship(target: str, parts: Mapping[str, list[Task]], options: argparse.Namespace) -> None:
    """What ships already stays for the tasks that were not measured now, if they still exist."""
    measured = logs.read_for_writing(options.work / f"{target}.jsonl").records
    layers, others = ({task.workload for task in parts[name]} for name in _PARTS)
    path, trials_path = (options.output / f"{target}{suffix}" for suffix in (".jsonl", logs.TRIALS_SUFFIX))
    standing = {r.workload: r for r in (*logs.read_for_writing(path).records, *verdicts(measured))}
    kept = [record for workload, record in standing.items() if workload in others]
    # No whole model has vouched for a layer's verdict, so it must gain clearly, and it serves no other shape.
    kept += [replace(r, exact_only=True) for r in standing.values() if r.workload in layers and r.cost < _CLEAR_GAIN]
    trials = _by_task(logs.read_for_writing(trials_path).records) | _by_task(r for r in measured if not r.best)
    taught = [r for workload in layers | others for r in trials.get(workload, [])[:_SHIPPED_TRIALS] if not r.error]
    for file, records in ((path, kept), (trials_path, taught)):
        if records or file.exists():
            logs.rewrite(file, logs.Log(sorted(records, key=lambda record: (repr(record.workload), record.time))))
            print(f"{file}: {len(records)} records")


def _by_task(records: Iterable[Record]) -> dict[Workload, list[Record]]:
    grouped: dict[Workload, list[Record]] = {}
    for record in records:
        grouped.setdefault(record.workload, []).append(record)
    return grouped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", default=[name for name in _TARGETS if name in supported_targets()])
    parser.add_argument("--minutes", type=float, default=10, help="for all targets together")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="the others keep their records")
    parser.add_argument("--trials", type=int, default=64, help="the most for each task, on average")
    parser.add_argument("--pack", type=Path, help="for one CUDA target: a folder, as for relay-ops tune --pack")
    parser.add_argument("--batch", type=int, help="the most candidates in that pack")
    parser.add_argument("--work", type=Path, default=Path("build/records"))
    parser.add_argument("--output", type=Path, default=Path(tune_logs.__file__).parent)
    options = parser.parse_args()
    if options.pack and len(options.targets) != 1:
        parser.error("--pack needs one target, as in --targets cuda-sm_90")
    options.work.mkdir(parents=True, exist_ok=True)
    for target in sorted(set(_TARGETS) - set(options.targets)):
        _ship(target, _parts(machine_for(target)), options)
    end = time.monotonic() + 60 * options.minutes
    for left, target in zip(range(len(options.targets), 0, -1), options.targets, strict=True):
        parts = _parts(machine := machine_for(target))
        tasks = [task for name in options.parts for task in parts[name]]
        if options.pack:
            _pack(machine.name, tasks, options)
        else:
            _make(machine.name, tasks, options, time.monotonic() + (end - time.monotonic()) / left)
        _ship(machine.name, parts, options)


if __name__ == "__main__":
    main()
