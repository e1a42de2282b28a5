import inspect
from collections import Counter

import numpy as np
import pytest

import relay_ops as relay
from relay_ops import transform
from relay_ops.graph.elaborate import Elaborator, Example, elaborate
from relay_ops.ir.expr import post_order
from relay_ops.ir.module import digest
from relay_ops.plan.interface import input_layouts
from relay_ops.plan.steps import make_plan
from relay_ops.transform.pipeline import optimized
from tests import reference
from tests.random_graphs.generator import generate
from tests.support import assert_matches
from tests.transform.graphs import ANY, assert_kept, call, calls, conv, module_of, names, weights, without_checks


def takes_no_arguments(name):
    found = getattr(transform, name)
    if not (isinstance(found, type) and issubclass(found, transform.Pass)) or name in ("Pass", "PrintIR", "Sequential"):
        return False
    return all(item.default is not item.empty for item in inspect.signature(found).parameters.values())


PASSES = {
    **{name: getattr(transform, name)() for name in transform.__all__ if takes_no_arguments(name)},
    "ConvertLayout": transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"]}),
    "default": optimized,
}


def test_dynamic_operators_with_known_operands_become_static():
    x = relay.var("x", shape=(1, 2, 4, 6))
    size = relay.strided_slice(relay.shape_of(x), [2], [4]) * relay.const(2)
    y = call(
        "dyn.nn.pad", relay.image.resize2d(x, size), relay.const([[0, 0], [0, 0], [1, 1], [0, 0]]), relay.const(0.0)
    )
    y = relay.nn.space_to_batch_nd(relay.nn.upsampling(y, relay.const(2.0), 1), relay.const([2]), [[0, 0]])
    before = module_of(relay.reshape(y, relay.const([4, -1])), relay.nn.upsampling(x, relay.var("s", shape=()), 1))
    after = transform.DynamicToStatic()(before)
    assert [name for name in names(after) if "dyn." in name] == ["dyn.nn.upsampling"]
    assert after["main"].ret_type.fields[0].shape == (4, 120)
    assert_kept(before, after, (1, 2, 4, 6), 1.5)


@pytest.mark.parametrize("length", [5, ANY])
@pytest.mark.parametrize(("scale", "dtype", "size"), [(2.5, "float32", 13), (0.7, "float32", 4), (0.1, "float64", 1)])
def test_a_static_upsampling_keeps_the_dynamic_size_rule(length, scale, dtype, size):
    before = module_of(relay.nn.upsampling(relay.var("x", shape=(1, 1, length, 2)), relay.const(scale, dtype), 1))
    after = relay.parse(transform.DynamicToStatic()(before).astext())
    assert names(after) == {"nn.upsampling": 1}
    assert elaborate(after, [Example((1, 1, 5, 2))]).result.type.shape == (1, 1, size, 2)


def test_folding_gives_the_bits_of_the_kernels():
    edges = np.float32([0, -0.0, 1, -1.5, 3e38, 1e-40, np.inf, np.nan, 0.3, 255.5])
    data = {"a": np.repeat(edges, 10), "b": np.tile(edges, 10), "i": np.arange(100, dtype="int32") * 2**24}
    a, b, i = (relay.var(name, shape=(100,), dtype=array.dtype) for name, array in data.items())
    results = [call(name, a, b) for name in ("add", "multiply", "divide", "maximum", "minimum")]
    results += [call(name, a) for name in ("rsqrt", "abs", "nn.relu")] + [relay.clip(a, 0, 6), a.astype("float16")]
    results += [i * i + i, call("qnn.dequantize", i, relay.const(0.1), relay.const(3))]
    function = relay.Function([a, b, i], relay.concatenate([result.astype("float64") for result in results], 0))
    folded = transform.FoldConstant(fold_qnn=True)(module_of(relay.bind_params_by_name(function, data)))["main"].body
    computed = relay.compile(module_of(function)).run(data)[0]
    assert_matches(*(np.where(np.isnan(x), 7, x) for x in (folded.data, computed)))


def test_folding_leaves_broadcasts_and_integers_that_wrap():
    x = relay.var("x", shape=(ANY, 70000))
    columns = relay.take(relay.shape_of(x), relay.const(1))
    before = module_of(weights(300, 1) * weights(300), columns + relay.const(1), columns * columns / columns)
    after = transform.FoldConstant()(before)
    assert names(after) == {"multiply": 2, "divide": 1}
    assert_kept(before, after, (1, 70000))


