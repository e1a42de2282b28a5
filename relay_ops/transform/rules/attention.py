"""Finding attention: a matrix product, then scales and masks, a softmax, and another product.

Exporters order the steps between in many ways, so these are walked one by one. The reshapes and transposes that make
the operands stay as they are, and the plan reads through them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np

from relay_ops.dtypes import SHORT_FLOATS
from relay_ops.graph.plain_dims import PlainDims
from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import DFPattern, is_op, wildcard
from relay_ops.ir.expr import Call, Constant, Expr, Tuple, const
from relay_ops.ir.scalar import Value
from relay_ops.operators.nn.attention import MAX_MASKS
from relay_ops.operators.tensor.reduction import reduced_axes
from relay_ops.operators.tensor.reshape import shape_of
from relay_ops.transform.flow import Flow, changed, like, name_of
from relay_ops.transform.rule import Rule, rule
from relay_ops.transform.rules.simplify import is_filled_with
from relay_ops.transform.rules.strides import RESHAPED, permutation

# Between the product and the softmax.
_MAX_STEPS = 10
# Of a query or a value. A tile of longer ones would not stay in cache.
_MAX_ELEMENTS = 1024


def _is_along_keys(flow: Flow, call: Call) -> bool:
    rank = len(flow.shape(call.args[0]))
    axes = [call.attrs.axis % rank] if name_of(call) == "nn.softmax" else reduced_axes(call.attrs, rank)
    return list(axes) == [rank - 1] and call.attrs.get("keepdims", True)


def _multiplies_matrices(flow: Flow, call: Call) -> bool:
    dtypes = {flow.dtype(each) for each in (call, *call.args)}
    return len(dtypes) == 1 and dtypes <= set(SHORT_FLOATS) and min(len(flow.shape(arg)) for arg in call.args) >= 2


def _is_product(a: DFPattern, b: DFPattern) -> DFPattern:
    return is_op("nn.matmul", "nn.batch_matmul")(a, b).where(_multiplies_matrices)


def _or_cast(data: DFPattern) -> DFPattern:
    return data.optional(lambda x: is_op("cast")(x).has_dtype(*SHORT_FLOATS))


def _is_number(value: float | None = None) -> DFPattern:
    """A single number, which raises no matrix's rank."""
    pattern = wildcard() if value is None else is_filled_with(value)
    return pattern.where(lambda flow, x: all(scalar.same(dim, 1) for dim in flow.shape(x)))


def _is_blind(scores: DFPattern) -> DFPattern:
    """Whether a query sees no key."""
    lowest = _is_number(-math.inf)
    hidden, seen = is_op("equal")(scores, lowest), is_op("not_equal")(scores, lowest)
    sees = is_op("any")(seen | is_op("logical_not")(hidden)).where(_is_along_keys)
    by_peak = is_op("equal")(is_op("max")(scores).where(_is_along_keys), lowest)
    return by_peak | is_op("all")(hidden).where(_is_along_keys) | is_op("logical_not")(sees)


_SCORES, _ZERO = wildcard("scores"), _is_number(0) | is_op("zeros", "dyn.zeros", "zeros_like")(...)
_SOFTMAX = is_op("nn.softmax")(_SCORES).where(_is_along_keys).has_dtype(*SHORT_FLOATS).named("softmax")
_WEIGHTS = (
    _SOFTMAX
    | is_op("where")(is_op("isnan")(_SOFTMAX), _ZERO, _SOFTMAX).named("without_nan")
    | is_op("where")(_is_blind(_SCORES), _ZERO, _SOFTMAX).named("unless_blind")
)
_PRODUCT = _is_product(wildcard(), wildcard())
_NUMBER = _is_number()
_ATTENTION = is_op("nn.attention")(...).where(Flow.is_private).named("attention")


@dataclass(frozen=True)
class _Scores:
    """A product, and what is done to it in this order."""

    product: Call
    factors: tuple[Expr, ...] = ()
    cap: float | None = None
    masks: tuple[tuple[Expr, float], ...] = ()


def _number(expr: Expr) -> float | None:
    return float(expr.data.item()) if isinstance(expr, Constant) and expr.data.size == 1 else None


