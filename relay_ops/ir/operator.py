"""The record that describes an operator, and the table of all operators."""

from __future__ import annotations

import dataclasses
import difflib
import enum
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir.attributes import REQUIRED, Attribute, checked, like
from relay_ops.ir.left_out import why_left_out
from relay_ops.schedules import registry


class Pattern(enum.IntEnum):
    """How an operator may fuse with its neighbours, with Relay's names and numbers."""

    ELEMWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    COMM_REDUCE = 3
    OUT_ELEMWISE_FUSABLE = 4
    OPAQUE = 8


@dataclass(frozen=True)
class AxisMove:
    """A change of layout: new axis `i` is old axis `order[i]`.

    If `split` names an old axis, its inner part of length `factor` becomes one more axis, the last.
    """

    order: tuple[int, ...]
    split: int | None = None
    factor: int = 1

    def position(self, axis: int) -> int:
        """Where an old axis, which may count from the end, now lies."""
        return self.order.index(axis % len(self.order))

    def splits(self, axis: int) -> bool:
        return axis % len(self.order) == self.split


class Attrs(dict[str, Any]):
    """The attributes of a call, read as `attrs.layout` or `attrs["layout"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{name} cannot be set: build a new call, with dict(call.attrs, {name}=...)")

    def get_int_tuple(self, key: str) -> tuple[int, ...]:
        return tuple(self[key])

    def get_int(self, key: str) -> int:
        return int(self[key])

    def get_str(self, key: str) -> str:
        return str(self[key])


class _FixedAttrs(Attrs):
    """After a change, a model's later builds would be cached as those of the program that it was."""

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a call's attributes are immutable: build a new call, from {**call.attrs, name: value}")

    __setitem__ = __delitem__ = __setattr__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _FixedAttrs, (dict(self),)


