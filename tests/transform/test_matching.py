"""The public pattern language: matching, rewriting, and outlining as functions."""

import pytest

import relay_ops as relay
from relay_ops import dataflow_pattern as dfp
from relay_ops.dataflow_pattern import is_constant, is_op, is_var, wildcard
from relay_ops.plan.steps import make_plan
from relay_ops.transform.pipeline import optimized
from tests.transform.graphs import ANY, assert_kept, conv, module_of, names, weights

X, Y, Z = (relay.var(name, shape=(2, 3)) for name in "xyz")
WHOLE, FLAG, HELD = relay.var("whole", "int32"), relay.var("flag", "bool"), relay.var("held")
IMAGE = relay.var("image", shape=(1, 4, ANY, ANY))
LAYER = conv(IMAGE, 4, 4)
RELU, TANH = relay.nn.relu, relay.tanh
ELEMENTWISE = wildcard().has_attr({"TOpPattern": relay.op.OpPattern.ELEMWISE})(None)
DIAMOND = dfp.dominates(is_op("nn.conv2d")(None), ELEMENTWISE, is_op("add")(None))


def repeated():
    rest = wildcard()
    rest.redirect_to(is_op("negative")(rest) | is_var("x"))
    return is_op("abs")(rest)


class Callback(dfp.DFPatternCallback):
    def __init__(self, pattern, function, **options):
        super().__init__(**options)
        self.pattern, self.callback = pattern, function


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ((is_op("add") | is_op("subtract"))(is_var("x"), wildcard()), Y + X, Y - X),
        (dfp.is_expr(relay.const(1.0)), relay.const(1.0), relay.const(1)),
        (dfp.is_tuple([is_var(), is_constant()]), relay.Tuple([X, relay.const(1)]), relay.Tuple([X])),
        (dfp.is_tuple_get_item(wildcard(), 1), relay.split(X, 2)[1], relay.split(X, 2)[0]),
        (dfp.is_if(wildcard(), is_var("x"), wildcard()), relay.If(FLAG, X, Y), relay.If(FLAG, Y, X)),
        (dfp.is_let(wildcard(), is_var(), wildcard()), relay.Let(HELD, X, HELD), relay.Let(HELD, -X, HELD)),
        (dfp.FunctionPattern(None, is_var())(None), relay.Function([Y], Y)(X), relay.Function([Y], -Y)(X)),
        (dfp.has_shape([3, 2]), relay.transpose(X), -X),
        (dfp.has_dtype("bool"), X < Y, relay.Tuple([X < Y])),
        (dfp.has_type(relay.TensorType((), "int32")), -WHOLE, -X),
        (dfp.has_attr({"strides": [1, 1]}), LAYER, conv(IMAGE, 4, 4, strides=(2, 2))),
        (wildcard() * wildcard() / wildcard(), X * (Y / Z), WHOLE * (WHOLE / WHOLE)),
        (repeated(), relay.abs(relay.negative(-X)), relay.abs(-relay.exp(X))),
        (DIAMOND, RELU(TANH(LAYER)) + LAYER, RELU(LAYER) + conv(IMAGE, 4, 4)),
        (DIAMOND, RELU(LAYER) + TANH(LAYER), RELU(LAYER) + relay.reverse(LAYER, 1)),
    ],
)
def test_each_kind_of_pattern(pattern, matching, other):
    assert dfp.match(pattern, matching)
    assert not dfp.match(pattern, other)


def test_rewriting_goes_on_until_nothing_changes():
    inner = wildcard()
    twice = Callback(is_op("negative")(is_op("negative")(inner)), lambda pre, post, nodes: nodes[inner][0])
    idle = Callback(is_op("copy")(inner), lambda pre, post, nodes: post.args[0])
    assert dfp.rewrite([twice, idle], -relay.copy(relay.negative(relay.negative(-X)))) is X


def test_a_rewrite_that_never_ends_is_refused():
    grow = is_op("exp")(wildcard()), lambda pre, post, nodes: -post
    with pytest.raises(relay.Error, match="Callback still changes the graph"):
        Callback(*grow).rewrite(relay.exp(X))
    relay.assert_structural_equal(Callback(*grow, rewrite_once=True).rewrite(relay.exp(X)), -relay.exp(X))


def test_a_callback_can_ask_for_types():
    def flatten(pre, post, nodes):
        return relay.reshape(post.args[0], pre.checked_type.shape)

    result = Callback(is_op("expand_dims")(None), flatten, require_type=True).rewrite(relay.expand_dims(-X, 0))
    assert result.attrs.newshape == (1, 2, 3)


def test_bad_patterns_and_callbacks_are_refused():
    with pytest.raises(relay.Error, match="wrap an expression in is_expr"):
        is_op("abs")(X)
    with pytest.raises(relay.Error, match="callback returned None"):
        Callback(is_op("negative")(None), lambda *_: None).rewrite(-X)


def test_partition_outlines_a_diamond_unless_its_inside_is_needed():
    diamond = RELU(LAYER) + TANH(LAYER)
    call = DIAMOND.partition(diamond, {"Tag": 3})
    assert call.op.attrs == {"PartitionedFromPattern": "nn.conv2d_nn.relu_tanh_add_", "Tag": 3}
    assert call.args == LAYER.args
    assert DIAMOND.partition(call) is call
    assert DIAMOND.partition(diamond, check=lambda root: False) is diamond
    leaking = relay.Tuple([diamond, LAYER])
    assert DIAMOND.partition(leaking) is (is_op("nn.relu")(is_op("nn.conv2d")(None))).partition(leaking) is leaking


def test_composites_compile_as_if_they_were_inlined():
    before = module_of(conv(RELU(relay.nn.bias_add(LAYER, weights(4))), 4, 2, size=1))
    layer = is_op("nn.conv2d")(wildcard(), is_constant())
    table = [
        ("my.block", is_op("nn.relu")(is_op("nn.bias_add")(layer, wildcard()))),
        ("my.wide", layer, lambda root: root.checked_type.shape[1] > 2),
        ("my.layer", layer),
    ]
    merged = relay.transform.MergeComposite(table)(before)
    outer = merged["main"].body
    assert [call.op.attrs["Composite"] for call in (outer, outer.args[0])] == ["my.layer", "my.block"]
    assert outer.op.params[0].type_annotation == relay.TensorType((1, 4, ANY, ANY))
    assert relay.transform.DefuseOps()(merged) == before
    assert len(make_plan(optimized(merged)).kernels) == len(make_plan(optimized(before)).kernels)
    assert names(optimized(merged)) == names(optimized(before))
    assert_kept(before, optimized(merged), (1, 4, 5, 3))
