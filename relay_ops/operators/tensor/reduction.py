"""Reductions over any axes, and running sums and products along one."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS, SHORT_FLOATS
from relay_ops.graph.nodes import value_array
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper
from relay_ops.ir.operator import Attrs, AxisMove, Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType, dtype_name
from relay_ops.operators.axis_rules import renumbers
from relay_ops.operators.builders import as_list, call_of, documented
from relay_ops.operators.common import NUMBERS, checked_axes, checked_axis, same_dims
from relay_ops.operators.window_rules import beside_axis, reduced_statistic, reducing

Axes = Sequence[int] | int | None

# How shape arithmetic joins two values.
_FOLDS: dict[str, Callable[[Value, Value], Value]] = {
    "sum": scalar.add,
    "prod": scalar.multiply,
    "max": scalar.maximum,
    "min": scalar.minimum,
    "any": scalar.any_of,
    "all": scalar.all_of,
}
# Not in Relay. Floats add up in float64, and with `wide` the result stays in it.
_WIDE = kinds.flag(False)


def reduced_axes(attrs: Attrs, rank: int) -> tuple[int, ...]:
    """As in Relay, no axes mean all of them, even with `exclude`."""
    named = {axis % rank for axis in attrs.axis or ()}
    return tuple(axis for axis in range(rank) if not named or (axis in named) != attrs.exclude)


def _relation(call: CallSite, *, function: str, dtypes: Collection[str]) -> TensorType:
    data, attrs = call.type("data", dtypes=dtypes), call.attrs
    checked_axes(call, attrs.axis or (), data.rank)
    axes = reduced_axes(attrs, data.rank)
    kept = [1 if axis in axes else dim for axis, dim in enumerate(data.shape)]
    arguments, dtype = ["data"], data.dtype
    if function == "variance":
        arguments.append("mean")
        given = call.type("mean", rank=data.rank, dtypes=dict.fromkeys([dtype, "float64"])).shape
        call.require(same_dims(given, kept), "mean has shape {}; it must have {}", given, kept)
    elif function.startswith("arg"):
        count, dtype = scalar.product(data.shape[axis] for axis in axes), "int32"
        message = "it is to choose among {} elements; they must number from 1 to 2^31 - 1"
        call.require(scalar.all_of(count >= 1, count < 2**31), message, count)
    elif function == "mean" and dtype not in FLOATS:
        has_terms = scalar.all_of(*(data.shape[axis] >= 1 for axis in axes))
        message = "the data has shape {}; the mean of no integers would be a division by zero"
        call.require(scalar.any_of(has_terms, *(scalar.equal(dim, 0) for dim in kept)), message, data.shape)
    elif dtype == "bool":
        function = {"max": "any", "sum": "any", "min": "all", "prod": "all"}.get(function, function)
    options = {name: value for name, value in attrs.items() if name not in ("axis", "exclude")}
    call.compute_with(*arguments, function=function, axes=axes, **options)
    consecutive = axes and axes[-1] - axes[0] == len(axes) - 1
    # Other reductions get plain loops, which let them fuse with what comes before them.
    if function in ("sum", "mean", "variance") and dtype in SHORT_FLOATS and consecutive:
        call.use_template("reduce")
    shape = [dim for axis, dim in enumerate(kept) if attrs.keepdims or axis not in axes]
    return TensorType(shape, "float64" if attrs.get("wide") and dtype in FLOATS else dtype)


def _values(call: CallSite, *, function: str) -> np.ndarray | None:
    data, dtype = call.value("data"), call.type("data").dtype
    axes = reduced_axes(call.attrs, data.ndim)
    if dtype not in (("bool",) if function in ("any", "all") else ("int32", "int64")):
        return None
    if not data.size:
        return value_array([int(function in ("prod", "all"))], ()) if function not in ("max", "min") else None
    kept = [1 if axis in axes else dim for axis, dim in enumerate(data.shape)]
    shape = tuple(dim for axis, dim in enumerate(kept) if call.attrs.keepdims or axis not in axes)
    rows = np.moveaxis(data, axes, range(len(axes))).reshape(-1, math.prod(shape))
    return value_array((reduce(_FOLDS[function], column) for column in rows.T), shape)


def _axis_rule(attrs: Attrs, move: AxisMove, *, positions: bool) -> Attrs | None:
    """Only with `keepdims` does the result have the axes that the move names."""
    axes = reduced_axes(attrs, len(move.order))
    moved = [move.position(axis) for axis in axes]
    if not attrs.keepdims or not axes or move.split in axes or (positions and moved != sorted(moved)):
        return None
    return Attrs({**attrs, "axis": tuple(sorted(moved)), "exclude": False})


def _register(name: str, dtypes: Collection[str], *others: str, **options: kinds.Attribute) -> None:
    register(
        name,
        arguments=("data", *others),
        attributes={
            "axis": kinds.optional(kinds.integers)(None),
            "keepdims": kinds.flag(False),
            "exclude": kinds.flag(False),
            **options,
        },
        relation=partial(_relation, function=name, dtypes=dtypes),
        compute="relay_ops.topi.tensor.reduction:reduce",
        pattern=Pattern.COMM_REDUCE,
        support_level=4,
        value_rule=partial(_values, function=name) if name in _FOLDS else None,
        axis_rule=partial(_axis_rule, positions=name.startswith("arg")),
        window_rule=reducing,
        statistic_rule=reduced_statistic,
    )


def _reduction(name: str, summary: str, dtypes: Collection[str], **options: kinds.Attribute) -> Callable[..., Call]:
    _register(name, dtypes, **options)

    def build(data: Expr, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Call:
        return Call(name, [data], {"axis": as_list(axis), "keepdims": keepdims, "exclude": exclude})

    return documented(build, name, f"{summary} over `axis`, over the other axes with `exclude`, or over all.")


def _arg_reduction(name: str, extreme: str) -> Callable[..., Call]:
    _register(name, DTYPES, select_last_index=kinds.flag(False))

    def build(
        data: Expr, axis: Axes = None, keepdims: bool = False, exclude: bool = False, select_last_index: bool = False
    ) -> Call:
        return call_of(name, {**locals(), "axis": as_list(axis)})

    summary = f"The int32 position of the first, or the last, {extreme} element along `axis`. NaN comes before all."
    return documented(build, name, summary)


reduce_sum = _reduction("sum", "The sum", DTYPES, wide=_WIDE)
mean = _reduction("mean", "The mean, truncated for integers,", NUMBERS, wide=_WIDE)
prod = _reduction("prod", "The product", DTYPES)
reduce_max = _reduction("max", "The greatest element, or NaN if there is one,", DTYPES)
reduce_min = _reduction("min", "The least element, or NaN if there is one,", DTYPES)
reduce_any = _reduction("any", "Whether any holds", ["bool"])
reduce_all = _reduction("all", "Whether all hold", ["bool"])
argmax = _arg_reduction("argmax", "greatest")
argmin = _arg_reduction("argmin", "least")
_register("variance", FLOATS, "mean", unbiased=kinds.flag(False), wide=_WIDE)


def variance(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Call:
    """The mean square distance from the mean, or from `with_mean`, which has the shape that `keepdims` gives."""
    attrs = {"axis": as_list(axis), "keepdims": True, "exclude": exclude}
    # Rounded to the data's dtype, a large mean would add its own error to a small variance.
    centre = Call("mean", [data], {**attrs, "wide": True}) if with_mean is None else with_mean
    return Call("variance", [data, centre], {**attrs, "keepdims": keepdims, "unbiased": unbiased})


def mean_variance(
    data: Expr, axis: Axes = None, keepdims: bool = False, exclude: bool = False, unbiased: bool = False
) -> TupleWrapper:
    """Both `mean` and `variance`."""
    spread = variance(data, axis, keepdims, exclude, unbiased)
    centre = Call("cast_like", [spread.args[1], data])
    return TupleWrapper(Tuple([Call("reshape_like", [centre, spread]), spread]), 2)


def std(data: Expr, axis: Axes = None, keepdims: bool = False, exclude: bool = False, unbiased: bool = False) -> Call:
    """The square root of `variance`, which need not fit the dtype itself."""
    spread = variance(data, axis, keepdims, exclude, unbiased)
    return Call("cast_like", [Call("sqrt", [Call("variance", spread.args, {**spread.attrs, "wide": True})]), data])


def mean_std(data: Expr, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> TupleWrapper:
    """Both `mean` and `std`."""
    return TupleWrapper(Tuple([mean(data, axis, keepdims, exclude), std(data, axis, keepdims, exclude)]), 2)


def logsumexp(data: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """`log(sum(exp(data)))`, without overflow."""
    peak = reduce_max(data, axis, True)
    peak = Call("where", [Call("isfinite", [peak]), peak, Call("zeros_like", [peak])])
    total = Call("sum", [Call("exp", [data - peak])], {"axis": as_list(axis), "keepdims": keepdims, "wide": True})
    result = Call("log", [total]) + Call("reshape_like", [peak, total]).astype("float64")
    return Call("cast_like", [result, data])


def _scan_relation(call: CallSite, *, function: str) -> TensorType:
    data, given = call.type("data"), call.attrs.axis
    shape = (scalar.product(data.shape),) if given is None else data.shape
    axis, dtype = checked_axis(call, given or 0, len(shape)), call.attrs.dtype or data.dtype
    if dtype == "bool":
        call.refuse("its result would be bool; give it a dtype")
    exclusive = bool(call.attrs.exclusive)
    call.compute_with("data", function=function, axis=None if given is None else axis, exclusive=exclusive, dtype=dtype)
    return TensorType(shape, dtype)


def _scan(function: str, summary: str) -> Callable[..., Call]:
    name = f"cum{function}"
    register(
        name,
        attributes={
            "axis": kinds.optional(kinds.integer)(None),
            "dtype": kinds.dtype_or_same(""),
            "exclusive": kinds.optional(kinds.flag)(None),
        },
        relation=partial(_scan_relation, function=function),
        compute="relay_ops.topi.tensor.reduction:scan",
        pattern=Pattern.OPAQUE,
        support_level=3,
        axis_rule=renumbers("axis"),
        window_rule=beside_axis,
    )

    def build(data: Expr, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None) -> Call:
        return Call(name, [data], {"axis": axis, "dtype": dtype and dtype_name(dtype), "exclusive": exclusive})

    summary += " along `axis`, or of the flattened data. `exclusive` leaves each element itself out."
    return documented(build, name, summary)


cumsum = _scan("sum", "The running sum")
cumprod = _scan("prod", "The running product")
