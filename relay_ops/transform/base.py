"""What every pass is."""

from __future__ import annotations

from relay_ops.errors import ProgramError
from relay_ops.ir.labels import labelled_like
from relay_ops.ir.module import IRModule
from relay_ops.transform.context import PassContext, PassInfo

# Our own passes, for `required` to name.
BUILT_IN: dict[str, type[Pass]] = {}


class Pass:
    """Call a pass with a module, to get a new one. It runs whatever the `opt_level`, which only `Sequential` heeds."""

    _opt_level = 0
    # That of a pass that a user has named.
    _info: PassInfo | None = None

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("relay_ops."):
            BUILT_IN.setdefault(cls.__name__, cls)

    @property
    def info(self) -> PassInfo:
        """Its name and level."""
        return self._info or PassInfo(self._opt_level, type(self).__name__)

    def __call__(self, mod: IRModule) -> IRModule:
        context, info = PassContext.current(), self.info
        checked_module(info.name, mod)
        if info.name not in context.required_pass:
            votes = [instrument.should_run(mod, info) for instrument in context.instruments]
            if not all(votes):
                return mod
        return self._watched(mod)

    def _watched(self, mod: IRModule) -> IRModule:
        context, info = PassContext.current(), self.info
        for instrument in context.instruments:
            instrument.run_before_pass(mod, info)
        result = self._run(mod)
        if not self._info:
            result = labelled_like(mod, result.with_attrs(mod.attrs) if mod.attrs else result)
        for instrument in context.instruments:
            instrument.run_after_pass(result, info)
        return result

    def _run(self, module: IRModule) -> IRModule:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"Run pass: {self.info.name} at the optimization level {self.info.opt_level}"


def checked_module(owner: str, module: IRModule) -> IRModule:
    if not isinstance(module, IRModule):
        raise ProgramError(f"{owner} takes a module, not a {type(module).__name__}: use IRModule.from_expr")
    return module
