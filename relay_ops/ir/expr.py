"""Expressions. They are immutable, compare by identity, and form a graph that shares nodes."""

from __future__ import annotations

import functools
import numbers
import reprlib
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.ir import operator
from relay_ops.ir.attributes import checked, integer
from relay_ops.ir.operator import Attrs, Operator
from relay_ops.ir.types import FuncType, IncompleteType, TensorType, TupleType, Type, dtype_name


class UntypedError(ProgramError, ValueError):
    """Relay's passes catch a `ValueError` to learn that a node has no type."""


class Expr:
    """A node of a program. `+ - * / < <= > >=` on expressions build calls, as does calling one."""

    # Names the node's origin in messages.
    span: str | None = None
    _type: typing.Any = None
    # NumPy then leaves `array * expr` to the expression, which says what is wrong.
    __array_ufunc__ = None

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
    def checked_type(self) -> typing.Any:
        """Its `TensorType`, `TupleType` or `FuncType`, once `relay.transform.InferType` has run."""
        if self._checked_type_ is None:
            raise UntypedError("this expression has no type yet: run relay.transform.InferType on its module")
        return self._checked_type_

    @property
    def _checked_type_(self) -> typing.Any:
        """Its type or None, under the name by which Relay's passes ask."""
        return self._type

    def same_as(self, other: object) -> bool:
        """Whether this is the very same node."""
        return self == other

    def astext(self, show_meta_data: bool = True, annotate: Callable[[Expr], str] | None = None) -> str:
        """It in Relay's text format. What `annotate` says of each node is printed in place of the node's type."""
        from relay_ops.ir.printer import print_expression  # which imports this module

        return print_expression(self, show_meta_data=show_meta_data, annotate=annotate)

    def __str__(self) -> str:
        return self.astext(show_meta_data=False).partition("\n")[2].rstrip()

    def __add__(self, other: Expr) -> Call:
        return Call("add", [self, other])

    def __sub__(self, other: Expr) -> Call:
        return Call("subtract", [self, other])

    def __mul__(self, other: Expr) -> Call:
        return Call("multiply", [self, other])

    def __truediv__(self, other: Expr) -> Call:
        return Call("divide", [self, other])

    def __radd__(self, other: Expr) -> Call:
        return Call("add", [other, self])

    def __rsub__(self, other: Expr) -> Call:
        return Call("subtract", [other, self])

    def __rmul__(self, other: Expr) -> Call:
        return Call("multiply", [other, self])

    def __rtruediv__(self, other: Expr) -> Call:
        return Call("divide", [other, self])

    def __lt__(self, other: Expr) -> Call:
        return Call("less", [self, other])

    def __le__(self, other: Expr) -> Call:
        return Call("less_equal", [self, other])

    def __gt__(self, other: Expr) -> Call:
        return Call("greater", [self, other])

    def __ge__(self, other: Expr) -> Call:
        return Call("greater_equal", [self, other])

    def __neg__(self) -> Call:
        return Call("negative", [self])

    def __call__(self, *args: Expr) -> Call:
        return Call(self, args)

    def astype(self, dtype: str) -> Call:
        """This expression cast to `dtype`."""
        return Call("cast", [self], {"dtype": dtype_name(dtype)})


