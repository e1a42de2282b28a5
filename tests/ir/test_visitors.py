"""Walking expressions, and the questions of `relay.analysis`."""

import pytest

import relay_ops as relay
from relay_ops import analysis
from tests.transform.graphs import conv, weights

X, Y = (relay.var(name, shape=(2, 3)) for name in "xy")


class AbsForNegative(relay.ExprMutator):
    def visit_call(self, call):
        call = super().visit_call(call)
        return relay.abs(*call.args) if call.op == relay.op.get("negative") else call


def chain(operator, length):
    result = X
    for _ in range(length):
        result = operator(result)
    return result


def test_a_mutator_keeps_sharing_and_what_it_does_not_change():
    kept, shared, held = relay.exp(Y), -X, relay.var("held")
    before = relay.Function([X, Y], relay.Let(held, shared, relay.Tuple([held, shared, kept])), attrs={"a": 1})
    after = AbsForNegative().visit(before)
    assert after.body.value is after.body.body[1]
    assert (after.body.value.op.name, after.body.body[2], after.attrs) == ("abs", kept, {"a": 1})
    assert relay.ExprMutator().visit(before) is before


def test_depth_is_no_limit():
    relay.assert_structural_equal(AbsForNegative().visit(chain(relay.negative, 3000)), chain(relay.abs, 3000))


def test_errors_and_the_context_reach_across_a_deep_walk():
    class Failing(relay.ExprVisitor):
        def visit_var(self, var):
            raise KeyError(relay.transform.PassContext.current().opt_level)

    with relay.transform.PassContext(opt_level=7), pytest.raises(KeyError, match="7"):
        Failing().visit(chain(relay.negative, 1000))


def test_a_visitor_meets_each_node_once_parents_first():
    met = []

    class Recorder(relay.ExprVisitor):
        def visit_call(self, call):
            met.append(call.op.name)
            super().visit_call(call)

    shared = -X
    Recorder().visit(relay.exp(shared) + shared)
    assert met == ["add", "exp", "negative"]
    with pytest.raises(NotImplementedError, match="visit_var"):
        relay.ExprFunctor().visit(X)


def test_variables():
    held = relay.var("held")
    expr = relay.Let(held, relay.Function([Y], Y + X), held(X))
    assert (analysis.free_vars(expr), analysis.bound_vars(expr), analysis.all_vars(expr)) == (
        [X],
        [held, Y],
        [held, Y, X],
    )
    assert analysis.well_formed(expr)
    assert not analysis.well_formed(relay.Tuple([expr, Y]))
    assert not analysis.well_formed(relay.Let(X, Y, relay.Let(X, Y, X)))


def test_counts():
    first = conv(relay.var("x", shape=(1, 4, 6, 6)), 4, 8, groups=2)
    result = relay.nn.dense(relay.reshape(first + conv(first, 8, 8, size=1), (8, 36)), weights(5, 36))
    module = relay.IRModule.from_expr(result)
    assert analysis.get_total_mac_number(module["main"]) == 8 * 36 * (2 * 9 + 8 + 5)
    assert analysis.list_op_freqs(module) == {"nn.conv2d": 2, "add": 1, "reshape": 1, "nn.dense": 1}
    assert analysis.count_layers(module, ["nn.conv2d", "nn.dense"]) == 3
    assert analysis.extract_intermdeiate_expr(module, 0)["main"].body is first
    assert analysis.all_dtypes(relay.Tuple([X, relay.const(1)])) == {"float32", "int32"}
    assert analysis.check_constant(relay.Tuple([relay.const(1)])) and not analysis.check_constant(X)
    with pytest.raises(relay.Error, match="fix the dims"):
        analysis.get_total_mac_number(relay.nn.dense(relay.var("x", shape=(relay.Any(), 36)), weights(5, 36)))
