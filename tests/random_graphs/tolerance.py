"""How far a correct result may lie from the reference's: zero wherever the arithmetic is fixed.

The bound on each tensor is that of its operands, times the operator's gain, plus the operator's own rounding. It is
infinite where none holds, as for a floor of an inexact value, and the generator draws no such call.
"""

import math
import re

import numpy as np

import relay_ops as relay
from relay_ops.ir.expr import post_order
from tests import reference
from tests.reference import blocks

# The rules that signatures bring: `rule(attrs, operands, errors, result)` bounds the result's error.
RULES = {}
# Each element of the result is an element of an operand, or a constant.
_SELECTING = {
    *blocks.OPERATORS,
    *("copy", "reshape", "dyn.reshape", "squeeze", "expand_dims", "transpose", "concatenate", "strided_slice", "take"),
    *("maximum", "minimum", "nn.relu", "clip", "ensure_shape", "ensure_rows"),
}
# IEEE arithmetic, which rounds equal operands alike, and how each passes on the errors of unequal ones.
_ARITHMETIC = {
    **dict.fromkeys(
        ("add", "subtract", "nn.bias_add", "negative", "abs", "nn.leaky_relu", "cast"),
        lambda values, errors: sum(errors),
    ),
    "multiply": lambda values, errors: (peak(values[0]) + errors[0]) * errors[1] + peak(values[1]) * errors[0],
    "divide": lambda values, errors: math.inf if errors[1] else errors[0] / float(np.abs(values[1]).min()),
}
# The terms of a cubic's polynomial reach about 8 before they cancel, so its weights carry that many roundings.
_WEIGHT_ROUNDINGS = 8
# Kernels approximate tanh and exp to within a few roundings of 1.
TRANSCENDENTAL_ROUNDINGS = 6
# Each element of these sums a few terms, and is accurate to this many roundings of the sum of their magnitudes.
_SUMS = re.compile(r"(dyn\.)?nn\.(conv\dd(_transpose)?|dense|(batch_)?matmul|avg_pool\dd)")
_SUM_ROUNDINGS = 128


def each_bound(root, values):
    """As `bound`, but for each element where it sums exact terms: no large value outside its window may spoil it."""
    whole = bound(root, values)
    name = getattr(root.op, "name", "") if isinstance(root, relay.Call) else ""
    if not _SUMS.fullmatch(name) or values[root].dtype.kind != "f":
        return whole
    if any(bound(operand, values) for operand in root.args):
        return whole
    operands = [np.abs(x.astype("float64")) if x.dtype.kind == "f" else x for x in map(values.get, root.args)]
    magnitudes, limits = reference.compute(root.op.name, operands, root.attrs), np.finfo(values[root].dtype)
    roundings = _SUM_ROUNDINGS * epsilon(values[root].dtype) + float(limits.eps)
    return np.minimum(whole, roundings * magnitudes + float(limits.smallest_subnormal) * (magnitudes > 0))


def bound(root, values):
    """The greatest absolute error of `root`, given the reference's value of every expression under it."""
    errors = {}
    for expr in post_order(root, children=lambda item: item.children if item in values else ()):
        incoming = [errors.get(child, 0) for child in expr.children]
        errors[expr] = max(incoming, default=0)
        if expr not in values:  # a branch that is not taken, or a part of a loop's body
            continue
        if isinstance(expr, relay.Call) and isinstance(expr.op, relay.Expr):
            # The generator's loops do only exact arithmetic.
            errors[expr] = math.inf if errors[expr] else 0
        elif isinstance(expr, relay.Call) and errors[expr] < math.inf:
            errors[expr] = _call(expr, [values[arg] for arg in expr.args], incoming, values[expr])
    return errors[root]


def selecting(attrs, operands, errors, result):
    """The rule of an operator whose every element is an element of an operand, or a constant."""
    return max(errors, default=0)


def peak(array):
    return float(np.abs(array.astype("float64")).max(initial=0))


def epsilon(dtype):
    """Of the arithmetic on this dtype, which is at least as precise as float32."""
    return float(np.finfo("float64" if dtype == "float64" else "float32").eps)


def stored(error, result):
    """Two values this far apart are rounded to the result's dtype."""
    if result.dtype.kind != "f":
        return math.floor(error) + 1
    limits = np.finfo(result.dtype)
    return error + float(limits.eps) * (peak(result) + error) + float(limits.smallest_subnormal)


def _call(call, operands, errors, result):
    name = call.op.name
    if name in RULES:
        return RULES[name](call.attrs, operands, errors, result)
    if name in reference.RESIZES:
        return _resize(reference.RESIZES[name](call.attrs, *operands), operands[0], errors[0], result)
    if name in _SELECTING:
        return max(errors)
    if name in ("tanh", "sigmoid"):
        return stored(errors[0] + TRANSCENDENTAL_ROUNDINGS * epsilon(result.dtype), result)
    if name in _ARITHMETIC and name != "cast" and result.dtype.kind == "i":
        unwrapped = reference.compute(name, [operand.astype("float64") for operand in operands], call.attrs)
        if peak(unwrapped) > np.iinfo(result.dtype).max:
            return math.inf  # Signed overflow has no defined result.
    if name == "shape_of" or not any(errors):
        return 0
    if name in _ARITHMETIC and result.dtype.kind == "f":
        return stored(_ARITHMETIC[name](operands, errors), result)
    return math.inf


def _resize(plan, data, error, result):
    is_integer = result.dtype.kind != "f"
    if error and is_integer and data.dtype.kind == "f":
        return math.inf
    if plan.only_picks:
        return stored(error, result) if error and result.dtype != data.dtype else error
    if is_integer and all(taps.fixed for taps in plan.axes.values()):
        return math.inf if error else 0
    gain, roundings = 1, 0
    for taps in plan.axes.values():
        precision = taps.precision if is_integer else result.dtype
        gain *= max(np.abs(taps.weights).sum(1).max(), 1)
        roundings += (taps.weights.shape[1] + (0 if taps.fixed else _WEIGHT_ROUNDINGS)) * epsilon(precision)
    return stored(gain * (error + roundings * peak(data)), result)