class Array(tuple[typing.Any, ...]):
    """The arguments, fields or parameters of a node. Relay's passes join them to lists, and compare them with lists."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __getitem__(self, index: typing.Any) -> typing.Any:
        found = tuple.__getitem__(self, index)
        return Array(found) if type(index) is slice else found

    def __add__(self, other: typing.Any) -> typing.Any:
        return [*self, *other] if isinstance(other, list) else Array((*self, *other))

    def __radd__(self, other: typing.Any) -> typing.Any:
        return [*other, *self] if isinstance(other, list) else Array((*other, *self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _listed(owner: str, values: Iterable[object]) -> tuple[object, ...]:
    if not isinstance(values, Iterable | Tuple):
        raise ProgramError(f"{owner} was given {reprlib.repr(values)}; it takes a list, such as [x]")
    return Array(values)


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

    def __init__(self, name_hint: str, type_annotation: Type | None = None, span: str | None = None) -> None:
        if not isinstance(name_hint, str):
            raise ProgramError(f"a variable's name is {name_hint!r}; it must be a string")
        if isinstance(type_annotation, TensorType):
            type_annotation = type_annotation._for_programs()
        elif isinstance(type_annotation, IncompleteType):
            type_annotation = None
        if not isinstance(type_annotation, TensorType | TupleType | None):
            raise ProgramError(f"the type of {name_hint} is {type_annotation!r}; it must be a relay.TensorType")
        self._set(name_hint=name_hint, type_annotation=type_annotation, _type=type_annotation, span=span)

    @property
    def vid(self) -> Var:
        """What identifies it, which in Relay is an object apart."""
        return self

    def __repr__(self) -> str:
        return f"%{self.name_hint}"

    __str__ = __repr__


class GlobalVar(Expr):
    """Names a function of the module. Two of one name are equal."""

    name_hint: str

    def __init__(self, name_hint: str) -> None:
        if not isinstance(name_hint, str):
            raise ProgramError(f"a function's name is {name_hint!r}; it must be a string")
        self._set(name_hint=str(name_hint))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar | GlobalName) and self.name_hint == other.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)

    def __repr__(self) -> str:
        return f"@{self.name_hint}"

    __str__ = __repr__


class GlobalName(str):
    """A key of `module.functions`. It is a string that also does the work of the `GlobalVar` that Relay has there."""

    @property
    def name_hint(self) -> str:
        return str(self)

    def __call__(self, *args: Expr) -> Call:
        return Call(self, args)


class ConstantData(np.ndarray):
    """An array with the methods by which Relay's passes read a constant. What is computed from it is plain."""

    def numpy(self) -> np.ndarray:
        return np.array(self)

    asnumpy = numpy

    def __array_wrap__(self, array: np.ndarray, context: object = None, return_scalar: bool = False) -> typing.Any:
        plain = array.view(np.ndarray)
        return plain if plain.ndim else plain[()]

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class Constant(Expr):
    """A tensor that is known when compiling, such as a weight. `data` is its read-only array."""

    data: np.ndarray

    def __init__(self, data: np.ndarray, span: str | None = None) -> None:
        data = np.asarray(data)
        data = np.array(data, dtype=dtype_name(data.dtype), order="C")
        data.flags.writeable = False
        self._set(data=data, _type=TensorType(data.shape, data.dtype), span=span)

    def _set(self, **fields: typing.Any) -> None:
        if "data" in fields:
            fields["data"] = fields["data"].view(ConstantData)
            fields["data"].flags.writeable = False
        super()._set(**fields)

    def __setstate__(self, fields: dict[str, typing.Any]) -> None:
        self._set(**fields)  # NumPy's copy could be written, and would then belie its digest.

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

    def __init__(
        self,
        op: Operator | Expr | str,
        args: Iterable[Expr],
        attrs: Mapping[str, typing.Any] | None = None,
        type_args: Sequence[Type] | None = None,
        span: str | None = None,
    ) -> None:
        # `type_args` says nothing that the arguments do not, as no function has type parameters.
        op = GlobalVar(op) if isinstance(op, GlobalName) else op
        op = operator.get(op) if isinstance(op, str) else op
        if not isinstance(op, Operator):
            if attrs:
                raise ProgramError(f"a call of a function takes no attributes, but has {', '.join(attrs)}")
            _expressions("a call", [op])
            self._set(op=op, args=_expressions("a call", args), attrs=Attrs(), span=span)
            return
        self._set(op=op, args=_arguments(op, args), attrs=op.bind(attrs or {}), span=span)

    @property
    def type_args(self) -> tuple[Type, ...]:
        """The types of an operator's arguments, once the call has a type."""
        is_typed = self._type is not None and isinstance(self.op, Operator)
        return tuple(arg.checked_type for arg in self.args) if is_typed else ()

    @property
    def children(self) -> tuple[Expr, ...]:
        return tuple(self.args) if isinstance(self.op, Operator) else (self.op, *self.args)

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

    def __init__(self, fields: Iterable[Expr], span: str | None = None) -> None:
        self._set(fields=_expressions("a tuple", fields), span=span)

    @property
    def children(self) -> tuple[Expr, ...]:
        return tuple(self.fields)

    def with_children(self, children: Sequence[Expr]) -> Tuple:
        return Tuple(children, self.span)

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)


