"""What an import gives, and what it refuses."""

import cProfile
import pstats

import numpy as np
import pytest
import tflite

import relay_ops as relay
from relay_ops.frontend.tflite import from_tflite, load_tflite
from relay_ops.ir.expr import post_order
from tests.frontend.tflite.litert import FREE, Writer, one_operator, run_litert
from tests.support import assert_matches

ANY = relay.Any()


def result_shape(module):
    return relay.transform.InferType()(module)["main"].ret_type.shape


def single(name, operands=(), shape=(1, 4, 4, 4), dtype="float32", *, output=FREE, output_dtype=None, **options):
    w = Writer()
    w.node(name, [w.input("x", shape, dtype), *operands], "y", output, output_dtype or dtype, **options)
    return w.finish()


def refusal(file, *arguments):
    with pytest.raises(relay.Error) as caught:
        from_tflite(file, *arguments)
    return str(caught.value)


def test_a_model_object_bytes_and_a_path_give_one_module(tmp_path):
    file = single("RESIZE_BILINEAR", [[3, 5]], (2, None, None, 4))
    (tmp_path / "m.tflite").write_bytes(file)
    module, params = from_tflite(tflite.Model.GetRootAs(file))
    assert module == from_tflite(bytearray(file))[0] == load_tflite(tmp_path / "m.tflite", None)
    assert (module["main"].params[0].type_annotation.shape, result_shape(module)) == ((2, ANY, ANY, 4), (2, 3, 5, 4))
    assert params == {}


def test_weights_are_params_from_memory_and_constants_from_a_path(tmp_path):
    w, weight = Writer(), np.arange(40, dtype="float32")
    w.node("ADD", [w.input("_param_1", [40]), w.constant(weight, "float32")], "y", [40])
    (tmp_path / "m.tflite").write_bytes(w.finish())
    module, params = from_tflite(w.finish())
    assert [param.name_hint for param in module["main"].params] == ["_param_1", "_param_2"]
    assert_matches(params["_param_2"], weight)
    assert_matches(load_tflite(tmp_path / "m.tflite", None)["main"].body.args[1].data, weight)


def test_names_are_kept_and_every_call_names_its_node():
    w, names = Writer(), ["serving_default_x:0", "größe/{0} %s", "", "größe/{0} %s"]
    w.node("PACK", [w.input(name, [2]) for name in names], "packed", [4, 2], valuesCount=4)
    main = from_tflite(w.finish())[0]["main"]
    assert [param.name_hint for param in main.params] == [*names[:2], "input_2", f"{names[1]}_3"]
    assert {expr.span for expr in post_order(main) if isinstance(expr, relay.Call)} == {"PACK node 0 'packed'"}


def test_shapes_fix_and_free_dims():
    file = single("DEPTH_TO_SPACE", shape=(1, None, 3, 4), blockSize=2)
    assert result_shape(from_tflite(file, {"x": (ANY, 5, ANY, 8)}, {"x": "float32"})[0]) == (ANY, 10, ANY, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([{"z": (1,)}], "'z', which is not an input; they are ['x']"),
        ([{"x": (1, 4)}], "must keep the rank and dtype"),
        ([{"x": (1, -1, 4, 4)}], "input 'x': a dim is -1"),
        ([[(1, 4, 4, 4)]], "give a mapping"),
        ([None, {"x": "uint8"}], "must keep the rank and dtype"),
    ],
)
def test_bad_shapes_and_dtypes(arguments, message):
    assert message in refusal(single("RELU"), *arguments)


def test_what_is_not_a_model(tmp_path):
    assert "relay.load takes a path" in refusal("model.tflite")
    with pytest.raises(relay.Error, match=r"cannot read .*absent\.tflite"):
        load_tflite(tmp_path / "absent.tflite", None)


