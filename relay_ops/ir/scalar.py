"""Symbolic scalars: the dims, scales and conditions that are known only at run time.

A *value* is a Python `int` or `bool`, a NumPy float, or a `Scalar`. Every function here takes
values and folds what it can, so one size rule gives numbers for a static program and expressions
for a dynamic one. Floats keep their precision and their order of operations. Integers are 64-bit
and kept in a normal form, and equal expressions are the same object, so `a is b` proves two dims equal.
"""

from __future__ import annotations

import itertools
import math
import operator
import threading
import typing
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from relay_ops.dtypes import INTEGERS

Value: typing.TypeAlias = typing.Any

# Floats saturate here when cast to an integer, which leaves room to add to the result.
INTEGER_LIMIT = 2**62
# No input may have a longer axis, even if it is empty.
MAX_DIM = 2**40
_EXACT_SCALES = (1, 2, 4, 8, 16, 32, 64)
_ANY_INTEGER = (-math.inf, math.inf)


class Scalar:
    """An operation on values, or a leaf that is read from a tensor.

    `stage` orders scalars by when they can be computed: 0 from the inputs alone, else the
    position of the last computed tensor whose elements they need. An integer lies within its `bounds`.
    """

    __slots__ = ("__weakref__", "bounds", "dtype", "op", "operands", "serial", "stage")
    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators below.

    op: str
    dtype: str
    operands: tuple[Value, ...]
    stage: int
    serial: int
    bounds: tuple[float, float]

    def __add__(self, other: Value) -> Value:
        return add(self, other)

    def __radd__(self, other: Value) -> Value:
        return add(other, self)

    def __sub__(self, other: Value) -> Value:
        return subtract(self, other)

    def __rsub__(self, other: Value) -> Value:
        return subtract(other, self)

    def __mul__(self, other: Value) -> Value:
        return multiply(self, other)

    def __rmul__(self, other: Value) -> Value:
        return multiply(other, self)

    def __truediv__(self, other: Value) -> Value:
        return divide(self, other)

    def __rtruediv__(self, other: Value) -> Value:
        return divide(other, self)

    def __floordiv__(self, other: Value) -> Value:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Value) -> Value:
        return floor_divide(other, self)

    def __mod__(self, other: Value) -> Value:
        return modulo(self, other)

    def __rmod__(self, other: Value) -> Value:
        return modulo(other, self)

    def __neg__(self) -> Value:
        return multiply(self, -1)

    def __lt__(self, other: Value) -> Value:
        return less(self, other)

    def __le__(self, other: Value) -> Value:
        return less_equal(self, other)

    def __gt__(self, other: Value) -> Value:
        return less(other, self)

    def __ge__(self, other: Value) -> Value:
        return less_equal(other, self)

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time: use call.require or select, not `if`")

    def __repr__(self) -> str:
        return "?"


_interned: weakref.WeakValueDictionary[tuple, Scalar] = weakref.WeakValueDictionary()
_interning = threading.Lock()
_serials = itertools.count()


def _node(op: str, dtype: str, *operands: Value, stage: int = 0) -> Scalar:
    # Numbers are keyed by their repr, which tells 1 from 1.0 and lets NaN equal itself.
    key = (op, dtype, *(repr(x) if isinstance(x, int | np.number) else x for x in operands))
    with _interning:
        node = _interned.get(key)
        if node is None:
            node = _interned[key] = Scalar()
            node.op, node.dtype, node.operands, node.serial = op, dtype, operands, next(_serials)
            node.stage = max([stage, *(x.stage for x in operands if isinstance(x, Scalar))])
            low, high = _bounds(op, operands) if dtype == "int64" else _ANY_INTEGER
            # Nothing is known of a result that may overflow.
            node.bounds = (low, high) if low >= -INTEGER_LIMIT and high <= INTEGER_LIMIT else _ANY_INTEGER
    return node


def bounds_of(value: Value) -> tuple[float, float]:
    """The least and the greatest that an integer can be."""
    return value.bounds if isinstance(value, Scalar) else (value, value)


