"""What tuning gains: `python -m benchmarks.tuning MODEL...`. Prints Markdown. Run it on a quiet machine.

Each model is tuned at the last of its saved inputs, or on an image. Then its builds with and without the log are timed
afresh. What has been measured stays in the work folder, so the same command resumes.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import relay_ops as relay
from benchmarks import timing, tuning_limits, tuning_replay
from benchmarks.model_inputs import cases
from relay_ops.codegen.choices import Choices, this_device
from relay_ops.codegen.target import machine_for
from relay_ops.compiler.program import prepare
from relay_ops.store.cache import Cache
from relay_ops.transform.bind import with_params
from relay_ops.tuning.acceptance import time_in_turns
from relay_ops.tuning.calls import Run
from relay_ops.tuning.nearby import a_third_larger
from relay_ops.tuning.tasks import runs_of

_PARTS = ["sessions", "limits", "replay"]
_GAINS = ["Specialised", "A third larger", "Generic", "A third larger"]
_SECONDS = 2


def _example(path: Path, options: argparse.Namespace) -> tuple[relay.IRModule, Run]:
    module = relay.load(path)
    *_, inputs = cases(path, module, tuple(options.size)).values()
    program = prepare(with_params("the benchmark", module, None), machine_for(options.target), Cache())
    return module, runs_of(program.module, [inputs])[0]


def _gains(module: relay.IRModule, run: Run, log: Path, target: str) -> list[float | None]:
    """The untuned milliseconds, and then as `_GAINS`. A model of one size has only the first of those."""
    models = [relay.compile(module, target, tune_logs=logs, specialize=False) for logs in ([], [log])]

    def seconds(inputs: Mapping[str, Any], *, specialised: bool) -> list[float]:
        for model in models if specialised else ():
            model.specialize(inputs)
        return time_in_turns([(model, inputs) for model in models], _SECONDS)

    near = a_third_larger(run)
    generic = [seconds(each.inputs, specialised=False) for each in ([run, near] if near else [])]
    pairs = [*(seconds(each.inputs, specialised=True) for each in (run, near) if each), *generic]
    return [1e3 * pairs[0][0], *(before / after for before, after in pairs), *[None] * (len(_GAINS) - len(pairs))]


def _session(path: Path, options: argparse.Namespace) -> list[Any]:
    """One that was cut short is run anew. What it prints is left beside its log."""
    device = this_device(machine_for(options.target))
    log = options.work / f"{path.name}-{device.target}-{device.threads}-{options.minutes:g}.jsonl"
    if not (figures := log.with_suffix(".json")).exists():
        log.unlink(missing_ok=True)
        module, run = _example(path, options)
        started = time.monotonic()
        with log.with_suffix(".txt").open("w") as printed, contextlib.redirect_stdout(printed):
            results = relay.tune(module, run.inputs, log=log, target=options.target, minutes=options.minutes)
        session = [round(time.monotonic() - started), sum(result.trials for result in results)]
        size = "x".join(map(str, run.examples[0].shape))
        gains = _gains(module, run, log, options.target)
        figures.write_text(json.dumps([f"{path.stem} {size}", *session, *gains]))
    return json.loads(figures.read_text())


def _sessions(options: argparse.Namespace) -> None:
    def rows() -> Any:
        found = []
        for path in options.models:
            found.append(_session(path, options))
            yield found[-1]
        gains = (timing.geometric_mean(filter(None, (row[4 + n] for row in found))) for n in range(len(_GAINS)))
        yield ["Geometric mean", None, None, None, *gains]

    print(f"Speed over the untuned build's after {options.minutes:g} minutes.\n")
    timing.print_table(["Model", "Session, s", "Trials", "Untuned ms", *_GAINS], rows())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--size", nargs=2, type=int, default=(360, 640), help="of an image: height and width")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--minutes", type=float, default=10, help="for each model, and for the replay's table")
    parser.add_argument("--work", type=Path, default=Path("build/tuning"))
    options = parser.parse_args(arguments)
    options.work.mkdir(parents=True, exist_ok=True)
    device = this_device(machine_for(options.target))
    print(f"{device.cpu}, target {device.target}, {device.threads} thread(s)\n", flush=True)
    if "sessions" in options.parts:
        _sessions(options)
    if "limits" in options.parts and not machine_for(options.target).cuda_arch:
        examples = {path.stem: _example(path, options)[1] for path in options.models}
        tuning_limits.report(examples, Choices(machine_for(options.target)))
    if "replay" in options.parts:
        runs = [_example(path, options)[1] for path in options.models]
        tuning_replay.report(runs, options.work, options.target, options.minutes)


if __name__ == "__main__":
    main()
