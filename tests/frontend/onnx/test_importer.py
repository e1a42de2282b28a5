"""Inputs, weights, files and refusals."""

import contextlib
import cProfile
import pstats

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.helper import make_node

import relay_ops as relay
from relay_ops.frontend.onnx import from_onnx, importer, load_onnx
from relay_ops.graph.elaborate import elaborate
from relay_ops.transform.bind import bind_params_by_name
from tests.frontend.onnx.models import compiled, imported, make_model, one_node, onnx_runtime, resize_model
from tests.support import assert_matches

WEIGHT = np.arange(6, dtype="float32")


def small_model():
    nodes = [
        make_node("Add", ["in/put:0", "w.0"], ["sum"], name="add"),
        make_node("Unsqueeze", ["sum", "axes"], ["row"]),
        make_node("Resize", ["row", "", "scales"], ["y"], mode="linear"),
    ]
    constants = {"w.0": WEIGHT, "axes": np.int64([0]), "scales": np.float32([1, 1, 2])}
    return make_model(nodes, {"in/put:0": ("float32", ("N", 6))}, constants)


def input_types(module):
    return {param.name_hint: str(param.type_annotation) for param in module["main"].params}


def test_inputs_keep_their_names_and_calls_name_their_nodes():
    module, params = from_onnx(small_model())
    assert (input_types(module), params) == ({"in/put:0": "Tensor[(?, 6), float32]"}, {})
    resize = module["main"].body
    assert [resize.span, resize.args[0].span, resize.args[0].args[0].span] == ["y", "row", "add"]


def test_weights_that_are_not_frozen_are_inputs():
    module, params = from_onnx(small_model(), freeze_params=False)
    assert list(input_types(module)) == ["in/put:0", "w.0", "scales"]
    assert_matches(params["w.0"], WEIGHT)
    assert relay.IRModule.from_expr(bind_params_by_name(module["main"], params)) == imported(small_model())


def test_a_weight_listed_among_the_inputs_is_not_one():
    model = small_model()
    model.graph.input.append(onnx.helper.make_tensor_value_info("w.0", onnx.TensorProto.FLOAT, [6]))
    assert imported(model) == imported(small_model())


def test_shape_and_dtype_replace_the_declared_ones():
    model = one_node("Relu", {"x": ("float32", (-1, "H", 3))})
    assert input_types(imported(model)) == {"x": "Tensor[(?, ?, 3), float32]"}
    module = imported(model, shape={"x": [2, 5, relay.Any()]}, dtype={"x": "float16"})
    assert input_types(module) == {"x": "Tensor[(2, 5, ?), float16]"}


def test_opset_replaces_the_declared_one():
    model = one_node("Resize", {"x": ("float32", (4,))}, {"scales": np.float32([2])}, opset=13)
    assert imported(model, opset=10)["main"].body.attrs.coordinate_transformation_mode == "asymmetric"


@pytest.mark.parametrize(
    ("declared", "shape", "message"),
    [
        ((2, 3), {"z": (2, 3)}, "no input 'z'; its inputs are 'x'"),
        ((2, 3), {"x": (2,)}, "input 'x' has rank 2"),
        ((2, 3), {"x": (2, -1)}, "input 'x': a dim is -1"),
        ((2, 3), (2, 3), "must map input names to dims"),
        (None, None, "input 'x' declares no shape"),
    ],
)
def test_bad_shapes_are_refused(declared, shape, message):
    with pytest.raises(relay.Error, match=message):
        imported(one_node("Relu", {"x": ("float32", declared)}), shape=shape)


def test_an_operand_of_open_length_is_checked_at_run_time():
    model = resize_model("float32", (None,), run_time=["sizes"])
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "K"
    ours = compiled(model)
    assert_matches(ours(WEIGHT, np.int64([12])), WEIGHT.repeat(2))
    with pytest.raises(relay.Error, match=r"\(it\)"):
        ours(WEIGHT, np.int64([12, 12]))


def test_several_outputs_and_nodes_out_of_order():
    model = make_model([make_node("Neg", ["a"], ["b"]), make_node("Abs", ["x"], ["a"])], {"x": ("float32", (6,))})
    model.graph.output.add(name="b")
    a, b = compiled(model)(-WEIGHT)
    assert_matches(a, WEIGHT)
    assert_matches(b, -WEIGHT)


