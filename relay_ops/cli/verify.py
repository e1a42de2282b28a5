"""Run a model beside the runtime that it comes from, and find the first node that differs."""

import argparse

from relay_ops.cli.destinations import user_path
from relay_ops.cli.examples import add_example_arguments, read_examples
from relay_ops.cli.model_options import add_model_arguments, load_model
from relay_ops.errors import InputError

# Apart from 1, which says that the model could not be verified at all.
MISMATCH = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_example_arguments(parser, "may be repeated for several examples; by default they are made up")
    parser.add_argument("--sizes", type=int, default=3, help="how many sizes to make up inputs at; default: 3")
    parser.add_argument(
        "--folder", type=user_path, default=".", help="where the folder of a mismatch is made; default: this one"
    )


def execute(options: argparse.Namespace) -> int:
    from relay_ops.verification.api import verify
    from relay_ops.verification.data import made_up

    if options.params:
        raise InputError("the source runtime reads the file's own weights, so --params cannot apply")
    verification = verify(
        options.model,
        read_examples(options, load_model(options)["main"], made_up) if options.input else None,
        shapes=dict(options.shape) or None,
        signature=options.signature,
        target=options.target,
        tune_logs=options.tune_logs,
        sizes=options.sizes,
        folder=options.folder,
    )
    print(verification)
    return 0 if verification else MISMATCH
