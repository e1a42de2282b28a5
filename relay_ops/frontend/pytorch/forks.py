"""Traces both sides of a branch on sizes, and joins their variables, so that k branches cost one trace and not 2^k.

That is right if neither side does anything but compute its variables. Where that cannot be shown, the trace is given
up, and is made again with that branch left to Python.
"""

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NoReturn
from unittest import mock

import sympy
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import statically_known_true

from relay_ops.frontend.pytorch import stand_ins
from relay_ops.frontend.pytorch.model_code import effects, is_model, noting_files
from relay_ops.frontend.pytorch.writes import is_written_later

# The result is `first` if the condition holds, and always has its shape.
_JOIN = stand_ins.traced_operator(
    "join(SymBool condition, Tensor first, Tensor second) -> Tensor",
    lambda condition, first, second: first.new_empty(first.shape),
)
_MAX_COMPARISONS = 8  # in one test
_IMMUTABLE = (torch.Tensor, *stand_ins.SYMBOLS, int, float, str, tuple, type(None))
_DIVISIONS = (operator.floordiv, operator.mod, operator.truediv)
_decide, _text = torch.SymBool.__bool__, torch.SymInt.__repr__


class UnjoinableError(BaseException):
    """It passes through the model's own handlers."""


class _UndecidedError(BaseException):
    """A test has come to a comparison that it was given no answer for."""