def test_every_refused_node_is_listed_at_once():
    nodes = [
        make_node("Tile", ["x", "n"], ["a"], name="repeat"),
        make_node("Frobnicate", ["x"], ["b"], name="odd"),
        make_node("Relu", ["b"], ["c"], name="fine"),
        make_node("Resize", ["c"], ["d"], name="grow", mode="lanczos", sharpen=1),
        make_node("Relu", ["d"], ["e"], name="foreign", domain="com.example"),
        make_node("SpaceToDepth", ["x"], ["f"], name="flat"),
    ]
    with pytest.raises(relay.Error) as caught:
        imported(make_model(nodes, {"x": ("float32", (4,)), "n": ("int64", (None,))}))
    heading, *lines = str(caught.value).split("\n  ")
    assert heading == "5 of the model's nodes cannot be imported:"
    assert lines[0] == "Tile (repeat): repeats is Tensor[(?), int64]; it must be a list of integers, of a fixed length"
    assert lines[1] == "Frobnicate (odd): this operator is not supported"
    assert lines[2].startswith("Resize (grow): attribute sharpen is not supported")
    assert lines[2].endswith("mode is 'lanczos'; it must be one of 'nearest', 'linear', 'cubic'")
    assert lines[3] == "com.example.Relu (foreign): this operator is not supported"
    assert lines[4].startswith("SpaceToDepth (flat): data is Tensor[(4), float32]")


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([("b", "a"), ("a", "b")], "feeds itself"),
        ([("x", "a"), ("x", "a")], "defines 'a' 2 times"),
        ([("ghost", "a")], "nothing in it defines 'ghost'"),
    ],
)
def test_a_damaged_graph_says_so(edges, message):
    with pytest.raises(relay.Error, match=f"damaged: .*{message}"):
        imported(make_model([make_node("Relu", [a], [b]) for a, b in edges], {"x": ("float32", (4,))}))


def test_a_long_chain_imports_and_one_past_the_limit_is_refused(monkeypatch):
    model = make_model([make_node("Neg", [f"v{n}"], [f"v{n + 1}"]) for n in range(3000)], {"v0": ("int8", (None,))})
    assert len(elaborate(imported(model)).computed) == 3000
    monkeypatch.setattr(importer, "MAX_NODES", 2999)
    with pytest.raises(relay.Error, match="3,000 nodes; the limit is 2,999"):
        imported(model)


def test_work_grows_linearly_with_the_nodes():
    def calls(blocks):
        nodes = []
        for n in range(blocks):
            nodes += [
                make_node("Conv", [f"v{n}", "w"], [f"c{n}"], pads=[1] * 4),
                make_node("Shape", [f"v{n}"], [f"s{n}"]),
                make_node("Reshape", [f"c{n}", f"s{n}"], [f"r{n}"]),
                make_node("Add", [f"r{n}", f"v{n}"], [f"v{n + 1}"]),
            ]
        model = make_model(nodes, {"v0": ("float32", ("N", 2, "H", "W"))}, {"w": np.ones((2, 2, 3, 3), "float32")})
        with cProfile.Profile() as profile:
            relay.transform.InferType()(imported(model))
        return pstats.Stats(profile).total_calls

    assert calls(40) < 8.2 * calls(5)


def test_inputs_may_differ_in_a_dim_that_they_give_one_name():
    model = one_node("Add", {"a": ("float32", ("N", "W")), "b": ("float32", ("N", "W"))})
    inputs = {"a": WEIGHT.reshape(2, 3), "b": np.float32([[7]])}
    assert_matches(compiled(model).run(inputs)[0], onnx_runtime(model)(inputs))


def with_opsets(opsets, text="g (float[2, 2, 2] x) => (y) { y = Softmax(x) }"):
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]> {text}")


@pytest.mark.parametrize("opsets", ['"": 11, "ai.onnx": 13', '"ai.onnx": 13, "": 11', '"": 13, "": 11, "other": 99'])
def test_the_last_entry_for_the_standard_opset_counts(opsets):
    model, x = with_opsets(opsets), np.zeros((2, 2, 2), "float32")
    assert_matches(compiled(model)(x), onnx_runtime(model)({"x": x}))


def test_an_opset_that_is_not_known_is_refused():
    function = """g (float[2] x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 31]> F (a) => (b) { b = Relu(a) }"""
    for model, options, message in [
        (with_opsets('"": 30'), {}, "opset 30 of ai.onnx is not known; the newest that is supported is 29"),
        (with_opsets('"ai.onnx": 0'), {}, "opset 0 of ai.onnx"),
        (with_opsets('"": 13, "com.microsoft": 2'), {}, "opset 2 of com.microsoft"),
        (with_opsets('"": 13'), {"opset": 40}, "opset 40"),
        (with_opsets('"": 13, "local": 1', function), {}, r"local.F \(y\): opset 31"),
    ]:
        with pytest.raises(relay.Error, match=message):
            imported(model, **options)
    assert imported(with_opsets('"": 30'), opset=13) == imported(with_opsets('"": 13'))


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18, "local": 1]>' + text)


