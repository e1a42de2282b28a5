"""Relay's ways to steer a build."""

from typing import Any

from relay_ops.ir.expr import Expr
from relay_ops.transform.context import PassContext


def stop_fusion(data: Expr) -> Expr:
    """Fusion changes no result, so it is left to the compiler."""
    return data


def build_config(opt_level: int = 2, required_pass: Any = None, disabled_pass: Any = None) -> PassContext:
    """The older name of a `PassContext`."""
    return PassContext(opt_level, required_pass, disabled_pass)
