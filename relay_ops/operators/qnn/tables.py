"""Any function of one byte, as a table."""

import numpy as np

from relay_ops.dtypes import BYTES
from relay_ops.graph.site import CallSite
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import TensorType
from relay_ops.operators.window_rules import following_first
from relay_ops.topi.qnn.spec import TABLE_ENTRIES


def levels(dtype: str) -> np.ndarray:
    """Every value of an 8-bit dtype, in the order of its bits, which is that of a table."""
    return np.arange(TABLE_ENTRIES, dtype="uint8").view(dtype)


def _relation(call: CallSite) -> TensorType:
    data, table = call.type("data", dtypes=BYTES), call.type("table", rank=1, dtypes=BYTES)
    if call.constant("table") is None or table.shape != (TABLE_ENTRIES,):
        call.refuse(f"table is {table}; it must be a constant of {TABLE_ENTRIES} entries")
    return TensorType(data.shape, table.dtype)


# Not in Relay. Unlike `take`, it can join an epilogue.
register(
    "qnn.look_up",
    arguments=("data", "table"),
    relation=_relation,
    compute="relay_ops.topi.qnn.elementwise:look_up",
    pattern=Pattern.ELEMWISE,
    axis_rule=lambda attrs, move: attrs,
    support_level=11,
    window_rule=following_first,
)
