"""What the backend cases leave out, against live ONNX Runtime: free dims, constant operands and early opsets."""

import io
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import relay_ops as relay
from relay_ops.frontend.onnx import supported_operators
from relay_ops.graph.elaborate import elaborate
from tests.frontend.onnx import backend
from tests.frontend.onnx.models import (
    compiled,
    compiled_together,
    imported,
    make_model,
    one_node,
    onnx_runtime,
    random_data,
)
from tests.support import assert_matches

OTHER_FAMILIES = ("free_sizes", "fused", "importer", "loops", "random", "recurrent")
i64, f32, u8, i8 = np.int64, np.float32, np.uint8, np.int8
X = (2, 4, 6, 6)
ROW = np.linspace(-0.9, 0.9, 6, dtype="float32")
CHANNELS = f32([0.5, 1, 1.5, 2])
SCALE, ZERO = f32(1 / 37), u8(120)
MS = "com.microsoft."


def weight(*shape, dtype="float32"):
    return random_data(np.random.default_rng(0), shape, dtype)


WEIGHT = weight(6, 2, 3, 2)
QUANTISED_WEIGHT = [weight(6, 2, 3, 2, dtype="int8") // 2, (ROW + 1) / 500, np.zeros(6, i8)]


def case(op_type, *operands, opset=19, dtype="float32", shape=(None, 4, None, None), atol=0, **attrs):
    """A node on `x` and constants. Floats that are summed or approximated get an `atol` of a few roundings."""
    constants = {f"c{number}": value for number, value in enumerate(operands)}
    return one_node(op_type, {"x": (dtype, shape)}, constants, opset, **attrs), atol


def graph(*nodes, atol=0, **constants):
    return make_model(list(nodes), {"x": ("float32", (None, 4, None, None))}, constants), atol


def after_rounding(op_type, inputs, **attrs):
    """A node of a QDQ model, with nothing after it to round its result."""
    kernel, scales, zeros = QUANTISED_WEIGHT
    return graph(
        make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        make_node("DequantizeLinear", ["q", "s", "z"], ["x2"]),
        make_node("DequantizeLinear", ["w", "scales", "zeros"], ["w2"], axis=0),
        make_node("DequantizeLinear", ["w", "pair"], ["crosswise"], axis=1),
        make_node("DequantizeLinear", ["bias", "products"], ["bias2"], axis=0),
        make_node(op_type, inputs, ["y"], **attrs),
        atol=1e-6,
        **{"s": SCALE, "z": ZERO, "w": kernel, "scales": scales, "zeros": zeros, "pair": scales[:2], "row": ROW},
        **{"bias": np.int32(ROW * 999), "products": SCALE * scales, "twice": f32([1, 1, 2, 2])},
    )


FAMILIES = {
    "elements": [
        case("PRelu", CHANNELS.reshape(4, 1, 1)),
        case("Clip", f32(-0.5), f32(0.25)),
        case("Clip", f32(0.5), f32(0.25)),
        case("Clip", min=-0.5, opset=9),
        case("Pow", f32(2)),
        case("Dropout", ratio=0.3, opset=7),
        case(MS + "Gelu", atol=1e-6),
        case(MS + "QuickGelu", alpha=1.5, atol=1e-6),
    ],
    "outside the standard": [
        case("ImageScaler", scale=0.5, bias=CHANNELS.tolist(), opset=7),
        case("Affine", alpha=0.5, beta=3.0, opset=7),
        case("Crop", border=[1, 2, 0, 1], opset=7),
        case("Crop", border=[1, 2, 0, 0], scale=[3, 4], opset=7),
        case(MS + "GridSample", weight(1, 2, 3, 2), mode="bilinear", shape=(1, 4, None, None), opset=13, atol=2e-6),
    ],
    "shapes": [
        case("Shape", start=-3, end=9),
        case("Size"),
        case("Reshape", i64([0, -1, 2])),
        case("Flatten", axis=-2),
        case("Unsqueeze", i64([-1, 0, 3])),
        case("Expand", i64([2, 1, 1, 1, 1])),
        case("Tile", i64([1, 2, 1, 3])),
        case("Gather", i64([[-1, 0], [2, 2]]), axis=2),
        case("Slice", i64([-1, 1]), i64([-(2**63), 99]), i64([3, -3]), i64([-2, 1])),
        case("Slice", starts=[0, 1], ends=[1, -1], opset=9),
        case("Split", axis=1, split=[1, 3], outputs=2, opset=11),
        case("Split", axis=2, num_outputs=2, outputs=2),
        case("Pad", mode="reflect", pads=[0, 0, 1, 2, 0, 0, 2, 0], opset=7),
        case("Pad", i64([1, -1, 0, 2]), f32(3), i64([-1, 2])),
        case("CenterCropPad", i64([7, 8]), axes=[2, 3]),
        case("Trilu", i64(1)),
        graph(
            make_node("SplitToSequence", ["x"], ["parts"], axis=1, keepdims=0),
            make_node("SequenceAt", ["parts", "last"], ["a"]),
            make_node("SequenceConstruct", ["a", "a"], ["twice"]),
            make_node("ConcatFromSequence", ["twice"], ["y"], axis=-1, new_axis=1),
            last=i64(-1),
        ),
    ],
    "windows": [
        case("Conv", WEIGHT, ROW, group=2, pads=[0, 1, 2, 0], strides=[2, 1], dilations=[1, 2], atol=2e-6),
        case("Conv", WEIGHT, group=2, auto_pad="SAME_LOWER", strides=[2, 1], kernel_shape=[3, 2], atol=2e-6),
        case("Conv", weight(3, 4, 2), pads=[1, 0], shape=(None, 4, None), atol=2e-6),
        case("ConvTranspose", weight(4, 3, 3, 2), ROW, group=2, strides=[2, 2], pads=[1, 0, 0, 1], atol=2e-6),
        case("ConvTranspose", weight(4, 1, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER", atol=2e-6),
        case("ConvTranspose", weight(4, 1, 3, 3), strides=[2, 2], output_shape=[12, 12], shape=X, atol=2e-6),
        case("MaxPool", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, outputs=2),
        case("MaxPool", kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER", storage_order=1, outputs=2),
        *(
            case(f"{MS}FusedConv", WEIGHT, ROW, group=2, activation=name, activation_params=numbers, atol=2e-6)
            for name, numbers in (("HardSigmoid", [0.25, 0.4]), ("Clip", [-0.5, 0.75]), ("LeakyRelu", [0.2]))
        ),
        case("Col2Im", i64([5, 4]), i64([2, 3]), shape=(None, 6, 6), strides=[2, 1], pads=[1, 0, 0, 0], atol=1e-6),
        case("AveragePool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, atol=1e-6),
        case("GlobalAveragePool", atol=1e-6),
    ],
    "statistics": [
        case("ReduceMean", axes=[2, -1], keepdims=0, opset=11, atol=1e-6),
        case("ReduceL2", i64([1]), atol=1e-6),
        case("ReduceMax", keepdims=0),
        case("Softmax", axis=2, opset=11, atol=1e-6),
        case("LogSoftmax", opset=7, atol=2e-6),
        case("Hardmax", axis=2),
        case("CumSum", i64(-1), reverse=1, atol=1e-6),
        case("BatchNormalization", CHANNELS, CHANNELS, CHANNELS, CHANNELS, spatial=1, opset=7, atol=1e-6),
        case("BatchNormalization", *[weight(4, 6, 6) + 2] * 4, spatial=0, opset=7, shape=X, atol=2e-6),
        case("GroupNormalization", CHANNELS, CHANNELS, num_groups=2, opset=21, atol=4e-6),
        case("Einsum", weight(4, 3), weight(3), equation="ncHW,ck,k->nWH", atol=2e-6),
    ],
    "quantised": [
        case("QuantizeLinear", CHANNELS / 300, i8([1, -2, 3, 0])),
        case(MS + "QuantizeLinear", SCALE, ZERO),
        case(MS + "DequantizeLinear", SCALE, ZERO, dtype="uint8"),
        case(
            "QLinearConv",
            SCALE,
            ZERO,
            *QUANTISED_WEIGHT,
            SCALE,
            ZERO,
            np.int32(ROW * 999),
            group=2,
            pads=[1] * 4,
            dtype="uint8",
        ),
        case(
            "ConvInteger",
            weight(3, 4, 2, dtype="uint8"),
            ZERO,
            u8(7),
            pads=[1, 0],
            shape=(None, 4, None),
            dtype="uint8",
        ),
        case("MatMulInteger", weight(4, 3, dtype="uint8"), ZERO, u8([1, 2, 3]), shape=(None, 4), dtype="uint8"),
        case(
            MS + "QGemm",
            SCALE,
            ZERO,
            weight(3, 4, dtype="uint8"),
            SCALE,
            ZERO,
            np.int32([9, -99, 999]),
            f32(0.3),
            ZERO,
            transB=1,
            shape=(None, 4),
            dtype="uint8",
        ),
        # ONNX Runtime folds the scales of these into one factor or a table, so a near tie may round the other way.
        *[
            case(f"{MS}QLinear{name}", SCALE, ZERO, *operands, f32(scale), u8(9), dtype="uint8", atol=1, **attrs)
            for name, operands, scale, attrs in [
                ("Add", [u8([[[7]], [[200]], [[0]], [[99]]]), SCALE, ZERO], 0.03, {}),
                ("Mul", [u8([[[7]], [[200]], [[0]], [[99]]]), SCALE, ZERO], 0.03, {}),
                ("AveragePool", [], 0.01, {"kernel_shape": [3, 3]}),
                ("GlobalAveragePool", [], 0.01, {}),
                ("LeakyRelu", [], 0.02, {"alpha": 0.1}),
                ("Sigmoid", [], 0.005, {}),
            ]
        ],
        after_rounding("Conv", ["x2", "w2", "bias2"], group=2, pads=[1] * 4),
        after_rounding("Conv", ["x2", "w2", "row"], group=2),
        # These scales belong to the channels, not the filters, so the layer stays in floats.
        after_rounding("Conv", ["x2", "crosswise"], group=2),
        after_rounding("MaxPool", ["x2"], kernel_shape=[2, 3], pads=[1] * 4),
        after_rounding("Resize", ["x2", "", "twice"]),
        graph(
            make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
            make_node("QLinearSoftmax", ["q", "s", "z", "fine", "none"], ["p"], domain=MS[:-1], axis=1, opset=13),
            make_node("QLinearConcat", ["s", "z", "q", "s", "z", "p", "fine", "none"], ["y"], domain=MS[:-1], axis=1),
            atol=1,
            s=SCALE,
            z=ZERO,
            fine=f32(1 / 256),
            none=u8(0),
        ),
    ],
}


def _input(model, number):
    """Free dims get other sizes in each of two runs."""
    declared = model.graph.input[0].type.tensor_type
    shape = [dim.dim_value or size for dim, size in zip(declared.shape.dim, (X, (1, 4, 9, 7))[number], strict=False)]
    return random_data(
        np.random.default_rng(number), shape, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).name
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_operators_at_two_sizes(family):
    models = [model for model, _ in FAMILIES[family]]
    run = compiled_together(models)
    for number in range(2):
        inputs = [[_input(model, number)] for model in models]
        for (model, atol), (x,), outputs in zip(FAMILIES[family], inputs, run(inputs), strict=True):
            print(onnx.printer.to_text(model.graph.node[-1]))
            for output, expected in zip(outputs, onnx_runtime(model, every_output=True)({"x": x}), strict=True):
                assert_matches(output, expected, atol)


def test_every_operator_has_a_case():
    here = {
        f"{node.domain}.{node.op_type}".lstrip(".")
        for cases in FAMILIES.values()
        for model, _ in cases
        for node in model.graph.node
    }
    with_cases, supported = here | set(map(backend.op_type, backend.cases())), set(supported_operators())
    # The families that need more than one node, or their own bar, have files of their own.
    files = [Path(__file__).with_name(f"test_{name}.py") for name in OTHER_FAMILIES]
    named = {word for file in files for word in re.findall(r"\w+", file.read_text())}
    assert with_cases <= supported
    assert [name for name in supported - with_cases if name.rpartition(".")[2] not in named] == []


def test_what_onnx_runtime_lacks_against_the_definition():
    """An even LRN window, and opset 18's scale and bias for each group."""
    x, factors = weight(*X), f32([2, 3])
    lrn, groups = (
        case("LRN", size=2, alpha=1.0)[0],
        case("GroupNormalization", factors, factors, num_groups=2, opset=18)[0],
    )
    (local,), (grouped,) = compiled_together([lrn, groups])([[x], [x]])
    squares = np.pad(x * x, [(0, 0), (0, 1), (0, 0), (0, 0)])
    assert_matches(local, x / (1 + (squares[:, :-1] + squares[:, 1:]) / 2) ** f32(0.75), atol=1e-6)
    rows = x.reshape(2, 2, -1)
    rows = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + f32(1e-5))
    assert_matches(grouped, ((rows + 1) * factors[:, None]).reshape(X), atol=4e-6)


def test_lists_that_come_at_run_time_are_checked():
    nodes = [
        make_node("Split", ["x", "sizes"], ["a", "b"], name="cut"),
        make_node("ReduceSum", ["b", "axes"], ["y"], name="total"),
    ]
    model = compiled(
        make_model(nodes, {"x": ("int32", (None, 2, 2)), "sizes": ("int64", (2,)), "axes": ("int64", (2,))})
    )
    x = np.arange(20, dtype="int32").reshape(5, 2, 2)
    assert_matches(model(x, i64([2, 3]), i64([-1, 0])), x[2:].sum((0, 2), "int32", keepdims=True))
    for sizes, axes, message in [
        ([2, 2], [0, 1], r"\(cut\): axis 0 has 3 elements, but must have 2"),
        ([2, 3], [0, 3], r"\(total\): an axis is 3; for rank 3 it must be from -3 to 2"),
        ([2, 3], [2, -1], r"\(total\): axes is \(2, -1\); it must name no axis twice"),
    ]:
        with pytest.raises(relay.Error, match=message):
            model(x, i64(sizes), i64(axes))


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
        ("Cast", [], {"to": onnx.TensorProto.FLOAT8E5M2}, "element type float8e5m2"),
        ("Split", [i64([1, 1])], {}, "it splits into 2 parts, but has 1 outputs"),
        ("Split", [i64([3])], {}, "sizes that add up to the length of axis 0"),
        ("Relu", [], {"outputs": 2}, "it has 2 outputs, but gives 1"),
        ("Pad", [i64([1, 1])], {}, "pads has 2 items; it must have 8"),
        ("MaxPool", [], {"kernel_shape": [2]}, r"kernel_shape is \[2\]; it must have 2 items"),
        ("Einsum", [], {"equation": "abc->a"}, "'abc' for an operand of rank 4"),
        ("Einsum", [], {"equation": "abcd->aa"}, "each letter of the inputs once"),
        ("QuantizeLinear", [f32([1, 2])], {}, "scale has 2 elements, but axis 1 of data has 4"),
    ],
)
def test_refusal(op_type, operands, attrs, message):
    constants = {f"c{number}": value for number, value in enumerate(operands)}
    with pytest.raises(relay.Error, match=rf"{op_type} \(it\): .*{message}"):
        imported(one_node(op_type, {"x": ("float32", X)}, constants, **attrs))