def _scaled(flow: Flow, expr: Expr) -> tuple[Expr, Expr] | None:
    """The data and the factor, of rank 0 and in float32, if `expr` scales a tensor by a single number."""
    if (name := name_of(expr)) not in ("multiply", "divide"):
        return None
    call = cast(Call, expr)
    for data, factor in (call.args, call.args[::-1])[: 1 + (name == "multiply")]:
        if _NUMBER.match(factor, flow) and len(flow.shape(factor)) <= len(flow.shape(data)):
            # The reciprocal of a tiny divisor would be infinite.
            if name == "divide" and isinstance(factor, Constant) and not abs(factor.data.item()) > 1e-30:
                return None
            factor = like(call, "cast", like(call, "reshape", factor, newshape=()), dtype="float32")
            return data, factor if name == "multiply" else like(call, "divide", const(1, "float32"), factor)
    return None


def _scores(flow: Flow, expr: Expr, steps: int = _MAX_STEPS) -> _Scores | None:
    if not steps or not isinstance(expr, Call) or flow.dtype(expr) not in SHORT_FLOATS:
        return None
    if _PRODUCT.match(expr, flow):
        return _Scores(expr)
    if RESHAPED.match(expr, flow):
        return _masked_in_another_shape(flow, expr, steps - 1)
    name, args = name_of(expr), expr.args
    if scaled := _scaled(flow, expr):
        found = _scores(flow, scaled[0], steps - 1)
        if not found or found.masks:
            return None
        if found.cap is None:
            return replace(found, factors=(*found.factors, scaled[1]))
        cap = _number(args[args[0] is scaled[0]])
        return replace(found, cap=found.cap * cap) if name == "multiply" and cap and math.isfinite(cap) else None
    if name == "cast":
        return _scores(flow, args[0], steps - 1)
    if name == "tanh":
        found = _scores(flow, args[0], steps - 1)
        return replace(found, cap=1.0) if found and not found.masks and found.cap is None else None
    for data, mask, fill in _maskings(flow, expr):
        if (found := _scores(flow, data, steps - 1)) and len(found.masks) < MAX_MASKS:
            return replace(found, masks=(*found.masks, (mask, fill)))
    return None


def _masked_in_another_shape(flow: Flow, back: Call, steps: int) -> _Scores | None:
    """Where heads are part of the batch, the scores are reshaped to meet a mask, and then reshaped `back`."""
    for there, mask, fill in _maskings(flow, back.args[0]) if isinstance(back.args[0], Call) else ():
        if not RESHAPED.match(there, flow) or len(flow.shape(mask)) > len(flow.shape(there)):
            continue
        found, plain = _scores(flow, source := there.children[0], steps), PlainDims()
        if found and len(found.masks) < MAX_MASKS and plain.same(flow.shape(source), flow.shape(back)):
            spread = like(back, "dyn.broadcast_to", mask, shape_of(there, "int64"))
            moved = like(back, "dyn.reshape", spread, shape_of(source, "int64"), allowzero=True)
            return replace(found, masks=(*found.masks, (moved, fill)))
    return None


def _maskings(flow: Flow, call: Call) -> list[tuple[Expr, Expr, float]]:
    """The ways to see `call` as scores, a mask and its fill."""
    name, args = name_of(call), call.args
    if name == "add":
        return [(args[0], args[1], 0.0), (args[1], args[0], 0.0)]
    if name == "subtract":
        return [(args[0], like(call, "negative", args[1]), 0.0)]
    if name != "where" or flow.dtype(args[0]) != "bool":
        return []
    ways = [(args[1], args[0], args[2]), (args[2], like(call, "logical_not", args[0]), args[1])]
    fits = [(data, mask, _number(fill)) for data, mask, fill in ways if len(flow.shape(fill)) <= len(flow.shape(data))]
    return [(data, mask, fill) for data, mask, fill in fits if fill is not None]


def _counts_keys(flow: Flow, expr: Expr, keys: Value) -> bool:
    """Whether it is the row 0, 1, 2 and so on, with a number for each key."""
    *leading, length = flow.shape(expr) or (None,)
    if length is None or not PlainDims().same([*leading, length], [*[1] * len(leading), keys]):
        return False
    if isinstance(expr, Constant):
        return bool((expr.data == np.arange(length)).all())
    while RESHAPED.match(expr, flow):
        expr = expr.children[0]
    given = flow.tensor(expr).node.parameters if name_of(expr) == "arange" and flow.tensor(expr).node else None
    return given is not None and scalar.same(given["start"], 0) and scalar.same(given["step"], 1)


