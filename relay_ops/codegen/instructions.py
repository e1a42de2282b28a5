"""Writing the instructions of one VM function, whose jumps are known only once what they skip is written."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any


class Instructions:
    """A prologue, and a body that may start again. The first registers are the function's arguments."""

    def __init__(self, program: Any) -> None:
        self._program, self._registers = program, 0
        self._prologue: list[Callable[[], None]] = []
        self._body: list[Callable[[], None]] = []
        self._current = self._body

    def fresh(self) -> int:
        self._registers += 1
        return self._registers - 1

    def run(self, name: str, *arguments: Any, into: int | None = None) -> None:
        self._current.append(partial(self._program.emit_call, name, list(arguments), into))

    def call(self, name: str, *arguments: Any, into: int | None = None) -> int:
        """Returns the register of its result."""
        register = self.fresh() if into is None else into
        self.run(name, *arguments, into=register)
        return register

    def builtin(self, name: str, *arguments: Any, into: int | None = None) -> int:
        return self.call(f"vm.builtin.{name}", *arguments, into=into)

    @contextlib.contextmanager
    def prologue(self) -> Iterator[None]:
        """What is written within runs once, before the body."""
        around, self._current = self._current, self._prologue
        yield
        self._current = around

    @contextlib.contextmanager
    def when(self, condition: int | None) -> Iterator[None]:
        """What is written within runs only if the register, if there is one, is not 0."""
        start = len(self._current)
        if condition is not None:
            self._current.append(lambda: None)
        yield
        if condition is not None:
            self._current[start] = partial(self._program.emit_if, condition, len(self._current) - start)

    def leave(self, result: int) -> None:
        self._current.append(partial(self._program.emit_ret, result))

    def start_again(self) -> None:
        self._body.append(partial(self._program.emit_goto, -len(self._body)))

    def finish(self, name: str, arguments: int, result: int) -> None:
        with self._program.function(name, num_inputs=arguments):
            for emit in (*self._prologue, *self._body):
                emit()
            self._program.emit_ret(result)
