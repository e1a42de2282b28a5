"""Expressions. They are immutable, compare by identity, and form a graph that shares nodes."""

from __future__ import annotations

import functools
import reprlib
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.ir import operator
from relay_ops.ir.attributes import checked, integer
from relay_ops.ir.operator import Attrs, Operator
from relay_ops.ir.types import TensorType, TupleType, Type, dtype_name


class Expr:
    """A node of a program. `+ - * /` on expressions build calls, as does calling one."""

    _type: Type | None = None

    def _set(self, **fields: object) -> None:
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"expressions are immutable: build a new {type(self).__name__}")

    @property
    def children(self) -> tuple[Expr, ...]:
        """The expressions that this one is made of, in the order in which they are evaluated."""
        return ()

    def with_children(self, children: Sequence[Expr]) -> Expr:
        """A new expression like this one, made of `children`."""
        return self

    @property
    def checked_type(self) -> Type:
        """Its type, once `relay.transform.InferType` has run."""
        if self._type is None:
            raise ProgramError("this expression has no type yet: run relay.transform.InferType on its module")
        return self._type

    def __add__(self, other: Expr) -> Call:
        return Call("add", [self, other])

    def __sub__(self, other: Expr) -> Call:
        return Call("subtract", [self, other])

    def __mul__(self, other: Expr) -> Call:
        return Call("multiply", [self, other])

    def __truediv__(self, other: Expr) -> Call:
        return Call("divide", [self, other])

    def __neg__(self) -> Call:
        return Call("negative", [self])

    def __call__(self, *args: Expr) -> Call:
        return Call(self, args)

    def astype(self, dtype: str) -> Call:
        """This expression cast to `dtype`."""
        return Call("cast", [self], {"dtype": dtype_name(dtype)})


def _listed(owner: str, values: Iterable[object]) -> tuple[object, ...]:
    if not isinstance(values, Iterable | Tuple):
        raise ProgramError(f"{owner} was given {reprlib.repr(values)}; it takes a list, such as [x]")
    return tuple(values)


def _expressions(owner: str, values: Iterable[object]) -> tuple[Expr, ...]:
    items = _listed(owner, values)
    for item in items:
        if not isinstance(item, Expr):
            raise ProgramError(
                f"{owner} was given {reprlib.repr(item)}; it takes expressions, so wrap data in relay.const"
            )
    return typing.cast(tuple[Expr, ...], items)


def _arguments(op: Operator, values: Iterable[object]) -> tuple[Expr, ...]:
    args = _expressions(op.name, values)
    if len(args) != len(op.arguments):
        names = ", ".join(op.arguments)
        raise ProgramError(f"{op.name} takes {len(op.arguments)} arguments ({names}), but got {len(args)}")
    return args


class Var(Expr):
    """An input of a function, or the name that a `Let` binds. `relay.var` makes one from a shape."""

    name_hint: str
    type_annotation: Type | None

    def __init__(self, name_hint: str, type_annotation: Type | None = None) -> None:
        if not isinstance(name_hint, str):
            raise ProgramError(f"a variable's name is {name_hint!r}; it must be a string")
        if not isinstance(type_annotation, TensorType | TupleType | None):
            raise ProgramError(f"the type of {name_hint} is {type_annotation!r}; it must be a relay.TensorType")
        self._set(name_hint=name_hint, type_annotation=type_annotation, _type=type_annotation)

    def __repr__(self) -> str:
        return f"%{self.name_hint}"


class GlobalVar(Expr):
    """Names a function of the module."""

    name_hint: str

    def __init__(self, name_hint: str) -> None:
        self._set(name_hint=name_hint)

    def __repr__(self) -> str:
        return f"@{self.name_hint}"


