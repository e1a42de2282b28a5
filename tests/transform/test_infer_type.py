import numpy as np
import pytest

import relay_ops as relay
from relay_ops.graph.elaborate import elaborate

ANY = relay.Any()
SCALE = relay.var("s", shape=())


def image(*shape, dtype="float32"):
    return relay.var("x", shape=shape, dtype=dtype)


def type_of(expr):
    return relay.transform.InferType()(relay.IRModule.from_expr(expr))["main"].ret_type


@pytest.mark.parametrize(
    ("expr", "shape"),
    [
        (relay.nn.upsampling(image(2, 3, 5, 7), SCALE, SCALE), (2, 3, ANY, ANY)),
        (relay.nn.upsampling(image(2, 3, 5, 7), relay.const(2.0), 2), (2, 3, ANY, ANY)),
        (relay.nn.upsampling(image(2, 3, 5, 7), 2.5, 0.5), (2, 3, 12, 4)),
        (relay.nn.upsampling(image(ANY, 5, ANY, 3), 2, 2, "NHWC"), (ANY, 10, ANY, 3)),
        (relay.nn.upsampling(image(1, 2, 5, 7, 16), SCALE, SCALE, "NCHW16c"), (1, 2, ANY, ANY, 16)),
        (relay.nn.upsampling3d(image(1, 2, 3, 4, 5), SCALE, SCALE, SCALE, "NDHWC"), (1, ANY, ANY, ANY, 5)),
        (relay.image.resize1d(image(1, 2, ANY), [9]), (1, 2, 9)),
        (
            relay.image.resize3d(image(1, 2, ANY, 4, 5), relay.var("size", shape=(3,), dtype="int32")),
            (1, 2, ANY, ANY, ANY),
        ),
        (relay.nn.depth_to_space(image(1, 8, ANY, 3), 2), (1, 2, ANY, 6)),
        (relay.nn.space_to_batch_nd(image(1, 5, ANY, 3), [2, 2], [[1, 0], [0, 0]]), (4, 3, ANY, 3)),
        (relay.reshape(image(2, 3, 4), [-3, -4, 2, -1]), (6, 2, 2)),
        (relay.reshape(image(2, 3, 4), [0, -2]), (2, 3, 4)),
        (relay.reshape(image(ANY, 3, 4), [0, -1]), (ANY, 12)),
        (relay.strided_slice(image(2**31 + 8), [2**31], [2**31 + 4]), (4,)),
        (image(3, 1, ANY) + relay.var("y", shape=(ANY, 5)), (3, ANY, 5)),
    ],
)
def test_shapes(expr, shape):
    assert type_of(expr) == relay.TensorType(shape, "float32")
    assert all(isinstance(dim, int | relay.Any) for dim in type_of(expr).shape)


