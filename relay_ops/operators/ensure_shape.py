"""Holding a tensor to the dims that its file declares. The result is a view, so it costs no kernel."""

from __future__ import annotations

from relay_ops.graph.nodes import RESHAPE
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import TensorType

FREE = -1


def _relation(call: CallSite) -> TensorType:
    data, declared = call.type("data"), call.attrs.shape
    pairs = list(zip(data.shape, declared, strict=False))
    equal = [scalar.equal(dim, wanted) for dim, wanted in pairs if wanted != FREE]
    message = "the shape is {}, but {} is declared"
    shown = ["?" if wanted == FREE else wanted for wanted in declared]
    call.require(scalar.all_of(data.rank == len(declared), *equal), message, data.shape, shown)
    shape = tuple(dim if wanted == FREE else wanted for dim, wanted in pairs)
    call.compute_with("data", shape=shape)
    return TensorType(shape, data.dtype)


register(
    "ensure_shape",
    attributes={"shape": kinds.list_of(kinds.integer_in(FREE, 2**63 - 1))()},
    relation=_relation,
    compute=RESHAPE,
    value_rule=lambda call: call.value("data"),
    pattern=Pattern.INJECTIVE,
)