FUNCTIONS = """
    <domain: "local", opset_import: ["": 18]>
    Leak <slope: float = 0.5> (a, top) => (b) { c = LeakyRelu <alpha: float = @slope> (a)  b = Clip(c, , top) }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Twice <s> (a) => (b, c) { b = local.Leak <slope: float = @s> (a)  c = local.Leak(b) }
"""


def test_functions_and_branches():
    model = parsed(
        """g (float[N] x, bool[1] flag) => (y, z) {
            a, b = local.Twice <s = 0.25> (x)
            y, z = If(flag) <then_branch = t () => (p, q) { p = Neg(a)  q = Identity(b) },
                else_branch = e () => (r, s) <float[1] k = {3}> { r = Concat <axis = 0> (a, k)  s = Abs(x) }>
        }"""
        + FUNCTIONS
    )
    ours, x = compiled(model), np.float32([-8, 2])
    assert [output.tolist() for output in ours(x, np.array([True]))] == [[2, -2], [-1, 2]]
    assert [output.tolist() for output in ours(x, np.array([False]))] == [[-2, 2, 3], [8, 2]]


def test_a_branch_that_is_never_taken_need_not_fit():
    model = parsed("""g (float[N, 3] x) => (y) <int64[1] one = {1}> {
        width = Shape <start = 1> (x)  thin = Equal(width, one)
        y = If(thin) <then_branch = t () => (p) { p = Squeeze(x, one) }, else_branch = e () => (q) { q = Neg(x) }> }""")
    assert imported(model)["main"].body.op.name == "negative"


