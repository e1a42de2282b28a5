"""Relay's passes that restate a program: in other forms, in half floats or on integers."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops import analysis, transform
from relay_ops.ir.expr import post_order
from tests import reference
from tests.transform.graphs import ANY, assert_kept, call, calls, conv, module_of, names, weights

X, FLAG = relay.var("x", shape=(2, 3)), relay.var("flag", "bool")
IMAGE = relay.var("image", shape=(1, 4, ANY, ANY))
PIXELS = np.random.default_rng(0).uniform(-1, 1, (1, 4, 6, 6)).astype("float32")


def test_normal_forms_keep_work_in_its_branch():
    shared = relay.exp(X)
    before = module_of(relay.If(FLAG, shared * -X, shared))
    named = transform.ToANormalForm()(before)
    first, choice = named["main"].body.value, named["main"].body.body.value
    assert (first.op.name, choice.true_branch.value.op.name) == ("exp", "negative")
    assert all(isinstance(arg, relay.Var) for each in calls(named) for arg in each.args)
    assert analysis.well_formed(named) and analysis.check_basic_block_normal_form(named)
    assert not analysis.check_basic_block_normal_form(before)
    assert analysis.Feature.fGraph in analysis.detect_feature(before) - analysis.detect_feature(named)
    assert transform.ToGraphNormalForm()(named) == before


def test_each_inlined_copy_binds_its_own_variables():
    y, held = relay.var("y", shape=(2, 3)), relay.var("held")
    before = relay.IRModule({"f": relay.Function([y], relay.Let(held, -y, held * y)).with_attr("Inline", 1)})
    f = before.get_global_var("f")
    before["main"] = f(f(X))
    after = transform.Inline()(before)
    assert "f" not in after and analysis.well_formed(after)
    assert_kept(before, after, (2, 3), exact=True)


@pytest.mark.parametrize(
    ("step", "expr", "expected"),
    [
        (transform.CanonicalizeOps(), relay.nn.bias_add(X, weights(2), axis=0), {"add": 1, "expand_dims": 1}),
        (transform.CanonicalizeOps(), relay.nn.bias_add(X, weights(3), axis=-1), {"add": 1}),
        (transform.DivToMul(), X / relay.const(4.0), {"multiply": 1}),
        (transform.SimplifyExpr(), relay.maximum(relay.zeros_like(X), X), {"maximum": 1}),
        (transform.SimplifyExpr(), relay.reshape_like(X, relay.transpose(X)), {"reshape": 1}),
        (transform.FoldConstant(), X + relay.nn.dropout(weights(2, 3)), {"add": 1}),
        (transform.PartialEvaluate(), relay.If(relay.const(1) < relay.const(2), -X, relay.exp(X)), {"negative": 1}),
    ],
)
def test_single_calls(step, expr, expected):
    after = step(module_of(expr))
    assert names(after) == expected
    assert_kept(module_of(expr), after, (2, 3), exact=True)


def test_change_batch():
    typed = transform.InferType()(module_of(-X))
    assert transform.ChangeBatch({X: 0}, 7)(typed)["main"].ret_type == relay.TensorType((7, 3))


def dtypes(module):
    return {each.op.name: each.checked_type.dtype for each in calls(module) if each.op.name != "cast"}


def test_mixed_precision_narrows_layers_and_what_follows():
    layer = relay.nn.relu(relay.nn.bias_add(conv(IMAGE, 4, 4), weights(4)))
    before = module_of(relay.nn.softmax(layer, 1), relay.clip(layer, 0, 1e6), layer)
    after = transform.ToMixedPrecision()(before)
    narrow = dict.fromkeys(("nn.conv2d", "nn.bias_add", "nn.relu"), "float16")
    assert dtypes(after) == {**narrow, "nn.softmax": "float32", "clip": "float32"}
    for got, want in zip(relay.compile(after)(PIXELS), reference.run(before, {"image": PIXELS}), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-2)  # 36 products, each of two roundings to 11 bits
    with transform.PassContext(config={"relay.ToMixedPrecision.keep_orig_output_dtype": True}):
        assert transform.ToMixedPrecision()(before)["main"].ret_type.fields[2].dtype == "float32"


def test_mixed_precision_never_makes_a_constant_infinite():
    masked = relay.nn.dense(X, weights(3, 3)) + relay.const([0, -1e9, 0])
    assert dtypes(transform.ToMixedPrecision()(module_of(masked))) == {"nn.dense": "float16", "add": "float32"}


def test_mixed_precision_never_narrows_a_scale():
    scale = relay.var("scale", "float32")
    before = module_of(relay.nn.upsampling(conv(IMAGE, 4, 4), scale, scale))
    with pytest.warns(UserWarning, match="no rule for dyn.nn.upsampling"):
        after = transform.ToMixedPrecision()(before)
    assert calls(after, "dyn.nn.upsampling")[0].args[1] is scale
    with pytest.raises(relay.Error, match="no rule"):
        transform.ToMixedPrecision(missing_op_mode=0)(before)


def test_mixed_precision_keeps_the_edges_of_functions_and_branches():
    y, held = relay.var("y", shape=(2, 3)), relay.var("held")
    layer = relay.Function([y], relay.nn.dense(y, weights(3, 3)))
    before = module_of(relay.Let(held, relay.nn.dense(X, weights(3, 3)), relay.If(FLAG, layer(held), held)))
    after = transform.ToMixedPrecision()(before)["main"]
    assert after.ret_type == X.checked_type
    layers = [each for each in post_order(after) if getattr(each, "op", None) is relay.op.get("nn.dense")]
    assert [each.checked_type.dtype for each in layers] == ["float16"] * 2


def test_a_registered_rule_sums_in_float32():
    relay.op.register_mixed_precision_conversion("nn.conv2d", lambda call, dtype: (0, "float32", dtype), level=11)
    try:
        result = transform.ToMixedPrecision()(module_of(conv(IMAGE, 4, 4)))["main"].body
    finally:
        relay.op.get("nn.conv2d").reset_attr("FTVMMixedPrecisionConversionType")
    found = result, result.args[0], result.args[0].args[0]
    assert [each.checked_type.dtype for each in found] == ["float16", "float32", "float16"]


def dequantized(data, scale, zero=0, axis=-1):
    return call("qnn.dequantize", data, relay.const(scale), relay.const(zero), axis=axis)


def quantized(data):
    return call("qnn.quantize", data, relay.const(0.25), relay.const(-3), out_dtype="int8")


BYTES = dequantized(relay.var("x", shape=(1, 4, 6, 6), dtype="int8"), 0.05, 60)
FILTERS = relay.const(np.random.default_rng(0).integers(-100, 100, (3, 4, 3, 3)).astype("int8"))
SUMS = relay.nn.bias_add(relay.nn.conv2d(BYTES, dequantized(FILTERS, [0.01, 0.02, 0.005], axis=0)), weights(3))


@pytest.mark.parametrize(
    "region",
    [
        relay.nn.max_pool2d(relay.nn.relu(SUMS), (2, 2)),
        relay.clip(SUMS, 0, 6),
        relay.nn.pad(relay.maximum(relay.exp(BYTES), BYTES), [(0, 0), (0, 0), (1, 1), (0, 2)], 1.5),
        relay.nn.avg_pool2d(BYTES, (2, 2)),
        relay.nn.conv2d_transpose(BYTES, dequantized(relay.const(FILTERS.data.transpose(1, 0, 2, 3)), 0.01)),
        relay.concatenate([BYTES * BYTES, relay.nn.relu(BYTES + BYTES)], 1),
    ],
)
def test_fake_quantization_gives_the_same_steps(region):
    before = module_of(quantized(region))
    after = transform.FakeQuantizationToInteger(hard_fail=True)(before)
    assert all(each.checked_type.dtype.startswith("int") for each in calls(after))
    inputs = {"x": np.random.default_rng(1).integers(0, 120, (1, 4, 6, 6)).astype("int8")}
    [got], [want] = reference.run(after, inputs), reference.run(before, inputs)
    np.testing.assert_allclose(got.astype(int), want.astype(int), atol=1)  # a tie may round the other way


@pytest.mark.parametrize("region", [relay.cos(BYTES), (BYTES * BYTES) - BYTES])
def test_fake_quantization_leaves_what_it_cannot_keep(region):
    before = module_of(quantized(region))
    assert transform.FakeQuantizationToInteger()(before) == before
    with pytest.raises(relay.Error, match="cannot convert"):
        transform.FakeQuantizationToInteger(hard_fail=True)(before)


def test_a_layout_flows_through_a_batch_norm_and_around_a_skipped_layer():
    normalized = relay.nn.batch_norm(conv(IMAGE, 4, 4), *(weights(4, low=0.5) for _ in range(4)))
    before = module_of(conv(relay.nn.relu(normalized[0]), 4, 4), normalized[1])
    convert = transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"], "nn.deformable_conv2d": ["NHWC"]})
    assert names(convert(module_of(before["main"].body[0])))["layout_transform"] == 2
    assert_kept(before, convert(before), (1, 4, 5, 3))
    with transform.LayoutConfig(skip_layers=[0]):
        assert [layer.attrs.data_layout for layer in calls(convert(before), "nn.conv2d")][:2] == ["NCHW", "NHWC"]


def test_a_call_with_several_results_stays_whole():
    k = relay.const(1) + relay.const(1)
    assert transform.DynamicToStatic()(module_of(relay.topk(X, k).astuple()))["main"].body.op.name == "topk"


def test_a_fraction_is_not_bound_to_an_integer():
    count = relay.var("count", "int32")
    with pytest.raises(relay.Error, match=r"gives 'count' as 0\.5"):
        relay.bind_params_by_name(relay.Function([count], count), {"count": 0.5})
