"""Writing down what elaboration meets as one graph of expressions, with no lets or calls of functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from relay_ops.graph.elaborate import Elaborator
from relay_ops.graph.nodes import MEMORY_LIMIT, Check, Nested, Routine, Tensor, flatten, map_nested
from relay_ops.graph.recursion import Recursion
from relay_ops.graph.values import Environment, branch_guard, enclosing_guards, public_type
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, If, Tuple, TupleGetItem, Var, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.ir.scalar import Value
from relay_ops.ir.scalar_text import LEAVES
from relay_ops.operators.control.ensure_sizes import ensure_sizes
from relay_ops.transform.regions import Again, Checked, Loop


class Flattener(Elaborator):
    """Keeps an expression for each tensor."""

    def __init__(self, module: IRModule, expands: Callable[[Operator], bool]) -> None:
        super().__init__(module)
        self.exprs: dict[Tensor, Expr] = {}
        # Whether each check has a place. Naming a tensor that only a branch computes would move it out of the branch.
        self.is_rewritable = True
        self._expands = expands
        self._tensors: dict[Expr, Tensor] = {}
        self._names: dict[Routine, Var] = {}
        self._has_loops = False

    def record(self, value: Nested, expr: Expr) -> None:
        if isinstance(value, tuple):
            for index, item in enumerate(value):
                self.record(item, TupleGetItem(expr, index))
        else:
            self.exprs[value], self._tensors[expr] = expr, value

    def expr_of(self, value: Nested) -> Expr:
        if isinstance(value, tuple):
            return Tuple(map(self.expr_of, value))
        if value not in self.exprs:  # what a loop carries
            self.record(value, Var(value.name, public_type(value)))
        return self.exprs[value]

    def guards(self, checks: Iterable[Check], holding: Iterable[Value] = ()) -> list[Expr]:
        """A call that makes these checks, if there are any, for a place where the guards `holding` hold."""
        checks = size_checks(checks)
        present = {True}.union(*map(enclosing_guards, holding))
        self.is_rewritable &= all(tensor.node.guard in present for tensor in _named_by(checks) if tensor.node)
        return [ensure_sizes(checks, self.expr_of)] if checks else []

    def _expression(self, expr: Expr, environment: Environment, guard: Value) -> Nested:
        value = super()._expression(expr, environment, guard)
        if isinstance(expr, Call) and isinstance(expr.op, Operator):
            if expr.op.expansion:
                if self._expands(expr.op):
                    return value
                value = map_nested(_twin, value)
        elif isinstance(expr, If):
            if scalar.known(self._condition(environment[expr.cond])):
                return value
        elif not isinstance(expr, Constant):
            return value
        children = [self.expr_of(environment[child]) for child in expr.children]
        if isinstance(expr, If) and (self._has_loops or self._recursions):
            for place, taken in ((1, True), (2, False)):
                inner = branch_guard(guard, self._condition(environment[expr.cond]), taken)
                children[place] = self._with_own_checks(environment[expr.children[place]], children[place], inner)
        # Always a new node: one that two branches shared would be computed, and checked, outside both.
        self.record(value, expr.with_children(children))
        return value

    def _with_own_checks(self, value: Nested, branch: Expr, guard: Value) -> Expr:
        """A loop's body is a branch, so a check that names what a branch computes is made in that branch."""
        present = enclosing_guards(guard).union(*(enclosing_guards(each.guard) for each in self._recursions.values()))
        computed, own = set(post_order(branch, children=lambda expr: self._within(expr, guard))), []
        for check in size_checks(self.graph.checks):
            named = [(tensor.node.guard, self.expr_of(tensor)) for tensor in _named_by([check]) if tensor.node]
            inside = [expr for its_guard, expr in named if its_guard is guard]
            if inside and computed.issuperset(inside) and present.issuperset(its_guard for its_guard, _ in named):
                own.append(check)
        if not own:
            return branch
        made = {check.condition for check in own}
        self.graph.checks[:] = [check for check in self.graph.checks if check.condition not in made]
        return Checked(value, [ensure_sizes(own, self.expr_of), branch])

    def _within(self, expr: Expr, guard: Value) -> Sequence[Expr]:
        node = self._tensors[expr].node if expr in self._tensors else None
        return () if node and guard not in enclosing_guards(node.guard) else expr.children

    def _invoke(self, recursion: Recursion, arguments: Sequence[Nested], guard: Value) -> Nested:
        value, routine = super()._invoke(recursion, arguments, guard), recursion.routine
        results, carried = tuple(flatten(value)), list(map(self.expr_of, recursion.carried(arguments)))
        name = self._names.setdefault(routine, Var(routine.name))
        if recursion in self._recursions.values():
            self.record(results, Again(results, carried, name=name))
            return value
        ends = tuple(flatten(routine.graph.result))
        body = self.expr_of(ends)
        for checks in self.guards(routine.graph.checks, [guard, *(each.guard for each in self._recursions.values())]):
            body = Checked(ends, [checks, body])

        def is_outer(expr: Expr) -> bool:
            tensor = self._tensors.get(expr)
            return bool(tensor and tensor.node and tensor.position < routine.start)

        captured = filter(is_outer, post_order(body, children=lambda expr: () if is_outer(expr) else expr.children))
        params = list(map(self.expr_of, routine.graph.inputs))
        self.record(results, Loop(results, [Tuple(captured), *carried, body], name=name, params=params))
        self._has_loops = True
        return value


def _twin(tensor: Tensor) -> Tensor:
    """The same value under another identity, as a composite operator may hand back its own argument."""
    return replace(tensor, derived_values=tensor.values() if tensor.is_small else None)


def _named_by(checks: Iterable[Check]) -> list[Tensor]:
    needed = scalar.post_order(value for check in checks for value in check.scalars)
    return [leaf.operands[0] for leaf in needed if leaf.op in LEAVES]


def size_checks(checks: Iterable[Check]) -> list[Check]:
    """Each once, but for those on memory, which concern only the tensors that are computed in the end."""
    first: dict[Value, Check] = {}
    for check in checks:
        if not any(value is MEMORY_LIMIT for value in check.values):
            first.setdefault(check.condition, check)
    return list(first.values())
