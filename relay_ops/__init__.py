"""Relay with dynamic shapes, on today's Apache TVM. Importing this package does not import TVM."""

import typing

from relay_ops import executorch, frontend, image, nn, nnapi, op, runtime, transform
from relay_ops.errors import Error
from relay_ops.frontend.files import load
from relay_ops.frontend.relay_params import load_param_dict, save_param_dict
from relay_ops.frontend.relay_text import parse
from relay_ops.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    const,
    var,
)
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import Any, TensorType, TupleType
from relay_ops.model import compile
from relay_ops.operators.elementwise import absolute as abs
from relay_ops.operators.elementwise import (
    add,
    cast,
    ceil,
    clip,
    copy,
    divide,
    equal,
    floor,
    floor_divide,
    floor_mod,
    greater,
    less,
    maximum,
    minimum,
    multiply,
    negative,
    sigmoid,
    subtract,
    tanh,
)
from relay_ops.operators.indexing import concatenate, strided_slice, take, transpose
from relay_ops.operators.reshape import expand_dims, reshape, shape_of, squeeze
from relay_ops.pytorch import interpolate
from relay_ops.retired import build, create_executor, vm
from relay_ops.transform import Sequential
from relay_ops.transform.bind import bind_params_by_name

if typing.TYPE_CHECKING:
    from relay_ops.tuning import tune

__all__ = [
    "Any",
    "Call",
    "Constant",
    "Error",
    "Expr",
    "Function",
    "GlobalVar",
    "IRModule",
    "If",
    "Let",
    "Sequential",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleType",
    "Var",
    "abs",
    "add",
    "bind_params_by_name",
    "build",
    "cast",
    "ceil",
    "clip",
    "compile",
    "concatenate",
    "const",
    "copy",
    "create_executor",
    "divide",
    "equal",
    "executorch",
    "expand_dims",
    "floor",
    "floor_divide",
    "floor_mod",
    "frontend",
    "greater",
    "image",
    "interpolate",
    "less",
    "load",
    "load_param_dict",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nn",
    "nnapi",
    "op",
    "parse",
    "reshape",
    "runtime",
    "save_param_dict",
    "shape_of",
    "sigmoid",
    "squeeze",
    "strided_slice",
    "subtract",
    "take",
    "tanh",
    "transform",
    "transpose",
    "tune",
    "var",
    "vm",
]


def __getattr__(name: str) -> object:
    """Tuning needs more than NumPy, so it is imported on first use."""
    if name != "tune":
        raise AttributeError(f"relay_ops has no {name}")
    from relay_ops.tuning import tune

    return tune
