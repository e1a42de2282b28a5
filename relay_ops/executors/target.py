"""Relay's targets, and the machines that each is built for."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from relay_ops.codegen.target import machine_for
from relay_ops.errors import BuildError
from relay_ops.executors.devices import device
from relay_ops.schedules.machine import PORTABLE, Machine

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class Target:
    """A target, from text such as `llvm -mcpu=core-avx2` or from a mapping. Within `with`, it is the default."""

    kind: SimpleNamespace
    attrs: dict[str, Any]

    def __init__(self, target: Any, host: Any = None) -> None:
        if isinstance(target, Target):
            kind, attrs = target.kind.name, {**target.attrs, "host": target.host}
        elif isinstance(target, Mapping) and "kind" in target:
            attrs = dict(target)
            kind = attrs.pop("kind")
        elif isinstance(target, str) and target.strip():
            kind, attrs = _parsed(target)
        else:
            raise BuildError(f"the target is {target!r}; it must be a Target, or text such as 'llvm' or 'cuda'")
        own_host = attrs.pop("host", None)
        self.host: Target | None = Target(host or own_host) if host or own_host else None
        self.kind, self.attrs = SimpleNamespace(name=kind), attrs

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not (entered := _entered.get()) and not allow_none:
            raise BuildError("there is no target: pass one, as in target='llvm'")
        return entered[-1] if entered else None

    @staticmethod
    def canon_target_and_host(target: Any, target_host: Any = None) -> tuple[Target, Target | None]:
        joined = Target(target, target_host)
        return joined, joined.host

    check_and_update_host_consist = canon_target_and_host

    @property
    def keys(self) -> list[str]:
        return ["cuda", "gpu"] if device(self).is_gpu else ["cpu"]

    @property
    def mcpu(self) -> str:
        return self.attrs.get("mcpu", "")

    @property
    def arch(self) -> str:
        return self.attrs.get("arch", "")

    @property
    def model(self) -> str:
        return self.attrs.get("model", "unknown")

    @property
    def libs(self) -> list[str]:
        return list(filter(None, _text(self.attrs.get("libs", "")).split(",")))

    def get_target_device_type(self) -> int:
        return device(self).device_type

    def with_host(self, host: Any = None) -> Target:
        return Target(self, host)

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return " ".join([self.kind.name, *(f"-{name}={_text(value)}" for name, value in self.attrs.items())])


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _parsed(text: str) -> tuple[str, dict[str, Any]]:
    try:
        kind, *options = shlex.split(text)
    except ValueError as error:
        raise BuildError(f"target {text!r} cannot be read: {error}") from None
    pairs = (option.lstrip("-").partition("=") for option in options)
    return kind, {name: value or "1" for name, _, value in pairs}


def cuda(model: str = "unknown", arch: str | None = None, options: Any = None) -> Target:
    """The target for an NVIDIA GPU: this machine's, unless `arch` is one such as `sm_90`."""
    others = [options] if isinstance(options, str) else options or []
    return Target(" ".join(["cuda", f"-model={model}", *([f"-arch={arch}"] if arch else []), *others]))


def resolved(target: Any, host: Any = None) -> Target:
    """The one target that the arguments of a build name."""
    if isinstance(target, Mapping) and "kind" not in target:
        target = list(target.values())
    if isinstance(target, list | tuple):
        if len(target) != 1:
            raise BuildError(f"{len(target)} targets were given; a module is built for one, and runs wholly on it")
        [target] = target
    return Target(Target.current(allow_none=False) if target is None else target, host)


def is_any_cpu(target: Target) -> bool:
    """Plain `llvm` promises to run on any CPU of its architecture, which need not make it slow on this one."""
    return target.kind.name == "llvm" and not target.mcpu


def machines_for(target: Target, gpu: int = 0) -> list[Machine]:
    """The first is to run here, and a saved library holds all."""
    if target.host and machine_for(str(target.host)).cuda_arch:
        raise BuildError(f"the host is {target.host}; it must be a CPU, such as 'llvm'")
    if is_any_cpu(target):
        return list(dict.fromkeys([machine_for(f"{target} -mcpu=native"), PORTABLE]))
    return [machine_for(str(target), gpu)]
