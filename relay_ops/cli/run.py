"""Run a model, or a folder that build wrote, once on photos, .npy files and numbers."""

import argparse
from collections.abc import Mapping

from relay_ops.cli.destinations import Destinations
from relay_ops.cli.inputs import add_input_arguments, input_sources, read_inputs
from relay_ops.cli.model_options import add_model_arguments, load_exported, load_model, result_types, tensor_types
from relay_ops.cli.outputs import plan_outputs, write_outputs
from relay_ops.cli.pixels import Pixels
from relay_ops.compiler.model import compile
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType, Type
from relay_ops.plan.interface import input_layouts
from relay_ops.runtime.random_state import without_state


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(
        parser, "a photo, a .npy file, a number or a list such as [64,64]; a model's only input needs no name"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="[INDEX=]FILE",
        action="append",
        default=[],
        help="a photo or .npy file for each result in order, or for result INDEX, or one .npz file for all; "
        "without it, the results are printed",
    )


def execute(options: argparse.Namespace) -> None:
    loaded = load_exported(options) or load_model(options)
    if isinstance(loaded, IRModule):
        declared: Mapping[str, Type | None] = without_state(
            {p.name_hint: p.type_annotation for p in loaded["main"].params}
        )
        layouts, types = input_layouts(loaded["main"]), result_types(loaded)
    else:
        declared, layouts, types = loaded.inputs, loaded._layouts, tensor_types(loaded._interface.result)
    sources = input_sources(options.input, list(declared))
    outputs = plan_outputs(options.output, len(types), Destinations(options))
    pixels = Pixels(options)
    inputs = read_inputs(sources, declared, layouts, pixels)
    pixels.refuse_unused_options(writes_photo=any(output.photo_format for output in outputs))
    if isinstance(loaded, IRModule):
        results = compile(loaded, options.target, tune_logs=options.tune_logs, specialize=False).run(inputs)
    else:
        results = loaded.run(inputs)
    write_outputs(outputs, results, types, pixels)
    if not outputs:
        for index, result in enumerate(results):
            print(f"result {index}: {TensorType(result.shape, result.dtype)}\n{result}")