class TupleGetItem(Expr):
    """Field number `index` of a tuple."""

    tuple_value: Expr
    index: int

    def __init__(self, tuple_value: Expr, index: int, span: str | None = None) -> None:
        _expressions("TupleGetItem", [tuple_value])
        self._set(tuple_value=tuple_value, index=checked("TupleGetItem", "index", integer, index), span=span)

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.tuple_value,)

    def with_children(self, children: Sequence[Expr]) -> TupleGetItem:
        return TupleGetItem(children[0], self.index, self.span)


class TupleWrapper(Sequence[Expr]):
    """What the builder of an operator with several results returns, as in Relay."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        """All the results as one expression."""
        return self.tuple_value

    def astext(self) -> str:
        """All the results in Relay's text format."""
        return self.tuple_value.astext()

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

    def __init__(self, variable: Var, value: Expr, body: Expr, span: str | None = None) -> None:
        _expressions("let", [value, body])
        self._set(var=_variable("let", variable), value=value, body=body, span=span)

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.value, self.var, self.body)

    def with_children(self, children: Sequence[Expr]) -> Let:
        return Let(_variable("let", children[1]), children[0], children[2], self.span)


class If(Expr):
    """One of two branches, by a bool of rank 0. Only the branch that is taken runs."""

    cond: Expr
    true_branch: Expr
    false_branch: Expr

    def __init__(self, cond: Expr, true_branch: Expr, false_branch: Expr, span: str | None = None) -> None:
        _expressions("if", [cond, true_branch, false_branch])
        self._set(cond=cond, true_branch=true_branch, false_branch=false_branch, span=span)

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.cond, self.true_branch, self.false_branch)

    def with_children(self, children: Sequence[Expr]) -> If:
        return If(children[0], children[1], children[2], self.span)


class Function(Expr):
    """`body` as a function of the variables `params`. `InferType` fills in `ret_type`.

    `attrs` label it for passes, as `Composite` does. Each is a string, a number or a list of these.
    """

    params: tuple[Var, ...]
    body: Expr
    ret_type: Type | None
    attrs: Attrs
    type_params: tuple[()] = ()
    # Whether all in it has a type that holds in any module, so that it need not be typed again.
    _is_typed = False

    def __init__(
        self,
        params: Iterable[Var],
        body: Expr,
        ret_type: Type | None = None,
        type_params: Sequence[object] | None = None,
        attrs: Mapping[str, typing.Any] | None = None,
        span: str | None = None,
    ) -> None:
        if type_params:
            raise ProgramError("type parameters are not supported; use relay.Any() for a dim that varies")
        body = body.astuple() if isinstance(body, TupleWrapper) else body
        _expressions("a function's body", [body])
        self._set(
            params=Array(_variable("a function", p) for p in _listed("a function", params)),
            body=body,
            ret_type=ret_type,
            attrs=labels(attrs or {}),
            span=span,
        )

    @property
    def _checked_type_(self) -> FuncType | None:
        types = [param._type for param in self.params]
        is_declared = self.ret_type is not None and None not in types
        return self._type or (FuncType(types, typing.cast(Type, self.ret_type)) if is_declared else None)

    def with_attr(self, attr_key_or_dict: str | Mapping[str, typing.Any], attr_value: typing.Any = None) -> Function:
        """This function with one more attribute, or with those of a mapping."""
        added = {attr_key_or_dict: attr_value} if isinstance(attr_key_or_dict, str) else attr_key_or_dict
        return self._labelled({**self.attrs, **added})

    def with_attrs(self, attr_map: Mapping[str, typing.Any]) -> Function:
        """This function with these attributes too."""
        return self.with_attr(attr_map)

    def without_attr(self, attr_key: str) -> Function:
        """This function without that attribute."""
        return self._labelled({key: value for key, value in self.attrs.items() if key != attr_key})

    def _labelled(self, attrs: Mapping[str, typing.Any]) -> Function:
        function = Function(self.params, self.body, self.ret_type, attrs=attrs, span=self.span)
        function._set(_type=self._type, _is_typed=self._is_typed)
        return function

    @property
    def children(self) -> tuple[Expr, ...]:
        return (*self.params, self.body)

    def with_children(self, children: Sequence[Expr]) -> Function:
        params = [_variable("a function", p) for p in children[:-1]]
        return Function(params, children[-1], self.ret_type, attrs=self.attrs, span=self.span)


