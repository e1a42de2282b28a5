"""Search the schedules of a model's kernels, and append what is measured to a log."""

import argparse
import importlib.util
from pathlib import Path

from relay_ops.cli.examples import add_example_arguments, read_examples
from relay_ops.cli.messages import report
from relay_ops.cli.model_options import add_model_arguments, load_model
from relay_ops.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_example_arguments(parser, "repeat an input to tune at several shapes")
    parser.add_argument("--log", metavar="FILE", help="the log to append to, and to resume from; or use --tune-log")
    parser.add_argument("--trials", type=int, help="for all kernels together, counting those in the log")
    parser.add_argument("--minutes", type=float, help="for all kernels together; with no budget, 64 trials a kernel")
    parser.add_argument("--tuner", choices=("xgb", "random", "exhaustive"), default="xgb")
    parser.add_argument("--early-stopping", type=int, metavar="N", help="leave a kernel after N trials with no gain")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tracker", metavar="HOST:PORT", help="measure on the devices of this RPC tracker")
    parser.add_argument("--key", help="the key under which those devices are registered")
    parser.add_argument("--plot", metavar="FILE", type=Path, help="draw best time against trials: .png, .svg or .pdf")


def execute(options: argparse.Namespace) -> None:
    from relay_ops.tuning import tune
    from relay_ops.tuning.report import plot

    logs = {*options.tune_logs, options.log} - {None}
    if len(logs) != 1:
        raise InputError("tune writes one log: name it with --log FILE (relay-ops logs merge joins several)")
    [log] = logs
    if options.plot:
        _check_plot(options.plot)
    module = load_model(options)
    names = ("target", "trials", "minutes", "tuner", "early_stopping", "seed", "tracker", "key")
    settings = {name: getattr(options, name) for name in names}
    try:
        results = tune(module, read_examples(options, module["main"]), log=log, **settings)
    except KeyboardInterrupt:
        report("note", f"every finished trial is in {log}; the same command resumes")
        raise
    if options.plot:
        plot(results, options.plot)


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise InputError(f"--plot is {path}; it must be a .png, .svg or .pdf file in a folder that exists")
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib: pip install 'relay-ops[plot]'")