def _batch_norm(x, channels):
    statistics = weights(channels), weights(channels), weights(channels), weights(channels, low=0.1)
    return relay.TupleGetItem(call("nn.batch_norm", x, *statistics), 0)


def test_a_batch_norm_becomes_arithmetic_and_then_weights():
    y = _batch_norm(conv(relay.var("x", shape=(1, 4, ANY, ANY)), 4, 6, groups=2), 6)
    before = module_of(relay.TupleGetItem(call("nn.dropout", y), 0))
    simple = transform.SimplifyInference()(before)
    assert not {"nn.batch_norm", "nn.dropout"} & set(names(simple))
    assert names(after := transform.FoldScaleAxis()(simple)) == {"nn.conv2d": 1, "nn.bias_add": 1}
    assert_kept(before, after, (1, 4, 5, 5))


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: weights(6, 1, 1) - conv(x, 4, 6) / relay.const(3.0), 0),
        (lambda x: relay.nn.relu(conv(x, 4, 6)) * weights(6, 1, 1, low=0.1), 0),
        (lambda x: conv(x * weights(4, 1, 1) / weights(1, 4, 1, 1), 4, 6, groups=2), 0),
        (lambda x: conv((x - weights(4, 1, 1)) / weights(1, 4, 1, 1), 4, 6, padding=(0, 0)), 1),
        (lambda x: conv(relay.nn.relu(x * weights(4, 1, 1, low=0.1)), 4, 4, groups=4), 0),
        (lambda x: call("nn.dense", x * weights(5), weights(3, 5)) * weights(3), 0),
        (lambda x: conv(x + weights(4, 1, 1), 4, 6), 1),
        (lambda x: relay.nn.relu(conv(x, 4, 6)) * relay.const(-2.0), 1),
        (lambda x: conv(x, 4, 6) * weights(5), 1),
        (lambda x: conv(x, 4, 1) * weights(3, 1, 1), 1),
        (lambda x: (y := conv(x, 4, 6)) * relay.const(2.0) + y, 2),
        (lambda x: call("nn.conv2d_transpose", x, weights(4, 2, 2, 2), groups=2) * weights(4, 1, 1), 1),
    ],
)
def test_scales_and_shifts_are_folded_only_where_that_is_right(build, left):
    before = module_of(build(relay.var("x", shape=(2, 4, 5, 5))))
    counts = names(after := transform.FoldScaleAxis()(before))
    assert sum(counts[name] for name in ("add", "subtract", "multiply", "divide")) == left
    assert_kept(before, after, (2, 4, 5, 5))


def test_arithmetic_is_regrouped_only_after_a_layer():
    x = relay.var("x", shape=(1, 4, 5, 5))
    lone, later = (module_of(relay.tanh(y) / relay.const(6.0) * weights(1) - weights(5)) for y in (x, conv(x, 4, 4)))
    assert optimized(lone) is lone
    assert names(after := optimized(later)) == {"nn.conv2d": 1, "tanh": 1, "multiply": 1, "subtract": 1}
    assert_kept(later, after, (1, 4, 5, 5))


def test_a_relay_depthwise_weight_with_a_multiplier_reaches_a_template():
    x = relay.var("x", shape=(1, 4, 5, 5))
    before = module_of(call("nn.conv2d", x, weights(4, 2, 3, 3), groups=4, channels=8) * weights(8, 1, 1))
    assert calls(after := optimized(before), "nn.conv2d")[0].args[1].data.shape == (8, 1, 3, 3)
    assert_kept(before, after, (1, 4, 5, 5))


def test_equal_expressions_and_dead_lets_go():
    x, (a, b, dead) = relay.var("x", shape=(3,)), map(relay.var, ["a", "b", "dead"])
    body = relay.Let(dead, relay.sigmoid(x), relay.negative(a) * relay.negative(b))
    before = module_of(relay.Let(a, x + relay.const(1.0), relay.Let(b, x + relay.const(1.0), body)))
    merged = transform.EliminateCommonSubexpr()(before)
    assert names(merged) == {"add": 1, "sigmoid": 1, "negative": 1, "multiply": 1}
    assert names(transform.EliminateCommonSubexpr(lambda expr: expr.op.name == "negative")(before))["negative"] == 2
    for inline_once in (False, True):
        after = transform.DeadCodeElimination(inline_once)(merged)
        assert "sigmoid" not in names(after)
        assert sum(isinstance(expr, relay.Let) for expr in post_order(after["main"])) == (not inline_once)
        assert_kept(module_of((x + relay.const(1.0)) * (x + relay.const(1.0))), transform.FoldConstant()(after), (3,))


