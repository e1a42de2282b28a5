"""Patterns over expressions, with the names of Relay's `dataflow_pattern`.

A pattern that occurs twice in a larger one matches the same node in both places.

>>> import relay_ops as relay
>>> x, y, base = relay.var("x"), relay.var("y"), wildcard()
>>> (base * base).match(x * x), (base * base).match(x * y)
(True, False)
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from relay_ops.errors import ProgramError
from relay_ops.ir import operator
from relay_ops.ir.expr import Call, Constant, Expr, Function, If, Let, Tuple, TupleGetItem, Var
from relay_ops.ir.operator import Operator
from relay_ops.ir.structural import structural_equal
from relay_ops.ir.types import dtype_name

# The node that each part of a pattern has matched, and under an `Again` each further one.
NodeMap: TypeAlias = Mapping[Any, Any]
Ways: TypeAlias = Iterator[NodeMap]
# Takes the context of the match, whose `type_of` gives the type of a tensor, and a node.
Condition: TypeAlias = Callable[[Any, Any], object]

_COMMUTATIVE = ("add", "multiply")


class Again(NamedTuple):
    """One more match of a part that repeats: a dominator's path, or a pattern that holds itself."""

    pattern: DFPattern
    node: Any


def part_of(key: DFPattern | Again) -> DFPattern:
    """The pattern that a key of a `NodeMap` stands for."""
    return key.pattern if isinstance(key, Again) else key


