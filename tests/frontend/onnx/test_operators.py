"""The other operators, and the shape arithmetic of real exporters, against live ONNX Runtime."""

import io

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import relay_ops as relay
from relay_ops.frontend.onnx.node import CONVERTERS
from relay_ops.graph.elaborate import elaborate
from tests.frontend.onnx.models import compiled, imported, make_model, one_node, onnx_runtime, random_data
from tests.support import assert_matches

i64, f32 = np.int64, np.float32
X = (2, 4, 6, 6)
ROW = np.linspace(-0.9, 0.9, 6, dtype="float32")
WEIGHT = random_data(np.random.default_rng(0), (6, 2, 3, 2))
# The rest are exact. These approximate a function, or sum a dozen products in another order.
ROUNDED = {"Conv": 2e-6, "Sigmoid": 1e-6, "Tanh": 1e-6}
# Operator, constant inputs after `x`, attributes and opset.
CASES = [
    *[(op, [], {}, 19) for op in ("Abs", "Ceil", "Floor", "Identity", "Neg", "Reciprocal", "Relu", "Sigmoid", "Tanh")],
    *[(op, [ROW], {}, 19) for op in ("Add", "Div", "Equal", "Greater", "Less", "Mul", "PRelu", "Sub")],
    *[(op, [ROW, f32(0.25)], {}, 19) for op in ("Max", "Min", "Sum")],
    ("LeakyRelu", [], {}, 19),
    ("Clip", [f32(-0.5), f32(0.25)], {}, 19),
    ("Clip", [], {"min": -0.5}, 9),
    ("Cast", [], {"to": onnx.TensorProto.FLOAT16}, 19),
    ("CastLike", [np.float64(0)], {}, 19),
    ("Shape", [], {"start": -3, "end": 9}, 19),
    ("Reshape", [i64([0, -1, 3])], {}, 19),
    ("Flatten", [], {"axis": -2}, 19),
    ("Unsqueeze", [i64([-1, 0, 3])], {}, 19),
    ("Transpose", [], {"perm": [0, 2, 3, 1]}, 19),
    ("Concat", [np.ones((2, 1, 6, 6), "float32")], {"axis": -3}, 19),
    ("Gather", [i64([[-1, 0], [2, 2]])], {"axis": 2}, 19),
    ("Slice", [i64([-1, 1]), i64([-(2**63), 99]), i64([3, -3]), i64([-2, 1])], {}, 19),
    ("Slice", [], {"starts": [1, 0], "ends": [2, -1]}, 9),
    ("SpaceToDepth", [], {"blocksize": 3}, 19),
    ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}, 19),
    ("Conv", [WEIGHT, ROW], {"group": 2, "pads": [0, 1, 2, 0], "strides": [2, 1], "dilations": [1, 2]}, 19),
    ("Conv", [WEIGHT], {"group": 2, "auto_pad": "SAME_LOWER", "strides": [2, 1], "kernel_shape": [3, 2]}, 19),
]


@pytest.mark.parametrize(("op_type", "operands", "attrs", "opset"), CASES, ids=[case[0] for case in CASES])
def test_operator(op_type, operands, attrs, opset):
    constants = {f"c{number}": value for number, value in enumerate(operands)}
    model = one_node(op_type, {"x": ("float32", (2, 4, None, None))}, constants, opset, **attrs)
    x = random_data(np.random.default_rng(1), X)
    x[0, 0, 0] = ROW
    assert_matches(compiled(model)(x), onnx_runtime(model)({"x": x}), ROUNDED.get(op_type, 0))


def test_constants_squeeze_and_mod():
    nodes = [
        make_node("Constant", [], ["axes"], value_ints=[0]),
        make_node("Squeeze", ["x", "axes"], ["row"]),
        make_node("Mod", ["row", "divisor"], ["y"]),
    ]
    model = make_model(nodes, {"x": ("int64", (1, None)), "divisor": ("int64", (None, 1))})
    inputs = {"x": np.arange(-4, 5)[None], "divisor": i64([[-3], [2]])}
    assert_matches(compiled(model).run(inputs)[0], onnx_runtime(model)(inputs))