def test_every_expression_gets_a_type_and_the_original_is_untouched():
    inner = relay.nn.upsampling(image(1, 3, 4, 4, dtype="uint8"), SCALE, SCALE)
    module = relay.IRModule.from_expr(relay.cast(inner, "float16"))
    body = relay.Sequential([relay.transform.InferType()])(module)["main"].body
    assert (body.checked_type.dtype, body.args[0].checked_type) == (
        "float16",
        relay.TensorType((1, 3, ANY, ANY), "uint8"),
    )
    with pytest.raises(relay.Error, match=r"run relay\.transform\.InferType"):
        _ = inner.checked_type


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (relay.nn.upsampling(image(1, 3, 4, 4), relay.var("s", shape=(1,)), 2), "scale_h is .* it must have rank 0"),
        (relay.nn.upsampling(image(3, 4, 4), 2, 2), "rank 3; layout NCHW needs rank 4"),
        (relay.nn.upsampling(image(1, 3, 4, 4), 2, 2, "NCHX"), "layout 'NCHX' is not supported"),
        (relay.nn.upsampling(image(1, 3, 4, 4), 2, 2, "NCHH"), "layout 'NCHH' is not supported"),
        (relay.nn.upsampling(image(1, 3, 4, 4, 2), 2, 2, "NCHW2w"), "'NCHW2w' is not supported: it splits axis W"),
        (
            relay.nn.upsampling(image(1, 3, 4, 4, 8), 2, 2, "NCHW16c"),
            "8 elements on axis c, but layout NCHW16c needs 16",
        ),
        (relay.nn.upsampling(image(1, 3, 4, 4, dtype="bool"), 2, 2), "data has dtype bool"),
        (relay.nn.upsampling(image(1, 3, ANY, ANY), 0, 2), "scale_h is 0.0; it must be positive and finite"),
        (relay.nn.upsampling(image(1, 3, 4, 4), relay.const(np.nan), 2), "scale_h is nan"),
        (relay.nn.upsampling(image(1, 3, 4, 4), 0.1, 2), "axis H would go from 4 to 0"),
        (relay.nn.upsampling(image(1, 3, 4, 4), 1e30, 2), "the size must be from 1 to 2\\^31 - 1"),
        (relay.nn.upsampling(image(1, 3, 4, 4), 1e6, 1e6), "over the memory limit"),
        (relay.nn.space_to_depth(image(1, 3, 5, 4), 2), "the height is 5, which block_size 2 does not divide"),
        (relay.nn.depth_to_space(image(1, 6, 5, 4), 2), "channels is 6"),
        (relay.nn.depth_to_space(image(1, 6, 5, 4), 0), "block_size is 0"),
        (relay.nn.batch_to_space_nd(image(4, 1, 1), [2, 2], [[1, 1], [0, 0]]), "axis 1 of the result would have 0"),
        (relay.nn.space_to_batch_nd(image(1, 4, dtype="uint8"), [2], [[0, 0]], 300), "which uint8 cannot hold"),
        (image(2, 3) + relay.var("y", shape=(4,)), "do not broadcast: 3 meets 4"),
        (image(2) + relay.const(1), "one dtype"),
        (relay.nn.relu(relay.var("x")), "input 'x' has no type"),
        (relay.nn.relu(relay.Tuple([image(2)])), "data is not a tensor"),
        (relay.TupleGetItem(relay.Tuple([image(2)]), 1), "has no field 1"),
        (relay.If(SCALE, SCALE, SCALE), "must be a bool of rank 0"),
        (relay.If(relay.const(True), SCALE, image(2)), "must agree in rank and dtype"),
        (relay.Function([], image(2)), "variable %x is used, but is not an input"),
        (relay.Function([SCALE], SCALE, relay.TensorType((2,))), "its type is float32, but .* is declared"),
    ],
)
def test_refusals(expr, message):
    with pytest.raises(relay.Error, match=message):
        type_of(expr)


def test_recursion_with_no_way_out_is_refused():
    module = relay.IRModule({"main": relay.Function([SCALE], relay.GlobalVar("main")(SCALE))})
    with pytest.raises(relay.Error, match="@main calls itself"):
        relay.transform.InferType()(module)


def test_tuples_that_double_at_each_level_are_refused():
    value = SCALE
    for _ in range(60):
        value = relay.Tuple([value, value])
    with pytest.raises(relay.Error, match="tuples are nested"):
        type_of(value)


def test_params_are_bound_by_name():
    weight = relay.var("w", shape=(ANY,))
    function = relay.Function([SCALE, weight], SCALE * weight)
    assert type_of(relay.bind_params_by_name(function, {"w": np.ones(3, "float32")})).shape == (3,)
    with pytest.raises(relay.Error, match="declared as"):
        relay.bind_params_by_name(function, {"w": np.ones(3)})
    with pytest.raises(relay.Error, match="'v', which is not an input"):
        relay.bind_params_by_name(function, {"v": 1.0})


def test_an_operator_that_takes_a_tuple_apart_does_not_repeat_what_came_before():
    y = image(2)
    for _ in range(8):
        y = relay.sum(relay.stack([relay.exp(y), y], 0), axis=0)
    graph = elaborate(relay.IRModule.from_expr(y))
    assert [tensor.node.op.name for tensor in graph.computed].count("exp") == 8
