"""What scripts take from `relay.frontend.common`: the type, shape or value of one expression."""

from collections.abc import Mapping
from typing import Any

from relay_ops.executors.evaluate import create_executor, with_main
from relay_ops.ir.expr import Expr, Function
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType
from relay_ops.transform import InferType


def _module_of(expr: Expr, mod: IRModule | None) -> IRModule:
    return with_main(mod or IRModule(), IRModule.from_expr(expr)["main"])


def infer_type(node: Expr, mod: IRModule | None = None) -> Expr:
    """`node` with a `checked_type`."""
    main = InferType()(_module_of(node, mod))["main"]
    return main if isinstance(node, Function) else main.body


def infer_shape(inputs: Expr, mod: IRModule | None = None) -> Any:
    """The shape of a tensor, or the type of anything else."""
    found = infer_type(inputs, mod).checked_type
    return found.shape if isinstance(found, TensorType) else found


def infer_value(input_val: Expr, params: Mapping[str, Any], mod: IRModule | None = None) -> Any:
    """The value of an expression whose variables are all in `params`."""
    module = _module_of(input_val, mod)
    used = {param.name_hint for param in module["main"].params}
    return create_executor("graph", module, params={name: params[name] for name in used & params.keys()}).evaluate()()
