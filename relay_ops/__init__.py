"""Relay with dynamic shapes, on today's Apache TVM. Importing this package does not import TVM."""

from relay_ops import image, nn, op, transform
from relay_ops.errors import Error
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
from relay_ops.transform import Sequential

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
    "cast",
    "ceil",
    "clip",
    "concatenate",
    "const",
    "copy",
    "divide",
    "equal",
    "expand_dims",
    "floor",
    "floor_divide",
    "floor_mod",
    "greater",
    "image",
    "less",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nn",
    "op",
    "reshape",
    "shape_of",
    "sigmoid",
    "squeeze",
    "strided_slice",
    "subtract",
    "take",
    "tanh",
    "transform",
    "transpose",
    "var",
]


def __getattr__(name: str) -> object:
    import importlib

    if name in ("executorch", "nnapi", "frontend", "runtime"):
        return importlib.import_module(f"relay_ops.{name}")
    homes = {
        "parse": "frontend.relay_text",
        "load": "frontend.files",
        "save_param_dict": "frontend.relay_params",
        "load_param_dict": "frontend.relay_params",
        "interpolate": "pytorch",
        "compile": "model",
        "tune": "tuning",
    }
    if name not in homes:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"relay_ops.{homes[name]}"), name)