def test_the_squeeze_of_a_free_dim_says_what_to_do():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 15]>
        it (float[N, 3] x) => (float[] y) <int64[1] zero = {0}, int64[1] one = {1}> {
            batch = Shape<end = 1>(x)
            single = Equal(batch, one)
            y = If(single) <then_branch = a () => (float[] p) { p = Squeeze(x, zero) },
                            else_branch = b () => (float[] q) { q = Identity(x) }>
        }""")
    ours = compiled(model)
    assert ours(np.ones((1, 3), "float32")).shape == (3,)
    with pytest.raises(relay.Error, match=r"would have ranks \[2\].*fix that dim with shapes="):
        ours(np.ones((2, 3), "float32"))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None, 3]))
    assert compiled(model)(np.ones((2, 3), "float32")).shape == (2, 3)
    assert relay.transform.InferType()(imported(model, shape={"x": [1, 3]}))["main"].ret_type.shape == (3,)


def squeezing(rest, count=1):
    """As PyTorch writes `x.squeeze(0)`, so many times."""
    squeezes = "".join(
        f"""s{n} = If(single) <then_branch = a () => (p) {{ p = Squeeze(x, zero) }},
                               else_branch = b () => (q) {{ q = Identity(x) }}>\n"""
        for n in range(count)
    )
    return parsed(f"""g (float[N, M, 3] x) => (y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] all = {{-1}}> {{
        batch = Shape <end = 1> (x)  single = Equal(batch, one)  {squeezes} {rest} }}""")


def test_branches_of_two_ranks_both_run_if_their_ranks_meet_again():
    model = squeezing("a = Softmax <axis = 0> (s0)  b = Mul(a, s9)  y = Reshape(b, all)", count=10)
    ours, theirs = compiled(model), onnx_runtime(model)
    for shape in ((1, 4, 3), (2, 1, 3), (3, 5, 3)):
        x = np.random.default_rng(0).random(shape, "float32")
        assert_matches(ours(x), theirs({"x": x}), atol=1e-6)


def test_a_branch_whose_rank_does_not_fit_is_refused_in_a_call():
    ours = compiled(squeezing("y = Transpose <perm = [1, 0]> (s0)"))
    assert ours(np.ones((1, 4, 3), "float32")).shape == (3, 4)
    with pytest.raises(relay.Error, match=r"its condition is 0, and on that branch Transpose \(y\)"):
        ours(np.ones((2, 4, 3), "float32"))
    with pytest.raises(relay.Error, match=r"1 of the model's nodes cannot be imported:\s+Odd \(y\)"):
        imported(squeezing("y = Odd(s0)"))


def test_sequences_and_optionals():
    model = parsed("""g (float[N] x, int64 at) => (y, picked, count) <int64 first = {0}> {
        empty = SequenceEmpty()  one = SequenceInsert(empty, x)
        twice = Concat <axis = 0> (x, x)  two = SequenceInsert(one, twice, first)  three = SequenceInsert(two, x)
        mapped = SequenceMap(three, at) <body = b (float[] item, int64 n) => (float[] r) {
            k = Cast <to = 1> (n)  r = Add(item, k) }>
        held = Optional(mapped)  got = OptionalGetElement(held)  fewer = SequenceErase(got)
        y = ConcatFromSequence <axis = 0> (fewer)  picked = SequenceAt(got, at)  count = SequenceLength(fewer) }""")
    ours, x = compiled(model), np.float32([1, 2])
    for at in (0, 1, -1):
        items = [np.tile(x, 2) + at, x + at, x + at]
        assert [item.tolist() for item in ours(x, at)] == [[*items[0], *items[1]], list(items[at]), 2]
    with pytest.raises(relay.Error, match="position is 3; it must be from -3 to 2"):
        ours(x, 3)


def test_bfloat16_is_computed_in_float32(tmp_path):
    model = parsed("""g (float[N] x) => (y) {
        short = Cast <to = 16> (x)  product = Mul(short, w)  y = Cast <to = 1> (product) }""")
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    x, w = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -3.4e38, np.nan, 1e-3]), np.array([1.5], bfloat16)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    content = model.SerializeToString()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    for source in (content, tmp_path / "model.onnx"):
        found = relay.compile(relay.load(source), specialize=False)(x)
        np.testing.assert_array_equal(found, x.astype(bfloat16).astype("float32") * 1.5)


def test_a_model_as_bytes():
    content = parsed("g (float[2] x, float[2] w) => (y) { y = Mul(x, w) }").SerializeToString()
    module = relay.load(content, params={"w": np.float32([2, 3])}, shapes={"x": [None]})
    assert relay.compile(module, specialize=False)(np.float32([2])).tolist() == [4, 6]
    with pytest.raises(relay.Error, match="the bytes are damaged or truncated"):
        relay.frontend.from_onnx(content[:-3])


def test_refusals_within_functions_and_branches_are_listed():
    model = parsed("""g (float[2] x) => (y) {
        flag = Odd(x)  a = local.F(x)
        y = If(flag) <then_branch = t () => (p) { p = Odder(a) }, else_branch = e () => (q) { q = Oddest(a) }> }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Even(a) }""")
    with pytest.raises(relay.Error, match=r"(?s)Odd \(flag\).*Even \(a/b\).*Odder \(p\).*Oddest \(q\)"):
        imported(model)


def test_a_function_that_calls_itself_is_refused():
    model = parsed("""g (float[2] x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (a) => (c) { b = local.F(a)  c = local.F(b) }""")
    with pytest.raises(relay.Error, match="nested more than 32 deep"):
        imported(model)


def test_a_file_cut_anywhere_says_that_it_is_truncated(tmp_path):
    path, whole = tmp_path / "MODEL.ONNX", small_model().SerializeToString()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(relay.Error, match=r"MODEL\.ONNX: .*damaged or truncated"):
            load_onnx(path, None)
    path.write_bytes(whole)
    assert load_onnx(path, None) == imported(small_model())


def test_changed_bytes_raise_nothing_but_our_error(tmp_path):
    path, rng, loaded = tmp_path / "model.onnx", np.random.default_rng(0), 0
    for _ in range(1000):
        data = bytearray(small_model().SerializeToString())
        data[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(data)
        with contextlib.suppress(relay.Error):
            load_onnx(path, None)
            loaded += 1
    assert 0 < loaded < 500


def test_a_weight_that_is_too_short_is_damaged():
    model = small_model()
    model.graph.initializer[0].raw_data = WEIGHT[:4].tobytes()
    with pytest.raises(relay.Error, match=r"tensor 'w\.0' is damaged or truncated"):
        imported(model)


def test_a_missing_file_and_a_path_in_place_of_a_model(tmp_path):
    with pytest.raises(relay.Error, match=r"absent\.onnx: the file cannot be read"):
        load_onnx(tmp_path / "absent.onnx", None)
    with pytest.raises(relay.Error, match=r"takes an onnx\.ModelProto or bytes, not a str"):
        from_onnx("model.onnx")
