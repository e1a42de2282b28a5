"""Sorting, scattering and the operators that are stated through coordinates."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.ir.operator import get
from relay_ops.plan.steps import make_plan
from tests.operators.test_tensors import check, free, integers
from tests.support import random_data


@pytest.fixture(params=["template", "compute"])
def either_form(request, monkeypatch):
    """Other targets' templates are tested against the plain compute, so that is checked here too."""
    if request.param == "compute":
        for name in ("argsort", "scatter_elements", "scatter_nd"):
            monkeypatch.setitem(vars(get(name)), "template", None)
        monkeypatch.setenv("RELAY_OPS_CACHE", str(request.getfixturevalue("tmp_path")))


def test_sorting_is_stable_and_puts_nan_highest(either_form):
    x, k, random = free("x", 3), integers("k", 1), np.random.default_rng(0)
    outputs = [
        relay.argsort(x, 1),
        relay.sort(x.astype("uint8"), -1, False),
        *relay.topk(x, 3, 1),
        *relay.topk(x, k, 1),
    ]
    runs = [((2, 3, 1), 0), ((1, 37, 5), 37), ((3, 64, 2), 5), ((0, 4, 0), 1)]
    values = [-np.inf, 0, 1, 2, 3, 7, np.nan]
    model = check(outputs, *({x: random.choice(values, shape), k: [count]} for shape, count in runs))
    with pytest.raises(relay.Error, match="topk: 5 elements are asked for, but axis 1 has 4"):
        model(random_data((1, 4, 1)), np.int64([5]))


def test_no_index_writes_outside_the_result(either_form):
    x, picks, new, rows = free("x", 2, "int32"), free("picks", 2, "int64"), free("new", 2, "int32"), integers("r", 2, 3)
    outputs = [
        relay.Call("scatter_elements", [x, picks, new], {"axis": 1, "reduction": mode, "index_mode": "clip"})
        for mode in ("update", "add", "min")
    ]
    outputs.append(relay.Call("scatter_nd", [x, rows, relay.const([2, 3, 5])], {"mode": "mul", "index_mode": "clip"}))
    outputs.append(relay.scatter_nd(x, relay.const([[1, 0, 1]]), relay.take(x, relay.const([0, 1, 2]), 0)))
    wild = [[0, -1, 0, 2**63 - 1], [-(2**63), -3, 70, 1]]
    shared = {rows: [[0, 9, 0], [1, -1, 1]], x: random_data((3, 5), "int32")}
    runs = [{picks: wild, new: random_data((2, 4), "int32")}, {picks: np.zeros((0, 2)), new: np.zeros((0, 2))}]
    model = check(outputs, *(shared | run for run in runs))
    with pytest.raises(relay.Error, match=r"updates has shape \(1, 1\), but the indices need \(2, 4\)"):
        model(shared[x], np.int64(wild), np.int32([[1]]), np.int64(shared[rows]))


def test_a_million_elements_are_scattered_and_sorted():
    """In quadratic time, this would take hours."""
    x, data = free("x", 1), random_data((10**6,))
    order = relay.argsort(x)
    check([relay.scatter_elements(relay.zeros_like(x), order, relay.take(x, order))], {x: data})


def test_coordinates():
    x, picks, k = free("x", 3), free("picks", 1, "int32"), integers("k")
    outputs = [
        relay.adv_index([x, relay.expand_dims(picks, 1), relay.const([1, -1])]),
        *relay.meshgrid([picks, relay.const([4, 5]), relay.const(7)], "xy")[:2],
        relay.trilu(x, k),
        relay.trilu(x, -1, upper=False),
        relay.reverse_sequence(x, picks, 2, 0),
        relay.argwhere(relay.nn.relu(x)),
    ]
    runs = [(random_data((5, 3, 5)), [4, 3, 0, 2, 1], 1), (-np.ones((3, 2, 1)), [0, 1, 1], -7)]
    check(outputs, *({x: data, picks: at, k: diagonal} for data, at, diagonal in runs))


def test_einsum():
    x, y = free("x", 3, "int32"), free("y", 3, "int32")
    outputs = [relay.einsum([x, y], equation) for equation in ("bij,bjk->kbi", "...ij,...jk", "iij,ijk->")]
    outputs.append(relay.einsum([x.astype("float32")] * 2, "abc,dbe->ea"))
    model = check(outputs, {x: random_data((3, 3, 4), "int8"), y: random_data((3, 4, 2), "int8")})
    with pytest.raises(relay.Error, match=r"einsum.*4 meets 5"):
        model(np.ones((3, 3, 4), "int32"), np.ones((3, 5, 2), "int32"))
    with pytest.raises(relay.Error, match="'ij' for an operand of rank 3"):
        relay.compile(relay.einsum([x], "ij"))


def test_sorted_and_scattered_shapes_need_no_kernel():
    x = free("x", 2)
    axes = relay.sort(relay.const([1, 0], "int64"))
    shape = relay.scatter_elements(relay.const([1, 1, 1], "int64"), axes, relay.shape_of(x, "int64"))
    [kernel] = make_plan(relay.IRModule.from_expr(-relay.reshape(x, shape))).kernels
    assert [operation.op.name for operation in kernel.operations] == ["negative"]


@pytest.mark.parametrize("is_ascend", [False, True])
def test_the_best_of_a_long_row_keep_their_order_wherever_they_lie(is_ascend):
    x, k = relay.var("x", shape=(relay.Any(), relay.Any())), relay.var("k", shape=(), dtype="int64")
    model = relay.compile(relay.topk(x, k, ret_type="indices", is_ascend=is_ascend), specialize=False)
    random = np.random.default_rng(0)
    for length, count in [(1, 1), (36, 1), (37, 1), (69, 1), (65, 8), (130, 9), (700, 40), (700, 700)]:
        ramp, ties = np.arange(length), random.integers(0, 9, length)
        rows = np.float32([ramp, -ramp, ties, np.where(ties == 8, np.nan, ties), random.random(length)])
        keys = np.nan_to_num(rows, nan=np.inf)
        expected = np.argsort(keys if is_ascend else -keys, kind="stable")[:, :count]
        np.testing.assert_array_equal(model(rows, count), expected)
