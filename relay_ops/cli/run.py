"""Compile a model and run it once, on photos, .npy files and numbers."""

import argparse

from relay_ops.cli.inputs import input_sources, read_inputs
from relay_ops.cli.model_options import add_model_arguments, load_model, result_types
from relay_ops.cli.outputs import plan_outputs, write_outputs
from relay_ops.cli.pixels import Pixels, add_pixel_arguments
from relay_ops.ir.types import TensorType


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-i",
        "--input",
        metavar="[NAME=]VALUE",
        action="append",
        default=[],
        help="a photo, a .npy file, a number or a list such as [64,64]; a model's only input needs no name",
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
    add_pixel_arguments(parser)


def execute(options: argparse.Namespace) -> None:
    from relay_ops.model import compile

    module = load_model(options)
    sources = input_sources(options.input, [param.name_hint for param in module["main"].params])
    types = result_types(module)
    outputs = plan_outputs(options.output, len(types), protected=[options.model, options.params, *sources.values()])
    pixels = Pixels(options)
    inputs = read_inputs(sources, module["main"], pixels)
    pixels.refuse_unused_options(writes_photo=any(output.photo_format for output in outputs))
    results = compile(module, options.target, tune_logs=options.tune_logs, specialize=False).run(inputs)
    write_outputs(outputs, results, types, pixels)
    if not outputs:
        for index, result in enumerate(results):
            print(f"result {index}: {TensorType(result.shape, result.dtype)}\n{result}")
