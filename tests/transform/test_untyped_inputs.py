"""Inputs that have no type get the one that their first reader implies."""

import numpy as np
import pytest
from relay_ops.classic.ir import diagnostics

import relay_ops as relay
from relay_ops import nn
from relay_ops.testing import run_infer_type

IMAGE, W = relay.var("x", shape=(relay.Any(), 8, 6, 4)), relay.var("w")
TYPED = relay.var("p", shape=(3, 2))


@pytest.mark.parametrize(
    ("expr", "shape"),
    [
        (nn.conv2d(IMAGE, W, channels=6, kernel_size=(3, 1)), (6, 8, 3, 1)),
        (
            nn.conv2d(IMAGE, W, channels=6, kernel_size=1, groups=2, data_layout="NHWC", kernel_layout="HWIO"),
            (1, 1, 2, 6),
        ),
        (nn.conv2d(IMAGE, W, channels=6, kernel_size=1, kernel_layout="OIHW4i2o"), (3, 2, 1, 1, 4, 2)),
        (nn.conv2d_transpose(IMAGE, W, channels=6, kernel_size=3, groups=2), (8, 3, 3, 3)),
        (nn.conv1d(relay.sum(IMAGE, 3), W, channels=5, kernel_size=2), (5, 8, 2)),
        (nn.dense(IMAGE, W, units=7), (7, 4)),
        (nn.matmul(IMAGE, W, units=7, transpose_a=True), (6, 7)),
        (nn.bias_add(IMAGE, W, axis=-2), (6,)),
        (nn.prelu(IMAGE, W), (8,)),
        (nn.batch_norm(IMAGE, W, W, W, W)[0], (8,)),
        (nn.layer_norm(IMAGE, W, W), (4,)),
        (relay.Function([TYPED], TYPED)(W), (3, 2)),
    ],
)
def test_the_reader_implies_the_type(expr, shape):
    typed = relay.transform.InferType()(relay.IRModule.from_expr(expr))["main"]
    assert typed.params[-1].checked_type == relay.TensorType(shape)


@pytest.mark.parametrize("expr", [nn.dense(IMAGE, W), IMAGE + W, nn.dense(W, IMAGE, units=2), relay.Tuple([W])])
def test_a_type_that_nothing_implies_is_asked_for(expr):
    with pytest.raises(relay.Error, match="input 'w' has no type; give"):
        run_infer_type(expr)


def test_a_compile_infers_them():
    data, weight = np.arange(6, dtype="float32").reshape(2, 3), np.ones((1, 3), "float32")
    layer = nn.bias_add(nn.dense(relay.var("x", shape=(2, 3)), W, units=1), relay.var("b", relay.IncompleteType()))
    model = relay.compile(layer, params={"w": weight})
    np.testing.assert_array_equal(model(data, np.ones(1, "float32")), [[4], [13]])


def test_a_renderer_is_shown_the_error():
    shown = []
    diagnostics.override_renderer(lambda context: shown.extend(item.message for item in context.diagnostics))
    try:
        with pytest.raises(relay.Error) as caught:
            run_infer_type(W)
    finally:
        diagnostics.override_renderer(None)
    assert shown == [str(caught.value)]
