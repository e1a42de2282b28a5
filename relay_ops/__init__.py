"""Relay with dynamic shapes, on today's Apache TVM. Importing this package does not import TVM.

`name as name` tells a type checker that the name is public.
"""

import importlib as _importlib
import types as _types
import typing as _typing

from relay_ops import _interrupts  # noqa: F401
from relay_ops import (
    frontend as frontend,
    image as image,
    nn as nn,
    op as op,
    qnn as qnn,
    runtime as runtime,
    transform as transform,
)
from relay_ops.compiler.model import compile as compile
from relay_ops.eager import executorch as executorch, nnapi as nnapi
from relay_ops.eager.pytorch import interpolate as interpolate
from relay_ops.errors import Error as Error
from relay_ops.frontend.files import load as load
from relay_ops.frontend.relay.params import load_param_dict as load_param_dict, save_param_dict as save_param_dict
from relay_ops.frontend.relay.text import parse as parse
from relay_ops.ir.dims import Any as Any, Dim as Dim
from relay_ops.ir.expr import (
    Constant as Constant,
    Expr as Expr,
    Function as Function,
    GlobalVar as GlobalVar,
    If as If,
    Let as Let,
    Tuple as Tuple,
    TupleGetItem as TupleGetItem,
    TupleWrapper as TupleWrapper,
    Var as Var,
    bind as bind,
    const as const,
    var as var,
)
from relay_ops.ir.left_out import why_left_out as _why_left_out
from relay_ops.ir.module import IRModule as IRModule
from relay_ops.ir.public_call import Call as Call
from relay_ops.ir.types import (
    IncompleteType as IncompleteType,
    TensorType as TensorType,
    TupleType as TupleType,
    scalar_type as scalar_type,
)
from relay_ops.ir.scope_builder import ScopeBuilder as ScopeBuilder
from relay_ops.ir.structural import (
    assert_structural_equal as assert_structural_equal,
    structural_equal as structural_equal,
    structural_hash as structural_hash,
)
from relay_ops.ir.types import FuncType as FuncType
from relay_ops.operators.nn.einsum import einsum as einsum
from relay_ops.operators.tensor import elementwise as _elementwise, reduction as _reduction
from relay_ops.operators.tensor.coordinates import (
    adv_index as adv_index,
    argwhere as argwhere,
    meshgrid as meshgrid,
    reverse_sequence as reverse_sequence,
    trilu as trilu,
    unravel_index as unravel_index,
)
from relay_ops.operators.tensor.creation import (
    arange as arange,
    broadcast_to as broadcast_to,
    broadcast_to_like as broadcast_to_like,
    full as full,
    full_like as full_like,
    one_hot as one_hot,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from relay_ops.operators.tensor.elementwise import (
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_not as bitwise_not,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    cast as cast,
    cast_like as cast_like,
    ceil as ceil,
    clip as clip,
    copy as copy,
    cos as cos,
    cosh as cosh,
    device_copy as device_copy,
    divide as divide,
    equal as equal,
    erf as erf,
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    fixed_point_multiply as fixed_point_multiply,
    floor as floor,
    floor_divide as floor_divide,
    floor_mod as floor_mod,
    greater as greater,
    greater_equal as greater_equal,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    left_shift as left_shift,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    mod as mod,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    power as power,
    reinterpret as reinterpret,
    right_shift as right_shift,
    round_even as round_even,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sign as sign,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    trunc_divide as trunc_divide,
    trunc_mod as trunc_mod,
    where as where,
)
from relay_ops.operators.tensor.fourier import dft as dft, stft as stft
from relay_ops.operators.tensor.gather import gather as gather, gather_nd as gather_nd, take as take
from relay_ops.operators.tensor.indexing import (
    concatenate as concatenate,
    repeat as repeat,
    sliding_window as sliding_window,
    stack as stack,
    tile as tile,
    transpose as transpose,
)
from relay_ops.operators.tensor.layouts import layout_transform as layout_transform
from relay_ops.operators.tensor.overwriting import (
    matrix_set_diag as matrix_set_diag,
    sequence_mask as sequence_mask,
    strided_set as strided_set,
)
from relay_ops.operators.tensor.reduction import (
    argmax as argmax,
    argmin as argmin,
    cumprod as cumprod,
    cumsum as cumsum,
    logsumexp as logsumexp,
    mean as mean,
    mean_std as mean_std,
    mean_variance as mean_variance,
    prod as prod,
    std as std,
    variance as variance,
)
from relay_ops.operators.tensor.reshape import (
    expand_dims as expand_dims,
    ndarray_size as ndarray_size,
    reshape as reshape,
    reshape_like as reshape_like,
    reverse_reshape as reverse_reshape,
    shape_of as shape_of,
    squeeze as squeeze,
)
from relay_ops.operators.tensor.searching import (
    invert_permutation as invert_permutation,
    searchsorted as searchsorted,
    segment_sum as segment_sum,
    unique as unique,
)
from relay_ops.operators.tensor.scatter import scatter_elements as scatter_elements, scatter_nd as scatter_nd
from relay_ops.operators.tensor.slicing import (
    reverse as reverse,
    slice_like as slice_like,
    split as split,
    strided_slice as strided_slice,
)
from relay_ops.operators.tensor.sort import argsort as argsort, sort as sort, topk as topk
from relay_ops.transform import Sequential as Sequential
from relay_ops.transform.bind import bind_params_by_name as bind_params_by_name

__version__ = "0.1.0"

# Relay's names for these would hide Python's own in the modules that define them.
abs, round = _elementwise.absolute, _elementwise.round_away
all, any = _reduction.reduce_all, _reduction.reduce_any
max, min, sum = _reduction.reduce_max, _reduction.reduce_min, _reduction.reduce_sum

# What is imported on first use: a module, or `module:name`.
_LAZY = {
    "ExprFunctor": "ir.visitors:ExprFunctor",
    "ExprMutator": "ir.visitors:ExprMutator",
    "ExprVisitor": "ir.visitors:ExprVisitor",
    "analysis": "analysis",
    "build": "executors.build:build",
    "create_executor": "executors.evaluate:create_executor",
    "dataflow_pattern": "dataflow_pattern",
    "loops": "loops",
    "optimize": "executors.build:optimize",
    "random": "random",
    "testing": "testing",
    "tune": "tuning:tune",
    "verify": "verification.api:verify",
    "vision": "vision",
    "vm": "executors.vm",
    "with_pixels": "preparation.module:with_pixels",
}

if _typing.TYPE_CHECKING:
    from relay_ops import random as random, vision as vision
    from relay_ops import loops as loops
    from relay_ops import testing as testing
    from relay_ops import analysis as analysis, dataflow_pattern as dataflow_pattern
    from relay_ops.ir.visitors import ExprFunctor as ExprFunctor, ExprMutator as ExprMutator, ExprVisitor as ExprVisitor
    from relay_ops.executors import vm as vm
    from relay_ops.executors.build import build as build, optimize as optimize
    from relay_ops.executors.evaluate import create_executor as create_executor
    from relay_ops.preparation.module import with_pixels as with_pixels
    from relay_ops.tuning import tune as tune
    from relay_ops.verification.api import verify as verify
else:
    # Python makes every subpackage an attribute, and only some are public.
    __all__ = ["executorch", "frontend", "image", "nn", "nnapi", "op", "qnn", "runtime", "transform", *_LAZY]
    __all__ += [name for name, value in vars().items() if name[0] != "_" and not isinstance(value, _types.ModuleType)]


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(_why_left_out(f"relay.{name}") or f"relay_ops has no {name}")
    path, _, member = _LAZY[name].partition(":")
    module = _importlib.import_module(f"relay_ops.{path}")
    return getattr(module, member) if member else module