def labels(attrs: Mapping[str, typing.Any]) -> Attrs:
    """The attributes of a function or a module, checked and in one order."""

    def label(name: str, value: typing.Any) -> object:
        if isinstance(value, list | tuple):
            return tuple(label(name, item) for item in value)
        if not isinstance(name, str) or not isinstance(value, str | numbers.Real | np.bool_):
            shown = reprlib.repr(value)
            raise ProgramError(f"the attribute {name} is {shown}; it must be a string, a number or a list of these")
        return value.item() if isinstance(value, np.generic) else value

    return Attrs({name: label(name, attrs[name]) for name in sorted(attrs, key=str)})


def refuse_external(attrs: Mapping[str, typing.Any]) -> None:
    """These attributes hand a function to another compiler, whose results might differ from its body's."""
    for name in ("Compiler", "Extern", "ExternalSymbol"):
        if attrs.get(name):
            raise ProgramError(f"the function attribute {name} is not supported, as BYOC is not")


def _variable(owner: str, value: object) -> Var:
    if not isinstance(value, Var):
        raise ProgramError(f"{owner} binds {reprlib.repr(value)}; it must be a variable from relay.var")
    return value


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: typing.Any = None,
    dtype: str = "float32",
    span: str | None = None,
) -> Var:
    """A variable, typed by `type_annotation` (a dtype alone is a scalar) or by `shape` and `dtype`."""
    if type_annotation is not None and shape is not None:
        raise ProgramError(f"variable {name_hint} has both a type_annotation and a shape; give one")
    if shape is not None:
        return Var(name_hint, TensorType(shape, dtype), span)
    declared = TensorType((), type_annotation) if isinstance(type_annotation, str) else type_annotation
    return Var(name_hint, declared, span)


def const(value: typing.Any, dtype: str | TensorType | None = None, span: str | None = None) -> Constant:
    """A constant. As in Relay, Python floats become float32 and Python integers int32."""
    dtype = dtype.dtype if isinstance(dtype, TensorType) else dtype
    try:
        data = np.asarray(value)
        if data.dtype.kind not in "biuf":
            raise ValueError("it is not a number or an array of numbers")
        if dtype is None and (isinstance(value, int) or not hasattr(value, "dtype")):
            dtype = {"f": "float32", "i": "int32"}.get(data.dtype.kind)
        return Constant(data if dtype is None else np.asarray(value, dtype_name(dtype)), span)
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


def bind(expr: Expr, binds: Mapping[Var, Expr]) -> Expr:
    """`expr` with each variable of `binds` replaced by its value.

    A function loses the parameters that are bound, and gains the variables that their values bring.
    """
    for variable, value in binds.items():
        _variable("relay.bind", variable)
        _expressions("relay.bind", [value])
    body = expr.body if isinstance(expr, Function) else expr
    for variable in bound_vars(body):
        if variable in binds:
            raise ProgramError(f"relay.bind cannot replace {variable}, which a let or a local function binds")
    if not isinstance(expr, Function):
        return substitute(expr, binds)  # type: ignore[arg-type]
    body = substitute(body, binds)  # type: ignore[arg-type]
    kept = [param for param in expr.params if param not in binds]
    known = {*kept, *free_vars(expr)}
    return expr.with_children([*kept, *(variable for variable in free_vars(body) if variable not in known), body])


def binders(expr: Expr) -> tuple[Var, ...]:
    """The variables that this very node binds."""
    return (expr.var,) if isinstance(expr, Let) else expr.params if isinstance(expr, Function) else ()


def bound_vars(root: Expr) -> list[Var]:
    """The variables that the lets and functions in `root` bind, in the order in which they are written."""
    order = post_order(root, children=lambda expr: (*binders(expr), *expr.children))
    bound = {variable for expr in order for variable in binders(expr)}
    return [expr for expr in order if isinstance(expr, Var) and expr in bound]


def free_vars(root: Expr) -> list[Var]:
    """The variables that `root` uses and does not bind, in order of first use."""
    order = post_order(root)
    bound = {variable for expr in order for variable in binders(expr)}
    return [e for e in order if isinstance(e, Var) and e not in bound]
