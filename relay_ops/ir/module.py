"""A module: functions by name, of which `main` is the model."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalName,
    GlobalVar,
    TupleGetItem,
    TupleWrapper,
    Var,
    free_vars,
    labels,
    post_order,
)
from relay_ops.ir.operator import Operator
from relay_ops.ir.printer import print_functions

# The attribute of `main` that holds the keys and values of a model's file, in turn.
MODEL_METADATA = "model_metadata"


def _name(key: str | GlobalVar) -> str:
    return key.name_hint if isinstance(key, GlobalVar) else key


@dataclass(frozen=True)
class Defaults:
    """Inputs that a caller may leave out. `main` holds their values as constants, so that they fold as weights do."""

    names: frozenset[str]
    # The module in which some of them are inputs, after those of `main`.
    opened: Callable[[frozenset[str]], IRModule]


class IRModule:
    """Functions by name. Two modules are equal when they have the same structure, constants and inputs."""

    def __init__(
        self,
        functions: Mapping[Any, Expr] | None = None,
        defaults: Defaults | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.functions: dict[str, Function] = {}
        for name, function in (functions or {}).items():
            self[name] = function
        if defaults and not isinstance(defaults, Defaults):  # Relay takes type definitions in this place.
            raise ProgramError("algebraic data types are not supported; use tuples and tensors")
        self.defaults = defaults or None
        self.attrs = labels(attrs or {})

    @staticmethod
    def from_expr(expr: Expr | TupleWrapper, functions: Mapping[Any, Function] | None = None) -> IRModule:
        """A module whose `main` is `expr`, or a function of its free variables."""
        expr = expr.astuple() if isinstance(expr, TupleWrapper) else expr
        if not isinstance(expr, Expr):
            raise ProgramError(f"a module is made from an expression, not from a {type(expr).__name__}")
        module = IRModule(functions)
        module["main"] = expr
        return module

    def __getitem__(self, name: str | GlobalVar) -> Function:
        if name not in self:
            defined = ", ".join(f"@{key}" for key in self.functions) or "none"
            raise ProgramError(f"the module has no function @{_name(name)}; it has {defined}")
        return self.functions[_name(name)]

    def __setitem__(self, name: str | GlobalVar, function: Expr) -> None:
        if not isinstance(function, Expr):
            raise ProgramError(f"@{_name(name)} is a {type(function).__name__}; it must be a relay.Function")
        whole = function if isinstance(function, Function) else Function(free_vars(function), function)
        self.functions[GlobalName(_name(name))] = whole
        self.defaults = None  # They would open the program as it was.

    def __delitem__(self, name: str | GlobalVar) -> None:
        del self.functions[self.get_global_var(name).name_hint]
        self.defaults = None

    def __contains__(self, name: str | GlobalVar) -> bool:
        return _name(name) in self.functions

    def get_global_var(self, name: str | GlobalVar) -> GlobalVar:
        """What calls the function of this name."""
        variable = GlobalVar(_name(name))
        variable._set(_type=self[name]._checked_type_)
        return variable

    def get_global_vars(self) -> list[GlobalVar]:
        """One for each function."""
        return list(map(self.get_global_var, self.functions))

    def functions_items(self) -> list[tuple[GlobalVar, Function]]:
        """Each function after its `GlobalVar`, in order of name."""
        return [(self.get_global_var(name), self[name]) for name in sorted(self.functions)]

    def update(self, other: IRModule | Mapping[Any, Function]) -> None:
        """Add the functions of `other`, in place of any of the same names."""
        for name, function in dict(other.functions if isinstance(other, IRModule) else other).items():
            self[name] = function

    def update_func(self, var: str | GlobalVar, func: Function) -> None:
        """Set one function."""
        self[var] = func

    def clone(self) -> IRModule:
        """A module of the same functions, which can be changed apart from this one."""
        return IRModule(self.functions, self.defaults, self.attrs)

    def get_attr(self, attr_key: str) -> Any:
        """One of `attrs`, which label the module for passes, or None."""
        return self.attrs.get(attr_key)

    def with_attr(self, attr_key: str, attr_value: Any) -> IRModule:
        """This module with one more attribute."""
        return self.with_attrs({attr_key: attr_value})

    def with_attrs(self, attr_map: Mapping[str, Any]) -> IRModule:
        """This module with these attributes too."""
        return IRModule(self.functions, self.defaults, {**self.attrs, **attr_map})

    def without_attr(self, attr_key: str) -> IRModule:
        """This module without that attribute."""
        return IRModule(self.functions, self.defaults, {k: v for k, v in self.attrs.items() if k != attr_key})

    def same_as(self, other: object) -> bool:
        """Whether this is the very same module."""
        return self is other

    def astext(self, show_meta_data: bool = True, annotate: Callable[[Expr], str] | None = None) -> str:
        """The module in Relay's text format. Without the metadata, constants other than scalars are left out."""
        functions = self.functions
        if not show_meta_data:  # An alphabet would fill the screen.
            functions = {name: function.without_attr(MODEL_METADATA) for name, function in functions.items()}
        return print_functions(functions, show_meta_data=show_meta_data, annotate=annotate)

    def __str__(self) -> str:
        return self.astext(show_meta_data=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IRModule) and digest(self, annotations=False) == digest(other, annotations=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # Children are pickled before their parents, which keeps pickle from recursing down the graph.
        return _restore, (post_order(*self.functions.values()), self.functions, self.defaults, self.attrs)


def _restore(_: list[Expr], *fields: Any) -> IRModule:
    return IRModule(*fields)


def expressions_of(module: IRModule) -> list[Expr]:
    """Every expression once, children first."""
    return post_order(*(function for _, function in sorted(module.functions.items())))


def constants_of(module: IRModule) -> list[Constant]:
    """In the order that gives each its place."""
    return [expr for expr in expressions_of(module) if isinstance(expr, Constant)]


def digest(module: IRModule, *, annotations: bool = True) -> str:
    """A hash of what the module means: local names, and which equal nodes are shared, do not count.

    `annotations` are spans, result types and functions' attributes, which do not change a result.
    """
    whole = hashlib.sha256()
    for name, function in sorted(module.functions.items()):
        hashes: dict[Expr, bytes] = {}
        variables = 0
        for expr in post_order(function):
            variables += isinstance(expr, Var)
            own = hashlib.sha256(repr((type(expr).__name__, _fields(expr, variables, annotations))).encode())
            if isinstance(expr, Constant):
                own.update(expr.digest.encode())
            for child in expr.children:
                own.update(hashes[child])
            hashes[expr] = own.digest()
        inputs = [param.name_hint for param in function.params] if name == "main" else []
        whole.update(repr((name, inputs, hashes[function])).encode())
    return whole.hexdigest()


def _fields(expr: Expr, variable_number: int, annotations: bool) -> object:
    match expr:
        case Var():
            return variable_number, expr.type_annotation
        case GlobalVar():
            return expr.name_hint
        case Constant():
            return expr.checked_type
        case Call(op=Operator() as op):
            return op.name, expr.attrs, expr.span if annotations else None
        case TupleGetItem():
            return expr.index
        case Function():
            return (expr.ret_type, expr.attrs) if annotations else None
    return None