BRANCHES = """
def @pairs(%t) { reshape(reshape(%t, newshape=[-1, 2]), newshape=[6]) * (1f + 1f) }
def @main(%x: Tensor[(?), float32], %a: bool, %b: bool) {
  let %y = %x + 2f;
  %first = if (%a) { (@pairs(%y), %y) } else { (%y, %x) };
  (%first.0, %first.1, if (%b) { @pairs(%y) } else { %x })
}
"""


@pytest.mark.parametrize("name", PASSES)
def test_a_branch_keeps_its_checks_to_itself(name):
    after = PASSES[name](relay.parse(BRANCHES))

    def shapes(length, a, b):
        examples = [Example((length,)), Example((), np.array(a)), Example((), np.array(b))]
        return [tensor.type.shape for tensor in elaborate(after, examples).result]

    assert shapes(3, False, False) == [(3,)] * 3
    assert shapes(6, True, True) == [(6,)] * 3
    with pytest.raises(relay.Error, match=r"shape \(3\) cannot take newshape \(-1, 2\)"):
        shapes(3, False, True)


def test_functions_that_no_entry_calls_go():
    module = relay.parse(BRANCHES + "def @spare(%t: Tensor[(6), float32]) { @pairs(%t) }")
    assert set(transform.RemoveUnusedFunctions()(module).functions) == {"main", "pairs"}
    assert set(transform.RemoveUnusedFunctions(["spare"])(module).functions) == {"spare", "pairs"}


def test_a_size_is_refused_in_the_words_and_the_layout_of_the_source():
    x = relay.var("x", shape=(1, 16, ANY, ANY))
    up = relay.nn.upsampling(conv(x, 16, 16, 1, strides=(2, 2)), 2, 2)
    module = module_of(conv(call("concatenate", relay.Tuple([x, up]), axis=1, span="skip {0}"), 32, 16, 1))
    model, data = relay.compile(module), np.zeros((1, 16, 5, 4), "float32")
    for attempt in (model, lambda array: model.specialize([array])):
        with pytest.raises(
            relay.Error, match=r"^concatenate \(skip \{0\}\): .*\(1, 16, 5, 4\) and \(1, 16, 6, 4\).*5 meets 6"
        ):
            attempt(data)
    assert input_layouts(optimized(module)["main"]) == {"x": ["NCHW"]}
    assert digest(optimized(module)) == digest(optimized(module))


def test_a_check_outlives_its_node_and_the_text_format():
    x = relay.var("x", shape=(ANY,))
    before = module_of(relay.reshape(call("reshape", x, newshape=(-1, 4), span="fours"), (-1, 2)) * relay.const(1.0))
    before = module_of(relay.reshape(before["main"].body, (2, 4)))
    after = relay.parse(transform.SimplifyExpr()(before).astext())
    assert names(after) == {"reshape": 1}
    with pytest.raises(relay.Error, match="fours"):
        elaborate(after, [Example((6,))])
    junk = call("ensure_sizes", relay.Tuple([x]), relay.Tuple([]), checks='[[["dim","int64",0,7]],[]]')
    with pytest.raises(relay.Error, match="not as a pass wrote it"):
        elaborate(module_of(junk))


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_takes_only_modules_and_does_not_recurse(name):
    y = relay.var("x", shape=(1, 2, 3, 3))
    for _ in range(550):
        y = relay.transpose(relay.tanh(y), (0, 1, 3, 2))
    assert names(PASSES[name](module_of(y)))["tanh"] == 550
    if name != "default":
        with pytest.raises(relay.Error, match=f"{name} takes a module, not a Call"):
            PASSES[name](y)


