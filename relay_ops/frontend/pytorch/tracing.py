"""Keeps a trace from assuming what only PyTorch's own kernels wanted to know.

An assumption cannot safely be dropped afterwards: PyTorch narrows the ranges of dims by it, simplifies sizes by it,
and answers the model's later branches from it without a record. So these are never made in the first place.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
from torch import _meta_registrations as shape_rules
from torch.fx.experimental import _config, sym_node, symbolic_shapes
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod

_TORCH = Path(torch.__file__).parent
_evaluate = symbolic_shapes.ShapeEnv.evaluate_expr
_guard = sym_node.SymNode.guard_bool
_remainder = sym_node.SymNode.mod
_pooled_length = shape_rules.pooling_output_shape_pad_lr


@contextlib.contextmanager
def assuming_little() -> Iterator[None]:
    # PyTorch takes the first frame outside these files as the one that asked.
    skipped = symbolic_shapes.uninteresting_files() | set(map(str, Path(__file__).parent.glob("*.py")))
    with (
        # Otherwise the trace assumes that no size anywhere is 1, and spends most of its time saying so.
        _config.patch(backed_size_oblivious=True),
        mock.patch.object(symbolic_shapes, "uninteresting_files", lambda: skipped),
        mock.patch.object(symbolic_shapes.ShapeEnv, "evaluate_expr", _evaluate_forgetting_storage),
        mock.patch.object(sym_node.SymNode, "guard_bool", _guard_forgetting_storage),
        showing_padding(),
        mock.patch.object(shape_rules, "pooling_output_shape_pad_lr", _pooled_length_without_a_branch),
    ):
        yield


def showing_padding() -> contextlib.AbstractContextManager[object]:
    """A program that is traced again needs its sizes in the same form."""
    return mock.patch.object(sym_node.SymNode, "mod", _remainder_showing_padding)


def is_in_pytorch(file: str) -> bool:
    return Path(file).is_relative_to(_TORCH)


def is_about_storage(expr: sympy.Basic, file: str) -> bool:
    """Whether PyTorch's kernels, and not the model, asked: if strides are contiguous, or if an axis has length 1.

    Our operators give the right result either way.
    """
    if not is_in_pytorch(file) or Path(file).is_relative_to(_TORCH / "nn"):
        return False
    return isinstance(expr, sympy.Ne) or is_more_than_one(expr) or (_is_order(expr) and "Max(1, " in str(expr))


def is_more_than_one(expr: sympy.Basic) -> bool:
    """Whether it says only that some size is not 1."""
    if isinstance(expr, sympy.Ne):
        return expr.rhs == 1
    return _is_order(expr) and expr.lts.is_Integer and 1 <= expr.lts <= 1 + isinstance(expr, sympy.Ge | sympy.Le)


def _is_order(expr: sympy.Basic) -> bool:
    return isinstance(expr, sympy.Gt | sympy.Ge | sympy.Lt | sympy.Le)


def _guard_forgetting_storage(node: sym_node.SymNode, file: str, line: int) -> bool:
    """Only C++ gives a file. `contiguous` asks from there, and no frame of PyTorch's lies between it and its caller."""
    expr = node.expr
    forget = file and isinstance(expr, sympy.Rel) and (is_more_than_one(expr) or is_more_than_one(expr.negated))
    with node.shape_env.suppress_guards() if forget else contextlib.nullcontext():
        return _guard(node, file, line)


def _evaluate_forgetting_storage(environment: Any, expr: sympy.Basic, hint: Any = None, *more: Any, **rest: Any) -> Any:
    forget = (
        isinstance(expr, sympy.Rel)
        and hint is not None
        and is_about_storage(expr if hint else expr.negated, environment._get_user_frame().f_code.co_filename)
    )
    with environment.suppress_guards() if forget else contextlib.nullcontext():
        return _evaluate(environment, expr, hint, *more, **rest)


def _pooled_length_without_a_branch(size: int, taps: int, before: int, after: int, *others: int) -> int:
    """`ceil_mode` is more padding at the end, but never so much that a window starts in it."""
    stride, dilation, ceil_mode = others
    after = min(after + stride - 1, dilation * (taps - 1)) if ceil_mode else after
    return _pooled_length(size, taps, before, after, stride, dilation, False)


def _remainder_showing_padding(dividend: sym_node.SymNode, divisor: sym_node.SymNode) -> sym_node.SymNode:
    """`-n % k` and `(k - n % k) % k` become `k * ceil(n / k) - n`, so that the padded size is plainly a multiple of k.

    Otherwise each later view guards on remainders of remainders, which takes SymPy minutes.
    """
    result, step = _remainder(dividend, divisor), divisor.expr
    if not (isinstance(result.expr, Mod | PythonMod) and step.is_Integer and step > 0 and result.pytype is int):
        return result
    length = -dividend.expr
    if isinstance(inner := length + step, Mod | PythonMod) and inner.args[1] == step:
        length = inner.args[0]
    elif not length.is_nonnegative:
        return result
    return sym_node.SymNode(step * FloorDiv(length + step - 1, step) - length, result.shape_env, int, result.hint)
