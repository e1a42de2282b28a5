"""Time a model and each of its kernels, or an exported folder as a whole."""

import argparse
import math

from relay_ops.cli.examples import add_example_arguments, read_example
from relay_ops.cli.model_options import add_model_arguments, load_exported, load_model
from relay_ops.errors import InputError
from relay_ops.ir.expr import Function, Tuple, Var
from relay_ops.ir.types import TensorType
from relay_ops.runtime.deployed import DeployedModel
from relay_ops.transform.pipeline import optimized


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_example_arguments(parser, "the inputs to time")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to call each module for; default: 0.5")
    parser.add_argument("--generic", action="store_true", help="list the kernels of the generic module")


def execute(options: argparse.Namespace) -> None:
    if not 0 <= options.seconds < math.inf:
        raise InputError(f"--seconds is {options.seconds}; it must be a number from 0")
    if exported := load_exported(options):
        _bench_folder(exported, options)
    else:
        _bench_file(options)


def _bench_folder(model: DeployedModel, options: argparse.Namespace) -> None:
    from relay_ops.tuning.profile import time_model

    if options.generic:
        raise InputError("an exported folder is timed as a whole, so --generic cannot apply")
    inputs = read_example(options, Function([Var(name, found) for name, found in model.inputs.items()], Tuple([])))
    seconds = time_model(model, inputs, options.seconds)
    print(f"Whole model: {1e3 * seconds:.3g} ms {'specialised' if model.stats.hits else 'generic'}")


def _bench_file(options: argparse.Namespace) -> None:
    from relay_ops.codegen.choices import Choices
    from relay_ops.codegen.lower import offered_knobs
    from relay_ops.codegen.target import machine_for
    from relay_ops.compiler.model import Model
    from relay_ops.plan.steps import make_plan
    from relay_ops.tuning.calls import Run
    from relay_ops.tuning.profile import time_kernels, time_model
    from relay_ops.tuning.report import table

    source = load_model(options)
    module = optimized(source)
    inputs, generic = read_example(options, module["main"]), make_plan(module)
    run, choices = Run(module, generic, inputs), Choices(machine_for(options.target), options.tune_logs)
    model = Model(source, choices, specialize=False)
    times = [f"{1e3 * time_model(model, inputs, options.seconds):.3g} ms"]
    model.specialize(inputs)
    model.run(inputs)
    if model.stats.hits:
        times.append(f"generic, {1e3 * time_model(model, inputs, options.seconds):.3g} ms specialised")
    print("Whole model:", *times, end="\n\n", flush=True)
    calls = run.calls(generic if options.generic else run.specialised)
    seconds, rows = time_kernels(calls, choices), []
    for (kernel, arguments), taken in zip(calls, seconds, strict=True):
        match, result = choices.match(kernel), arguments.tensors[-1]
        origin = "default" if match is None else "exact record" if match.exact else "nearby record"
        origin = "plain loops" if offered_knobs(kernel, choices.machine) is None else origin
        share = f"{taken / sum(seconds):.0%}"
        rows.append((1e3 * taken, share, origin, kernel.name, TensorType(result.shape, result.dtype)))
    print(table(["ms", "Share", "Schedule", "Kernel", "Result"], rows))
