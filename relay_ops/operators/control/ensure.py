"""Holding a tensor to a shape or to a range. Each result is a view, so only a check of data costs a kernel."""

import itertools
from collections.abc import Callable

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.nodes import RESHAPE
from relay_ops.graph.requirements import Range
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import MAX_RANK, TensorType
from relay_ops.operators.builders import as_expr
from relay_ops.operators.common import NUMBERS, checked_axis, only_value, same_dims

FREE = -1


def _shape_relation(call: CallSite) -> TensorType:
    data, declared = call.type("data"), call.attrs.shape
    pairs = list(zip(data.shape, declared, strict=False))
    equal = [scalar.equal(dim, wanted) for dim, wanted in pairs if wanted != FREE]
    message = "the shape is {}, but {} is declared"
    shown = ["?" if wanted == FREE else wanted for wanted in declared]
    call.require(scalar.all_of(data.rank == len(declared), *equal), message, data.shape, shown)
    return TensorType([dim if wanted == FREE else wanted for dim, wanted in pairs], data.dtype)


def _dim_relation(call: CallSite) -> TensorType:
    """The result takes the symbol of the other tensor's dim, so that later rules can prove the two equal."""
    data, like = call.type("data"), call.type("like")
    axis, shape = checked_axis(call, call.attrs.axis, data.rank), list(data.shape)
    wanted = like.shape[checked_axis(call, call.attrs.like_axis, like.rank, "like_axis")]
    message = "axis {} has {} elements, but must have {}"
    call.require(scalar.equal(shape[axis], wanted), message, axis, shape[axis], wanted)
    shape[axis] = wanted
    return TensorType(shape, data.dtype)


def _rows_relation(call: CallSite) -> TensorType:
    """For the stack of a loop's scan outputs, to which `row` is to be added. While it is empty, any row fits."""
    row = call.type("row")
    data = call.type("data", rank=row.rank + 1)
    count, *dims = data.shape
    fits = scalar.any_of(scalar.equal(count, 0), same_dims(dims, row.shape))
    call.require(fits, "a turn gives shape {}, but earlier ones gave {}; they must all agree", row.shape, dims)
    return TensorType([count, *row.shape], data.dtype)


def _axes_relation(call: CallSite) -> TensorType:
    """For a list of axes that comes only at run time."""
    data, axes, rank = call.type("data", rank=1), list(call.value("data", dtypes=INTEGERS)), call.attrs.rank
    for axis in axes:
        message = "an axis is {}; for rank {} it must be from {} to {}"
        call.require(scalar.all_of(axis >= -rank, axis < rank), message, axis, rank, -rank, rank - 1)
    repeats = [scalar.equal((a - b) % rank, 0) for a, b in itertools.combinations(axes, 2)]
    call.require(scalar.negate(scalar.any_of(*repeats)), "axes is {}; it must name no axis twice", axes)
    return data


def _that_relation(call: CallSite) -> TensorType:
    """For a rule of an importer's own. The refusal is `message`, with `value` in place of a `{}`."""
    data, (before, mark, after) = call.type("data"), call.attrs.message.partition("{}")
    value = only_value(call, "value") if mark else ""
    call.require(only_value(call, "condition", ["bool"]), "{}{}{}", before, value, after)
    return data


def _range_relation(call: CallSite) -> TensorType:
    data = call.type("data", dtypes=INTEGERS)
    low, high = only_value(call, "low", INTEGERS), only_value(call, "high", INTEGERS)
    what = call.attrs.what.replace("{", "{{").replace("}", "}}")
    call.require_within("data", [Range(low, high, what + " is {}; it must be from {} to {}")])
    return data


def _register(name: str, check: Callable[[CallSite], TensorType], *others: str, **attributes: kinds.Attribute) -> None:
    """`others` are the arguments after the data."""

    def relation(call: CallSite) -> TensorType:
        result = check(call)
        call.compute_with("data", shape=result.shape)
        return result

    register(
        name,
        arguments=("data", *others),
        attributes=attributes,
        relation=relation,
        compute=RESHAPE,
        value_rule=lambda call: call.value("data") if name != "ensure_rows" else None,
        pattern=Pattern.INJECTIVE,
    )


_register("ensure_shape", _shape_relation, shape=kinds.list_of(kinds.integer_in(FREE, 2**63 - 1))())
_register("ensure_dim", _dim_relation, "like", axis=kinds.integer(), like_axis=kinds.integer())
_register("ensure_rows", _rows_relation, "row")
_register("ensure_that", _that_relation, "condition", "value", message=kinds.text())
_register("ensure_axes", _axes_relation, rank=kinds.integer_in(1, MAX_RANK)())
_register("ensure_range", _range_relation, "low", "high", what=kinds.text("an element"))


def _extremes_relation(call: CallSite) -> TensorType:
    """The least and the greatest of each of the first `count` rows, or columns, of a matrix, which a check reads."""
    data, attrs = call.type("data", rank=2, dtypes=NUMBERS), call.attrs
    lines = data.shape[attrs.columns]
    call.require(lines >= attrs.count, "count is {}; it must be at most {}", attrs.count, lines)
    return TensorType((attrs.count, 2), "int64")


register(
    "extremes",
    attributes={"count": kinds.integer_in(1, MAX_RANK)(1), "columns": kinds.flag(False), "nonzero": kinds.flag(False)},
    relation=_extremes_relation,
    compute="relay_ops.topi.tensor.extremes:extremes",
    pattern=Pattern.OPAQUE,
)


def ensure_range(data: Expr, low: int | Expr, high: int | Expr, what: str = "an element") -> Call:
    """`data`, whose integers must lie from `low` to `high`, both included. The refusal calls one of them `what`."""
    return Call("ensure_range", [data, as_expr(low, "int64"), as_expr(high, "int64")], {"what": what})
