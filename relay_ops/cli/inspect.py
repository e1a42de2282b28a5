"""Print a model's typed program, its inputs and results, the schedule that each kernel gets, and its chains."""

import argparse
import functools
from dataclasses import replace

from relay_ops.cli.examples import add_example_arguments, blank, read_example
from relay_ops.cli.model_options import add_model_arguments, load_model, result_label
from relay_ops.graph.nodes import flatten
from relay_ops.limits import memory_limit, thread_limit
from relay_ops.plan.interface import outputs_of
from relay_ops.transform.pipeline import optimized


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_example_arguments(parser, "also lists the kernels that are specialised for it, and its memory")


def execute(options: argparse.Namespace) -> None:
    from relay_ops.codegen.bands.describe import describe_chains, describe_memory
    from relay_ops.codegen.bands.forecast import forecast
    from relay_ops.codegen.choices import Choices
    from relay_ops.codegen.describe import describe_plan
    from relay_ops.codegen.target import machine_for
    from relay_ops.plan.bands.plans import plans_for
    from relay_ops.plan.fixed import run_when_built
    from relay_ops.plan.memory import bytes_of
    from relay_ops.plan.steps import make_plan
    from relay_ops.tuning.calls import Run

    module = load_model(options)
    choices, compiled = Choices(machine_for(options.target), options.tune_logs), optimized(module)
    generic = make_plan(compiled)
    run = Run(compiled, generic, read_example(options, module["main"], blank)) if options.input else None
    results = outputs_of(module["main"])
    sections = {
        "Inputs": [f"{param.name_hint}: {param.type_annotation}" for param in module["main"].params],
        "Results": [f"{result_label(at, name)}: {found}" for at, (name, found) in enumerate(results.items())],
        f"Kernels for {options.target}": describe_plan(generic, choices),
    }
    if run:
        early = run_when_built(run.specialised, choices.machine)
        called = replace(run.specialised, steps=[step for step in run.specialised.steps if step.output not in early])
        sections["Kernels specialised for these inputs"] = describe_plan(called, choices)
    gpu = bool(choices.machine.cuda_arch)
    plans = plans_for(generic, choices.banding_of(generic), gpu=gpu)
    if plans.banded:
        sections["Chains, which run in bands on a large image"] = describe_chains(plans)
    if run:
        under = functools.partial(forecast, plans, run.numbers, threads=1 if gpu else thread_limit(), gpu=gpu)
        # A GPU holds the results wherever they then go.
        result_bytes = 0 if gpu else sum(run.numbers([bytes_of(tensor) for tensor in flatten(generic.result)]))
        sections["Memory for these inputs"] = describe_memory(plans, under, memory_limit(), result_bytes)
    print(module, end="")
    for title, lines in sections.items():
        print(f"\n{title}:", *(lines or ["none"]), sep="\n  ")