def test_every_operator_has_a_case():
    elsewhere = {"Constant", "Mod", "Squeeze", "Resize", "Upsample"}
    assert {case[0] for case in CASES} | elsewhere == set(CONVERTERS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("opset", "options"),
    [
        (9, lambda x: {"size": (x.shape[2] * 2, x.shape[3] * 4)}),
        (11, lambda x: {"size": (x.shape[2] + 3, x.shape[3] // 2), "mode": "bilinear", "align_corners": True}),
        (13, lambda x: {"scale_factor": 1.7, "mode": "bicubic", "recompute_scale_factor": True}),
        (18, lambda x: {"scale_factor": 2}),
    ],
)
def test_what_pytorch_exports_for_interpolate(opset, options):
    torch = pytest.importorskip("torch")

    class Network(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.interpolate(x, **options(x))

    file, free = io.BytesIO(), {"x": {0: "N", 2: "H", 3: "W"}}
    example = (torch.zeros(1, 3, 8, 8),)
    torch.onnx.export(Network(), example, file, input_names=["x"], dynamic_axes=free, opset_version=opset, dynamo=False)
    model = onnx.load_from_string(file.getvalue())
    # The batch and the channels are followed through the arithmetic, so the kernel resizes two axes only.
    assert [axis.index for axis in elaborate(imported(model)).result.node.parameters["spec"].axes] == [2, 3]
    ours, theirs = compiled(model), onnx_runtime(model)
    for shape in ((1, 3, 8, 8), (2, 3, 5, 31)):
        x = random_data(np.random.default_rng(2), shape)
        assert_matches(ours(x), theirs({"x": x}), atol=4e-6)  # 16 float32 terms, summed in another order


@pytest.mark.parametrize("op_type", ["SpaceToDepth", "DepthToSpace"])
def test_a_missing_blocksize_means_1(op_type):
    x = random_data(np.random.default_rng(3), X)
    assert_matches(compiled(one_node(op_type, {"x": ("float32", X)}))(x), x)


def test_a_block_that_does_not_divide_is_refused_at_run_time():
    model = compiled(one_node("SpaceToDepth", {"x": ("float32", (2, 4, None, None))}, blocksize=3))
    with pytest.raises(relay.Error, match=r"\(it\): the width is 7, which block_size 3 does not divide"):
        model(np.zeros((2, 4, 6, 7), "float32"))


@pytest.mark.parametrize(
    ("op_type", "operands", "attrs", "message"),
    [
        ("SpaceToDepth", [], {"blocksize": 0}, "blocksize is 0"),
        ("DepthToSpace", [], {"blocksize": -2}, "blocksize is -2"),
        ("SpaceToDepth", [], {"blocksize": 4}, "the height is 6, which block_size 4 does not divide"),
        ("DepthToSpace", [], {"blocksize": 3}, "the number of channels is 4"),
        ("Reshape", [i64([-2])], {}, "no other negative size"),
        ("Gather", [i64(2)], {}, "an index is 2; on axis 0 it must be from -2 to 1"),
        ("Unsqueeze", [i64([0, -6])], {}, "no axis twice"),
        ("Unsqueeze", [i64([0])], {"axes": [0]}, "both an attribute and an input"),
        ("Slice", [i64([0]), i64([1, 1])], {}, "must have one length"),
        ("Conv", [WEIGHT], {"group": 2, "pads": [1, 1]}, r"pads is \[1, 1\]"),
        ("Conv", [], {}, r"input 1 \(weight\) is missing"),
        ("Relu", [ROW], {}, "it has 2 inputs"),
        ("Concat", [], {}, "attribute axis is missing"),
        ("Cast", [], {"to": onnx.TensorProto.BFLOAT16}, "element type bfloat16"),
        ("Mod", [ROW], {"fmod": 1}, "fmod is 1"),
    ],
)
def test_refusal(op_type, operands, attrs, message):
    constants = {f"c{number}": value for number, value in enumerate(operands)}
    with pytest.raises(relay.Error, match=rf"{op_type} \(it\): .*{message}"):
        imported(one_node(op_type, {"x": ("float32", X)}, constants, **attrs))