class Constant(Expr):
    """A tensor that is known when compiling, such as a weight. `data` is its read-only array."""

    data: np.ndarray

    def __init__(self, data: np.ndarray) -> None:
        data = np.asarray(data)
        data = np.array(data, dtype=dtype_name(data.dtype), order="C")
        data.flags.writeable = False
        self._set(data=data, _type=TensorType(data.shape, data.dtype))

    def __setstate__(self, fields: dict[str, typing.Any]) -> None:
        self._set(**fields)
        fields["data"].flags.writeable = False  # NumPy's copy could be written, and would then belie its digest.

    @functools.cached_property
    def digest(self) -> str:
        """A hash of its bytes."""
        from blake3 import blake3  # which a pack's host lacks

        return blake3(self.data.reshape(-1).view("uint8").data).hexdigest()


class Call(Expr):
    """A call of an operator (or its name) or of a function. `span` names the call's origin in messages."""

    op: Operator | Expr
    args: tuple[Expr, ...]
    attrs: Attrs
    span: str | None

    def __init__(
        self,
        op: Operator | Expr | str,
        args: Iterable[Expr],
        attrs: Mapping[str, typing.Any] | None = None,
        *,
        span: str | None = None,
    ) -> None:
        op = operator.get(op) if isinstance(op, str) else op
        if not isinstance(op, Operator):
            if attrs:
                raise ProgramError(f"a call of a function takes no attributes, but has {', '.join(attrs)}")
            _expressions("a call", [op])
            self._set(op=op, args=_expressions("a call", args), attrs=Attrs(), span=span)
            return
        self._set(op=op, args=_arguments(op, args), attrs=op.bind(attrs or {}), span=span)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args if isinstance(self.op, Operator) else (self.op, *self.args)

    def with_children(self, children: Sequence[Expr]) -> Call:
        if not isinstance(self.op, Operator):
            return Call(children[0], children[1:], span=self.span)
        # Passes rebuild every call, and checking its attributes again would be most of their time.
        call = Call.__new__(Call)
        call._set(op=self.op, args=_arguments(self.op, children), attrs=self.attrs, span=self.span)
        return call


class Tuple(Expr):
    """Several expressions as one, such as the results of a function."""

    fields: tuple[Expr, ...]

    def __init__(self, fields: Iterable[Expr]) -> None:
        self._set(fields=_expressions("a tuple", fields))

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.fields

    def with_children(self, children: Sequence[Expr]) -> Tuple:
        return Tuple(children)

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)


class TupleGetItem(Expr):
    """Field number `index` of a tuple."""

    tuple_value: Expr
    index: int

    def __init__(self, tuple_value: Expr, index: int) -> None:
        _expressions("TupleGetItem", [tuple_value])
        self._set(tuple_value=tuple_value, index=checked("TupleGetItem", "index", integer, index))

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.tuple_value,)

    def with_children(self, children: Sequence[Expr]) -> TupleGetItem:
        return TupleGetItem(children[0], self.index)


