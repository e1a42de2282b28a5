"""A rewrite, stated as a pattern, conditions and a replacement."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from relay_ops.ir.dataflow_pattern import Condition, DFPattern
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Operator


@dataclass(frozen=True)
class Rule:
    """`replacement` takes the context, the call that matches `pattern`, and each named part of that as a keyword.

    It gives an expression of the call's value, or None to decline. The next way to match, if any, is then tried.
    """

    pattern: DFPattern
    replacement: Callable[..., Expr | None]

    def where(self, condition: Condition) -> Rule:
        return Rule(self.pattern.where(condition), self.replacement)


def rule(pattern: DFPattern) -> Callable[[Callable[..., Expr | None]], Rule]:
    """Makes a `Rule` of the function that it decorates."""
    return partial(Rule, pattern)


class RuleSet:
    """Rules in order of preference, indexed by the operator at their root."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        listed = list(rules)
        self._for_operator = cache(lambda op: [each for each in listed if each.pattern._may_call(op)])

    def replacement(self, context: Any, expr: Expr) -> Expr | None:
        """What the first rule that applies makes of `expr`."""
        if not isinstance(expr, Call) or not isinstance(expr.op, Operator):
            return None
        for each in self._for_operator(expr.op):
            for parts in each.pattern.captures(expr, context):
                if (result := each.replacement(context, expr, **parts)) is not None:
                    return result
        return None
