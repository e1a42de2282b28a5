"""The settings under which passes run."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir.attributes import checked, integer

_entered: contextvars.ContextVar[tuple[PassContext, ...]] = contextvars.ContextVar("pass_contexts", default=())
# Of Relay's options, this alone changes a result, and is honoured. The others steer TVM's own code generation.
KEEP_OUTPUT_DTYPE = "relay.ToMixedPrecision.keep_orig_output_dtype"
_OPTION_FAMILIES = ("relay.", "tir.", "te.", "testing.")


@dataclass(frozen=True)
class PassInfo:
    """A pass's name, the `opt_level` from which a `Sequential` runs it, and the passes that it runs first."""

    opt_level: int
    name: str
    required: Sequence[str] = ()
    traceable: bool = False

    def __post_init__(self) -> None:
        checked(f"pass {self.name}", "opt_level", integer, self.opt_level)
        object.__setattr__(self, "required", _names("required", self.required))

    def __str__(self) -> str:
        return f"pass name: {self.name}, opt_level: {self.opt_level}, required passes: [{', '.join(self.required)}]"


def _names(option: str, names: Iterable[str] | None) -> list[str]:
    listed = list(names or ()) if isinstance(names, Iterable | None) and not isinstance(names, str) else [None]
    if not all(isinstance(name, str) for name in listed):
        raise ProgramError(f"{option} is {names!r}; it must list the names of passes, as in ['FoldConstant']")
    return listed  # type: ignore[return-value]


class PassContext:
    """Within `with PassContext(...)`, decides which passes a `Sequential` or a compile runs.

    Args:
        opt_level: A `Sequential` skips the passes of a higher level. From 2 up, a compile runs all of its own.
        required_pass, disabled_pass: The names of passes that run at any level, and that never run.
        instruments: Objects that watch each pass; see `pass_instrument`.
        config: Relay's options by name, which a pass can read. Those that tune TVM's code have no effect.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level: int = checked("PassContext", "opt_level", integer, opt_level)
        self.required_pass = _names("required_pass", required_pass)
        self.disabled_pass = _names("disabled_pass", disabled_pass)
        self.instruments = list(instruments or ())
        self.config = dict(config or {})
        for option, value in self.config.items():
            _check_option(option, value)

    @staticmethod
    def current() -> PassContext:
        """The innermost context that this thread is in, or else one with the defaults."""
        return (_entered.get() or (_DEFAULT,))[-1]

    @staticmethod
    def list_configs() -> dict[str, dict[str, str]]:
        """The options that have an effect here, with their types."""
        return {KEEP_OUTPUT_DTYPE: {"type": "IntImm"}}

    def __enter__(self) -> PassContext:
        self._start_instruments()
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])
        self._stop_instruments()

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        """End the watch of the present instruments, and begin that of these."""
        self._stop_instruments()
        self.instruments = list(instruments or ())
        self._start_instruments()

    def _start_instruments(self) -> None:
        with self._dropping_instruments_on_error():
            for count, instrument in enumerate(self.instruments):
                try:
                    instrument.enter_pass_ctx()
                except Exception:
                    for started in self.instruments[:count]:
                        started.exit_pass_ctx()
                    raise

    def _stop_instruments(self) -> None:
        with self._dropping_instruments_on_error():
            for instrument in self.instruments:
                instrument.exit_pass_ctx()

    @contextlib.contextmanager
    def _dropping_instruments_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.instruments = []
            raise

    def enables(self, info: PassInfo) -> bool:
        """Whether a `Sequential` runs this pass."""
        is_wanted = info.name in self.required_pass or info.opt_level <= self.opt_level
        return is_wanted and info.name not in self.disabled_pass

    def __repr__(self) -> str:
        return f"PassContext({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


_DEFAULT = PassContext()


def is_in_context() -> bool:
    return bool(_entered.get())


def _check_option(option: str, value: object) -> None:
    if not isinstance(option, str) or not option.startswith(_OPTION_FAMILIES):
        raise ProgramError(f"PassContext: config holds {option!r}; an option begins with relay., tir. or te.")
    if option.startswith(("relay.ext.", "relay.collage.")):
        raise ProgramError(f"PassContext: {option} is for BYOC, which is not supported")
    if option == "tir.add_lower_pass" and value:
        raise ProgramError(f"PassContext: {option} is not supported; write a template with relay.op.template")
