"""Type inference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import cast

from relay_ops.errors import ProgramError
from relay_ops.graph.elaborate import Closure, Elaborator, Environment
from relay_ops.graph.nodes import Nested, Tensor, flatten
from relay_ops.graph.untyped import with_inferred_inputs
from relay_ops.graph.values import PENDING
from relay_ops.ir.expr import Expr, Function, GlobalVar, Let, Var, binders, free_vars, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import Any, FuncType, TensorType, TupleType, Type
from relay_ops.transform.base import Pass

# What is shown a module that `InferType` refuses, and the reason.
error_observer: ContextVar[Callable[[IRModule, Exception], None] | None] = ContextVar("error_observer", default=None)


class InferType(Pass):
    """Check a module, and give each expression a `checked_type` and each function a `ret_type`.

    A function other than `main` whose parameters have no types is checked where it is called.
    """

    def _run(self, module: IRModule) -> IRModule:
        try:
            return typed(module)
        except ProgramError as error:
            if observer := error_observer.get():
                observer(module, error)
            raise


def typed(module: IRModule) -> IRModule:
    """What `InferType` gives, with no instrument told of it."""
    module = with_inferred_inputs(module)
    recorder = _Recorder(module)
    pending = {name: function for name, function in module.functions.items() if not function._is_typed}
    for name, function in pending.items():
        if name == "main" or _is_annotated(function):
            recorder.check(Closure(function, {}, f"@{name}"))
    functions = {name: _copied(function, recorder) for name, function in pending.items()}
    return IRModule({**module.functions, **functions}, module.defaults)


class EachFunctionPass(Pass):
    """A pass that rewrites each function by itself, and types the result."""

    def _transform(self, function: Function, module: IRModule) -> Expr:
        raise NotImplementedError

    def _run(self, module: IRModule) -> IRModule:
        return typed(IRModule({name: self._transform(function, module) for name, function in module.functions.items()}))


def types_in(root: Expr, module: IRModule | None = None) -> Callable[[Expr], Type | FuncType | None]:
    """The types of the nodes of an expression whose free variables have types."""
    return _evaluated(root, module).type_of


def _evaluated(root: Expr, module: IRModule | None) -> _Recorder:
    recorder = _Recorder(module or IRModule())
    environment: Environment = {item: recorder.declare(Var(item.name_hint, item._type)) for item in free_vars(root)}
    for variable, value in environment.items():
        recorder.note(variable, value)
    if isinstance(callee := recorder.evaluate(root, environment), Closure):
        recorder.check(callee)
    return recorder


def InferTypeLocal(expr: Expr) -> Type | FuncType:
    """The type of an expression whose free variables have types. It and its parts get their `checked_type`."""
    type_of = types_in(expr)
    for item in post_order(expr):
        if item._type is None:
            item._set(_type=type_of(item))
    return cast(Type, expr.checked_type)


def typed_expression(root: Expr, module: IRModule | None = None) -> Expr:
    """A copy in which each node has its type. `module` holds the global functions that it calls."""
    inputs = root.params if isinstance(root, Function) else free_vars(root)
    if all(item._type is not None for item in inputs):
        return _copied(root, _evaluated(root, module))
    main = typed(IRModule.from_expr(root, module.functions if module else None))["main"]
    return main if isinstance(root, Function) else main.body


def untyped(root: Expr, inputs: Mapping[Expr, Expr]) -> Expr:
    """`root` with other inputs, and none of the declared types that followed from the old ones."""
    order = post_order(root)
    kept = root.params if isinstance(root, Function) else ()
    new = {item: Var(item.name_hint) for expr in order for item in binders(expr) if item not in kept} | dict(inputs)
    for expr in (expr for expr in order if expr not in new):
        new[expr] = expr.with_children([new[child] for child in expr.children])
        if isinstance(expr, Function):
            new[expr]._set(ret_type=None)
    return new[root]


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

    def call(self, callee: Nested, arguments: Sequence[Nested], guard: Value, *rest: Environment | None) -> Nested:
        result = super().call(callee, arguments, guard, *rest)
        function = callee.function
        for param, argument in zip(function.params, arguments, strict=True):
            self.note(param, argument)
        self.note(function.body, result)
        declares_more = any(self._types[param] != param.type_annotation for param in function.params)
        if declares_more and _is_annotated(function) and function not in self._checked:
            self.check(callee)
        return result

    def _expression(self, expr: Expr, environment: Environment, guard: Value) -> Nested:
        value = super()._expression(expr, environment, guard)
        self.note(expr, value)
        if isinstance(expr, Let):
            self.note(expr.var, environment[expr.var])
        return value

    def note(self, expr: Expr, value: Nested) -> None:
        if value is PENDING:
            return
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


def _copied(root: Expr, recorder: _Recorder) -> Expr:
    """`root` made of new nodes, which have their types."""
    order = post_order(root)
    # A function that a pass has outlined has one call, so its parameters may declare their types.
    outlined = {
        item
        for expr in order
        if isinstance(expr, Function) and "PartitionedFromPattern" in expr.attrs
        for item in expr.params
    }
    copies: dict[Expr, Expr] = {}
    for expr in order:
        found = recorder.type_of(expr)
        if isinstance(expr, GlobalVar):
            copy: Expr = GlobalVar(expr.name_hint)
        elif isinstance(expr, Var) and expr.type_annotation is None and found != expr._type:
            copy = Var(expr.name_hint, cast(Type, found) if expr in outlined else None, expr.span)
        else:
            copy = expr.with_children([copies[child] for child in expr.children])
        if copy is not expr:
            copy._set(_type=found)
        if isinstance(copy, Function) and isinstance(found, FuncType) and _is_annotated(copy):
            copy._set(ret_type=found.ret_type)
        copies[expr] = copy
    if isinstance(root, Function) and _is_annotated(root):
        copies[root]._set(_is_typed=not any(isinstance(expr, GlobalVar) for expr in order))
    return copies[root]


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
