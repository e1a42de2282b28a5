"""`tvm.te`, as far as Relay's programs use it: to name dims."""

import builtins
import uuid

from relay_ops.classic._paths import sharing
from relay_ops.classic.tir import const as const
from relay_ops.classic.tir import floordiv as floordiv
from relay_ops.classic.tir import floormod as floormod
from relay_ops.classic.tir import indexdiv as indexdiv
from relay_ops.classic.tir import indexmod as indexmod
from relay_ops.ir.dims import Any, Dim

__getattr__ = sharing(__name__)


def var(name: str | None = None, dtype: str = "int32") -> Dim:
    """A named dim. One that is given no name differs from all others."""
    return Dim(f"size_{uuid.uuid4().hex[:8]}" if name is None else name)


size_var = var


def round(x: float | Any) -> float | Any:
    """A free dim is whole already: its product with a fraction is `Any`."""
    return x if isinstance(x, Any) else builtins.round(x)
