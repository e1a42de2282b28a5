"""Replacing a chain of elementwise operators from one 8-bit tensor to another, such as a quantised SiLU, by a table."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relay_ops.dtypes import BYTES, DTYPES
from relay_ops.ir.dataflow_pattern import is_op
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.operators.qnn.tables import levels
from relay_ops.transform.flow import Flow, like, name_of
from relay_ops.transform.rule import rule
from relay_ops.transform.rules.folding import IN_NUMPY

_MOST_CALLS = 32
# These cost next to nothing, so they alone do not pay for a table.
_CHEAP = ("clip", "cast", "copy", "maximum", "minimum", "nn.relu")


def _stored(steps: np.ndarray, zero_point: np.ndarray, dtype: str) -> np.ndarray:
    """Rounded to even. NaN gives the least value."""
    limits = DTYPES[dtype]
    return np.fmin(np.fmax(np.rint(steps).astype("float64") + zero_point, limits.min), limits.max).astype(dtype)


def _quantize(x: np.ndarray, scale: np.ndarray, zero: np.ndarray, out_dtype: str, rounding: str, **_: Any) -> Any:
    steps = (x / scale).astype("float64")
    return _stored(steps if rounding == "TOEVEN" else np.trunc(steps + np.copysign(0.5, steps)), zero, out_dtype)


def _requantize(x: np.ndarray, scale: np.ndarray, zero: np.ndarray, *out: np.ndarray, **attrs: Any) -> Any:
    if attrs["rounding"] != "TOEVEN" or attrs["compute_dtype"] == "float64":
        return None
    return _stored((x.astype("int64") - zero).astype("float32") * (scale / out[0]), out[1], attrs["out_dtype"])


def _multiply(a: np.ndarray, b: np.ndarray, *rest: np.ndarray, **attrs: Any) -> Any:
    a_scale, a_zero, b_scale, b_zero, *out = rest
    product = (a.astype("int64") - a_zero) * (b.astype("int64") - b_zero)
    return _requantize(product, a_scale * b_scale, np.array(0), *out, out_dtype=a.dtype.name, **attrs)


def _clip(x: np.ndarray, a_min: float, a_max: float) -> Any:
    if x.dtype.name not in BYTES:
        return IN_NUMPY["clip"](x, a_min, a_max)
    return np.clip(x, a_min, a_max).astype(x.dtype) if {a_min, a_max} <= set(levels(x.dtype.name).tolist()) else None


def _rounded_once(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """So that the table is the same on every machine."""
    return lambda x: function(x.astype("float64")).astype("float32")


_EXACT = (
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "negative", "abs", "sqrt", "rsqrt", "where"),
    *("less", "less_equal", "greater", "greater_equal", "cast", "copy", "nn.relu", "qnn.dequantize"),
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: IN_NUMPY[name] for name in _EXACT},
    "clip": _clip,
    "nn.leaky_relu": lambda x, alpha: np.where(x < 0, x * np.float32(alpha), x),
    "exp": _rounded_once(np.exp),
    "log": _rounded_once(np.log),
    "tanh": _rounded_once(np.tanh),
    "erf": _rounded_once(np.vectorize(math.erf)),
    "sigmoid": _rounded_once(lambda x: 1 / (1 + np.exp(-x))),
    "qnn.quantize": _quantize,
    "qnn.requantize": _requantize,
    "qnn.mul": _multiply,
    "qnn.look_up": lambda x, table: table[x.view("uint8")],
}


def _operands(call: Call) -> list[Expr]:
    return [arg for arg in call.args if not isinstance(arg, Constant)]


def _is_link(flow: Flow, expr: Expr) -> bool:
    """Whether it does the same to every element of its operands, in a way that is stated above."""
    if not isinstance(expr, Call) or name_of(expr) not in _FUNCTIONS or not _operands(expr):
        return False
    numbers = [] if name_of(expr) == "qnn.look_up" else [arg for arg in expr.args if isinstance(arg, Constant)]
    is_uniform = all(number.data.size == 1 for number in numbers)
    fits = flow.dtype(expr) in (*BYTES, "float32", "bool") and flow.same_shape(expr, _operands(expr)[0])
    return is_uniform and fits


class _Chain:
    """The calls between `source` and a result, each with its value for every level of the source."""

    def __init__(self, flow: Flow, source: Expr) -> None:
        self._flow, self.source = flow, source
        self.values: dict[Expr, np.ndarray | None] = {source: levels(flow.dtype(source))}

    def table(self, expr: Expr, *, is_private: bool = True) -> np.ndarray | None:
        """None if it depends on more than the source, or on bytes that others read, and so are stored anyway."""
        flow = self._flow
        if isinstance(expr, Constant):
            return expr.data.reshape(()) if expr.data.size == 1 else expr.data
        if expr in self.values:
            return self.values[expr]
        self.values[expr] = None
        if len(self.values) > _MOST_CALLS or not _is_link(flow, expr) or (flow.dtype(expr) in BYTES and not is_private):
            return None
        assert isinstance(expr, Call)
        arguments = [self.table(arg, is_private=is_private and flow.is_private(arg)) for arg in expr.args]
        if all(argument is not None for argument in arguments):
            with np.errstate(all="ignore"):
                found = _FUNCTIONS[name_of(expr)](*arguments, **expr.attrs)
            self.values[expr] = found if found is not None and found.dtype == flow.dtype(expr) else None
        return self.values[expr]

    @property
    def pays(self) -> bool:
        names = [name_of(expr) for expr in self.values if expr is not self.source]
        return len(names) > 1 and ("qnn.look_up" in names or sum(name not in _CHEAP for name in names) > 1)


@rule(is_op(*_FUNCTIONS)(...).has_dtype(*BYTES))
def tabulate(flow: Flow, call: Call) -> Expr | None:
    path: list[Any] = [call]
    while len(path) < _MOST_CALLS and _is_link(flow, path[-1]):
        path.append(_operands(path[-1])[0])
    # Whatever the whole chain depends on lies on each path through it. The earliest gives the longest chain.
    for source in (expr for expr in path[:0:-1] if flow.dtype(expr) in BYTES):
        chain = _Chain(flow, source)
        if (table := chain.table(call)) is None:
            continue
        if flow.dtype(source) == table.dtype and np.array_equal(table, levels(table.dtype.name)):
            return source
        return like(call, "qnn.look_up", source, Constant(table)) if chain.pays else None
    return None
