"""Nodes at the edges of what is valid. We give what ONNX Runtime gives, and refuse what it refuses."""

import re

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import relay_ops as relay
from tests import emulator
from tests.frontend.onnx.models import compiled, compiled_together, imported, make_model, one_node, onnx_runtime
from tests.support import assert_matches

f16, f32, i32, i64, u8 = np.float16, np.float32, np.int32, np.int64, np.uint8
ROW, LINE = f32([3, 1, 4, 2]), f32([[[1, 2]]])
IMAGE = np.random.default_rng(0).integers(-9, 9, (1, 16, 2, 5)).astype("float32")
BOXES = f32([[[0, 0, 1, 1], [2, 2, 3, 3], [5, 5, 6, 6]]])


def node(op_type, *operands, fixed=(), free=True, **attrs):
    """A model and its inputs. `fixed` operands are constants, and `free` frees the first one's dims."""
    values = {f"x{number}": np.asarray(x) for number, x in enumerate(operands)}
    inputs = {name: (x.dtype, [None] * x.ndim if free and name == "x0" else x.shape) for name, x in values.items()}
    return one_node(op_type, inputs, {f"c{number}": x for number, x in enumerate(fixed)}, **attrs), values


def slices():
    for bounds in ([-10, -20, 0, -1], [-5, -4, -1, -2], [2, 2**63 - 1, 0, -1], [-10, 3, 0, 2]):
        lists = list(i64(bounds)[:, None])
        yield from (node("Slice", ROW, *lists), node("Slice", ROW, fixed=lists), node("Slice", ROW[:0], fixed=lists))
        yield node("Slice", ROW, fixed=lists, free=False)


def pools():
    """ONNX Runtime has other kernels for 16 channels, which divide otherwise and crash on an empty result."""
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    for free in (False, True):
        yield node("MaxPool", IMAGE, free=free, outputs=2, **window)
        yield node("MaxPool", IMAGE[:, :3], free=free, kernel_shape=[3, 3])
        yield node("AveragePool", IMAGE[:, :3], free=free, kernel_shape=[4, 2], strides=[2, 1])
        yield from (
            node("AveragePool", IMAGE[:, :3], free=free, count_include_pad=1, opset=n, **window) for n in (11, 19)
        )
    yield node("LpPool", LINE, kernel_shape=[4], strides=[2], pads=[1, 0], p=1)


def transposed_convolutions():
    for mode in ("SAME_UPPER", "SAME_LOWER"):
        yield node("ConvTranspose", IMAGE, fixed=[np.ones((16, 2, 1, 4), f32)], strides=[3, 3], auto_pad=mode)
    yield node("ConvTranspose", LINE, fixed=[f32([[[2]]])], strides=[3], auto_pad="SAME_UPPER", output_padding=[1])
    yield node("ConvTranspose", LINE, fixed=[f32([[[2]]])], strides=[3], output_shape=[6])


def others():
    yield from (node("TopK", ROW, i64([k]), outputs=2) for k in (0, 3))
    yield node("TopK", ROW, fixed=[i64([0])], outputs=2)
    yield one_node("Squeeze", {"x": ("float32", [1, None, 1])}), {"x": ROW.reshape(1, 4, 1)}
    yield from (node("Range", *f32(bounds)) for bounds in ([0, 1, 0.04], [0.1, 0.4, 0.1], [1, 0, 1]))
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": -1.0, "antialias": 1}
    window, scales = f32([0, 0, 0.4, 0, 1, 1, 1.3, 1]), f32([1, 1, 1.1, 0.5])
    yield node("Resize", IMAGE.reshape(1, 5, 4, 8), fixed=[window, scales], free=False, mode="linear", **crop)
    for dtype in ("int8", "uint8", "int16", "uint16", "uint32"):
        yield node(
            "Cast", f32([-1.5, 200, 300, -40000, 70000]), to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        )
    yield node("Clip", ROW, f32(np.nan), f32(2))
    yield node("OneHot", i64([5, -5, -1]), i64(3), f32([0, 1]))
    yield node("NonMaxSuppression", BOXES, f32([[[np.nan, 1, 3]]]), i64([5]), f32([0.5]))
    yield node("Gemm", f16([[200, 300]]), f16([[400], [500]]), f16([-7]), alpha=0.001)
    statistics = [f32([2]), f32([1]), f32([-1e5]), f32([1e10])]
    yield node("BatchNormalization", f16([[60000], [-7]]), fixed=statistics, free=False)