NO_MARGINS = [[0, 0], [0, 0]]
BOTH_FLAGS = {"alignCorners": True, "halfPixelCenters": True}


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (single("RESIZE_BILINEAR", [[3, 3]], **BOTH_FLAGS), "align_corners and half_pixel_centers are both set"),
        (single("RESIZE_BILINEAR", [[0, 3]]), "axis H would go from 4 to 0"),
        (single("RESIZE_BILINEAR", [[3, 3]], dtype="int16"), "dtype int16"),
        (single("RESIZE_BILINEAR", [[3, 3]], output_dtype="uint8"), "declared as uint8"),
        (single("RESIZE_BILINEAR", [[3, 3]], (4, 4, 4)), "needs rank 4"),
        (single("RESIZE_BILINEAR", [[3, 3, 3]]), "its shape must be (2,)"),
        (single("RESIZE_BILINEAR"), "has 1 inputs, but takes at least 2"),
        (single("RESIZE_BILINEAR", [-1]), "input 1 is missing"),
        (single("RESIZE_BILINEAR", [[3, 3]], table="SpaceToDepthOptions", blockSize=2), "(block_size), which are not"),
        (single("SPACE_TO_DEPTH", blockSize=3), "the height is 4, which block_size 3 does not divide"),
        (single("DEPTH_TO_SPACE"), "block_size is 0"),
        (single("SPACE_TO_BATCH_ND", [[2], [[0, 0]]]), "for spatial rank 2 its shape must be (2,)"),
        (single("SPACE_TO_BATCH_ND", [[2, 2, 2], [[0, 0]] * 3], (1, 2, 2, 2, 1)), "must have rank 3 or 4"),
        (single("SPACE_TO_BATCH_ND", [[3, 2], NO_MARGINS]), "is 4, which block 3 does not divide"),
        (single("SPACE_TO_BATCH_ND", [[2, 2], NO_MARGINS], output=(4, None, 3, 4)), "but (4, ?, 3, 4) is declared"),
        (single("SPACE_TO_BATCH_ND", [[2, 2], NO_MARGINS], output=(4, 2, 2)), "but (4, 2, 2) is declared"),
        (single("BATCH_TO_SPACE_ND", [[1, 1], [[0, -1], [0, 0]]]), "crops is ((0, -1), (0, 0))"),
        (single("ADD", [0], dtype="uint8"), "input 'x' is uint8"),
        (single("ADD", [0], fusedActivationFunction=5), "fused_activation_function SIGN_BIT"),
        (single("CONCATENATION", [0], fusedActivationFunction=1), "option fused_activation_function = 1"),
        (single("STRIDED_SLICE", [[0], [1], [1]], offset=True), "option offset = True"),
        (single("STRIDED_SLICE", [[0], [1], 0], [1], "int32"), "strides is computed at run time"),
        (single("SLICE", [[1], [4]], [4]), "shape is (3), but (4) is declared"),
        (single("GATHER", [[4]], [4]), "on axis 0 it must be from 0 to"),
        (single("RESHAPE", [[-2]]), "the new shape is [-2]"),
        (single("RELU", dtype="string"), "tensor 'x' has dtype string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_the_node(file, message):
    found = refusal(file)
    assert message in found
    assert "node 0 'y'" in found


@pytest.mark.parametrize("name", ["SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"])
def test_batch_operators_refuse_to_change_quantisation_as_litert_does(name):
    file = one_operator(name, "uint8", [(2,), (2, 2)], quantization=(0.5, 3), output_quantization=(0.5, 4))
    assert "zero point 3, but the output has scale 0.5 and zero point 4" in refusal(file)
    with pytest.raises(RuntimeError, match="zero_point"):
        run_litert(file, np.zeros((4, 2, 2, 1)), [2, 2], NO_MARGINS)


def test_every_refused_node_is_listed():
    w = Writer()
    x = w.node("SVDF", [w.input("x", FREE)], "a", FREE)
    x = w.node("RESIZE_BILINEAR", [w.node("RELU", [x], "fine", FREE), [2, 2]], "b", FREE, **BOTH_FLAGS)
    w.node("CUSTOM", [w.node("SVDF", [x], "c", FREE)], "d", FREE)
    w.model.operatorCodes[-1].customCode = "Mine"
    lines = refusal(w.finish()).splitlines()[1:]
    labels = ["SVDF node 0 'a' and 1 more", "'Mine' node 4 'd'", "RESIZE_BILINEAR node 2 'b'"]
    assert all(label in line for label, line in zip(labels, lines, strict=True))


def test_either_field_may_hold_the_operator_code():
    w = Writer()
    w.node("RELU", [w.input("x", [2])], "y", [2])
    for codes in ((0, 19), (19, 0)):
        w.model.operatorCodes[0].deprecatedBuiltinCode, w.model.operatorCodes[0].builtinCode = codes
        assert from_tflite(w.finish())[0]["main"].body.op.name == "nn.relu"


def test_declared_dims_do_not_bind_an_input_that_was_given_another_shape():
    file = single("SPACE_TO_BATCH_ND", [[2, 2], NO_MARGINS], output=(4, 2, 2, 4))
    assert result_shape(from_tflite(file, {"x": (1, 8, ANY, 4)})[0]) == (4, 4, ANY, 4)


def test_space_to_batch_checks_run_time_operands():
    w = Writer()
    inputs = [w.input("x", (1, 4, 4, 1)), w.input("block", [2], "int32"), w.input("paddings", [2, 2], "int32")]
    w.node("SPACE_TO_BATCH_ND", inputs, "y", (4, None, 2, 1))
    model = relay.compile(from_tflite(w.finish())[0], specialize=False)
    x = np.arange(16, dtype="float32").reshape(1, 4, 4, 1)
    good = [x, np.int32([2, 2]), np.int32([[1, 1], [0, 0]])]
    assert_matches(model(*good), run_litert(w.finish(), *good)[0])
    for block, paddings, message in [
        ([2, 2], [[0, 0], [1, 1]], r"shape is \(4, 2, 3, 1\), but \(4, \?, 2, 1\) is declared"),
        ([1, 2], NO_MARGINS, r"shape is \(2, 4, 2, 1\)"),
        ([2, 2], [[1, 0], [0, 0]], "is 5, which block 2 does not divide"),
        ([0, 2], NO_MARGINS, "must be at least 1"),
    ]:
        with pytest.raises(relay.Error, match=f"SPACE_TO_BATCH_ND node 0 'y'.*{message}"):
            model(x, np.int32(block), np.int32(paddings))


def test_operands_of_dynamic_length_are_checked_at_run_time():
    file = one_operator("SPACE_TO_BATCH_ND", "float32", [(None,), (None, 2)])
    model = relay.compile(from_tflite(file)[0], specialize=False)
    x, paddings = np.arange(16, dtype="float32").reshape(1, 4, 4, 1), np.int32([[1, 1], [0, 0]])
    assert_matches(model(x, np.int32([2, 2]), paddings), run_litert(file, x, [2, 2], paddings)[0])
    with pytest.raises(relay.Error, match=r"node 0 'y'.*shape is \(1\), but \(2\) is declared"):
        model(x, np.int32([2]), paddings)


def test_an_option_from_a_newer_schema_is_refused():
    w = Writer()
    # The first two fields of a longer table stand for block_size and one that came after it.
    w.node("SPACE_TO_DEPTH", [w.input("x", FREE)], "y", FREE, table="StridedSliceOptions", beginMask=2, endMask=1)
    w.graph.operators[0].builtinOptionsType = tflite.BuiltinOptions.SpaceToDepthOptions
    assert "option number 1 = set is not supported" in refusal(w.finish())


def quantised(name, operands, given, result, **options):
    w = Writer()
    inputs = [w.input("x", (1, 4, 4, 2), "int8", given), *(operand(w) for operand in operands)]
    w.node(name, inputs, "y", FREE, "int8", result, **options)
    return w.finish()


def filters(*quantization):
    return lambda w: w.constant(np.ones((3, 1, 1, 2)), "int8", quantization=quantization or None)


@pytest.mark.parametrize(
    ("operand", "given", "message"),
    [
        (filters(1, 0), (np.nan, 0), "a scale must be positive and finite"),
        (filters(1, 0), (1, 300), "a zero point must be a value of int8"),
        (filters(1, 0), ([1, 2], 0, 3), "'x' has one scale for each channel; only weights may"),
        (filters(), (1, 0), "'constant' is int8, but has no scale"),
        (filters([1, 2], 0), (1, 0), "has 2 scales for axis 0 of its shape (3, 1, 1, 2)"),
        (filters([1, 2], 0, 3), (1, 0), "one scale or one for each filter"),
        (filters([1, 2, 3], [0, 1, 0]), (1, 0), "must have one zero point"),
    ],
)
def test_bad_quantisation(operand, given, message):
    found = refusal(quantised("CONV_2D", [operand], given, (1, 0), table="Conv2DOptions", strideH=1, strideW=1))
    assert message in found
    assert "CONV_2D node 0 'y'" in found


def test_a_chain_deeper_than_the_recursion_limit_shares_its_widened_weights():
    w = Writer()
    x, weight = w.input("x", [40]), w.constant(np.arange(40), "float16")
    for _ in range(1100):
        x = w.node("ADD", [x, w.node("DEQUANTIZE", [weight], "weight", [40])], "y", [40])
    assert len(from_tflite(w.finish())[1]) == 1


def test_work_grows_linearly_with_the_nodes():
    def calls(blocks):
        w = Writer()
        x, kernel = w.input("x", (1, None, None, 2)), w.constant(np.ones((2, 3, 3, 2)), "float32")
        for _ in range(blocks):
            y = w.node("CONV_2D", [x, kernel], "y", FREE, table="Conv2DOptions", strideH=1, strideW=1)
            y = w.node("RESHAPE", [y, w.node("SHAPE", [x], "shape", [4], "int32", outType=2)], "same", FREE)
            x = w.node("ADD", [x, y], "sum", FREE)
        file = w.finish()
        with cProfile.Profile() as profile:
            relay.transform.InferType()(from_tflite(file)[0])
        return pstats.Stats(profile).total_calls

    assert calls(40) < 8.2 * calls(5)
