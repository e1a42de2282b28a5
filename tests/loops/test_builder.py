"""The loops that importers build."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.frontend.common.loops import counted_loop, loop
from relay_ops.graph.typer import Typer
from tests.loops.programs import floats
from tests.support import assert_matches, plan_of


def test_a_recurrent_layer_keeps_its_dims_and_stacks_in_place():
    typer, weight = Typer(), floats(4, 4) / 4
    x = relay.var("x", shape=[relay.Any(), relay.Any(), 4])
    inputs, first = relay.abs(x), relay.sum(x, axis=0)
    typer.evaluate(inputs)

    def turn(number, state):
        state = relay.nn.relu(relay.nn.dense(state, relay.const(weight)) + relay.take(inputs, number, 0))
        return [state, state]

    last, states = counted_loop(typer, relay.take(relay.shape_of(x), relay.const(0)), [first], turn)
    assert typer.evaluate(states).type.shape == typer.evaluate(x).type.shape
    body = relay.Tuple([last, states])
    inside = [step for around, step in plan_of(body).all_steps() if around]
    assert [step.kernel.name for step in inside if step.kernel and "abs" in step.kernel.name] == []
    assert sum(step.store is not None for step in inside) == 1
    model = relay.compile(relay.IRModule.from_expr(typer.function([x], body)), specialize=False)
    for data in (floats(5, 2, 4), floats(0, 3, 4)):
        state, rows = data.sum(0), np.empty_like(data)
        for number, row in enumerate(data):
            state = rows[number] = np.maximum(state @ weight.T + abs(row), 0)
        for actual, expected in zip(model(data), (state, rows), strict=True):
            assert_matches(actual, expected, 1e-4)


def test_callbacks_see_which_dims_vary_and_loops_nest():
    typer, seen = Typer(), []
    n, width = relay.var("n", "int32"), relay.var("width", "int32")

    def turn(rows):
        seen.append(typer.type_of(rows).shape)
        length = relay.take(relay.shape_of(rows), relay.const(0))
        [numbers] = counted_loop(typer, relay.maximum(width, length), [], lambda number: [number])
        return [relay.concatenate([rows, relay.const([[1.0, 2.0]])], 0), numbers]

    def goes_on(rows):
        return relay.less(relay.take(relay.shape_of(rows), relay.const(0)), n)

    results = loop(typer, [relay.const(np.zeros((0, 2), "float32"))], goes_on, turn)
    assert seen == [(0, 2), (relay.Any(), 2)]
    model = relay.compile(typer.function([n, width], relay.Tuple(results)), specialize=False)
    assert [result.tolist() for result in model(2, 3)] == [[[1, 2]] * 2, [[0, 1, 2]] * 2]
    assert [result.shape for result in model(0, 3)] == [(0, 2), (0, 0)]
    with pytest.raises(relay.Error, match=r"a turn gives shape \(4\), but earlier ones gave \(3\)"):
        model(5, 3)


def test_a_fixed_count_fixes_the_length_and_a_changed_rank_is_refused():
    typer, x = Typer(), relay.var("x", shape=[3])
    _, rows = counted_loop(typer, relay.const(7), [x], lambda _, state: [state + x, state])
    assert typer.type_of(rows).shape == (7, 3)
    with pytest.raises(relay.Error, match="its dims may change, but not its ranks or dtypes"):
        counted_loop(typer, relay.const(7), [x], lambda _, state: [relay.sum(state)])
