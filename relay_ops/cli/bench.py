"""Time a model and each of its kernels, or an exported folder as a whole."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from relay_ops.cli.destinations import Destinations, user_path
from relay_ops.cli.examples import add_example_arguments, read_example
from relay_ops.cli.model_options import add_model_arguments, load_exported, load_model
from relay_ops.errors import InputError, printable
from relay_ops.ir.expr import Function, Tuple, Var
from relay_ops.runtime.deployed import DeployedModel
from relay_ops.store.files import write_files
from relay_ops.transform.pipeline import optimized

if TYPE_CHECKING:
    from relay_ops.tuning.profile import TimedKernel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_example_arguments(parser, "the inputs to time")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to call each module for; default: 0.5")
    parser.add_argument("--generic", action="store_true", help="list the kernels of the generic module")
    parser.add_argument("--trace", metavar="FILE", type=user_path, help="also write the times as JSON for Perfetto")


def execute(options: argparse.Namespace) -> None:
    if not 0 <= options.seconds < math.inf:
        raise InputError(f"--seconds is {options.seconds}; it must be a number from 0")
    if exported := load_exported(options):
        _bench_folder(exported, options)
    else:
        _bench_file(options)


def _bench_folder(model: DeployedModel, options: argparse.Namespace) -> None:
    from relay_ops.tuning.profile import time_model

    if option := "--generic" if options.generic else "--trace" if options.trace else "":
        raise InputError(f"an exported folder is timed as a whole, so {option} cannot apply")
    inputs = read_example(options, Function([Var(name, found) for name, found in model.inputs.items()], Tuple([])))
    seconds = time_model(model, inputs, options.seconds)
    print(f"Whole model: {1e3 * seconds:.3g} ms {'specialised' if model.stats.hits else 'generic'}")


def _bench_file(options: argparse.Namespace) -> None:
    from relay_ops.cli.trace import trace
    from relay_ops.codegen.choices import Choices
    from relay_ops.codegen.target import machine_for
    from relay_ops.compiler.model import Model
    from relay_ops.plan.steps import make_plan
    from relay_ops.tuning.calls import Run
    from relay_ops.tuning.profile import profile_kernels, time_model

    if options.trace:
        Destinations(options).claim_file("--trace", options.trace)
    source = load_model(options)
    module = optimized(source)
    inputs, generic = read_example(options, module["main"]), make_plan(module)
    run, choices = Run(module, generic, inputs), Choices(machine_for(options.target), options.tune_logs)
    model = Model(source, choices, specialize=False)
    whole = {"generic": time_model(model, inputs, options.seconds)}
    model.specialize(inputs)
    model.run(inputs)
    if model.stats.hits:
        whole["specialised"] = time_model(model, inputs, options.seconds)
    times = [f"{1e3 * seconds:.3g} ms{f' {tier}' * (len(whole) > 1)}" for tier, seconds in whole.items()]
    print("Whole model:", ", ".join(times), end="\n\n", flush=True)
    steps = run.steps(generic) if options.generic else run.specialised_steps(choices.machine)
    kernels = profile_kernels(steps, choices)
    if options.trace:
        write_files({options.trace: trace(options.model, whole, kernels)})
    print(_table(kernels))


def _table(kernels: Sequence[TimedKernel]) -> str:
    from relay_ops.tuning.report import table

    total = sum(kernel.seconds for kernel in kernels)
    rows = [
        (
            1e3 * kernel.seconds,
            f"{kernel.seconds / total:.0%}",
            f"{kernel.limit.seconds / kernel.seconds:.0%} of {kernel.limit.bound}" if kernel.limit else "",
            kernel.schedule,
            kernel.name,
            kernel.result,
            printable(", ".join(kernel.nodes)),
        )
        for kernel in kernels
    ]
    return table(["ms", "Share", "Limit", "Schedule", "Kernel", "Result", "From"], rows)