def _bounds(op: str, operands: tuple[Value, ...]) -> tuple[float, float]:
    if op == "dim":
        return 0, MAX_DIM
    if op == "cast" and operands[0].dtype == "bool":
        return 0, 1
    if op == "cast" and _is_rounded_size(operands[0]):
        low, high = (cast(cast(end, operands[0].dtype), "int64") for end in operands[0].operands[0].bounds)
        return low, high
    if op == "sum":
        low = high = operands[0]
        for term, coefficient in zip(operands[1::2], operands[2::2], strict=True):
            if term.bounds is _ANY_INTEGER:
                return _ANY_INTEGER
            ends = [end * coefficient for end in term.bounds]
            low, high = low + min(ends), high + max(ends)
        return low, high
    if op == "floor_divide" and known(operands[1]) and operands[1] > 0 and bounds_of(operands[0]) is not _ANY_INTEGER:
        return operands[0].bounds[0] // operands[1], operands[0].bounds[1] // operands[1]
    if op == "select":
        condition, a, b = operands
        lows, highs = zip(bounds_of(a), bounds_of(b), strict=True)
        if condition.op == "less" and all(map(same, condition.operands, (a, b))):
            return min(lows), min(highs)
        if condition.op == "less" and all(map(same, condition.operands, (b, a))):
            return max(lows), max(highs)
        return min(lows), max(highs)
    return _ANY_INTEGER


def _is_rounded_size(value: Value) -> bool:
    """Whether a float is the nearest to a size, and too small to saturate when it is scaled."""
    if not isinstance(value, Scalar) or value.op != "cast" or value.dtype not in ("float32", "float64"):
        return False
    low, high = value.operands[0].bounds
    return low >= 0 and high * max(_EXACT_SCALES) <= INTEGER_LIMIT


def _scaled_size(value: Value) -> Value | None:
    """The integer that a float is, if it is a size times a small power of two, as exporters write a resize's."""
    if isinstance(value, Scalar) and value.op == "multiply":
        for size, factor in (value.operands, value.operands[::-1]):
            if _is_rounded_size(size) and known(factor) and factor in _EXACT_SCALES:
                return multiply(cast(size, "int64"), int(factor))
    return None


def leaf(kind: str, dtype: str, source: object, index: int, *, stage: int = 0) -> Scalar:
    """Dim or element (`kind`) number `index` of `source`."""
    return _node(kind, dtype, source, index, stage=stage)


def hidden(value: Value) -> Scalar:
    """`value`, in a form that is never folded."""
    return _node("hidden", dtype_of(value), value)


def known(*values: Value) -> bool:
    """Whether all are numbers."""
    return not any(isinstance(value, Scalar) for value in values)


def same(a: Value, b: Value) -> bool:
    """Whether two values are provably equal."""
    return bool(a == b) if known(a, b) else a is b


def dtype_of(value: Value) -> str:
    if type(value) is int:
        return "int64"
    if isinstance(value, Scalar | np.floating):
        return str(value.dtype)
    if isinstance(value, bool | np.bool_):
        return "bool"
    return "float64" if isinstance(value, float) else "int64"


def carrier(dtype: str) -> str:
    """The dtype of the values that stand for elements of a tensor of `dtype`."""
    return "int64" if dtype in INTEGERS else dtype


def cast(value: Value, dtype: str) -> Value:
    """Convert, rounding to the nearest float or truncating to an integer (NaN becomes 0)."""
    dtype = carrier(dtype)
    if dtype == "int64" and (whole := _scaled_size(value)) is not None:
        return whole
    if isinstance(value, Scalar):
        return value if value.dtype == dtype else _node("cast", dtype, value)
    if dtype == "bool":
        return bool(value)
    if dtype != "int64":
        with np.errstate(all="ignore"):
            return np.dtype(dtype).type(value)
    if isinstance(value, float | np.floating):
        return 0 if math.isnan(value) else int(max(-INTEGER_LIMIT, min(float(value), INTEGER_LIMIT)))
    return int(value)


def _common(*values: Value) -> tuple[str, list[Value]]:
    """Give Python numbers the dtype of the typed values beside them."""
    typed = {dtype_of(value) for value in values if isinstance(value, Scalar | np.floating)}
    if len(typed) > 1 or (typed == {"int64"} and any(isinstance(value, float) for value in values)):
        raise TypeError(f"cast values of {sorted(map(dtype_of, values))} to one dtype first")
    untyped = max(map(dtype_of, values), key=("bool", "int64", "float64").index) if not typed else ""
    dtype = untyped or typed.pop()
    return dtype, [cast(value, dtype) for value in values]


def _apply(op: str, fold: Callable[..., Value], *values: Value, result: str | None = None) -> Value:
    dtype, operands = _common(*values)
    if not known(*operands):
        return _node(op, result or dtype, *operands)
    with np.errstate(all="ignore"):
        return cast(fold(*operands), result or dtype)