def _without_squares(flow: Flow, mask: Expr, keys: Value) -> list[Expr]:
    """Masks that together hide what `mask` does, of which a causal one is a column: the last key of each query."""
    if name_of(mask) == "logical_and":
        parts = [part for each in mask.children for part in _without_squares(flow, each, keys)]
        return parts if any(flow.dtype(part) == "int64" for part in parts) else [mask]
    if name_of(mask) in ("less_equal", "greater_equal"):
        numbers, last = mask.children[:: 1 if name_of(mask) == "less_equal" else -1]
        is_column = flow.dtype(last) == "int64" and all(scalar.same(dim, 1) for dim in flow.shape(last)[-1:])
        if (
            is_column
            and len(flow.shape(numbers)) <= max(len(flow.shape(last)), 2)
            and _counts_keys(flow, numbers, keys)
        ):
            return [last]
    return [mask]


def _suits_one_kernel(flow: Flow, scores: Expr, product: Call, result: Call) -> bool:
    """Not where channels attend to channels, with all of an image's pixels as their elements."""
    sizes = flow.shape(product.args[0])[-2 if product.attrs.transpose_a else -1], flow.shape(result)[-1]
    has_fixed_scores = scalar.known(*flow.shape(scores)[-2:])
    return all(size <= _MAX_ELEMENTS if scalar.known(size) else not has_fixed_scores for size in sizes)


def _swapped(flow: Flow, origin: Call, matrices: Expr, swaps: bool) -> Expr:
    *leading, rows, columns = range(len(flow.shape(matrices)))
    return like(origin, "transpose", matrices, axes=(*leading, columns, rows)) if swaps else matrices


def _product_of(origin: Call, factors: list[Expr]) -> Expr:
    return reduce(lambda a, b: like(origin, "multiply", a, b), factors) if factors else const(1, "float32")


def _operands(flow: Flow, product: Call) -> tuple[Expr, Expr, Expr]:
    """The query, the key, and the scale that is taken out of them."""
    matrices, factors = [], []
    for operand, swaps in zip(product.args, (product.attrs.transpose_a, not product.attrs.transpose_b), strict=True):
        if scaled := _scaled(flow, operand):
            operand = scaled[0]
            factors.append(scaled[1])
        matrices.append(_swapped(flow, product, operand, swaps))
    return matrices[0], matrices[1], _product_of(product, factors)


def fuse_attention() -> tuple[Rule, ...]:
    """The rules that make `nn.attention`, and let it take in the guard and the transpose after it."""
    # By the masks of each call, which stay the same node as other rules rebuild it.
    scores_of: dict[Expr, Expr] = {}

    @rule(_is_product(_or_cast(_WEIGHTS).where(Flow.is_private), wildcard("value")))
    def from_products(
        flow: Flow,
        call: Call,
        scores: Expr,
        softmax: Call,
        value: Expr,
        without_nan: Call | None = None,
        unless_blind: Call | None = None,
    ) -> Expr | None:
        guard = without_nan or unless_blind
        if call.attrs.transpose_a or not (flow.same_shape(guard, softmax) if guard else flow.is_private(softmax)):
            return None
        found = _scores(flow, scores)
        if found is None or flow.dtype(found.product) != flow.dtype(call):
            return None
        if not _suits_one_kernel(flow, scores, found.product, call):
            return None
        keys = flow.shape(found.product)[-1]
        slim = tuple((part, fill) for mask, fill in found.masks for part in _without_squares(flow, mask, keys))
        found = replace(found, masks=slim) if len(slim) <= MAX_MASKS else found
        query, key, query_scale = _operands(flow, found.product)
        masks, value = Tuple(mask for mask, _ in found.masks), _swapped(flow, call, value, call.attrs.transpose_b)
        scores_of[masks], scale = scores, _product_of(call, [*found.factors])
        attrs = {"fills": [fill for _, fill in found.masks], "zeros": guard and ("nan" if without_nan else "weights")}
        return like(call, "nn.attention", query, key, value, masks, query_scale, scale, cap=found.cap, **attrs)

    @rule(is_op("where")(_is_blind(_SCORES), _ZERO, _ATTENTION))
    def with_guard(flow: Flow, call: Call, scores: Expr, attention: Call) -> Expr | None:
        is_plain = attention.attrs.zeros is None and attention.attrs.axes is None
        is_its_own = scores_of.get(attention.args[3]) is scores and flow.same_shape(call, attention)
        return changed(attention, zeros="result") if is_plain and is_its_own else None

    return from_products, with_guard, _with_transpose


@rule(is_op("transpose")(_ATTENTION))
def _with_transpose(flow: Flow, call: Call, attention: Call) -> Expr | None:
    axes = permutation(flow, call)
    if axes is None or axes[-1] != max(axes):
        return None
    return changed(attention, axes=[attention.attrs.axes[axis] for axis in axes] if attention.attrs.axes else axes)