@dataclass(frozen=True, eq=False)
class Operator:
    """Everything that is known about one operator. `register` describes the fields."""

    name: str
    arguments: tuple[str, ...]
    attributes: Mapping[str, Attribute]
    relation: Callable[..., Any]
    compute: str | Callable[..., Any]
    pattern: Pattern
    support_level: int
    layout_rule: Callable[..., Any] | None
    value_rule: Callable[..., Any] | None
    template: Any
    axis_rule: Callable[..., Any] | None = None
    argument_rule: Callable[..., Any] | None = None
    window_rule: Callable[..., Any] | None = None
    statistic_rule: Callable[..., Any] | None = None
    expansion: Callable[..., Any] | None = None
    built_in: bool = False

    @staticmethod
    def get(op_name: str) -> Operator:
        """The operator that a program means by this name."""
        return resolve(op_name)

    @staticmethod
    def list_op_names() -> list[str]:
        """The names of all operators."""
        return sorted(_operators)

    @property
    def num_inputs(self) -> int:
        """The number of its arguments."""
        return len(self.arguments)

    def same_as(self, other: object) -> bool:
        """Whether this is the very same operator."""
        return self is other

    def get_attr(self, attr_name: str) -> Any:
        """What is noted on this operator for passes, such as `TOpPattern` or `FTVMLegalize`, or None."""
        default = self.pattern if attr_name == "TOpPattern" else None
        return _notes.get((self.name, attr_name), (default, 0))[0]

    def has_attr(self, attr_name: str) -> bool:
        """Whether that is noted."""
        return self.get_attr(attr_name) is not None

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10) -> None:
        """Note something for passes, unless it is noted already at a higher level."""
        if attr_name in _OWN_FIELDS:
            raise ProgramError(f"{self.name}: {attr_name} cannot be set; give it to relay.op.register")
        if plevel >= _notes.get((self.name, attr_name), (None, plevel))[1]:
            _notes[self.name, attr_name] = value, plevel

    def reset_attr(self, attr_name: str) -> None:
        """Forget what is noted under this name."""
        _notes.pop((self.name, attr_name), None)

    def bind(self, given: Mapping[str, Any]) -> Attrs:
        """Check the attributes of a call, and fill in the defaults."""
        for name in given:
            if name not in self.attributes:
                accepted = ", ".join(self.attributes) or "none"
                raise ProgramError(f"{self.name} has no attribute {name!r}; it takes {accepted}")
        attrs = {}
        for name, attribute in self.attributes.items():
            value = given.get(name, attribute.default)
            if value is REQUIRED:
                raise ProgramError(f"{self.name} needs the attribute {name}: {attribute.kind.accepted}")
            attrs[name] = checked(self.name, name, attribute.kind, value)
        return _FixedAttrs(attrs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (get, (self.name,)) if self.built_in else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"Op({self.name})"


# Each operator under its own name. One that replaces a built-in operator has this prefix, so whatever knows an
# operator by its name, from a rule to a cache key, cannot take the one for the other.
_operators: dict[str, Operator] = {}
_REPLACING = "replacing."
_has_all_built_ins = False
# By operator and key: what users note for passes, and its priority.
_notes: dict[tuple[str, str], tuple[Any, int]] = {}
# Relay's keys for what is a field of the record here. A note would be ignored.
_OWN_FIELDS = ("TOpPattern", "FTVMCompute", "FTVMStrategy", "FShapeFunc")


def close_built_ins() -> None:
    """Whatever is registered from now on is a user's."""
    global _has_all_built_ins
    _has_all_built_ins = True


def check_template_name(operator: str, name: object) -> None:
    """A misspelt name would otherwise mean plain loops."""
    if name not in registry.NAMES:
        accepted = f"make one with relay.op.template, or name one of schedules/registry.py: {', '.join(registry.NAMES)}"
        raise ProgramError(f"{operator}: template is {name!r}; {accepted}")


def register(
    name: str,
    *,
    relation: Callable[..., Any],
    compute: str | Callable[..., Any],
    pattern: Pattern | str,
    arguments: Sequence[str] = ("data",),
    attributes: Mapping[str, Any] | None = None,
    support_level: int = 10,
    layout_rule: Callable[..., Any] | None = None,
    value_rule: Callable[..., Any] | None = None,
    template: Any = None,
    axis_rule: Callable[..., Any] | None = None,
    argument_rule: Callable[..., Any] | None = None,
    window_rule: Callable[..., Any] | None = None,
    statistic_rule: Callable[..., Any] | None = None,
    replace: bool = False,
) -> Operator:
    """Add an operator, which can then be parsed, typed and compiled like any other.

    Args:
        relation: Takes a `CallSite` and returns the result's `TensorType`. Its dims may be symbolic,
            so it is also the shape function.
        compute: Takes the arguments as TE tensors and the attributes as keywords (or what the relation
            gave to `call.compute_with`), and returns a TE tensor. As `"module:function"`, it is
            imported only to compile.
        pattern: A `Pattern` or its name, such as `"injective"`.
        arguments: The names of the tensor arguments.
        attributes: The default of each attribute, which also fixes its kind.
        layout_rule: Takes the attributes and a layout name, and returns the attributes for data in
            that layout, or None if the operator cannot work in it.
        axis_rule: For an operator that names axes by number. Takes the attributes and an `AxisMove`, and
            returns the attributes for data so rearranged, whose result is rearranged alike; or None.
        value_rule: Takes the `CallSite` and returns the elements of a small result as an array of
            values, so that shape arithmetic needs no kernel.
        argument_rule: Takes a `CallSite` in which only the first argument need have a type, and returns the types
            that it and the attributes imply for others, by name. Inputs with no type get these.
        window_rule: Lets it run on bands of a large image. Takes a `Cut`, a span of the result along one axis, and
            tells that what the span reads. Returns the keywords that must change for the compute to make just that span
            from just those parts (`shape` is changed for it), or None if it cannot be cut along that axis.
        statistic_rule: For a reduction that can be merged from those of bands. Takes the compute's keywords and the
            types of its tensors, and returns a `Statistic` or None.
        template: A schedule that is faster than plain loops over `compute`, from `relay.op.template`.
        replace: Whether it may take a name that is taken. Relay text, `relay.Call` and `relay.op.get` then mean
            it by that name. Builders, importers and passes keep a built-in operator.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", name, re.ASCII):
        raise ProgramError(f"operator name {name!r} must be identifiers joined by dots, such as 'my.blur'")
    if name.startswith(_REPLACING):
        raise ProgramError(f"operator name {name} begins with {_REPLACING!r}, which is reserved; choose another")
    if name in _operators and not replace:
        raise ProgramError(f"operator {name} is already registered; choose another name, or pass replace=True")
    if isinstance(pattern, str):
        pattern = Pattern.__members__.get(pattern.upper(), pattern)
    if not isinstance(pattern, Pattern):
        accepted = ", ".join(member.name.lower() for member in Pattern)
        raise ProgramError(f"{name}: pattern is {pattern!r}; it must be one of {accepted}")
    if template is not None and not hasattr(template, "emit"):
        check_template_name(name, template)
    for key, rule in {"window_rule": window_rule, "statistic_rule": statistic_rule}.items():
        if rule is not None and not callable(rule):
            raise ProgramError(f"{name}: {key} is {rule!r}; it must be a function")
    try:
        declared = {key: like(default) for key, default in (attributes or {}).items()}
    except ValueError as error:
        raise ProgramError(f"{name}: the default of each attribute must be {error}") from None
    if name in _operators and _operators[name].built_in:
        name = _REPLACING + name
    _operators[name] = Operator(
        name=name,
        arguments=tuple(arguments),
        attributes=declared,
        relation=relation,
        compute=compute,
        pattern=pattern,
        support_level=support_level,
        layout_rule=layout_rule,
        value_rule=value_rule,
        template=template,
        axis_rule=axis_rule,
        argument_rule=argument_rule,
        window_rule=window_rule,
        statistic_rule=statistic_rule,
        built_in=not _has_all_built_ins,
    )
    return _operators[name]


def register_composite(name: str, *, expansion: Callable[..., Any], **record: Any) -> Operator:
    """Add an operator that is stated through others, and so may give a tuple.

    `expansion` takes the `CallSite` and the arguments as expressions, and returns an expression of them.
    It may check the call as a relation does. Its result must hold for every size that the types allow.
    """
    plain = register(name, relation=expansion, compute="", pattern=Pattern.OPAQUE, **record)
    _operators[name] = dataclasses.replace(plain, expansion=expansion)
    return _operators[name]


def get(name: str) -> Operator:
    """The operator whose own name this is. So a built-in name gives the built-in operator, even once it is replaced."""
    if name not in _operators:
        if reason := why_left_out(str(name)):
            raise ProgramError(f"operator {reason}")
        close = difflib.get_close_matches(str(name), _operators, n=1, cutoff=0.8)
        raise ProgramError(f"operator {name} is not supported" + (f"; did you mean {close[0]}?" if close else ""))
    return _operators[name]


def resolve(name: str) -> Operator:
    """The record of the operator that a program means by `name`."""
    op = get(name)
    return _operators.get(_REPLACING + name, op) if op.built_in else op


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Note `value` on an operator, for passes to read with `get_attr`. With no value, it is a decorator."""

    def note(given: Any) -> Any:
        resolve(op_name).set_attr(attr_key, given, level)
        return given

    return note if value is None else note(value)


def is_noted(attr_key: str) -> bool:
    """Whether any operator has a note under this key."""
    return any(key == attr_key for _, key in _notes)


def registered() -> Mapping[str, Operator]:
    """The operator that a program means by each name."""
    return {name: resolve(name) for name in _operators}
