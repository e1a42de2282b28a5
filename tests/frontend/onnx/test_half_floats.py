"""A float16 network is computed in float32 from node to node, as ONNX Runtime computes it."""

import numpy as np
from onnx import TensorProto
from onnx.helper import make_node

from relay_ops.plan.steps import make_plan
from relay_ops.transform.pipeline import optimized
from tests.frontend.onnx.models import compiled, imported, make_model, onnx_runtime


def network(dtype):
    rng = np.random.default_rng(0)
    shapes = {"w": (16, 16, 3, 3), "b": (16,), "v": (4, 32, 1, 1)}
    weights = {name: (rng.normal(size=shape) / 8).astype(dtype) for name, shape in shapes.items()}
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["a"], pads=[1] * 4),
        make_node("Sigmoid", ["a"], ["gate"]),
        make_node("Mul", ["a", "gate"], ["c"]),
        make_node("MaxPool", ["c"], ["d"], kernel_shape=[3, 3], pads=[1] * 4),
        make_node("Concat", ["c", "d"], ["e"], axis=1),
        make_node("Conv", ["e", "v"], ["y"]),
    ]
    return make_model(nodes, {"x": (dtype, [1, 16, 9, 10])}, weights)


def test_a_network_has_the_kernels_of_its_float32_form():
    half, single = (list(make_plan(optimized(imported(network(dtype)))).kernels) for dtype in ("float16", "float32"))
    # The input is widened, and the last convolution rounds.
    assert len(single) > 5
    assert list(map(repr, half[1:-2])) == list(map(repr, single[:-2]))


def test_its_result_is_rounded_once():
    inputs = {"x": np.random.default_rng(1).normal(size=(1, 16, 9, 10)).astype("float16")}
    expected = onnx_runtime(network("float16"))(inputs)
    np.testing.assert_allclose(compiled(network("float16"))(inputs["x"]), expected, rtol=2**-10, atol=1e-5, strict=True)


def test_only_a_cast_to_float16_rounds_on_the_way():
    def through(*between):
        last = between[-1].output[0] if between else "a"
        nodes = [make_node("MatMul", ["x", "w"], ["a"]), *between, make_node("Sub", [last, "large"], ["y"])]
        constants = {"w": np.ones((2, 1), "float16"), "large": np.float16([2048])}
        return compiled(make_model(nodes, {"x": ("float16", [1, 2])}, constants))(np.float16([[2048, 0.5]])).item()

    assert through() == 0.5
    there = make_node("Cast", ["a"], ["b"], to=TensorProto.FLOAT)
    assert through(there, make_node("Cast", ["b"], ["c"], to=TensorProto.FLOAT16)) == 0


def test_a_cast_to_float32_gets_the_unrounded_value():
    nodes = [make_node("MatMul", ["x", "w"], ["a"]), make_node("Cast", ["a"], ["y"], to=TensorProto.FLOAT)]
    model = make_model(nodes, {"x": ("float16", [1, 2])}, {"w": np.ones((2, 1), "float16")})
    assert compiled(model)(np.float16([[2048, 0.5]])).item() == 2048.5
