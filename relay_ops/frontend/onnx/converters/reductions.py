"""Converters for the operators that combine the elements along some axes."""

from collections.abc import Callable
from functools import partial

from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import selections
from relay_ops.frontend.onnx import axes as axis_lists
from relay_ops.frontend.onnx.node import OPTIONAL_INTEGER, OPTIONAL_LIST, Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr, If

# Applies one of Relay's reductions over the node's axes, and keeps them.
Over = Callable[[str, Expr], Expr]
Rule = Callable[[Node, Over, Expr], Expr]


def _log_sum_exp(node: Node, over: Over, data: Expr) -> Expr:
    peak = over("max", data)
    peak = build.apply(node, "where", node.call("isfinite", peak), peak, 0)
    total = over("sum", node.call("exp", node.call("subtract", data, peak)))
    return node.call("add", node.call("log", total), peak)


def _as_integers(node: Node, result: Expr, dtype: str) -> Expr:
    """Rounded down, and saturated. A cast alone stops short of the greatest int64, which float64 does not hold."""
    greatest, whole = DTYPES[dtype].max, node.call("cast", node.call("floor", result), dtype=dtype)
    return build.apply(node, "where", build.apply(node, "less_equal", float(greatest), result), greatest, whole)


def _in_floats(rule: Rule, node: Node, over: Over, data: Expr) -> Expr:
    """Integers are reduced in float64, where their squares fit."""
    if (dtype := node.dtype_of(data)) not in INTEGERS:
        return rule(node, over, data)
    return _as_integers(node, rule(node, over, build.cast(node, data, "float64")), dtype)


def _unwrapped(rule: Rule, node: Node, over: Over, data: Expr, terms: int = 1) -> Expr:
    """A total of integers is exact if it fits. If not, it is taken in float64 and saturates, as in ONNX Runtime.

    `terms` is the most that the rule may divide the total by.
    """
    dtype, exact = node.dtype_of(data), rule(node, over, data)
    # Arithmetic on sizes must stay plain, so that equal dims can be told.
    if dtype not in INTEGERS or node.typer.evaluate(data).derived_values is not None:
        return exact
    apply, estimate = partial(build.apply, node), rule(node, over, build.cast(node, data, "float64"))
    error = apply("abs", apply("subtract", estimate, build.cast(node, exact, "float64")))
    has_wrapped = apply("greater", error, 2.0 ** (DTYPES[dtype].bits - 1) / terms)
    return apply("where", has_wrapped, _as_integers(node, estimate, dtype), exact)


def _mean(node: Node, over: Over, data: Expr) -> Expr:
    """Relay sums narrower integers in 64 bits, where they fit."""
    if node.dtype_of(data) not in ("int64", "uint64"):
        return over("mean", data)
    return _unwrapped(lambda node, over, x: over("mean", x), node, over, data, terms=2**36)


_REDUCTIONS: dict[str, Rule] = {
    "ReduceL1": partial(_unwrapped, lambda node, over, x: over("sum", node.call("abs", x))),
    "ReduceL2": partial(_in_floats, lambda node, over, x: node.call("sqrt", over("sum", node.call("multiply", x, x)))),
    "ReduceLogSum": partial(_in_floats, lambda node, over, x: node.call("log", over("sum", x))),
    "ReduceLogSumExp": partial(_in_floats, _log_sum_exp),
    "ReduceMax": lambda node, over, x: over("max", x),
    "ReduceMean": _mean,
    "ReduceMin": lambda node, over, x: over("min", x),
    "ReduceProd": partial(_unwrapped, lambda node, over, x: over("prod", x)),
    "ReduceSum": partial(_unwrapped, lambda node, over, x: over("sum", x)),
    "ReduceSumSquare": partial(_unwrapped, lambda node, over, x: over("sum", node.call("multiply", x, x))),
}


def _on_axes_named(node: Node, axes: Expr, data: Expr, step: Callable[[Expr, int], Expr]) -> Expr:
    """Apply `step` along each of the axes that turn out to be named at run time."""
    for axis, condition in enumerate(axis_lists.conditions(node, axes, node.rank(data))):
        data = If(condition, step(data, axis), data)
    return data


