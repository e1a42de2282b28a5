"""`tvm.tir`, as far as Relay's programs use it. Attributes and dims are Python's own numbers."""

import operator

from relay_ops.ir.types import Any as Any

indexdiv = floordiv = operator.floordiv
indexmod = floormod = operator.mod
