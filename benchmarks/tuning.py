"""The tuning benchmark: `python -m benchmarks.tuning`. Prints Markdown. Run it on a quiet machine.

What it has measured stays in the work folder, so the same command resumes.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import ours, timing, tuning_replay
from benchmarks.cases import CASES, Case
from relay_ops.codegen.choices import Choices, this_device
from relay_ops.codegen.target import machine_for
from relay_ops.compiler.model import Model
from relay_ops.schedules.tuning.versions import version_of

_SESSION_CASES = ["decoder", "pyramid", "odd", "cubic", "shrink", "video"]
_PARTS = ["sessions", "gains", "replay"]


class _Defaults(Choices):
    """Leaves out even the shipped records."""

    def _entries(self) -> list:
        return []


def _log(case: Case, options: argparse.Namespace) -> Path:
    return options.work / f"{case.name}-{options.target}-{options.trials}-{version_of('resize')}.jsonl"


def _session(case: Case, options: argparse.Namespace) -> list[object]:
    """Of the command, from before Python starts. A session that was cut short is run anew."""
    log = _log(case, options)
    program, figures = log.with_suffix(".relay"), log.with_suffix(".json")
    if not figures.exists():
        log.unlink(missing_ok=True)
        program.write_text(ours.program(case).astext())
        command = [sys.executable, "-m", "relay_ops", "tune", program, "--log", log, "--target", options.target]
        command += ["--trials", str(options.trials), "-i", f"x={'x'.join(map(str, case.shape))}"]
        started = time.time()
        finished = subprocess.run([*command, "-i", f"size={list(case.size)}"], stdout=subprocess.PIPE, check=True)
        ended, first = time.time(), json.loads(log.read_text().splitlines()[0])["time"]
        words = finished.stdout.decode().split()
        trials = " ".join(words[words.index("of") - 1 :][:3])
        figures.write_text(json.dumps([case.name, trials, first - started, ended - started]))
    return json.loads(figures.read_text())


def _gain(case: Case, log: Path, options: argparse.Namespace) -> list[float]:
    machine, inputs = machine_for(options.target), ours.inputs(case, case.data())
    choices = [_Defaults(machine), _Defaults(machine), Choices(machine, [log]), Choices(machine)]
    models = [Model(ours.program(case), chosen, specialize=False) for chosen in choices]
    for model in models:
        model.specialize(inputs)
    calls = {number: lambda model=model: model.run(inputs) for number, model in enumerate(models)}
    default, *others = timing.interleaved(calls, options.rounds).values()
    return [default, *(default / other for other in others)]


def _gains(cases: list[Case], options: argparse.Namespace) -> None:
    rows: dict[str, list[list]] = {"tuned": [], "near": [], "far": []}
    for case in cases:
        far = replace(
            case,
            shape=tuple(dim * 5 // 8 if axis in case.spatial_axes else dim for axis, dim in enumerate(case.shape)),
            size=tuple(dim * 5 // 8 for dim in case.size),
        )
        for kind, sized in zip(rows, (case, case.nearby(7), far), strict=True):
            name = f"{case.name} {'x'.join(map(str, sized.shape))} ({kind})"
            rows[kind].append([name, *_gain(sized, _log(case, options), options)])
    means = [
        [f"Geometric mean ({kind})", None, *(timing.geometric_mean(row[i] for row in found) for i in (2, 3, 4))]
        for kind, found in rows.items()
    ]
    print("\nSpeed over the default's. A second copy of the default shows the noise.\n")
    timing.print_table(
        ["Shape", "Default ms", "Default again", "With the log", "Shipped records alone"],
        [*(row for found in rows.values() for row in found), *means],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--cases", nargs="+", choices=[c.name for c in CASES if c.is_resize], default=_SESSION_CASES)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--minutes", type=float, default=5, help="for the exhaustive table; 0 replays it as it is")
    parser.add_argument("--work", type=Path, default=Path("build/tuning"))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    cases, device = [case for case in CASES if case.name in options.cases], this_device(machine_for(options.target))
    print(f"{device.cpu}, target {device.target}, {device.threads} thread(s)\n", flush=True)
    if "sessions" in options.parts or "gains" in options.parts:
        timing.print_table(
            ["Case", "Trials", "First trial (s)", "Session (s)"], (_session(case, options) for case in cases)
        )
    if "gains" in options.parts:
        _gains(cases, options)
    if "replay" in options.parts:
        tuning_replay.report(options.work, options.target, options.minutes)


if __name__ == "__main__":
    main()