@pytest.mark.parametrize("name", ["DynamicToStatic", "SimplifyExpr", "FoldConstant", "EliminateCommonSubexpr"])
def test_random_graphs_keep_every_bit(name):
    for seed in range(15):
        case = generate(seed)
        inputs, after = case.inputs(0), without_checks(PASSES[name](case.module))
        make_plan(optimized(case.module))
        for actual, expected in zip(reference.run(after, inputs), reference.run(case.module, inputs), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "whole",
    [relay.shape_of, lambda y: relay.argmax(y, 3), relay.floor, lambda y: relay.full_like(y, relay.const(41.0))],
)
def test_a_whole_number_that_comes_from_a_layer_is_still_divided_exactly(whole):
    """41 times the float nearest to 1/41 is less than 1."""
    x = relay.var("x", shape=(1, 1, ANY, ANY))
    y = call("nn.conv2d", x, relay.const(np.ones((1, 1, 1, 1), "float32")))
    before = module_of(relay.floor(whole(y).astype("float32") / relay.const(41.0)))
    assert_kept(before, optimized(before), np.broadcast_to(np.arange(42), (1, 1, 41, 42)), exact=True)


def test_only_a_small_input_is_fixed_by_value():
    image = np.zeros((300, 300), "float32")
    module = module_of(relay.argwhere(relay.var("x", shape=image.shape)))
    assert len(elaborate(module, [Example(image.shape, image)]).checks) == len(elaborate(module).checks)


def test_what_holds_of_sizes_is_not_assumed_of_data_that_wraps():
    x, one = relay.var("x", shape=(2,), dtype="int32"), relay.const(1)
    before = module_of(relay.less(x, x + one).astype("int32"), relay.equal(x * relay.const(3), one))
    assert_kept(before, optimized(before), [2**31 - 1, -1431655765])


@pytest.fixture
def typings(monkeypatch):
    """How often a call of each operator has been typed."""
    counts, original = Counter(), Elaborator._operator

    def counted(self, call, op, *rest):
        counts[op.name] += 1
        return original(self, call, op, *rest)

    monkeypatch.setattr(Elaborator, "_operator", counted)
    return counts


@pytest.mark.parametrize("name", ["espcn_x2.onnx", "espcn_x2.tflite", "relay/espcn_x2.relay"])
def test_a_model_is_typed_once_to_import_it_and_once_for_the_passes(name, shared, typings):
    module = transform.InferType()(relay.load(shared / "models" / name))
    assert all(expr.checked_type for expr in post_order(module["main"].body))
    assert typings["tanh"] == len(calls(module, "tanh")) > 0
    optimized(module)
    assert typings["tanh"] == 2 * len(calls(module, "tanh"))


def test_a_sequence_of_passes_types_the_graph_no_more_often_than_one_pass(typings):
    before = module_of(relay.tanh(conv(relay.var("x", shape=(1, 4, ANY, ANY)), 4, 4) * weights(4, 1, 1)))
    transform.FoldConstant()(before)
    for_one = typings.pop("tanh")
    steps = [PASSES["FoldConstant"], transform.InferType(), PASSES["SimplifyExpr"], PASSES["FoldScaleAxis"]]
    assert names(transform.Sequential(steps)(before)) == {"nn.conv2d": 1, "tanh": 1}
    assert typings["tanh"] == for_one


def test_a_sequence_gives_what_its_passes_give_one_by_one():
    before = module_of(relay.nn.relu(_batch_norm(conv(relay.var("x", shape=(1, 4, 5, 5)), 4, 6), 6)))
    order = ["FoldConstant", "SimplifyInference", "FoldScaleAxis", "ConvertLayout", "FuseOps", "SimplifyExpr"]
    steps, expected = [PASSES[name] for name in order], before
    for count, step in enumerate(steps, 1):
        expected = step(expected)
        assert transform.Sequential(steps[:count])(before) == expected


def test_a_function_is_typed_again_when_one_that_it_calls_is_another():
    module = relay.parse("def @f(%t) { %t }\ndef @main(%x: Tensor[(3), float32]) { @f(%x) }")
    module["f"] = relay.Function([t := relay.var("t")], t.astype("int32"))
    with pytest.raises(relay.Error, match=r"int32.* is declared"):
        transform.InferType()(module)


def test_folding_a_bias_leaves_the_weight_where_it_is():
    layer = call("nn.matmul", relay.var("x", shape=(2, 4)), weights(4, 3))
    after = optimized(module_of(layer + weights(3)))
    assert names(after) == {"nn.matmul": 1, "nn.bias_add": 1}
    assert calls(after, "nn.matmul")[0].args[1] is layer.args[1]
