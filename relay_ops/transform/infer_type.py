"""Type inference."""

from relay_ops.errors import ProgramError
from relay_ops.graph.elaborate import Closure, Elaborator, Environment
from relay_ops.graph.nodes import flatten
from relay_ops.graph.untyped import with_inferred_inputs
from relay_ops.ir.expr import Expr, Function, GlobalVar, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import Any, TensorType, TupleType, Type


class InferType:
    """Check a module, and give each expression a `checked_type` and each function a `ret_type`.

    A function other than `main` whose parameters have no types is checked where it is called.
    """

    def __call__(self, module: IRModule) -> IRModule:
        module = with_inferred_inputs(checked_module(self, module))
        return IRModule({name: _typed(module, name) for name in module.functions}, module.defaults)


def checked_module(owner: object, module: IRModule) -> IRModule:
    if not isinstance(module, IRModule):
        kind = type(module).__name__
        raise ProgramError(f"{type(owner).__name__} takes a module, not a {kind}: use IRModule.from_expr")
    return module


def _typed(module: IRModule, name: str) -> Function:
    function = module[name]
    if function._is_typed or (name != "main" and any(param.type_annotation is None for param in function.params)):
        return function
    elaborator = Elaborator(module, typing_only=True)
    values: Environment = {}
    inputs = [elaborator.declare(param) for param in function.params]
    value = elaborator.call(Closure(function, {}, f"@{name}"), inputs, True, values)
    copies: dict[Expr, Expr] = {}
    for expr in post_order(function.body):
        copy = copies[expr] = expr.with_children([copies[child] for child in expr.children])
        typed = expr in values and not any(isinstance(item, Closure) for item in flatten(values[expr]))
        if typed and copy is not expr:
            copy._set(_type=elaborator.checked_type(values[expr]))
    result = Function(
        function.params, copies[function.body], _tightest(elaborator.checked_type(value), function.ret_type)
    )
    result._set(_is_typed=not any(isinstance(expr, GlobalVar) for expr in copies))
    return result


def _tightest(inferred: Type, declared: Type | None) -> Type:
    """The inferred type, with any dim that only the declaration fixes."""
    if isinstance(inferred, TupleType) and isinstance(declared, TupleType):
        return TupleType(map(_tightest, inferred.fields, declared.fields))
    if isinstance(inferred, TensorType) and isinstance(declared, TensorType):
        pairs = zip(inferred.shape, declared.shape, strict=True)
        dims = [b if isinstance(a, Any) and (a == Any() or isinstance(b, int)) else a for a, b in pairs]
        return TensorType(dims, inferred.dtype)._for_programs()
    return inferred
