"""Named dims: their formulas, what inference makes of them, and their checks at run time."""

import pickle

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.classic import relay as classic
from relay_ops.classic import te, tir
from relay_ops.testing import run_infer_type

n, c, h, w = map(relay.Dim, "nchw")


def test_formulas_are_equal_if_they_simplify_alike():
    assert n + n == 2 * n == n * 2.0 != n
    assert (n + 2) - n == 2
    assert n != relay.Any() != n
    assert n * 1.5 == n + relay.Any() == relay.Any()


def test_inference_gives_formulas():
    x = relay.var("x", shape=(n, 4, h, w))
    cases = [
        (relay.nn.upsampling(x, 2, 2), (n, 4, h * 2, w * 2)),
        (relay.nn.max_pool2d(x, 3, 2, padding=1), (n, 4, (h + 1) // 2, (w + 1) // 2)),
        (relay.nn.batch_flatten(x), (n, 4 * h * w)),
        (relay.concatenate([x, relay.var("y", shape=(n, c, h, w))], 1), (n, c + 4, h, w)),
        (relay.nn.upsampling(x, relay.var("s", shape=()), 1), (n, 4, relay.Any(), relay.Any())),
    ]
    for expr, shape in cases:
        assert run_infer_type(expr).checked_type == relay.TensorType(shape)


def test_fixed_dims_read_as_in_relay():
    found = run_infer_type(relay.transpose(relay.var("x", shape=(2, 3)))).checked_type
    assert [dim.value for dim in found.shape] == [3, 2]
    assert found.concrete_shape == (3, 2)
    with pytest.raises(relay.Error, match="has a free dim"):
        _ = relay.TensorType((n,)).concrete_shape


def test_formulas_survive_text_and_pickling():
    shape = (n * c, (h + 1) // 2 - w, 5 - n, (n + 1) * (c + 2) * 3, relay.Dim("batch size"), relay.Dim("inf"), n % c)
    module = relay.IRModule.from_expr(relay.var("x", shape=shape))
    for copy in (relay.parse(module.astext()), pickle.loads(pickle.dumps(module))):
        assert copy["main"].params[0].checked_type.shape == shape


def test_inputs_must_agree_on_a_name():
    double, x, y = relay.var("double", shape=(n * 2,)), relay.var("x", shape=(n,)), relay.var("y", shape=(n,))
    model = relay.compile(relay.Function([double, x, y], relay.concatenate([x, y], 0) + double))
    ones = [np.ones(size, "float32") for size in range(7)]
    for size in (2, 3):
        np.testing.assert_array_equal(model(ones[2 * size], ones[size], ones[size]), ones[2 * size] * 2)
    with pytest.raises(relay.Error, match="'y': axis 0 has 1 elements, but is declared as n, which is 3"):
        model(ones[6], ones[3], ones[1])
    with pytest.raises(relay.Error, match=r"'double': axis 0 has 1 elements, but is declared as n \* 2, which is 6"):
        model(ones[1], ones[3], ones[3])


@pytest.mark.parametrize("formula", [" * ".join(["n"] * 10_000), f"n * {2**41}"], ids=["long", "large"])
def test_a_formula_past_the_limits_is_refused(formula):
    with pytest.raises(relay.Error, match="formula may have 64 operands"):
        relay.parse(f"def @main(%x: Tensor[({formula}), float32]) {{ %x }}")


def test_the_names_of_tvm_give_the_same_dims():
    assert te.size_var("n") == te.var("n") == n
    assert te.var() != te.var()
    assert tir.Cast("int32", te.round(h * tir.const(2.0, "float64"))) == h * 2
    assert relay.TensorType((tir.IntImm("int32", 3), tir.indexdiv(w, 2))) == relay.TensorType((3, w // 2))


def test_a_resize_may_take_its_size_from_a_name():
    x, like = relay.var("x", shape=(1, 1, relay.Any())), relay.var("like", shape=(w,))
    resized = relay.image.resize1d(x, [w], method="nearest_neighbor")
    assert run_infer_type(resized).checked_type.shape == (1, 1, w)
    with pytest.raises(relay.Error, match="a size is the dim w; it must be a number, or a named dim of an input"):
        relay.compile(resized)
    module = relay.parse(relay.IRModule.from_expr(resized + like).astext())
    moved = relay.transform.ConvertLayout({"image.resize1d": ["NWC"]})(module)
    assert relay.compile(moved)([[[1, 2]]], [0, 10, 20, 30]).tolist() == [[[1, 11, 21, 32]]]


def test_classic_builders_read_a_constant_as_relay_did():
    x = relay.var("x", shape=(1, 1, 5, 5))
    cases = [
        (classic.nn.upsampling(x, relay.const(2.5), scale_w=relay.const([2])), (1, 1, 12, 10)),
        (classic.image.resize2d(x, relay.const([3.0, 4.0])), (1, 1, 3, 4)),
        (classic.op.reshape(x, relay.const([-3, -2])), (1, 5, 5)),
        (classic.squeeze(x, relay.const(0)), (1, 5, 5)),
    ]
    for expr, shape in cases:
        assert run_infer_type(expr).checked_type.shape == shape