def wide_boxes():
    image, boxes = IMAGE.reshape(1, 1, 16, 10) + 9, f32([[-2000, 3, 3000, 5], [1, -4e4, 3, 7], [99, 1, 3000, 2]])
    yield from (node("RoiAlign", image, boxes, i64([0, 0, 0]), mode=mode, opset=11) for mode in ("avg", "max"))


@pytest.mark.parametrize("family", [slices, pools, transposed_convolutions, others, wide_boxes])
def test_results(family):
    models, inputs = zip(*family(), strict=True)
    results = compiled_together(models)([values.values() for values in inputs])
    for model, values, outputs in zip(models, inputs, results, strict=True):
        print(onnx.printer.to_text(model.graph))
        for found, expected in zip(outputs, onnx_runtime(model, every_output=True)(values), strict=True):
            # Means and ranges are summed in another order.
            assert_matches(found, expected, 1e-6 * np.abs(expected).max(initial=0) if found.dtype == f32 else 0)


def test_on_the_gpu():
    larger = (node("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[stride, 2]) for stride in (1, 2))
    for model, values in (*larger, next(wide_boxes())):
        emulator.check(imported(model), [list(values.values())])


def refused():
    """Each with a node that is valid, the operand that spoils it, and the refusal."""
    gather, rois = "an index is 4; on axis 0 it must be from -4 to 3", node("RoiAlign", IMAGE, BOXES[0, :1], i64([0]))
    yield node("Gather", ROW, i64([-4])), {"x1": i64([4])}, gather
    yield node("GatherElements", ROW, i64([3])), {"x1": i64([4])}, gather
    yield node("GatherND", ROW, i64([[-1]])), {"x1": i64([[-5]])}, "an index is -5"
    yield node("ScatterElements", ROW, i64([0]), f32([7])), {"x1": i64([4])}, gather
    yield node("ScatterND", ROW, i64([[0]]), f32([7])), {"x1": i64([[2**40]])}, f"an index is {2**40}"
    yield node("MaxUnpool", LINE, i64([[[0, 3]]]), kernel_shape=[2], strides=[2]), {"x1": i64([[[0, -1]]])}, "is -1"
    yield node("ReverseSequence", ROW[:, None], i64([4])), {"x1": i64([5])}, "is 5"
    yield from ((node(name, i32([7]), i32([2])), {"x1": i32([0])}, "0") for name in ("Div", "Mod"))
    yield node("TopK", ROW, i64([1]), outputs=2), {"x1": i64([-1])}, "k is -1"
    yield node("OneHot", i64([0]), i64(3), f32([0, 1])), {"x1": np.array(0)}, "depth is 0"
    yield rois, {"x2": i64([1])}, "the batch index of a box is 1"
    yield rois, {"x1": f32([[0, 0, np.nan, 1]])}, "an edge of a box is .*nan"
    suppression = node("NonMaxSuppression", BOXES, f32([[[1, 2, 3]]]), i64([5]), f32([1]))
    yield suppression, {"x3": f32([1.5])}, r"iou_threshold is 1\.5"
    blocks = node("DequantizeLinear", u8([[1, 2, 3]]), f32([[1, 2]]), axis=1, block_size=2, opset=21)
    yield from (
        (blocks, {"x0": np.ones((1, 2 * count), u8)}, f"has 2 elements, but must have {count}") for count in (1, 3)
    )
    square = ROW.reshape(2, 2)
    yield node("Gemm", square, square, square), {"x0": square[:1]}, "has 2 elements, but must have 1"
    enlarged = node("ConvTranspose", f32([[[1, 2, 3]]]), fixed=[f32([[[2]]])], strides=[3], output_shape=[7])
    yield enlarged, {"x0": LINE}, "axis 2 has 2 pixels; to give the 7 of output_shape it needs at least 3"


def test_refusals_name_the_node_and_the_value():
    cases = list(refused())
    run, valid = compiled_together([model for (model, _), _, _ in cases]), [values for (_, values), _, _ in cases]
    for number, ((model, values), spoilt, message) in enumerate(cases):
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            onnx_runtime(model)(values | spoilt)
        with pytest.raises(relay.Error, match=rf"\(it\).*{message}"):
            run([(each | spoilt if other == number else each).values() for other, each in enumerate(valid)])
    for ((model, values), _, _), outputs in zip(cases, run([each.values() for each in valid]), strict=True):
        assert_matches(outputs[0], onnx_runtime(model)(values), 1e-6)


def test_a_squeeze_that_would_change_its_rank_says_what_to_do():
    model = one_node("Squeeze", {"x": ("float32", [None, 1, 4])})
    with pytest.raises(relay.Error, match=r"\(it\): the free axis 0 has 1 element.*" + re.escape("shapes=")):
        compiled(model)(ROW.reshape(1, 1, 4))
    assert relay.transform.InferType()(imported(model, shape={"x": [1, 1, 4]}))["main"].ret_type.shape == (4,)


def test_deep_sums_of_two_quantised_inputs():
    """The oracle is arithmetic on the real numbers."""

    def product(op_type, *shapes, free=False):
        nodes = [make_node("DequantizeLinear", [name, "scale"], [f"{name}2"]) for name in "xw"]
        inputs = {
            name: ("uint8", [None] * len(dims) if free else dims) for name, dims in zip("xw", shapes, strict=True)
        }
        model = make_model([*nodes, make_node(op_type, ["x2", "w2"], ["y"])], inputs, {"scale": f32(2**-8)})
        return model, [np.full(dims, 255, u8) for dims in shapes]

    models, inputs = zip(
        product("MatMul", (1, 2**16), (2**16,)),
        product("MatMul", (1, 2**16), (2**16, 1), free=True),
        product("Conv", (1, 1, 256, 256), (1, 1, 256, 256)),
        strict=True,
    )
    for [found] in compiled_together(models)(inputs):
        np.testing.assert_allclose(found, 255**2, rtol=1e-3)  # 2**16 equal terms, summed in float32


def test_a_quantised_layer_with_operands_of_the_wrong_rank_is_refused():
    reals = [make_node("DequantizeLinear", [name, "scale"], [f"{name}2"]) for name in "xw"]
    for op_type, weight in [("MatMul", u8(1)), ("Conv", u8([[1]]))]:
        nodes = [*reals, make_node(op_type, ["x2", "w2"], ["y"], name="it")]
        with pytest.raises(relay.Error, match=r"\(it\): .*rank"):
            imported(make_model(nodes, {"x": ("uint8", (1, 1, 2, 2))}, {"scale": f32(1), "w": weight}))


def test_stored_values_stay_stored_through_a_reshape():
    nodes = [
        make_node("DequantizeLinear", ["x", "scale"], ["real"]),
        make_node("Reshape", ["real", "dims"], ["flat"]),
        make_node("QuantizeLinear", ["flat", "scale"], ["y"]),
    ]
    main = imported(make_model(nodes, {"x": ("uint8", (2, 3))}, {"scale": f32(0.1), "dims": np.int64([6])}))["main"]
    assert (main.body.op.name, main.body.args) == ("reshape", main.params)


def test_sums_that_leave_int32():
    """ONNX Runtime's integer kernels wrap here, so the oracle is arithmetic on the real numbers."""
    x, weight, bias = u8([[0, 0], [255, 200]]), np.int8([[100, 127], [-100, -127]]), i32([2**31 - 1, -(2**31)])
    scales = {"one": f32(1), "tiny": f32(2**-24), "zero": u8(0), "none": np.int8(0), "two": f32(2), "middle": u8(128)}

    def layer(nodes, data, weight, bias=bias):
        return make_model(nodes, {"x": ("uint8", data.shape)}, {"w": weight, "b": bias, **scales}), [data]

    def qdq(op_type, count, **attrs):
        reals = [
            make_node("DequantizeLinear", [name, "one" if name == "x" else "tiny"], [f"{name}2"]) for name in "xwb"
        ]
        return [*reals, make_node(op_type, ["x2", "w2", "b2"][:count], ["y"], **attrs)]

    operands, images = ["x", "one", "zero", "w", "tiny", "none"], [item[..., None, None] for item in (x, weight)]
    models, inputs = zip(
        layer(qdq("Conv", 3), *images),
        layer(qdq("Gemm", 3, transB=1), x, weight),
        layer([make_node("QLinearConv", [*operands, "two", "middle", "b"], ["y"])], *images),
        layer(
            [make_node("QGemm", [*operands, "b", "two", "middle"], ["y"], domain="com.microsoft", transB=1)], x, weight
        ),
        layer(qdq("MatMul", 2), np.full((1, 2**17), 255, u8), np.full((2**17, 1), 127, "int8")),
        strict=True,
    )
    *layers, [deep] = compiled_together(models)(inputs)
    real = (x @ weight.T.astype("float64") + bias) * 2.0**-24
    for [found], expected in zip(layers, [f32(real)] * 2 + [u8(np.rint(real / 2) + 128)] * 2, strict=True):
        assert_matches(found.reshape(2, 2), expected, 2.0**-16)  # one rounding of 128
    np.testing.assert_allclose(deep, [[255 * 127 / 2**7]], rtol=1e-3)  # 2**17 equal terms, summed in float32
