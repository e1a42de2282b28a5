"""Type inference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from relay_ops.graph.elaborate import Closure, Elaborator, Environment
from relay_ops.graph.nodes import Nested, Tensor, flatten
from relay_ops.graph.untyped import with_inferred_inputs
from relay_ops.ir.expr import Expr, Function, GlobalVar, Let, Var, free_vars, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import Any, FuncType, TensorType, TupleType, Type
from relay_ops.transform.base import Pass


class InferType(Pass):
    """Check a module, and give each expression a `checked_type` and each function a `ret_type`.

    A function other than `main` whose parameters have no types is checked where it is called.
    """

    def _run(self, module: IRModule) -> IRModule:
        return typed(module)


def typed(module: IRModule) -> IRModule:
    """What `InferType` gives, with no instrument told of it."""
    module = with_inferred_inputs(module)
    recorder = _Recorder(module)
    untyped = {name: function for name, function in module.functions.items() if not function._is_typed}
    for name, function in untyped.items():
        if name == "main" or _is_annotated(function):
            recorder.check(Closure(function, {}, f"@{name}"))
    functions = {name: _copied(function, recorder) for name, function in untyped.items()}
    return IRModule({**module.functions, **functions}, module.defaults)


def InferTypeLocal(expr: Expr, mod: IRModule | None = None) -> Type | FuncType:
    """The type of an expression whose free variables have types. It and its parts get their `checked_type`."""
    recorder = _Recorder(mod or IRModule())
    inputs = free_vars(expr)
    environment: Environment = {item: recorder.declare(Var(item.name_hint, item._type)) for item in inputs}
    if isinstance(callee := recorder.evaluate(expr, environment), Closure):
        recorder.check(callee)
    for item in post_order(expr):
        if item._type is None:
            item._set(_type=recorder.type_of(item))
    return cast(Type, expr.checked_type)


def _is_annotated(function: Function) -> bool:
    return all(param.type_annotation is not None for param in function.params)


class _Recorder(Elaborator):
    """Notes the type of each expression. One that is evaluated more than once gets a type that covers every time."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module, typing_only=True)
        self._types: dict[Expr, Type | None] = {}
        self._functions: dict[Expr, Function] = {}
        self._checked: set[Function] = set()

    def check(self, callee: Closure) -> None:
        """Evaluate a function for all the arguments that it declares."""
        self._checked.add(callee.function)
        self.call(callee, [self.declare(param) for param in callee.function.params], True)

    def call(self, callee: Nested, arguments: Sequence[Nested], guard: Value, *rest: Environment | None) -> Nested:  # type: ignore[override]
        result = super().call(callee, arguments, guard, *rest)
        function = callee.function
        for param, argument in zip(function.params, arguments, strict=True):
            self._note(param, argument)
        self._note(function.body, result)
        declares_more = any(self._types[param] != param.type_annotation for param in function.params)
        if declares_more and _is_annotated(function) and function not in self._checked:
            self.check(callee)
        return result

    def _expression(self, expr: Expr, environment: Environment, guard: Value) -> Nested:
        value = super()._expression(expr, environment, guard)
        self._note(expr, value)
        if isinstance(expr, Let):
            self._note(expr.var, environment[expr.var])
        return value

    def _note(self, expr: Expr, value: Nested) -> None:
        if isinstance(value, Closure):
            self._functions[expr] = value.function
        found = self.checked_type(value) if all(isinstance(item, Tensor) for item in flatten(value)) else None
        self._types[expr] = _covering(self._types.get(expr, found), found)

    def type_of(self, expr: Expr) -> Type | FuncType | None:
        """None for what is never evaluated, or has no one type."""
        function = expr if isinstance(expr, Function) else self._functions.get(expr)
        if function is None:
            return self._types.get(expr)
        if function._is_typed:
            return function._checked_type_
        types = [param.type_annotation or self._types.get(param) for param in function.params]
        result = self._types.get(function.body)
        if result is None or None in types:
            return None
        return FuncType(cast(list[Type], types), _tightest(result, function.ret_type))


def _copied(function: Function, recorder: _Recorder) -> Function:
    """`function` made of new nodes, which have their types."""
    copies: dict[Expr, Expr] = {}
    for expr in post_order(function):
        found = recorder.type_of(expr)
        if isinstance(expr, GlobalVar):
            copy: Expr = GlobalVar(expr.name_hint)
        elif isinstance(expr, Var) and expr.type_annotation is None and found != expr._type:
            copy = Var(expr.name_hint, span=expr.span)
        else:
            copy = expr.with_children([copies[child] for child in expr.children])
        if copy is not expr:
            copy._set(_type=found)
        if isinstance(copy, Function) and isinstance(found, FuncType) and _is_annotated(copy):
            copy._set(ret_type=found.ret_type)
        copies[expr] = copy
    result = cast(Function, copies[function])
    is_closed = not any(isinstance(expr, GlobalVar) for expr in copies)
    result._set(_is_typed=is_closed and _is_annotated(result))
    return result


def _covering(a: Type | None, b: Type | None) -> Type | None:
    """The type of both, with `Any` where their dims differ."""
    if a is b or a == b:
        return a
    if isinstance(a, TupleType) and isinstance(b, TupleType) and len(a.fields) == len(b.fields):
        fields = list(map(_covering, a.fields, b.fields))
        return None if None in fields else TupleType(cast(list[Type], fields))
    if isinstance(a, TensorType) and isinstance(b, TensorType) and (a.rank, a.dtype) == (b.rank, b.dtype):
        dims = [x if x == y else Any() for x, y in zip(a.shape, b.shape, strict=True)]
        return TensorType(dims, a.dtype)._for_programs()
    return None


def _tightest(inferred: Type, declared: Type | None) -> Type:
    """The inferred type, with any dim that only the declaration fixes."""
    if isinstance(inferred, TupleType) and isinstance(declared, TupleType):
        return TupleType(map(_tightest, inferred.fields, declared.fields))
    if isinstance(inferred, TensorType) and isinstance(declared, TensorType):
        pairs = zip(inferred.shape, declared.shape, strict=True)
        dims = [b if isinstance(a, Any) and (a == Any() or isinstance(b, int)) else a for a, b in pairs]
        return TensorType(dims, inferred.dtype)._for_programs()
    return inferred
