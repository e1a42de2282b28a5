"""Print a model's typed program, its inputs and results, and the schedule that each kernel gets."""

import argparse

from relay_ops.cli.model_options import add_model_arguments, load_model, result_types


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)


def execute(options: argparse.Namespace) -> None:
    from relay_ops.compiler.describe import describe_kernels

    module = load_model(options)
    sections = {
        "Inputs": [f"{param.name_hint}: {param.type_annotation}" for param in module["main"].params],
        "Results": [f"{index}: {found}" for index, found in enumerate(result_types(module))],
        f"Kernels for {options.target}": describe_kernels(module, options.target),
    }
    print(module, end="")
    for title, lines in sections.items():
        print(f"\n{title}:", *(lines or ["none"]), sep="\n  ")