class DFPattern:
    """A pattern. Calling one, and `+ - * /`, give patterns of calls, and `a | b` matches either."""

    # The keyword under which a rule gets the node.
    _capture = ""

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        """Each way in which its parts fit `expr`, added to what is already `found`."""
        raise NotImplementedError

    def _may_call(self, op: Operator) -> bool:
        """Whether its root could be a call of `op`."""
        return False

    def _may_be(self, op: Operator) -> bool:
        """Whether it could match `op` itself."""
        return True

    def _parts(self) -> list[DFPattern]:
        values = [getattr(self, field.name) for field in fields(self)]  # type: ignore[arg-type]
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        return [item for item in items if isinstance(item, DFPattern)]

    def _node_maps(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if self not in found:
            for way in self._ways(expr, context, found):
                yield {**way, Again(self, expr) if self in way else self: expr}
        elif found[self] is expr:
            yield found

    def captures(self, expr: Expr, context: Any = None) -> Iterator[dict[str, Any]]:
        """The nodes of its named parts, for each way in which it matches."""
        for found in self._node_maps(expr, context, {}):
            yield {name: node for part, node in found.items() if (name := getattr(part, "_capture", ""))}

    def match(self, expr: Expr, context: Any = None) -> bool:
        """Whether it matches `expr` itself."""
        from relay_ops.transform.matching import Subject  # which infers types, and so imports this module

        return any(self._node_maps(expr, context or Subject(expr), {}))

    def partition(
        self, expr: Expr, attrs: Mapping[str, Any] | None = None, check: Callable[[Expr], bool] | None = None
    ) -> Expr:
        """As the function `partition`."""
        from relay_ops.transform.matching import partition

        return partition(self, expr, attrs, check)

    def named(self, name: str) -> DFPattern:
        """It, whose node a built-in rule gets as the argument `name`."""
        return _Qualified(self, None, name)

    def where(self, condition: Condition) -> DFPattern:
        """It, if `condition(context, node)` holds. `context.type_of` gives the type of a node."""
        return _Qualified(self, condition)

    def has_attr(self, attrs: Mapping[str, object]) -> DFPattern:
        """It, if that is a call, a function or an operator with these attributes."""
        return AttrPattern(self, dict(attrs))

    def has_type(self, ttype: Any) -> DFPattern:
        """It, if that has this type."""
        return TypePattern(self, ttype)

    def has_dtype(self, dtype: str, *others: str) -> DFPattern:
        """It, if that is a tensor of one of these dtypes."""
        return DataTypePattern(self, dtype_name(dtype), others)

    def has_shape(self, shape: Sequence[Any]) -> DFPattern:
        """It, if that is a tensor of this shape."""
        return ShapePattern(self, list(shape))

    def has_rank(self, rank: int) -> DFPattern:
        """It, if that is a tensor of this rank."""
        return self.where(lambda context, expr: getattr(context.type_of(expr), "rank", None) == rank)

    def dominates(self, parent: DFPattern, path: DFPattern | None = None) -> DFPattern:
        """As the function `dominates`, with this as the child. By default anything may lie on the path."""
        return DominatorPattern(parent, wildcard() if path is None else path, self)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> DFPattern:
        """It, with or without what `option_constructor` puts around it."""
        return option_constructor(self) | self

    def __call__(self, *args: DFPattern | EllipsisType | None) -> DFPattern:
        """A call of what it matches. `None` stands for any arguments, and a last `...` for all the rest."""
        if args == (None,):
            return CallPattern(self, None)
        takes_more = args[-1:] == (...,)
        return CallPattern(self, list(args[: len(args) - takes_more]), takes_more)  # type: ignore[arg-type]

    def __or__(self, other: DFPattern) -> DFPattern:
        return AltPattern(self, other)

    def __add__(self, other: DFPattern) -> DFPattern:
        return is_op("add")(self, other)

    def __sub__(self, other: DFPattern) -> DFPattern:
        return is_op("subtract")(self, other)

    def __mul__(self, other: DFPattern) -> DFPattern:
        return is_op("multiply")(self, other)

    def __truediv__(self, other: DFPattern) -> DFPattern:
        return is_op("divide")(self, other)

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if "DFPattern" not in str(field.type) or (value is None and "None" in str(field.type)):
                continue
            is_list = "Sequence" in str(field.type) and isinstance(value, Sequence)
            setattr(self, field.name, list(value) if is_list else value)
            for part in value if is_list else [value]:
                if not isinstance(part, DFPattern):
                    accepted = "it takes patterns, so wrap an expression in is_expr"
                    raise ProgramError(f"{type(self).__name__} was given {reprlib.repr(part)}; {accepted}")


def _pairwise(patterns: Sequence[DFPattern], exprs: Sequence[Any], context: Any, found: NodeMap) -> Ways:
    if not patterns:
        yield found
        return
    for way in patterns[0]._node_maps(exprs[0], context, found):
        yield from _pairwise(patterns[1:], exprs[1:], context, way)


def _listed(patterns: Sequence[DFPattern] | None, exprs: Sequence[Expr], context: Any, found: NodeMap) -> Ways:
    """No list of patterns stands for any expressions."""
    if patterns is None or len(patterns) == len(exprs):
        yield from _pairwise(patterns or (), exprs, context, found)


@dataclass(eq=False)
class WildcardPattern(DFPattern):
    """What `wildcard` makes."""

    _capture: str = ""
    pattern: DFPattern | None = None

    def redirect_to(self, pat: DFPattern) -> None:
        """Make it stand for `pat`, which may hold it, and so matches a chain of any length."""
        self.pattern = pat

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        return iter([found]) if self.pattern is None else self.pattern._node_maps(expr, context, found)

    def _may_call(self, op: Operator) -> bool:
        return True


@dataclass(eq=False)
class ConstantPattern(DFPattern):
    """What `is_constant` makes."""

    _capture: str = ""

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if isinstance(expr, Constant):
            yield found


@dataclass(eq=False)
class VarPattern(DFPattern):
    """What `is_var` makes."""

    name_hint: str = ""

    @property
    def name(self) -> str:
        """That of the variable, or empty for any."""
        return self.name_hint

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if isinstance(expr, Var) and self.name_hint in ("", expr.name_hint):
            yield found


@dataclass(eq=False)
class ExprPattern(DFPattern):
    """What `is_expr` and `is_op` make."""

    expr: Expr | Operator

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if structural_equal(self.expr, expr):
            yield found

    def _may_call(self, op: Operator) -> bool:
        return isinstance(self.expr, Call) and self.expr.op is op

    def _may_be(self, op: Operator) -> bool:
        return self.expr is op


@dataclass(eq=False)
class _Operators(DFPattern):
    accepts: Callable[[Operator], bool]

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if isinstance(expr, Operator) and self.accepts(expr):
            yield found

    def _may_be(self, op: Operator) -> bool:
        return self.accepts(op)


@dataclass(eq=False)
class CallPattern(DFPattern):
    """What calling a pattern makes. The arguments of `add` and `multiply` match in either order."""

    op: DFPattern
    args: Sequence[DFPattern] | None
    takes_more: bool = False

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if not isinstance(expr, Call):
            return
        is_operator = isinstance(expr.op, Operator)
        if not (self._may_call(expr.op) if isinstance(expr.op, Operator) else self._takes(len(expr.args))):
            if getattr(context, "regroups", False):
                yield from self._regrouped_ways(expr, context, found)
            return
        # Most calls name their operator outright, and then nothing is left to match or to remember of it.
        is_settled = is_operator and isinstance(self.op, ExprPattern | _Operators)
        for way in (found,) if is_settled else self.op._node_maps(expr.op, context, found):
            yield from _pairwise(self.args or (), expr.args, context, way)
            if self.args and getattr(expr.op, "name", "") in _COMMUTATIVE and expr.args[0] is not expr.args[1]:
                yield from _pairwise(self.args, expr.args[::-1], context, way)

    def _regrouped_ways(self, expr: Call, context: Any, found: NodeMap) -> Ways:
        """As in Relay, `(a * b) / c` and `a * (b / c)` match each other. That holds of floats alone."""
        name, forms = getattr(expr.op, "name", ""), []
        if name == "multiply" and (outer := _operands(self, "divide")) and (inner := _operands(outer[0], "multiply")):
            forms = [a * (b / outer[1]) for a, b in (inner, inner[::-1])]
        elif name == "divide" and (outer := _operands(self, "multiply")):
            forms = [(a * inner[0]) / inner[1] for a, b in (outer, outer[::-1]) if (inner := _operands(b, "divide"))]
        if forms and not context.holds_integers(expr):
            for form in forms:
                yield from form._ways(expr, context, found)

    def _takes(self, count: int) -> bool:
        return self.args is None or count == len(self.args) or (self.takes_more and count > len(self.args))

    def _may_call(self, op: Operator) -> bool:
        return self._takes(len(op.arguments)) and self.op._may_be(op)


def _operands(pattern: DFPattern, name: str) -> Sequence[DFPattern]:
    """Those of a pattern that calls just this binary operator, and else none."""
    is_call = isinstance(pattern, CallPattern) and getattr(pattern.op, "expr", None) is operator.get(name)
    return args if is_call and len(args := getattr(pattern, "args", None) or ()) == 2 else ()


@dataclass(eq=False)
class FunctionPattern(DFPattern):
    """Matches a function by its parameters, for which `None` stands for any, and its body."""

    params: Sequence[DFPattern] | None
    body: DFPattern

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if isinstance(expr, Function):
            for way in _listed(self.params, expr.params, context, found):
                yield from self.body._node_maps(expr.body, context, way)


@dataclass(eq=False)
class IfPattern(DFPattern):
    """What `is_if` makes."""

    cond: DFPattern
    true_branch: DFPattern
    false_branch: DFPattern

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if isinstance(expr, If):
            yield from _pairwise(self._parts(), expr.children, context, found)


@dataclass(eq=False)
class LetPattern(DFPattern):
    """What `is_let` makes."""

    var: DFPattern
    value: DFPattern
    body: DFPattern

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if isinstance(expr, Let):
            yield from _pairwise(self._parts(), (expr.var, expr.value, expr.body), context, found)


@dataclass(eq=False)
class TuplePattern(DFPattern):
    """What `is_tuple` makes."""

    fields: Sequence[DFPattern] | None
    _capture: str = ""

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if isinstance(expr, Tuple):
            yield from _listed(self.fields, expr.fields, context, found)

    def __getitem__(self, index: int) -> DFPattern:
        return (self.fields or ())[index]

    def __len__(self) -> int:
        return len(self.fields or ())


@dataclass(eq=False)
class TupleGetItemPattern(DFPattern):
    """What `is_tuple_get_item` makes."""

    tuple_value: DFPattern
    index: int | None = None

    @property
    def tuple(self) -> DFPattern:
        """The pattern of the tuple."""
        return self.tuple_value

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        if isinstance(expr, TupleGetItem) and self.index in (None, -1, expr.index):
            yield from self.tuple_value._node_maps(expr.tuple_value, context, found)


@dataclass(eq=False)
class AltPattern(DFPattern):
    """What `left | right` makes."""

    left: DFPattern
    right: DFPattern

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        yield from self.left._node_maps(expr, context, found)
        yield from self.right._node_maps(expr, context, found)

    def _may_call(self, op: Operator) -> bool:
        return self.left._may_call(op) or self.right._may_call(op)

    def _may_be(self, op: Operator) -> bool:
        return self.left._may_be(op) or self.right._may_be(op)


@dataclass(eq=False)
class _Tested(DFPattern):
    """Another pattern, whose node must also pass a test."""

    pattern: DFPattern

    def _holds(self, expr: Any, context: Any) -> object:
        raise NotImplementedError

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        for way in self.pattern._node_maps(expr, context, found):
            if self._holds(expr, context):
                yield way

    def _may_call(self, op: Operator) -> bool:
        return self.pattern._may_call(op)

    def _may_be(self, op: Operator) -> bool:
        return self.pattern._may_be(op)


@dataclass(eq=False)
class _Qualified(_Tested):
    condition: Condition | None
    _capture: str = ""

    def _holds(self, expr: Any, context: Any) -> object:
        return self.condition is None or self.condition(context, expr)


@dataclass(eq=False)
class AttrPattern(_Tested):
    """What `has_attr` makes."""

    attrs: Mapping[str, object]

    def _holds(self, expr: Any, context: Any) -> bool:
        if isinstance(expr, Operator):
            return all(expr.get_attr(name) == value for name, value in self.attrs.items())
        own = expr.attrs if isinstance(expr, Call | Function) else {}
        return all(name in own and own[name] == _as_stored(value) for name, value in self.attrs.items())


def _as_stored(value: object) -> object:
    return tuple(map(_as_stored, value)) if isinstance(value, list | tuple) else value


@dataclass(eq=False)
class TypePattern(_Tested):
    """What `has_type` makes."""

    type: Any

    def _holds(self, expr: Any, context: Any) -> bool:
        return bool(context.type_of(expr) == self.type)


@dataclass(eq=False)
class DataTypePattern(_Tested):
    """What `has_dtype` makes."""

    dtype: str
    others: Sequence[str] = ()

    def _holds(self, expr: Any, context: Any) -> bool:
        return getattr(context.type_of(expr), "dtype", None) in (self.dtype, *self.others)


@dataclass(eq=False)
class ShapePattern(_Tested):
    """What `has_shape` makes."""

    shape: Sequence[Any]

    def _holds(self, expr: Any, context: Any) -> bool:
        return getattr(context.type_of(expr), "shape", None) == tuple(self.shape)


@dataclass(eq=False)
class DominatorPattern(DFPattern):
    """What `dominates` makes."""

    parent: DFPattern
    path: DFPattern
    child: DFPattern

    def _ways(self, expr: Any, context: Any, found: NodeMap) -> Ways:
        for way in self.child._node_maps(expr, context, found):
            whole = self._with_paths(expr, context, way)
            if whole and self.parent in whole and context.dominates(expr, whole[self.parent]):
                yield whole

    def _with_paths(self, child: Any, context: Any, found: NodeMap) -> NodeMap | None:
        """None unless every way up from `child`, but to a variable or a constant, follows `path` to the one parent."""
        on_paths: dict[Again, Any] = {}
        waiting, seen = [child], set()
        while waiting:
            node = waiting.pop()
            operands = node.args if isinstance(node, Call) else getattr(node, "children", ())
            sources = [item for item in operands if not isinstance(item, Var | Constant)]
            if not sources:
                return None
            for source in (item for item in sources if item not in seen):
                seen.add(source)
                if with_parent := next(self.parent._node_maps(source, context, found), None):
                    found = with_parent
                elif step := next(self.path._node_maps(source, context, {}), None):
                    on_paths |= {Again(part_of(key), item): item for key, item in step.items()}
                    waiting.append(source)
                else:
                    return None
        return {**found, **on_paths}

    def _may_call(self, op: Operator) -> bool:
        return self.child._may_call(op)


def wildcard(name: str = "") -> DFPattern:
    """Matches anything."""
    return WildcardPattern(name)


def is_constant(name: str = "") -> DFPattern:
    """Matches any constant."""
    return ConstantPattern(name)


def is_var(name: str = "") -> DFPattern:
    """Matches the variables of this name, or with none any variable."""
    return VarPattern(name)


def is_expr(expr: Expr) -> DFPattern:
    """Matches what is structurally equal to `expr`."""
    return ExprPattern(expr)


def is_op(op_name: str, *others: str) -> DFPattern:
    """Matches any of these operators. Call it with a pattern for each argument, to match their calls."""
    if not others:
        return ExprPattern(operator.get(op_name))
    return _Operators(frozenset(map(operator.get, (op_name, *others))).__contains__)


def is_op_that(test: Callable[[Operator], bool]) -> DFPattern:
    """Any built-in operator whose record passes `test`. A rule can know nothing of a user's."""
    return _Operators(lambda op: op.built_in and test(op))


def is_tuple(fields: Sequence[DFPattern] | None = None, *, name: str = "") -> DFPattern:
    """Matches a tuple that is written out, of these fields or with `None` of any."""
    return TuplePattern(fields, name)


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> DFPattern:
    """Matches this field of a tuple, or with `None` any."""
    return TupleGetItemPattern(tuple_value, index)


def is_if(cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> DFPattern:
    """Matches an `If`."""
    return IfPattern(cond, true_branch, false_branch)


def is_let(var: DFPattern, value: DFPattern, body: DFPattern) -> DFPattern:
    """Matches a `Let`."""
    return LetPattern(var, value, body)


def dominates(parent: DFPattern, path: DFPattern, child: DFPattern) -> DFPattern:
    """Matches a `child` at which all uses of one `parent` meet again, with only nodes like `path` between the two."""
    return DominatorPattern(parent, path, child)
