"""Elementwise operators."""

import math

import relay_ops as relay
from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS
from tests.random_graphs import tolerance
from tests.random_graphs.signatures import NUMBERS, signature


@signature("copy")
@signature("negative", "abs", "nn.relu", dtypes=NUMBERS)
@signature("floor", "ceil", "tanh", "sigmoid", dtypes=FLOATS)
@signature("sign", "round", "round_even", "trunc", dtypes=NUMBERS, weight=0.2)
@signature("isnan", "isinf", "isfinite", dtypes=FLOATS, weight=0.05)
@signature("bitwise_not", dtypes=[*INTEGERS, "bool"], weight=0.2)
@signature("logical_not", dtypes=["bool"], weight=3)
def _unary(draft, x, name):
    return [x], {}


def partner(draft, x):
    """A tensor that broadcasts with `x`: an earlier one, a constant, or an input whose free dims may be 1."""
    shapes, dtype = draft.shapes(x), draft.dtype(x)
    earlier = [y for y in draft.chain if y is not x and (draft.shapes(y), draft.dtype(y)) == (shapes, dtype)]
    if earlier and draft.chance(0.7):
        return draft.choice(earlier)
    if draft.chance():
        shape = [a if a == b and draft.chance(0.3) else 1 for a, b in zip(*shapes, strict=True)]
        return draft.constant(shape[draft.randint(0, len(shape)) :], dtype)
    return draft.input([draft.data([1 if draft.chance(0.2) else n for n in shape], dtype) for shape in shapes], "y")


@signature("add", "subtract", "multiply", dtypes=NUMBERS, weight=4)
@signature("maximum", "minimum", dtypes=NUMBERS)
@signature("greater", "less", dtypes=NUMBERS)
@signature("equal")
@signature("greater_equal", "less_equal", "not_equal", dtypes=NUMBERS, weight=0.3)
@signature("bitwise_and", "bitwise_or", "bitwise_xor", dtypes=[*INTEGERS, "bool"], weight=0.3)
@signature("logical_and", "logical_or", "logical_xor", dtypes=["bool"], weight=3)
def _binary(draft, x, name):
    return draft.sample([x, partner(draft, x)], 2), {}


@signature("divide", "floor_divide", "floor_mod", dtypes=NUMBERS)
@signature("mod", "trunc_mod", "trunc_divide", dtypes=NUMBERS, weight=0.2)
def _division(draft, x, name):
    divisors = [2, 3, 7] if draft.dtype(x).startswith("uint") else [2, 3, 7, -2, -5]
    pair = [draft.choice(divisors)] * 2 if draft.chance() else draft.sample(divisors, 2)
    return [x, draft.operand(pair, draft.dtype(x), "divisor")], {}


@signature("power", dtypes=INTEGERS, weight=0.2)
def _integer_power(draft, x, name):
    least = 0 if draft.dtype(x).startswith("uint") else -2
    return [x, draft.operand([draft.randint(least, 9)] * 2, draft.dtype(x), "p")], {}


@signature("nn.leaky_relu", dtypes=FLOATS)
def _leaky_relu(draft, x, name):
    return [x], {"alpha": draft.choice([0.01, 0.2, 0.5])}


@signature("clip", dtypes=NUMBERS, weight=2)
def _clip(draft, x, name):
    return [x], {"a_min": draft.choice([-300, -1, 0]), "a_max": draft.choice([6, 100, 300])}


@signature("cast", weight=5)
def _cast(draft, x, name):
    return [x], {"dtype": draft.choice([*DTYPES, *["float32", "uint8"] * 4])}


@signature("nn.bias_add", dtypes=NUMBERS, weight=2)
def _bias_add(draft, x, name):
    axis = draft.randrange(-draft.rank(x), draft.rank(x))
    return [x, draft.constant([draft.steady(x, axis)], draft.dtype(x))], {"axis": axis}


@signature("cast_like", weight=0.2)
def _cast_like(draft, x, name):
    return [x, draft.constant([], draft.choice(list(DTYPES)))], {}


@signature("where", error=lambda attrs, operands, errors, result: math.inf if errors[0] else max(errors))
def _where(draft, x, name):
    return [partner(draft, x).astype("bool"), *draft.sample([x, partner(draft, x)], 2)], {}


@signature("left_shift", "right_shift", dtypes=INTEGERS, weight=0.3)
def _shift(draft, x, name):
    return [x, draft.operand([draft.randint(0, 7) for _ in draft.runs], draft.dtype(x), "bits")], {}


def _approximated(attrs, operands, errors, result):
    if any(errors):
        return math.inf
    if result.dtype.kind != "f":
        return 0
    roundings = tolerance.TRANSCENDENTAL_ROUNDINGS * tolerance.epsilon(result.dtype)
    return tolerance.stored(roundings * max(tolerance.peak(result), 1), result)


# Where each function is finite, and not so steep that its argument's rounding would show.
_DOMAINS = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "power"), (0.01, 100)),
    **dict.fromkeys(("exp", "exp2", "expm1", "sinh", "cosh"), (-8, 8)),
    **dict.fromkeys(("erf", "sin", "cos", "atan", "asinh"), (-100, 100)),
    **dict.fromkeys(("asin", "acos", "atanh", "tan"), (-0.99, 0.99)),
    "acosh": (1, 100),
}


@signature(*_DOMAINS, dtypes=FLOATS, weight=0.2, error=_approximated)
def _function(draft, x, name):
    exponent = [draft.operand([draft.choice([2, 0.5, -1, 1.5])] * 2, draft.dtype(x), "p")] if name == "power" else []
    return [relay.clip(x, *_DOMAINS[name]), *exponent], {}
