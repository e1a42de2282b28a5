"""Relay's ways to build and run, which `relay.compile` replaces."""

from typing import Any, NoReturn

from relay_ops.errors import Error


class _Retired:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(f"relay.{self._name} is gone: use model = relay.compile(module, target), then model.run(inputs)")

    def __getattr__(self, name: str) -> "_Retired":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Retired(f"{self._name}.{name}")


build, create_executor, vm = map(_Retired, ("build", "create_executor", "vm"))