class TupleWrapper(Sequence[Expr]):
    """What the builder of an operator with several results returns, as in Relay."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        """All the results as one expression."""
        return self.tuple_value

    def __getitem__(self, index: typing.Any) -> typing.Any:
        chosen = range(self.size)[index]
        return [self[i] for i in chosen] if isinstance(chosen, range) else TupleGetItem(self.tuple_value, chosen)

    def __len__(self) -> int:
        return self.size


class Let(Expr):
    """`body`, in which `variable` stands for `value`."""

    var: Var
    value: Expr
    body: Expr

    def __init__(self, variable: Var, value: Expr, body: Expr) -> None:
        _expressions("let", [value, body])
        self._set(var=_variable("let", variable), value=value, body=body)

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.value, self.var, self.body)

    def with_children(self, children: Sequence[Expr]) -> Let:
        return Let(_variable("let", children[1]), children[0], children[2])


class If(Expr):
    """One of two branches, by a bool of rank 0. Only the branch that is taken runs."""

    cond: Expr
    true_branch: Expr
    false_branch: Expr

    def __init__(self, cond: Expr, true_branch: Expr, false_branch: Expr) -> None:
        _expressions("if", [cond, true_branch, false_branch])
        self._set(cond=cond, true_branch=true_branch, false_branch=false_branch)

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.cond, self.true_branch, self.false_branch)

    def with_children(self, children: Sequence[Expr]) -> If:
        return If(*children)


class Function(Expr):
    """`body` as a function of the variables `params`. `InferType` fills in `ret_type`."""

    params: tuple[Var, ...]
    body: Expr
    ret_type: Type | None
    # Whether all in it has a type that holds in any module, so that it need not be typed again.
    _is_typed = False

    def __init__(self, params: Iterable[Var], body: Expr, ret_type: Type | None = None) -> None:
        _expressions("a function's body", [body])
        self._set(
            params=tuple(_variable("a function", p) for p in _listed("a function", params)),
            body=body,
            ret_type=ret_type,
        )

    @property
    def children(self) -> tuple[Expr, ...]:
        return (*self.params, self.body)

    def with_children(self, children: Sequence[Expr]) -> Function:
        return Function([_variable("a function", p) for p in children[:-1]], children[-1], self.ret_type)


def _variable(owner: str, value: object) -> Var:
    if not isinstance(value, Var):
        raise ProgramError(f"{owner} binds {reprlib.repr(value)}; it must be a variable from relay.var")
    return value


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: typing.Any = None,
    dtype: str = "float32",
) -> Var:
    """A variable, typed by `type_annotation` (a dtype alone is a scalar) or by `shape` and `dtype`."""
    if type_annotation is not None and shape is not None:
        raise ProgramError(f"variable {name_hint} has both a type_annotation and a shape; give one")
    if shape is not None:
        return Var(name_hint, TensorType(shape, dtype))
    return Var(name_hint, TensorType((), type_annotation) if isinstance(type_annotation, str) else type_annotation)


def const(value: typing.Any, dtype: str | None = None) -> Constant:
    """A constant. As in Relay, Python floats become float32 and Python integers int32."""
    try:
        data = np.asarray(value)
        if data.dtype.kind not in "biuf":
            raise ValueError("it is not a number or an array of numbers")
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            dtype = {"f": "float32", "i": "int32"}.get(data.dtype.kind)
        return Constant(data if dtype is None else np.asarray(value, dtype_name(dtype)))
    except (ValueError, OverflowError) as error:
        raise ProgramError(f"relay.const cannot hold {reprlib.repr(value)}: {error}") from None


def tensors_of(args: Iterable[Expr]) -> list[Expr]:
    """These arguments, with the fields of each tuple in its place."""
    return [item for arg in args for item in (arg.fields if isinstance(arg, Tuple) else [arg])]


def post_order(*roots: Expr, children: Callable[[Expr], Sequence[Expr]] = lambda expr: expr.children) -> list[Expr]:
    """Each expression under `roots` once, children first. It does not recurse, so depth is no limit."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        expr, finished = stack.pop()
        if finished:
            order.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((child, False) for child in reversed(children(expr)))
    return order


def rebuilt(expr: Expr, children: Sequence[Expr]) -> Expr:
    """`expr` made of `children`: itself, if they are its own."""
    same = all(new is old for new, old in zip(children, expr.children, strict=True))
    return expr if same else expr.with_children(children)


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """`root` with each key of `replacements` replaced by its value."""
    new = dict(replacements)
    for expr in post_order(root):
        if expr not in new and any(child in new for child in expr.children):
            new[expr] = expr.with_children([new.get(child, child) for child in expr.children])
    return new.get(root, root)


def free_vars(root: Expr) -> list[Var]:
    """The variables that `root` uses and does not bind, in order of first use."""
    order = post_order(root)
    bound = {e.var for e in order if isinstance(e, Let)}
    bound.update(param for e in order if isinstance(e, Function) for param in e.params)
    return [e for e in order if isinstance(e, Var) and e not in bound]
