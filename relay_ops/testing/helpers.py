"""Running a pass on one expression, and looking at what it gives."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.executors.nd import NDArray
from relay_ops.ir.expr import Call, Expr, Function, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.transform import InferType


def run_opt_pass(expr: Expr, opt_pass: Callable[[IRModule], IRModule], import_prelude: bool = False) -> Expr:
    """What a pass makes of `expr`, which is typed first: a function for a function, and else an expression."""
    if import_prelude:
        raise ProgramError("import_prelude is True, but algebraic data types, and so the prelude, are not supported")
    main = opt_pass(InferType()(IRModule.from_expr(expr)))["main"]
    return main if isinstance(expr, Function) else main.body


def run_infer_type(expr: Expr) -> Expr:
    """A copy of `expr` in which each node has a `checked_type`."""
    return run_opt_pass(expr, InferType())


def count_ops(expr: Expr) -> Counter[str]:
    """How many calls of each operator `expr` holds, by name."""
    calls = (node for node in post_order(expr) if isinstance(node, Call))
    return Counter(call.op.name for call in calls if isinstance(call.op, Operator))


def rand(dtype: str, *shape: int) -> NDArray:
    """Uniform numbers from 0 to 1, drawn from NumPy's global generator."""
    return NDArray(np.asarray(np.random.random(shape), dtype))
