"""Typing a function that calls itself, whose body must hold for every turn.

It is first assumed that nothing changes from turn to turn. The body is typed, whatever it shows to change is let go,
and so on until the assumptions hold. So a dim that no turn changes keeps its number or its symbol, dims that change
together share one symbol, and an argument that is only handed on stays the tensor that it is.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from relay_ops.errors import ProgramError
from relay_ops.graph.nodes import Nested, Routine, Tensor, flatten, map_nested
from relay_ops.graph.site import BranchError
from relay_ops.graph.values import PENDING, Closure, public_type
from relay_ops.ir import scalar
from relay_ops.ir.expr import Function, GlobalVar, Var, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.types import Any, TensorType, TupleType, Type

Shapes = Sequence[Sequence[Value]]


class CallGraph:
    """Which functions each function names."""

    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._names: dict[Function, list[Var | GlobalVar]] = {}

    def recurs(self, callee: Closure, without: Collection[Function]) -> bool:
        """Whether it can come to call itself, other than through the functions `without`."""
        seen, pending = set(without), [callee]
        while pending:
            for named in self._named(pending.pop()):
                if named.function is callee.function:
                    return True
                if named.function not in seen:
                    seen.add(named.function)
                    pending.append(named)
        return False

    def _named(self, closure: Closure) -> Iterator[Closure]:
        function = closure.function
        if function not in self._names:
            self._names[function] = [expr for expr in post_order(function) if isinstance(expr, Var | GlobalVar)]
        for name in self._names[function]:
            if isinstance(name, GlobalVar) and name in self._module:
                yield Closure(self._module[name], {}, str(name))
            elif name in closure.environment:
                items: list[Nested] = flatten(closure.environment[name])
                yield from (item for item in items if isinstance(item, Closure))


@dataclass(frozen=True)
class _Varying:
    """A dim that differs between turns. Those of one number are equal in every turn."""

    number: int


class Dims:
    """What is assumed of the shapes of some tensors."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = [list(shape) for shape in shapes]

    def admit(self, shapes: Shapes) -> bool:
        """Let go of what is not true of these shapes too, and say whether there was any."""
        classes: dict[tuple[Value, Value], _Varying] = {}

        def joined(assumed: Value, found: Value) -> Value:
            if not isinstance(assumed, _Varying) and scalar.same(assumed, found):
                return assumed
            return classes.setdefault((assumed, found), _Varying(len(classes)))

        before = self.shapes
        self.shapes = [list(map(joined, old, new)) for old, new in zip(before, shapes, strict=True)]
        return self.shapes != before

    def shape_tensors(self, tensors: Sequence[Tensor | None]) -> None:
        """Give new tensors these shapes. A dim that varies is read at run time, from the first that has it."""
        leaves: dict[_Varying, Scalar] = {}
        for tensor, shape in zip(tensors, self.shapes, strict=True):
            if tensor:
                for axis, dim in enumerate(shape):
                    if isinstance(dim, _Varying) and dim not in leaves:
                        leaves[dim] = scalar.leaf("dim", "int64", tensor, axis, stage=tensor.position)
                tensor.type = TensorType([leaves.get(dim, dim) for dim in shape], tensor.type.dtype)