def _is_integer(*values: Value) -> bool:
    return all(dtype_of(value) == "int64" for value in values)


def _terms(value: Value) -> tuple[int, dict[Scalar, int]]:
    """An integer as a constant and the coefficient of each term."""
    if not isinstance(value, Scalar):
        return int(value), {}
    if value.op != "sum":
        return 0, {value: 1}
    constant, *rest = value.operands
    return constant, dict(zip(rest[::2], rest[1::2], strict=True))


def _sum(constant: int, terms: dict[Scalar, int]) -> Value:
    kept = sorted(((t, c) for t, c in terms.items() if c), key=lambda pair: pair[0].serial)
    if not kept:
        return constant
    if constant == 0 and len(kept) == 1 and kept[0][1] == 1:
        return kept[0][0]
    return _node("sum", "int64", constant, *itertools.chain.from_iterable(kept))


def _factors(value: Value) -> tuple[int, Counter[Scalar]]:
    """An integer as a coefficient and a product of scalars."""
    constant, terms = _terms(value)
    if not terms:
        return constant, Counter()
    coefficient = math.gcd(constant, *terms.values())
    rest = _sum(constant // coefficient, {t: c // coefficient for t, c in terms.items()})
    return coefficient, Counter(rest.operands if rest.op == "product" else [rest])


def _product(coefficient: int, factors: Counter[Scalar]) -> Value:
    ordered = sorted(factors.elements(), key=lambda factor: factor.serial)
    whole = 1 if not ordered else ordered[0] if len(ordered) == 1 else _node("product", "int64", *ordered)
    constant, terms = _terms(whole)
    return _sum(constant * coefficient, {t: c * coefficient for t, c in terms.items()})


def add(a: Value, b: Value) -> Value:
    if type(a) is type(b) is int:
        return a + b
    if not _is_integer(a, b):
        return _apply("add", operator.add, a, b)
    (first, terms), (second, others) = _terms(a), _terms(b)
    return _sum(first + second, {t: terms.get(t, 0) + others.get(t, 0) for t in terms | others})


def subtract(a: Value, b: Value) -> Value:
    return add(a, multiply(b, -1)) if _is_integer(a, b) else _apply("subtract", operator.sub, a, b)


def multiply(a: Value, b: Value) -> Value:
    if type(a) is type(b) is int:
        return a * b
    if not _is_integer(a, b):
        return _apply("multiply", operator.mul, a, b)
    if type(a) is int or type(b) is int:
        factor, (constant, terms) = (a, _terms(b)) if type(a) is int else (b, _terms(a))
        return _sum(constant * factor, {t: c * factor for t, c in terms.items()})
    (first, factors), (second, others) = _factors(a), _factors(b)
    return _product(first * second, factors + others)


def product(values: Iterable[Value]) -> Value:
    return reduce(multiply, values, 1)


def divide(a: Value, b: Value) -> Value:
    """Division of floats."""
    if _is_integer(a, b):
        raise TypeError("use // for integers, or cast them to a float dtype")
    return _apply("divide", operator.truediv, a, b)


def floor_divide(a: Value, b: Value) -> Value:
    """Division of integers, rounded down. It never traps: check the divisor with `require`."""
    if same(b, 0):
        return 0
    if type(b) is int and b == 1 and isinstance(a, Scalar):
        return a
    (first, factors), (second, others) = _factors(a), _factors(b)
    if first % second == 0 and others <= factors:
        return _product(first // second, factors - others)
    if known(b) and b > 0:
        constant, terms = _terms(a)
        whole = _sum(constant // b, {t: c // b for t, c in terms.items() if c % b == 0})
        rest = _sum(constant % b, {t: c for t, c in terms.items() if c % b})
        return whole if known(rest) else add(whole, _quotient(rest, int(b)))
    return _apply("floor_divide", operator.floordiv, a, b)


def _quotient(a: Scalar, b: int) -> Value:
    """In lowest terms, and with one division for two, so that two strides of 2 give the dim that one of 4 does."""
    constant, terms = _terms(a)
    if (common := math.gcd(b, *terms.values())) > 1:
        return floor_divide(_sum(constant // common, {t: c // common for t, c in terms.items()}), b // common)
    (term, coefficient), *others = terms.items()
    if not others and coefficient == 1 and term.op == "floor_divide" and term.bounds is not _ANY_INTEGER:
        inner, divisor = term.operands
        if divisor * b <= MAX_DIM:
            return floor_divide(inner + constant * divisor, divisor * b)
    return _node("floor_divide", "int64", a, b)


def modulo(a: Value, b: Value) -> Value:
    return subtract(a, multiply(floor_divide(a, b), b))


def _compare(op: str, fold: Callable[[Value, Value], bool], a: Value, b: Value) -> Value:
    if type(a) is type(b) is int:
        return fold(a, b)
    if _is_integer(a, b):
        low, high = bounds_of(difference := subtract(a, b))
        constant, terms = _terms(difference)
        if op == "equal" and terms and constant % math.gcd(*terms.values()):
            return False
        if len(outcomes := {fold(end, 0) for end in (low, high, max(low, min(0, high)))}) == 1:
            return outcomes.pop()
    return _apply(op, fold, a, b, result="bool")


def less(a: Value, b: Value) -> Value:
    return _compare("less", operator.lt, a, b)


def less_equal(a: Value, b: Value) -> Value:
    return _compare("less_equal", operator.le, a, b)


def equal(a: Value, b: Value) -> Value:
    """`a == b` as a value. Python's `==` on scalars only says whether they are the same expression."""
    return _compare("equal", operator.eq, a, b)


def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """`if_true` if `condition` holds, and else `if_false`. Python's `if` cannot test a symbol."""
    dtype, (if_true, if_false) = _common(if_true, if_false)
    if known(condition):
        return if_true if condition else if_false
    if same(if_true, if_false):
        return if_true
    if dtype == "int64" and _makes_equal(condition, if_true, if_false):
        return if_false
    return _node("select", dtype, condition, if_true, if_false)


def _makes_equal(condition: Scalar, a: Value, b: Value) -> bool:
    """Whether `condition` holds only if `a == b`, as `dim <= 0` does for a dim and 0."""
    if condition.op != "less_equal" or not _is_integer(*condition.operands):
        return False
    gap = subtract(*condition.operands)
    return bounds_of(gap)[0] == 0 and (same(gap, subtract(a, b)) or same(gap, subtract(b, a)))


def negate(condition: Value) -> Value:
    return select(condition, False, True)


def all_of(*conditions: Value) -> Value:
    """Whether every condition holds."""
    return reduce(lambda a, b: a if b is True else select(a, b, False), conditions, True)


def any_of(*conditions: Value) -> Value:
    """Whether some condition holds."""
    return reduce(lambda a, b: a if b is False else select(a, True, b), conditions, False)


def minimum(a: Value, b: Value) -> Value:
    """The lesser of two numbers or symbols."""
    if _is_integer(a, b) and less_equal(b, a) is True:
        return b
    return select(less(b, a), b, a)


def maximum(a: Value, b: Value) -> Value:
    """The greater of two numbers or symbols."""
    if _is_integer(a, b) and less_equal(a, b) is True:
        return b
    return select(less(a, b), b, a)


def wrapped(value: Value, bits: int) -> Value:
    """An integer as a signed one of so many bits holds it. The normal form cannot see into the result."""
    half = 2 ** (bits - 1)
    if known(value):
        return (value + half) % (2 * half) - half
    low, high = value.bounds
    may_overflow = bits < 64 or value.op in ("sum", "product")
    return _node("wrapped", "int64", value, bits) if may_overflow and not -half <= low <= high < half else value


def _is_whole(value: Value) -> bool:
    return _is_integer(value) or _scaled_size(value) is not None


def floor(value: Value) -> Value:
    return value if _is_whole(value) else _apply("floor", np.floor, value)


def ceil(value: Value) -> Value:
    return value if _is_whole(value) else _apply("ceil", np.ceil, value)


def round_half_even(value: Value) -> Value:
    return value if _is_integer(value) else _apply("round_half_even", np.rint, value)


def sqrt(value: Value) -> Value:
    return _apply("sqrt", np.sqrt, value)


def round_half_up(value: Value) -> Value:
    # Not floor(value + 0.5), which is wrong for the float just below a half.
    below = floor(value)
    return select(less(subtract(value, below), 0.5), below, add(below, 1))


def is_finite(value: Value) -> Value:
    return True if _is_integer(value) else all_of(less(-math.inf, value), less(value, math.inf))


def post_order(values: Iterable[Value]) -> list[Scalar]:
    """Every scalar that the values depend on, operands first."""
    found = {value for value in values if isinstance(value, Scalar)}
    pending = list(found)
    while pending:
        for operand in pending.pop().operands:
            if isinstance(operand, Scalar) and operand not in found:
                found.add(operand)
                pending.append(operand)
    return sorted(found, key=lambda scalar: scalar.serial)
