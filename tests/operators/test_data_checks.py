"""Indices out of range and integers divided by zero are refused. Several calls share a module."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.graph.typer import Typer
from relay_ops.plan.interface import interface_of
from relay_ops.plan.steps import make_plan
from relay_ops.transform.bind import bound_module
from tests import emulator, reference
from tests.support import plan_of

ANY = relay.Any()
LEAST = -(2**63)


def kernels_of(body):
    return [step.kernel.name for step in plan_of(body).steps if step.kernel]


def checked_calls():
    """A module whose calls each have an input of their own, valid inputs, and bad ones with their messages."""
    x, image = relay.var("x", shape=(ANY, 3), dtype="int32"), relay.var("image", shape=(ANY, 1, 2, 2))
    good = {"x": np.arange(12, dtype="int32").reshape(4, 3), "image": np.ones((2, 1, 2, 2), "float32")}
    calls, bad = [], []

    def given(name, value, dtype="int64", shape=None):
        good[name] = np.array(value, dtype)
        return relay.var(name, shape=good[name].shape if shape is None else shape, dtype=dtype)

    def add(name, op, args, attrs, *refused):
        calls.append(relay.Call(op, args, attrs, span=f"the {name}"))
        bad.extend((name, np.array(v, good[name].dtype), rf"{op} \(the {name}\).*: {text}") for v, text in refused)

    long, wrong = np.zeros(9000), np.zeros((2, 9000))
    wrong[0, 4500], wrong[1, -1] = 4, -1
    refused = (wrong[0], "an index is 4; on axis 0 it must be from 0 to 3"), (wrong[1], "an index is -1;")
    add("fast", "take", [x, given("fast", long, "int32", [ANY])], {"axis": 0, "mode": "fast"}, *refused)
    refused = (-13, "an index is -13; on axis 0 it must be from -12 to 11"), (LEAST, f"an index is {LEAST};")
    add("signed", "take", [x, given("signed", -12)], {"mode": "signed"}, *refused)
    add(
        "huge", "gather", [x, given("huge", [[2]], "uint64")], {"axis": 1}, ([[2**64 - 1]], f"an index is {2**63 - 1};")
    )
    refused = ([[3], [3]], "an index is 3; on axis 1 it must be from -3 to 2"), ([[-5], [0]], "an index is -5;")
    add("nd", "gather_nd", [x, given("nd", [[3], [-3]])], {}, *refused)
    add("adv", "adv_index", [relay.Tuple([x, given("adv", [-4, 3])])], {}, ([0, 4], "an index on axis 0 is 4;"))
    one, row = relay.const([[7]], "int32"), relay.const([[7, 8, 9]], "int32")
    attrs = {"axis": 1, "index_mode": "fast"}
    add("put", "scatter_elements", [x, given("put", [[0]]), one], attrs, ([[-1]], "an index is -1;"))
    add("rows", "scatter_nd", [x, given("rows", [[-1]]), row], {}, ([[4]], "an index is 4;"))
    refused = ([0, 4, 0, 0], "a sequence's length is 4; it must be from 0 to 3")
    add("lengths", "reverse_sequence", [x, given("lengths", [0, 1, 2, 3])], {"strict": True}, refused)
    rois, attrs = given("rois", [[1, 0, 0, 1, 1]], "float32"), {"pooled_size": [1, 1], "spatial_scale": 1}
    add("rois", "vision.roi_align", [image, rois], attrs, ([[2, 0, 0, 1, 1]], "the batch index of a box is 2;"))
    ends = relay.const(-2), relay.const(5)
    add("id", "ensure_range", [given("id", [-2, 5], "int8"), *ends], {"what": "an {id}"}, ([6, 0], r"an \{id\} is 6;"))
    for name in ("divide", "floor_divide", "trunc_divide", "mod", "floor_mod", "trunc_mod"):
        add(name, name, [x, given(name, [2, -1, 5], "int32")], {}, ([2, 0, -5], "a divisor is 0"))
    return relay.IRModule.from_expr(relay.Tuple(calls)), good, bad


def assert_refuses_and_recovers(model, module, good, bad):
    for name, value, message in bad:
        with pytest.raises(relay.Error, match=message):
            model.run(good | {name: value})
    for inputs in (good, good | {"fast": np.int32([])}):
        np.testing.assert_equal(model.run(inputs), reference.run(module, inputs))


def test_bad_data_is_refused_in_both_tiers():
    module, good, bad = checked_calls()
    model = relay.compile(module, specialize=False)
    assert_refuses_and_recovers(model, module, good, bad)
    model.specialize(good)
    assert_refuses_and_recovers(model, module, good, bad)
    assert model.stats.hits


def test_bad_data_is_refused_by_an_exported_folder(tmp_path):
    module, good, bad = checked_calls()
    relay.compile(module, specialize=False).export(tmp_path / "folder")
    assert_refuses_and_recovers(relay.runtime.load(tmp_path / "folder"), module, good, bad)


def test_bad_data_is_refused_on_a_gpu():
    module, good, bad = checked_calls()
    assert_refuses_and_recovers(emulator.compile_with(module, "cuda", lambda *_: {}), module, good, bad)


def test_no_pass_drops_a_check():
    def messages(module):
        checks = make_plan(bound_module("a test", module, None)).checks
        return {check.parts for check in checks if check.condition.stage}

    (module, good, _), passes = checked_calls(), relay.transform
    wanted = messages(module)
    assert all(any(f"(the {name})" in parts[0] for parts in wanted) for name in good.keys() - {"x", "image"})
    for step in (passes.FoldConstant(), passes.SimplifyExpr(), passes.FuseOps(), passes.EliminateCommonSubexpr()):
        assert messages(module := step(module)) == wanted


def test_checked_inputs_do_not_pick_the_specialised_module():
    assert not interface_of(plan_of(checked_calls()[0]["main"].body)).by_value


def test_what_is_known_or_follows_from_dims_needs_no_kernel():
    x = relay.var("x", shape=(ANY, 50), dtype="int32")
    picks, rows = relay.const(np.arange(100) % 7), relay.take(relay.shape_of(x), relay.const(0))
    calls = [relay.take(x, picks, 0, mode="fast"), x / relay.const(np.arange(1, 51), "int32"), x / rows]
    calls += [relay.adv_index([x, picks]), relay.sort(x), relay.argwhere(x), relay.take(x, x, mode="wrap")]
    assert not any("extremes" in name for name in kernels_of(relay.Tuple(calls)))


def test_constants_are_refused_when_compiling_even_if_folding_makes_them():
    table, x = relay.const(np.arange(40)), relay.var("x", shape=(2, 3, 4), dtype="int64")
    forty = relay.take(table + relay.const(1, "int64"), relay.const(39))
    for body, message in [
        (relay.take(table, relay.const([1, 40]), mode="fast"), "an index is 40"),
        (relay.take(table, forty, mode="signed"), "an index is 40"),
        (relay.transpose(relay.take(relay.transpose(x), forty, 0, mode="fast")), "an index is 40"),
        (relay.Call("ensure_range", [table + table, relay.const(0), relay.const(77)]), "an element is 78"),
        (table / (table + table), "a divisor is 0"),
        (relay.floor_mod(relay.const(1), relay.const(0)), "a divisor is 0"),
    ]:
        with pytest.raises(relay.Error, match=message):
            plan_of(body)


def test_shape_arithmetic_branches_and_empty_quotients():
    x, y = (relay.var(name, shape=(ANY,), dtype="int64") for name in "xy")
    parts, pick = relay.var("parts", shape=(1,), dtype="int64"), relay.var("pick", shape=(), dtype="int64")
    shape = relay.concatenate([parts, relay.floor_divide(relay.shape_of(x, "int64"), parts)], 0)
    four = relay.const([1, 2, 3, 4], "int64")
    known = relay.If(relay.equal(pick, relay.const(-1, "int64")), relay.take(four, relay.const(9), mode="fast"), pick)
    picked = relay.If(relay.less(pick, relay.const(0, "int64")), known, relay.take(x, pick, mode="fast"))
    body = relay.Tuple([relay.reshape(x, shape), picked, y / pick, relay.floor_divide(y, parts - parts - pick)])
    model = relay.compile(relay.Function([x, y, parts, pick], body), specialize=False)
    assert [r.tolist() for r in model([5, 6], [], [2], 0)] == [[[5], [6]], 5, [], []]
    assert [r.tolist() for r in model([5, 6], [LEAST], [1], 1)] == [[[5, 6]], 6, [LEAST], [LEAST]]
    assert model([5, 6], [], [1], -7)[1] == -7
    for arguments, message in [
        (([], [0], 0), "floor_divide: a divisor is 0"),
        (([1], [1], 0), "divide: a divisor is 0"),
        (([], [1], 2), "take: an index is 2"),
        (([], [1], -1), "take: an index is 9"),
    ]:
        with pytest.raises(relay.Error, match=message):
            model([5, 6], *arguments)


def test_clip_and_wrap_keep_their_meaning():
    table, picks = relay.const([10, 20, 30]), relay.const([-1, 4])
    assert Typer().value_of(relay.take(table, picks)).tolist() == [10, 30]
    assert Typer().value_of(relay.take(table, picks, mode="wrap")).tolist() == [30, 20]
