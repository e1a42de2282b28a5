"""Search the schedules of a model's kernels, and append what is measured to a log."""

from __future__ import annotations

import argparse
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from relay_ops.cli.destinations import Destinations, user_path
from relay_ops.cli.examples import add_example_arguments, read_examples
from relay_ops.cli.messages import report
from relay_ops.cli.model_options import add_model_arguments, load_model
from relay_ops.errors import InputError

if TYPE_CHECKING:
    from relay_ops.tuning.report import TaskResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_example_arguments(parser, "repeat it for several shapes, or give ranges as in 1x3x240..720x320..1280")
    parser.add_argument("--log", metavar="FILE", help="the log to append to, and to resume from; or use --tune-log")
    parser.add_argument("--trials", type=int, help="for all kernels together, counting those in the log")
    parser.add_argument("--minutes", type=float, help="for all kernels together; with no budget, 64 trials a kernel")
    parser.add_argument("--tuner", choices=("xgb", "random", "exhaustive"), default="xgb")
    parser.add_argument("--early-stopping", type=int, metavar="N", help="leave a kernel after N trials with no gain")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tracker", metavar="HOST:PORT", help="measure on the devices of this RPC tracker")
    parser.add_argument("--key", help="the key under which those devices are registered")
    parser.add_argument(
        "--pack",
        metavar="FOLDER",
        type=user_path,
        help="for a GPU whose host has no compiler: take back this folder's results, and pack the next batch in it",
    )
    parser.add_argument("--batch", type=int, metavar="N", help="the most candidates in a pack; default: 16 a kernel")
    parser.add_argument(
        "--plot", metavar="FILE", type=user_path, help="draw best time against trials: .png, .svg or .pdf"
    )


def execute(options: argparse.Namespace) -> None:
    from relay_ops.tuning.report import plot

    logs = {*options.tune_logs, options.log} - {None}
    if len(logs) != 1:
        raise InputError("tune writes one log: name it with --log FILE (relay-ops logs merge joins several)")
    [log] = logs
    destinations = Destinations(options, reads_logs=False)
    destinations.claim_file("--log", user_path(log), appends=True)
    if options.plot:
        _check_plot(options.plot)
        destinations.claim_file("--plot", options.plot)
    if options.pack:
        destinations.claim_folder(options.pack, "each batch")
        results = _pack(options, log)
    elif options.batch is not None:
        raise InputError("--batch is the size of a pack, so it needs --pack FOLDER")
    else:
        results = _tune(options, log)
    if options.plot:
        plot(results, options.plot)


def _tune(options: argparse.Namespace, log: str) -> list[TaskResult]:
    from relay_ops.tuning import tune

    module = load_model(options)
    names = ("target", "trials", "minutes", "tuner", "early_stopping", "seed", "tracker", "key")
    settings = {name: getattr(options, name) for name in names}
    try:
        return tune(module, read_examples(options, module["main"]), log=log, **settings)
    except KeyboardInterrupt:
        report("note", f"every finished trial is in {log}; the same command resumes")
        raise


def _pack(options: argparse.Namespace, log: str) -> list[TaskResult]:
    from relay_ops.codegen.target import machine_for
    from relay_ops.packs.batches import next_batch
    from relay_ops.transform.pipeline import optimized
    from relay_ops.tuning.api import check_settings
    from relay_ops.tuning.session import Settings
    from relay_ops.tuning.tasks import extract_tasks

    if options.minutes is not None:
        raise InputError("a pack is timed on its host, so give --minutes to its run.py, and --trials here")
    if options.tracker or options.key:
        raise InputError("candidates go to a pack or to a tracker's devices; give --pack or --tracker, not both")
    if options.batch is not None and options.batch < 1:
        raise InputError(f"--batch is {options.batch}; it must be a whole number from 1")
    search = options.trials, None, options.tuner, options.early_stopping, options.seed
    check_settings(*search)
    module = load_model(options)
    tasks = extract_tasks(optimized(module), read_examples(options, module["main"]), machine_for(options.target))
    batch = next_batch(tasks, options.target, log, options.pack, Settings(*search), options.batch)
    print(batch.describe(options.pack, log))
    return batch.results


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot is {path}; it must be a .png, .svg or .pdf file")
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib: pip install 'relay-ops[plot]'")
