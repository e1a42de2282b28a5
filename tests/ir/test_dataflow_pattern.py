import pytest

import relay_ops as relay
from relay_ops.graph.typer import Typer
from relay_ops.ir.dataflow_pattern import is_constant, is_op, is_op_that, is_tuple, wildcard
from relay_ops.transform.rule import Rule, RuleSet

X, Y, ONE = relay.var("x", shape=(2,)), relay.var("y", shape=(2,)), relay.const(1.0)
ANYTHING = wildcard()
CLIPPED = is_op("clip")(wildcard())


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (is_constant() + wildcard(), X + ONE, X + Y),
        (is_constant() - wildcard(), ONE - X, X - ONE),
        (is_constant() / wildcard(), ONE / X, X / ONE),
        (ANYTHING * is_op("negative")(ANYTHING), -X * X, -X * Y),
        (is_op("abs", "add")(wildcard()), relay.abs(X), X + Y),
        (is_op("subtract", "abs")(is_constant(), ...), ONE - X, relay.abs(X)),
        (is_op_that(lambda op: op.template == "softmax")(...), relay.nn.softmax(X), -X),
        (is_op("concatenate")(is_tuple()), relay.concatenate([X, Y], 0), relay.Call("concatenate", [X])),
        (is_constant().optional(is_op("abs")), relay.abs(ONE), relay.abs(relay.abs(ONE))),
        (CLIPPED.has_attr({"a_min": 0}), relay.clip(X, 0, 1), relay.clip(X, -1, 1)),
        (wildcard().has_dtype("int8", "int32"), X.astype("int32"), X),
        (is_op("negative")(...), -X, relay.Function([X], -X)(Y)),
    ],
)
def test_what_a_pattern_matches(pattern, matching, other):
    assert pattern.match(matching, Typer())
    assert not pattern.match(other, Typer())


def test_a_choice_that_fails_later_is_made_again():
    first, second = wildcard("first"), wildcard("second")
    assert list(((first + second) - first).captures((X + Y) - Y)) == [{"first": Y, "second": X}]


def test_a_rule_that_declines_gets_the_next_match_and_then_the_next_rule_has_its_turn():
    only_y = Rule(wildcard("term") + wildcard(), lambda _, call, term: term if term is Y else None)
    rules = RuleSet([only_y, Rule(wildcard() + wildcard(), lambda _, call: ONE)])
    assert [rules.replacement(None, expr) for expr in (X + Y, X + X, X * Y, X)] == [Y, ONE, None, None]


def test_a_misspelt_operator_is_refused():
    with pytest.raises(relay.Error, match=r"did you mean nn\.relu"):
        is_op("nn.rellu")
