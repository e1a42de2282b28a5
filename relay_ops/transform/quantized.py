"""The passes for quantised operators, and the configuration that says how those round."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from relay_ops.ir import attributes as kinds
from relay_ops.ir import operator
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.module import IRModule
from relay_ops.operators.qnn.quantization import RESCALING
from relay_ops.transform import legalize
from relay_ops.transform.flow import changed, name_of

_LEGALIZE, _CANONICALIZE = "FTVMQnnLegalize", "FTVMQnnCanonicalize"


class _Entered(threading.local):
    def __init__(self) -> None:
        self.configs: list[RequantizeConfig] = []


_entered = _Entered()


@dataclass(frozen=True)
class RequantizeConfig:
    """What `requantize_config` gives."""

    rounding: str = "UPWARD"
    compute_dtype: str = "int64"

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            kinds.checked("requantize_config", name, RESCALING[name].kind, value)

    def __enter__(self) -> RequantizeConfig:
        _entered.configs.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.configs.pop()


def requantize_config(*, rounding: str = "UPWARD", compute_dtype: str = "int64") -> RequantizeConfig:
    """For a `with` around a compile: how every operator changes a scale, unless its own attributes say."""
    return RequantizeConfig(rounding, compute_dtype)


def current_requantize_config() -> RequantizeConfig:
    """The innermost on this thread, or the default."""
    return _entered.configs[-1] if _entered.configs else RequantizeConfig()


class Legalize(legalize.Legalize):
    """Replace calls by what the functions of `register_qnn_legalize` make of them. No target needs any."""

    def __init__(self) -> None:
        super().__init__(_LEGALIZE)


class CanonicalizeOps(legalize.Legalize):
    """Fix the current `requantize_config` in each call, and apply the functions of `register_qnn_canonicalize`.

    Other quantised operators stay, as they have kernels of their own.
    """

    def __init__(self) -> None:
        super().__init__(_CANONICALIZE)

    def _restated(self, call: Call, args: list[Expr]) -> Expr | None:
        if (restated := super()._restated(call, args)) is not None or not name_of(call).startswith("qnn."):
            return restated
        # The roundings of other frameworks bring their own arithmetic.
        if "compute_dtype" not in call.attrs or call.attrs.rounding in ("TOEVEN", "JOINT"):
            return None
        config = asdict(current_requantize_config())
        return changed(call, *args, **{name: value for name, value in config.items() if call.attrs[name] == "None"})


def register_qnn_legalize(op_name: str, legal_op: Callable[..., Any] | None = None, level: int = 10) -> Any:
    """As `relay.op.register_legalize`, for `qnn.transform.Legalize`."""
    return operator.register_op_attr(op_name, _LEGALIZE, legal_op, level)


def register_qnn_canonicalize(op_name: str, legal_op: Callable[..., Any] | None = None, level: int = 10) -> Any:
    """As `relay.op.register_legalize`, for `qnn.transform.CanonicalizeOps`."""
    return operator.register_op_attr(op_name, _CANONICALIZE, legal_op, level)


def canonicalized(module: IRModule) -> IRModule:
    """Both passes, as a compile begins. Most modules are returned unread."""
    if operator.is_noted(_LEGALIZE):
        module = Legalize()(module)
    is_needed = operator.is_noted(_CANONICALIZE) or current_requantize_config() != RequantizeConfig()
    return CanonicalizeOps()(module) if is_needed else module
