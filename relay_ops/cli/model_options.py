"""The options that name a model and a target, which every subcommand that reads a model takes."""

import argparse
import os
import re

from relay_ops import runtime
from relay_ops.codegen.target import machine_for
from relay_ops.errors import InputError, printable
from relay_ops.frontend.files import load
from relay_ops.ir.module import IRModule
from relay_ops.runtime.deployed import DeployedModel


def add_model_arguments(parser: argparse.ArgumentParser, *, several_targets: bool = False) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .onnx, .tflite or Relay text file")
    parser.add_argument("--params", metavar="FILE", help="a Relay parameter file that holds the weights")
    parser.add_argument(
        "--shape",
        metavar="NAME=DIMS",
        type=_named_shape,
        action="append",
        default=[],
        help="fix or free the dims of an input, as in x=1,3,?,? (-1 is the same as ?)",
    )
    parser.add_argument("--signature", metavar="KEY", help="which signature of a .tflite file to import")
    targets = "cpu (this machine), x86-avx2, x86-avx512, llvm, cuda (this machine's GPU) or one such as cuda-sm_90"
    if several_targets:
        parser.add_argument("--target", action="append", help=f"{targets}; may be repeated; default: both x86 ones")
    else:
        parser.add_argument("--target", default="cpu", help=f"{targets}; default: cpu")
    parser.add_argument(
        "--tune-log",
        metavar="FILE",
        dest="tune_logs",
        action="append",
        default=[],
        help="tuning records to use besides those that ship; may be repeated",
    )


def parse_dims(text: str) -> list[int] | None:
    """A free dim is -1."""
    dims = re.split(r"\s*[,x]\s*", text.strip("[]() "))
    if not all(re.fullmatch(r"[0-9]{1,19}|\?|-1", dim) for dim in dims):
        return None
    return [-1 if dim == "?" else int(dim) for dim in dims]


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, equals, shape = text.rpartition("=")
    if not equals or (dims := parse_dims(shape)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a shape, such as x=1,3,?,?")
    return name, dims


def load_exported(options: argparse.Namespace) -> DeployedModel | None:
    """The model in MODEL, if that is a folder."""
    if not os.path.isdir(options.model):
        return None
    importing = {"--params": options.params, "--shape": options.shape, "--signature": options.signature}
    for option, given in (importing | {"--tune-log": options.tune_logs}).items():
        if given:
            raise InputError(f"{options.model} is already built, so {option} cannot apply; give it to relay-ops build")
    general = {"cpu": None, "cuda": "cuda"}  # The default serves a folder that has only code for GPUs too.
    target = general[options.target] if options.target in general else machine_for(options.target).name
    return runtime.load(options.model, target=target)


def load_model(options: argparse.Namespace) -> IRModule:
    shapes = dict(options.shape)
    if len(shapes) < len(options.shape):
        raise InputError("--shape is given twice for one input")
    return load(options.model, params=options.params, shapes=shapes or None, signature=options.signature)


def result_label(position: int, name: str) -> str:
    """Either picks the result in `--output`."""
    return str(position) if name == f"output_{position}" else f"{position}, {printable(name)}"