def _reduce(rule: Rule, node: Node, data: Expr, axes: Expr | None = None) -> Expr:
    rank, named = node.rank(data), node.integers("axes", axes)
    named = named or (() if node.attrs.noop_with_empty_axes else tuple(range(rank)))

    def over(op: str, operand: Expr) -> Expr:
        if not isinstance(named, Expr):
            return node.call(op, operand, axis=axis_lists.known(node, named, rank), keepdims=True) if named else operand
        if op == "mean" and node.dtype_of(operand) not in FLOATS:
            raise ProgramError("axes is known only at run time; for a mean of integers it must be constant")
        return _on_axes_named(node, named, operand, lambda x, axis: node.call(op, x, axis=[axis], keepdims=True))

    result = rule(node, over, data)
    return result if node.attrs.keepdims or not named else axis_lists.squeeze(node, result, named)


for _op_type, _rule in _REDUCTIONS.items():
    _attributes = {"axes": OPTIONAL_LIST, "keepdims": kinds.flag(True), "noop_with_empty_axes": kinds.flag(False)}
    converts(_op_type, **_attributes)(partial(_reduce, _rule))


def _arg(op: str, node: Node, data: Expr) -> Expr:
    return build.cast(node, node.call(op, data, **{**node.attrs, "axis": [node.attrs.axis]}), "int64")


for _op_type in ("ArgMax", "ArgMin"):
    _attributes = {"axis": kinds.integer(0), "keepdims": kinds.flag(True), "select_last_index": kinds.flag(False)}
    converts(_op_type, **_attributes)(partial(_arg, _op_type.lower()))


def _hardmax(node: Node, data: Expr, axis: int) -> Expr:
    found = node.type_of(data)
    positions = build.along(node, build.positions(node, build.dims(node, data)[axis]), axis, found.rank)
    first = build.cast(node, node.call("argmax", data, axis=[axis], keepdims=True), "int64")
    return build.cast(node, node.call("equal", positions, first), found.dtype)


_SOFTMAXES: dict[str, Callable[[Node, Expr, int], Expr]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": lambda node, data, axis: node.call("nn.log_softmax", data, axis=axis),
    "Softmax": lambda node, data, axis: node.call("nn.softmax", data, axis=axis),
}


def _along_axis(rule: Callable[[Node, Expr, int], Expr], node: Node, data: Expr) -> Expr:
    return rule(node, data, node.axis(node.attrs.axis, node.rank(data)))


def _from_axis_on(rule: Callable[[Node, Expr, int], Expr], node: Node, data: Expr) -> Expr:
    """Before opset 13, all the axes from `axis` on count as one."""
    shape = build.dims(node, data)
    axis = node.axis(node.attrs.axis, len(shape))
    if all(dim == 1 for dim in shape[axis + 1 :]):
        return rule(node, data, axis)
    return build.reshape(node, rule(node, build.flatten(node, data, axis), 1), shape)


for _op_type, _softmax in _SOFTMAXES.items():
    converts(_op_type, axis=kinds.integer(1))(partial(_from_axis_on, _softmax))
    converts(_op_type, 13, axis=kinds.integer(-1))(partial(_along_axis, _softmax))


def _scan(op: str, node: Node, data: Expr, axis: Expr) -> Expr:
    def step(operand: Expr, index: int) -> Expr:
        return selections.scan(node, op, operand, index, **node.attrs)

    named = node.integers("axis", axis) or ()
    if node.length(named) != 1:
        raise ProgramError(f"axis has {node.length(named)} items; it must have 1")
    return _on_axes_named(node, named, data, step) if isinstance(named, Expr) else step(data, named[0])


for _op_type in ("CumProd", "CumSum"):
    converts(_op_type, exclusive=kinds.flag(False), reverse=kinds.flag(False))(partial(_scan, _op_type.lower()))


# The results are sorted whatever `sorted` says, which it allows.
@converts("TopK", k=OPTIONAL_INTEGER, axis=kinds.integer(-1), largest=kinds.flag(True), sorted=kinds.flag(True))
def _top_k(node: Node, data: Expr, k: Expr | None = None) -> list[Expr]:
    if (k is None) == (node.attrs.k is None):
        raise ProgramError("it needs k, as an attribute or as an input")
    known = node.attrs.k if k is None else node.scalar(k)
    options = {"axis": node.attrs.axis, "is_ascend": not node.attrs.largest, "dtype": "int64"}
    return selections.top_k(node, data, known if k is None or known is not None else k, **options)
