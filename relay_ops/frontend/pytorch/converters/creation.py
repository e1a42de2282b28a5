"""Converters for the operators that make, copy and convert tensors."""

from collections.abc import Sequence
from functools import partial

import torch

from relay_ops.dtypes import FLOATS
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.node import Node, Operand, converts, dtype_of
from relay_ops.ir.expr import Expr


@converts("to", "_to_copy", "type_as", "clone", "contiguous", "alias", "detach", "lift_fresh_copy", "lift_fresh")
@converts("dropout", "native_dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
@converts("resolve_conj", "resolve_neg")
def _converted(node: Node, data: Expr, *placement: object, copy: bool = False) -> Expr:
    """The same elements, in the result's dtype. Dropout that drops was refused before the walk."""
    return build.wrapping_cast(node, data, node.dtype)


@converts("full")
def _full(node: Node, sizes: Sequence[Operand], value: Operand) -> Expr:
    return build.broadcast_to(node, node.filling(value), node.dims(sizes))


@converts("full_like", "fill")
def _full_like(node: Node, like: Expr, value: Operand) -> Expr:
    return _full(node, node.sizes(like), value)


@converts("copy")
def _copy(node: Node, like: Expr, source: Expr, non_blocking: bool) -> Expr:
    converted = _converted(node, source)
    return converted if node.same_shape(like, source) else _full_like(node, like, converted)


@converts("new_full")
def _new_full(node: Node, like: Expr, sizes: Sequence[Operand], value: Operand) -> Expr:
    return _full(node, sizes, value)


for _name, _value in (("zeros", 0), ("ones", 1), ("empty", 0)):
    converts(_name)(partial(_full, value=_value))
    converts(f"{_name}_like")(partial(_full_like, value=_value))
    converts(f"new_{_name}")(partial(_new_full, value=_value))
converts("zero")(partial(_full_like, value=0))
converts("scalar_tensor")(Node.tensor)


@converts("empty_strided", "empty_permuted")
def _empty_in_any_order(node: Node, sizes: Sequence[Operand], order: object) -> Expr:
    return _full(node, sizes, 0)


@converts("arange")
def _arange(node: Node, first: Operand, stop: Operand = None, step: Operand = 1) -> Expr:
    """Integers go from a truncated start in truncated steps. Only int64 counts its length so, and not in 2.16."""
    bounds = (0, first, step) if stop is None else (first, stop, step)
    dtypes = [node.dtype_of(bound) if isinstance(bound, Expr) else dtype_of(bound) for bound in bounds]
    truncates_first = node.dtype == "int64" and len(torch.arange(0, 1.5, dtype=torch.int64)) == 1
    is_real = not truncates_first and any(dtype in FLOATS for dtype in dtypes)
    counting = "float64" if is_real else "int64"
    apply = partial(node.apply, dtype=counting)
    span = apply("multiply", apply("subtract", bounds[1], bounds[0]), apply("sign", step))
    node.require(node.folded(apply("greater_equal", span, 0)), "its step leads away from its end")
    values = node.call("arange", *(node.tensor(bound, counting) for bound in bounds), dtype=node.dtype)
    if node.dtype in FLOATS or not is_real:
        return values
    whole = partial(node.apply, dtype="int64")
    return whole("add", bounds[0], whole("multiply", build.positions(node, *build.dims(node, values)), step))


@converts("linspace")
def _linspace(node: Node, start: Operand, end: Operand, steps: Operand) -> Expr:
    """The ends are first converted to the result's dtype, and each value is counted from the nearer one."""
    wide, whole = partial(node.apply, dtype="float64"), partial(node.apply, dtype="int64")
    start, end = (node.tensor(node.filling(bound), "float64") for bound in (start, end))
    places, last = node.positions(steps), node.count("subtract", steps, 1)
    step = wide("divide", wide("subtract", end, start), node.count("maximum", last, 1))
    is_early = whole("less", places, node.count("maximum", node.count("floor_divide", steps, 2), 1))
    nearer = node.call("where", is_early, start, end)
    counts = node.call("where", is_early, places, whole("subtract", places, last))
    if node.dtype in FLOATS:
        return wide("add", nearer, wide("multiply", counts, step))
    # PyTorch fuses the multiply-add, which decides what is truncated. Each part of the step has an exact product.
    coarse = node.tensor(step, "float32")
    nearly = wide("add", nearer, wide("multiply", counts, coarse))
    return wide("add", nearly, wide("multiply", counts, wide("subtract", step, coarse)))
