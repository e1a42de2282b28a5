"""Holding a tensor to what its file declares of it. Each result is a view, so it costs no kernel."""

from __future__ import annotations

import itertools
from typing import Any

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.nodes import RESHAPE
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import MAX_RANK, TensorType
from relay_ops.operators.common import checked_axis, require_one_element

FREE = -1


def _shape_relation(call: CallSite) -> TensorType:
    data, declared = call.type("data"), call.attrs.shape
    pairs = list(zip(data.shape, declared, strict=False))
    equal = [scalar.equal(dim, wanted) for dim, wanted in pairs if wanted != FREE]
    message = "the shape is {}, but {} is declared"
    shown = ["?" if wanted == FREE else wanted for wanted in declared]
    call.require(scalar.all_of(data.rank == len(declared), *equal), message, data.shape, shown)
    shape = tuple(dim if wanted == FREE else wanted for dim, wanted in pairs)
    call.compute_with("data", shape=shape)
    return TensorType(shape, data.dtype)


def _dim_relation(call: CallSite) -> TensorType:
    """The result takes the symbol of the other tensor's dim, so that later rules can prove the two equal."""
    data, like = call.type("data"), call.type("like")
    axis, shape = checked_axis(call, call.attrs.axis, data.rank), list(data.shape)
    wanted = like.shape[checked_axis(call, call.attrs.like_axis, like.rank, "like_axis")]
    message = "axis {} has {} elements, but must have {}"
    call.require(scalar.equal(shape[axis], wanted), message, axis, shape[axis], wanted)
    shape[axis] = wanted
    call.compute_with("data", shape=tuple(shape))
    return TensorType(shape, data.dtype)


def _axes_relation(call: CallSite) -> TensorType:
    """For a list of axes that comes only at run time."""
    data, axes, rank = call.type("data", rank=1), list(call.value("data", dtypes=INTEGERS)), call.attrs.rank
    for axis in axes:
        message = "an axis is {}; for rank {} it must be from {} to {}"
        call.require(scalar.all_of(axis >= -rank, axis < rank), message, axis, rank, -rank, rank - 1)
    repeats = [scalar.equal((a - b) % rank, 0) for a, b in itertools.combinations(axes, 2)]
    call.require(scalar.negate(scalar.any_of(*repeats)), "axes is {}; it must name no axis twice", axes)
    call.compute_with("data", shape=data.shape)
    return data


def _that_relation(call: CallSite) -> TensorType:
    """For a rule of an importer's own. The refusal is `message`, with `value` in place of its `{}`."""
    data, (before, _, after) = call.type("data"), call.attrs.message.partition("{}")
    for name in ("condition", "value"):
        require_one_element(call, name)
    call.require(call.value("condition", dtypes=["bool"]).flat[0], "{}{}{}", before, call.value("value").flat[0], after)
    call.compute_with("data", shape=data.shape)
    return data


def _register(name: str, **record: Any) -> None:
    register(name, compute=RESHAPE, value_rule=lambda call: call.value("data"), pattern=Pattern.INJECTIVE, **record)


_register(
    "ensure_shape",
    attributes={"shape": kinds.list_of(kinds.integer_in(FREE, 2**63 - 1))()},
    relation=_shape_relation,
)
_register(
    "ensure_dim",
    arguments=("data", "like"),
    attributes={"axis": kinds.integer(), "like_axis": kinds.integer()},
    relation=_dim_relation,
)
_register(
    "ensure_that",
    arguments=("data", "condition", "value"),
    attributes={"message": kinds.text()},
    relation=_that_relation,
)
_register("ensure_axes", attributes={"rank": kinds.integer_in(1, MAX_RANK)()}, relation=_axes_relation)