class Recursion:
    """A call of a recursive function, while its body is being typed."""

    def __init__(self, callee: Closure, arguments: Sequence[Nested], guard: Value, start: int) -> None:
        self.callee, self.guard, self.routine = callee, guard, Routine(callee.name.lstrip("%@"), start)
        self._first = tuple(arguments)
        # The places, among the flattened arguments, of those that some turn replaces.
        self._carried: set[int] = set()
        self._dims = Dims(self._argument_shapes(arguments))
        # A result as some turn gives it, which has the nesting and dtypes of all.
        self.result: Nested = PENDING
        self.result_dims = Dims([])
        self._parameters = self._first
        self._calls: list[Sequence[Nested]] = []

    def parameters(self) -> tuple[list[Tensor], tuple[Nested, ...]]:
        """For a new typing of the body: the tensors that stand for what is carried, and all the arguments."""
        names = [
            param.name_hint
            for param, argument in zip(self.callee.function.params, self._first, strict=True)
            for _ in flatten(argument)
        ]
        new = [
            Tensor(item.type, name=names[place], position=self.routine.start) if place in self._carried else None
            for place, item in enumerate(flatten(self._first))
        ]
        self._dims.shape_tensors(new)
        remaining = iter(new)
        self._parameters, self._calls = map_nested(lambda item: next(remaining) or item, self._first), []
        return list(filter(None, new)), self._parameters

    def carried(self, arguments: Sequence[Nested]) -> tuple[Tensor, ...]:
        return tuple(item for place, item in enumerate(flatten(tuple(arguments))) if place in self._carried)

    def note_call(self, arguments: Sequence[Nested]) -> None:
        for param, first, given in zip(self.callee.function.params, self._first, arguments, strict=True):
            if not is_alike(first, given):
                raise ProgramError(
                    f"{self.callee.name}: argument {param} is {public_type(first)} at first, and {public_type(given)} "
                    "in a later turn; its dims may change, but not its rank or dtype"
                )
        self._calls.append(arguments)

    def settle(self, type_body: Callable[[], Nested]) -> None:
        """Call `type_body` until it bears out what it was typed under. The result may still be pending then."""
        refusal = None
        while True:
            try:
                result = type_body()
            except ProgramError as error:
                # What the first turn's sizes or values rule out may lie in a branch that only later turns take.
                refusal = refusal or error
                if isinstance(error, BranchError) and self._assume_less():
                    continue
                raise refusal from None
            if not self._admit_calls() | self.admit_result(result):
                return

    def _admit_calls(self) -> bool:
        count, changed = len(self._carried), False
        for arguments in self._calls:
            pairs = zip(flatten(self._parameters), flatten(tuple(arguments)), strict=True)
            self._carried.update(
                place for place, (old, new) in enumerate(pairs) if isinstance(old, Tensor) and new is not old
            )
            changed |= self._dims.admit(self._argument_shapes(arguments))
        return changed or len(self._carried) > count

    def admit_result(self, result: Nested, *, is_real: bool = True) -> bool:
        """One that is not real comes from a branch that no turn takes, and only its numbers are kept."""
        if result is PENDING:
            return False
        public_type(result)
        shapes = _shapes(result, self.callee.function.ret_type)
        if self.result is not PENDING:
            if not is_alike(self.result, result):
                found = f"{public_type(self.result)} in one turn and {public_type(result)} in another"
                raise ProgramError(f"{self.callee.name} gives {found}; they must agree in rank and dtype")
            return self.result_dims.admit(shapes)
        self.result, self.result_dims = result, Dims(shapes)
        # The body's own symbols mean nothing outside it.
        self.result_dims.admit([[dim if self._is_outer(dim, is_real) else None for dim in shape] for shape in shapes])
        return True

    def _is_outer(self, dim: Value, is_real: bool) -> bool:
        return scalar.known(dim) or (is_real and dim.stage < self.routine.start)

    def _assume_less(self) -> bool:
        """First of the arguments' values, and then of the dims that are not declared."""
        tensors = {place for place, item in enumerate(flatten(self._first)) if isinstance(item, Tensor)}
        if self._carried != tensors:
            self._carried = tensors
            return True
        changed = self._dims.admit(self._argument_shapes(self._first, free=True))
        if self.result is not PENDING:
            changed |= self.result_dims.admit(_shapes(self.result, self.callee.function.ret_type, free=True))
        return changed

    def _argument_shapes(self, arguments: Sequence[Nested], *, free: bool = False) -> Shapes:
        pairs = zip(arguments, self.callee.function.params, strict=True)
        return [shape for argument, param in pairs for shape in _shapes(argument, param.type_annotation, free=free)]


def is_alike(a: Nested, b: Nested) -> bool:
    """Whether they differ at most in their dims and data."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(is_alike, a, b))
    if isinstance(a, Closure) and isinstance(b, Closure):
        is_global = a.environment == b.environment == {} if type(a.environment) is dict else False
        return a.function is b.function and (is_global or a.environment is b.environment)
    both = isinstance(a, Tensor) and isinstance(b, Tensor)
    return both and (a.type.rank, a.type.dtype) == (b.type.rank, b.type.dtype)


def _shapes(value: Nested, declared: Type | None, *, free: bool = False) -> Shapes:
    """Of a value that conforms to `declared`. With `free`, each dim that this leaves open equals no other."""
    if isinstance(value, tuple):
        fields = declared.fields if isinstance(declared, TupleType) else [None] * len(value)
        return [shape for pair in zip(value, fields, strict=True) for shape in _shapes(*pair, free=free)]
    if isinstance(value, Closure):
        return [()]
    fixed = declared.shape if isinstance(declared, TensorType) else [Any()] * value.type.rank
    found = [object() if free else dim for dim in value.type.shape]
    return [[dim if isinstance(wanted, Any) else wanted for dim, wanted in zip(found, fixed, strict=True)]]
