"""A function as passes see it: a typed graph with no lets or calls of functions, which rules rewrite.

Loops are in it as `regions`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from relay_ops.graph.elaborate import Closure, Elaborator, Environment, public_type
from relay_ops.graph.nodes import Nested, Tensor
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Function, Let, Tuple, TupleGetItem, Var, post_order, rebuilt
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.control.ensure_sizes import ensure_sizes
from relay_ops.transform.absorbing import absorb
from relay_ops.transform.flatten import Flattener, size_checks
from relay_ops.transform.regions import Region, without_regions
from relay_ops.transform.rule import Rule, RuleSet


def name_of(expr: Expr) -> str:
    """The name of the operator that `expr` calls, if it calls one."""
    return expr.op.name if isinstance(expr, Call) and isinstance(expr.op, Operator) else ""


def operator_of(call: Call) -> Operator:
    assert isinstance(call.op, Operator)  # A flow has no other calls.
    return call.op


def like(origin: Call, op: str, /, *args: Expr, **attrs: Any) -> Call:
    """A call that does some of the work of `origin`, and so has its span."""
    return Call(op, args, attrs, span=origin.span)


def changed(call: Call, /, *args: Expr, **attrs: Any) -> Call:
    """`call` with these as its first arguments, and these attributes."""
    arguments = [*args, *call.args[len(args) :]]
    return Call(call.op, arguments, {**call.attrs, **attrs}, span=call.span) if attrs else call.with_children(arguments)


class _Typer(Elaborator):
    def _expression(self, expr: Expr, environment: Environment, guard: Value) -> Nested:
        return expr.value if isinstance(expr, Region) else super()._expression(expr, environment, guard)


class Flow:
    """The body of a function, with the symbolic type of each node.

    It is typed once: a node that replaces another inherits its type. The function's run-time checks are set aside in
    an `ensure_sizes`, so a rule may assume that they hold, and need not keep them.
    """

    def __init__(self, module: IRModule, name: str, expands: Callable[[Operator], bool]) -> None:
        self._source = module[name]
        flattener = Flattener(module, expands)
        inputs = list(map(flattener.declare, self._source.params))
        for param, value in zip(self._source.params, inputs, strict=True):
            flattener.record(value, param)
        result = flattener.call(Closure(self._source, {}, f"@{name}"), inputs, True)
        public_type(result)
        self._inputs = dict(zip(self._source.params, inputs, strict=True))
        self._values: Environment = {e: t for t, e in flattener.exprs.items() if not isinstance(e, Constant)}
        self._values.update(self._inputs.items())
        self._typer = _Typer(IRModule())
        self._named_dims = flattener.named_dims
        self._uses: Counter[Expr] = Counter()
        self.changed = bool(flattener.expansions)

        guards = flattener.guards(flattener.graph.checks)
        self.is_rewritable = flattener.is_rewritable
        self.root: Expr = Tuple([flattener.expr_of(result), *guards])

    def tensor(self, expr: Expr) -> Nested:
        """What elaboration makes of `expr`: a `Tensor`, or a tuple of them."""
        if expr not in self._values:
            self._typer.evaluate(expr, self._values)
        return self._values[expr]

    def type_of(self, expr: Expr) -> TensorType:
        """Of a tensor, with a symbol for each free dim."""
        return cast(TensorType, expr.checked_type if isinstance(expr, Constant) else self.tensor(expr).type)

    def shape(self, expr: Expr) -> tuple[Value, ...]:
        return self.type_of(expr).shape

    def dtype(self, expr: Expr) -> str:
        return self.type_of(expr).dtype

    def same_shape(self, a: Expr, b: Expr) -> bool:
        first, second = self.shape(a), self.shape(b)
        return len(first) == len(second) and all(map(scalar.same, first, second))

    def values(self, expr: Expr) -> np.ndarray | None:
        """The elements of a small tensor, as numbers and symbols."""
        tensor = self.tensor(expr)
        return tensor.values() if isinstance(tensor, Tensor) and tensor.is_small else None

    def known(self, expr: Expr) -> np.ndarray | None:
        """The elements of a constant, or of a small tensor if they are all numbers."""
        if isinstance(expr, Constant):
            return expr.data
        values = self.values(expr)
        if values is None or not scalar.known(*values.flat):
            return None
        return values.astype(scalar.carrier(self.dtype(expr)))

    def is_private(self, expr: Expr) -> bool:
        """Whether only one node reads the data. It tells whether a rewrite pays, never whether it is right."""
        return self._uses[expr] <= 1

    def inherit(self, new: Expr, old: Expr) -> Expr:
        """`new`, which has the value of `old`."""
        if old in self._values and not isinstance(new, Constant):
            self._values.setdefault(new, self._values[old])
        return new

    def declare(self, expr: Expr, tensor: Tensor) -> None:
        self._values.setdefault(expr, tensor)

    def calls(self) -> list[Call]:
        return [expr for expr in post_order(self.root) if isinstance(expr, Call)]

    def rewrite(self, *rules: Rule) -> None:
        """Apply the first rule that fits to each call, arguments first, and then to the call that it makes."""
        rule_set = RuleSet(rules)
        self._uses = uses = Counter(child for expr in data_order(self.root) for child in _data_of(expr))
        new: dict[Expr, Expr] = {}
        done: set[Expr] = set()
        for old in post_order(self.root):
            expr = self.with_children(old, [new[child] for child in old.children])
            readers = uses[old]
            while isinstance(expr, Call) and expr not in done:
                uses[expr] = readers
                found = rule_set.replacement(self, expr)
                if found is None:
                    break
                absorb(found, expr, done.__contains__, self._own_data)
                expr, self.changed = self.inherit(found, expr), True
            uses[expr] = uses[expr] + readers - 1 if expr in done else readers
            done.add(expr)
            new[old] = expr
        self.root = new[self.root]

    def _own_data(self, expr: Expr) -> list[Expr]:
        """The children that nothing else reads, less arithmetic on shapes."""
        private = filter(self.is_private, _data_of(expr))
        return [child for child in private if not getattr(self._values.get(child), "follows_dims", False)]

    def with_children(self, expr: Expr, children: Sequence[Expr]) -> Expr:
        """`expr`, made of expressions that have the values of its own children."""
        if isinstance(expr, TupleGetItem) and isinstance(children[0], Tuple):
            return children[0][expr.index]
        return self.inherit(rebuilt(expr, children), expr)

    def function(self, *, all_checks: bool) -> Function:
        """The function as it now is. Without `all_checks`, it restates only the checks that no node still makes."""
        body, *guards = without_regions(self.root).children
        if guards and not all_checks:
            guards = self._lost_checks(body, guards[0])
        body = body if all_checks else self._whole(body)
        for guard in guards:
            body = Let(Var("checked"), guard, body)
        return self._source.with_children([*self._source.params, body])

    def _whole(self, result: Expr) -> Expr:
        """A tuple that is put together from all the fields of one call is that call, as it was written."""
        fields = [field for field in result.children if isinstance(field, TupleGetItem)]
        if not isinstance(result, Tuple) or not fields or not name_of(call := fields[0].tuple_value):
            return result
        is_in_order = [(field.tuple_value, field.index) for field in fields] == [(call, i) for i in range(len(result))]
        return call if is_in_order and len(self.tensor(call)) == len(result) else result

    def _lost_checks(self, body: Expr, guard: Expr) -> list[Expr]:
        elaborator = Elaborator(IRModule())
        elaborator.named_dims = self._named_dims
        values: Environment = dict(self._inputs)  # type: ignore[arg-type]
        elaborator.evaluate(body, values)
        count, made = len(elaborator.graph.checks), {check.condition for check in elaborator.graph.checks}
        elaborator.evaluate(guard, values)
        lost = [check for check in size_checks(elaborator.graph.checks[count:]) if check.condition not in made]
        exprs = {values[source]: source for group in guard.children for source in group.children}
        return [ensure_sizes(lost, exprs.__getitem__)] if lost else []


def _data_of(expr: Expr) -> tuple[Expr, ...]:
    return expr.children[1:] if name_of(expr) in ("shape_of", "ensure_sizes") else expr.children


def data_order(root: Expr) -> list[Expr]:
    """The expressions whose data is needed, and not only their shape, children first."""
    return post_order(root, children=_data_of)
