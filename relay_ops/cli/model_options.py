"""The options that name a model and a target, which every subcommand that reads a model takes."""

from __future__ import annotations

import argparse
import re

from relay_ops.errors import InputError
from relay_ops.frontend.files import load
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType, TupleType, Type


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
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
    parser.add_argument("--target", default="cpu", help="cpu (this machine, the default), x86-avx2, x86-avx512 or llvm")

    parser.add_argument(
        "--tune-log",
        metavar="FILE",
        dest="tune_logs",
        action="append",
        default=[],
        help="tuning records to use besides those that ship; may be repeated",
    )


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, equals, shape = text.rpartition("=")
    dims = re.split(r"\s*[,x]\s*", shape.strip("[]() "))
    if not equals or not all(re.fullmatch(r"[0-9]{1,19}|\?|-1", dim) for dim in dims):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a shape, such as x=1,3,?,?")
    return name, [-1 if dim == "?" else int(dim) for dim in dims]


def load_model(options: argparse.Namespace) -> IRModule:
    shapes = dict(options.shape)
    if len(shapes) < len(options.shape):
        raise InputError("--shape is given twice for one input")
    return load(options.model, params=options.params, shapes=shapes or None)


def result_types(module: IRModule) -> list[TensorType]:
    """The type of each tensor that a typed module returns, in the order of `Model.run`."""

    def tensors(found: Type | None) -> list[TensorType]:
        if isinstance(found, TupleType):
            return [tensor for field in found.fields for tensor in tensors(field)]
        return [found] if found else []

    return tensors(module["main"].ret_type)
