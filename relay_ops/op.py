"""Operator records, and what a user's own type relation needs."""

from relay_ops.graph.site import CallSite
from relay_ops.ir.operator import Pattern, get, register
from relay_ops.ir.scalar import all_of, any_of, cast, equal, maximum, minimum, select

__all__ = [
    "CallSite",
    "Pattern",
    "all_of",
    "any_of",
    "cast",
    "equal",
    "get",
    "maximum",
    "minimum",
    "register",
    "select",
]