class Forks:
    """What rewritten code calls. It also notes where one trace's model decided by a size, or fixed one."""

    symbolic = staticmethod(stand_ins.symbolic)

    def __init__(self) -> None:
        # The sites that are left to Python.
        self.unjoinable: set[str] = set()
        # Those that left a formula in a variable, where the model may need a plain bool.
        self.postponed: set[str] = set()
        # The files whose code asked, after a branch on a size, whether one value is another.
        self.comparing: set[str] = set()
        self._tracing_thread: int | None = None
        self._answers: dict[sympy.Basic, bool] | None = None

    @contextlib.contextmanager
    def tracing(self, seems_true: Callable[[sympy.Basic], bool]) -> Iterator[None]:
        """`seems_true` says whether a formula holds at every size that was tried."""
        # What the path depends on, as it held; and the files and lines that asked, or made a number of a size.
        self.decisions: list[sympy.Basic] = []
        self.places: set[tuple[str, int]] = set()
        self._seems_true = seems_true
        # Each fork's site, with its joined tensors and the number of nodes that had been traced by then.
        self._joins: list[tuple[str, list[torch.Tensor], int]] = []
        # The formulas that choose between two integers, with their sites.
        self._choices: list[tuple[str, torch.SymInt]] = []
        with contextlib.ExitStack() as stack:
            # Watching slows Python, so it starts only once a value may have been joined.
            self._watch_files = functools.cache(lambda: stack.enter_context(noting_files(self.comparing)))
            stack.enter_context(mock.patch.object(torch.SymBool, "__bool__", lambda truth: self._asked(truth)))
            stack.enter_context(mock.patch.object(torch.SymInt, "__repr__", lambda size: self._written(size)))
            for kind, name in ((torch.SymInt, "__int__"), (torch.SymInt, "__index__"), (torch.SymFloat, "__float__")):
                stack.enter_context(mock.patch.object(kind, name, self._noting(getattr(kind, name))))
            stack.enter_context(mock.patch.object(self, "_tracing_thread", threading.get_ident()))
            yield

    def finish(self) -> None:
        """A joined tensor is a copy, where the model's is one of the two. Only a write could tell."""
        for site, tensors, position in self._joins:
            if is_written_later(_nodes(), position, tensors):
                self.give_up(site)
        # Where PyTorch needed a joined integer as a number, such as an axis, it has kept to one side.
        choices = {choice.node._expr: sympy.Dummy() for _, choice in self._choices}
        for site, choice in self._choices:
            for expr in (guard.expr for guard in choice.node.shape_env.guards if guard.expr.has(choice.node._expr)):
                if expr.xreplace(choices).free_symbols <= set(choices.values()) and not self._seems_true(expr):
                    self.give_up(site)
        # Nor can it size a slice from a joined integer whose sign it does not know.
        for node in _nodes() if self._choices else ():
            for source in node.all_input_nodes if node.meta.get("unbacked_bindings") else ():
                self._give_up_choices_in(source.meta.get("val"))

    def give_up(self, site: str) -> NoReturn:
        self.unjoinable.add(site)
        raise UnjoinableError(site)

    def fork(self, site: str, test: Callable[[], Any], *names: Sequence[str]) -> "Fork":
        return Fork(self, site, self._formula(site, lambda: self._truth_of(test())), *names)

    def same(self, first: Any, second: Any) -> bool:
        """`first is second`, which neither a joined tensor nor a formula can answer for both sides."""
        if first is second or self._tracing_thread != threading.get_ident():
            return first is second
        if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
            for site, (*_, result), _ in self._joins:
                if result is first or result is second:
                    self.give_up(site)
        if all(isinstance(item, bool | torch.SymBool) for item in (first, second)):
            return self._truth_of(first) is self._truth_of(second)
        return False

    def truth(self, site: str, test: Callable[[], Any]) -> Any:
        """The value of an `and` or an `or` that is kept in a variable."""
        value = self._formula(site, lambda: self._answer(x) if isinstance(x := test(), torch.SymBool) else x)
        if isinstance(value, torch.SymBool):
            self.postponed.add(site)
        return value

    def _formula(self, site: str, test: Callable[[], Any]) -> Any:
        """The result of a test. If it compares sizes, it is run with each answer, and gives one formula."""
        if site in self.unjoinable or self._tracing_thread != threading.get_ident():
            return test()
        start = len(_nodes())

        def outcome(answers: dict[sympy.Basic, bool]) -> Any:
            try:
                with mock.patch.object(self, "_answers", answers), effects() as found:
                    value = test()
            except _UndecidedError as undecided:
                value = undecided
            except Exception:
                if not answers:
                    raise
                self.give_up(site)
            if not answers and not isinstance(value, _UndecidedError):
                return value
            if found or len(answers) > _MAX_COMPARISONS or is_written_later(_nodes(), start):
                self.give_up(site)
            if isinstance(value, _UndecidedError):
                self._watch_files()
                truth, expr = value.args
                return _either(truth, *(outcome(answers | {expr: answer}) for answer in (True, False)))
            return value if isinstance(value, bool) else self.give_up(site)

        return outcome({})

    def joined(self, site: str, condition: torch.SymBool, first: Any, second: Any) -> Any:
        if first is second:
            return first
        if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
            if (first.ndim, first.dtype, first.device) == (second.ndim, second.dtype, second.device):
                for holds, a, b in ((condition, first, second), (torch.sym_not(condition), second, first)):
                    if self._covers(holds, a.shape, b.shape):
                        self._joins.append((site, [a, b, result := _JOIN(holds, a, b)], len(_nodes())))
                        return result
        elif type(first) is type(second) and type(first) in (tuple, torch.Size) and len(first) == len(second):
            return type(first)([self.joined(site, condition, *pair) for pair in zip(first, second, strict=True)])
        elif all(type(item) in (int, torch.SymInt) for item in (first, second)):
            for holds, a, b in ((condition, first, second), (torch.sym_not(condition), second, first)):
                # The guard makes sure of what the samples suggest.
                if self._covers(holds, [a], [b]) and ((a == b) is True or _decide(holds | (a == b))):
                    return a
            self._choices.append((site, choice := torch.sym_ite(condition, 1, 0)))
            return second + (first - second) * choice
        self.give_up(site)

    def _covers(self, condition: torch.SymBool, first: Sequence[Any], second: Sequence[Any]) -> bool:
        """Whether the first sizes seem to be right on both sides, as a padded size is where no padding is needed."""
        pairs = [[getattr(getattr(n, "node", None), "expr", n) for n in two] for two in zip(first, second, strict=True)]
        equalities = [sympy.Eq(a, b, evaluate=False) for a, b in pairs if a != b]
        return all(self._seems_true(sympy.Or(condition.node.expr, equality, evaluate=False)) for equality in equalities)

    def may_fail(self, position: int) -> bool:
        """Whether a node from there on has an index or a divisor that only its own side's sizes may allow.

        PyTorch makes no guard for these, and the sizes of a side's results are worked out on both sides.
        """
        nodes = list(_nodes())[position:]
        arguments = (
            item for node in nodes if hasattr(node.target, "_schema") for item in node.target._schema.arguments
        )
        if any(item.name in ("index", "indices") and "Tensor" in str(item.type) for item in arguments):
            return True
        divisors = [node.args[1] for node in nodes if node.target in _DIVISIONS]
        sizes = [divisor.meta.get("val") for divisor in divisors if isinstance(divisor, torch.fx.Node)]
        return not all(self._seems_true(sympy.Ne(n.node.expr, 0)) for n in sizes if isinstance(n, torch.SymInt))

    def _written(self, size: torch.SymInt) -> str:
        """The model may make a name or a key of a joined integer."""
        if self._tracing_thread == threading.get_ident() and is_model(sys._getframe(2)):
            self._give_up_choices_in(size)
        return _text(size)

    def _give_up_choices_in(self, value: object) -> None:
        for site, choice in self._choices:
            if isinstance(value, torch.SymInt) and value.node._expr.has(choice.node._expr):
                self.give_up(site)

    def _truth_of(self, value: Any) -> bool:
        value = value != 0 if isinstance(value, torch.SymInt) else value
        return self._answer(value) if isinstance(value, torch.SymBool) else bool(value)

    def _asked(self, truth: torch.SymBool) -> bool:
        frame: Any = sys._getframe(2)
        frame = frame.f_back if frame.f_code is torch.SymInt.__bool__.__code__ else frame
        return self._answer(truth) if is_model(frame) else _decide(truth)

    def _answer(self, truth: torch.SymBool) -> bool:
        expr = truth.node.expr
        if self._answers is not None and not any(map(statically_known_true, (truth, torch.sym_not(truth)))):
            if expr not in self._answers:
                raise _UndecidedError(truth, expr)
            return self._answers[expr]
        answer = _decide(truth)
        if expr.free_symbols:
            self.decisions.append(expr if answer else sympy.Not(expr))
            self._note(sys._getframe())
        return answer

    def _noting(self, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def noted(size: Any) -> Any:
            if size.node.expr.free_symbols:
                self._note(sys._getframe())
            return convert(size)

        return noted

    def _note(self, frame: FrameType | None) -> None:
        """Of the model's frames, the innermost asked. One of its callers may hold the `if`."""
        if self._tracing_thread == threading.get_ident():
            self._watch_files()
        while frame and frame.f_code is not torch.export.export.__code__:
            if is_model(frame):
                self.places.add((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back


class Fork:
    """One execution of an `if`. After each side, the variables in `values` are to be assigned.

    Of the variables that the sides assign, the `needed` may be read afterwards, and the `updated` are so as by `+=`.
    """

    def __init__(self, forks: Forks, site: str, condition: Any, *names: Sequence[str]) -> None:
        self.values: dict[str, Any] = {}
        self._forks, self._site, self._condition = forks, site, condition
        self._assigned, self._needed, self._updated = names
        self._is_settled = isinstance(condition, bool)
        self._first: dict[str, Any] | None = None

    def enters(self, side: bool) -> bool:
        return not self._is_settled or self._condition is side

    def __enter__(self) -> None:
        if not self._is_settled:
            # Unpacking an iterator uses it up, with no call that shows.
            if any(isinstance(value, Iterator) for value in sys._getframe(1).f_locals.values()):
                self._forks.give_up(self._site)
            self._before = self._variables(sys._getframe(1))
            self._position, self._guard_count = len(_nodes()), len(self._guards)
            self._watch = contextlib.ExitStack()
            self._effects = self._watch.enter_context(effects())

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if self._is_settled:
            return
        self._watch.close()
        if kind and not issubclass(kind, Exception):
            return
        after = self._variables(sys._getframe(1))
        values = [*self._before.values(), *map(after.get, self._updated)]
        is_mutable = not all(isinstance(value, _IMMUTABLE) for value in values)
        if kind or self._effects or is_mutable or is_written_later(_nodes(), self._position):
            self._forks.give_up(self._site)
        if self._forks.may_fail(self._position):
            self._forks.give_up(self._site)
        # What a side assumed binds every size, also those that take the other. They may need a path of their own.
        assumed = [guard.expr for guard in self._guards[self._guard_count :]]
        if any(isinstance(expr, sympy.Eq) and expr.rhs.is_number and expr.rhs > 1 for expr in assumed):
            self._forks.give_up(self._site)  # It fixed a size.
        self._forks.decisions += assumed
        if self._first is None:
            self._first, self.values = after, self._before
            return
        # A variable that only one side binds is an error to read after the other.
        both = [name for name in self._needed if name in self._first and name in after]
        try:
            self.values = {n: self._forks.joined(self._site, self._condition, self._first[n], after[n]) for n in both}
        except Exception:
            self._forks.give_up(self._site)

    @property
    def _guards(self) -> list[Any]:
        return self._condition.node.shape_env.guards

    def _variables(self, frame: FrameType) -> dict[str, Any]:
        variables = frame.f_locals
        return {name: variables[name] for name in self._assigned if name in variables}


def _either(condition: torch.SymBool, first: Any, second: Any) -> Any:
    """`first if condition else second`, of truths."""
    if isinstance(first, bool) and isinstance(second, bool):
        return first if first is second else condition if first else torch.sym_not(condition)
    if isinstance(first, bool):
        return condition | second if first else torch.sym_not(condition) & second
    if isinstance(second, bool):
        return torch.sym_not(condition) | first if second else condition & first
    return (condition & first) | (torch.sym_not(condition) & second)


def _nodes() -> Any:
    """Those traced so far."""
    return get_proxy_mode().tracer.graph.nodes
