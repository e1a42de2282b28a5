"""What a loop promises beside its results: checks, limits, flat memory, and the work of the passes."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.cli import main
from relay_ops.limits import MAX_CALL_DEPTH
from relay_ops.transform.pipeline import optimized
from relay_ops.tuning.tasks import extract_tasks
from tests import reference
from tests.loops.programs import floats
from tests.support import assert_matches, plan_of

ONE, ZERO = relay.const(1), relay.const(0)
COUNT, TURN = relay.var("n", "int32"), relay.var("i", "int32")


def repeated(step, first, declared=None):
    """`first` after `COUNT` turns of `step(turn, state)`."""
    state = relay.var("state", declared)
    loop = relay.loops.while_loop(
        lambda turn, _: relay.less(turn, COUNT), [TURN, state], lambda turn, value: [turn + ONE, step(turn, value)]
    )
    return relay.TupleGetItem(loop(ZERO, first), 1)


def compiled(body, *params):
    return relay.compile(relay.Function([COUNT, *params], body), specialize=False)


def loop_steps(body):
    return [step for around, step in plan_of(body).all_steps() if around]


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_million_turns_take_no_memory_and_stacking_them_takes_linear_time():
    x = relay.var("x", shape=[relay.Any()])
    total = repeated(lambda _, value: value + x, x)
    stack = repeated(lambda turn, rows: relay.concatenate([rows, relay.reshape(turn, [1])], 0), relay.const([-1]))
    model, data = compiled(relay.Tuple([total, stack]), x), np.ones(64, "float32")
    before = resident_bytes()
    totals, rows = model(10**6, data)
    assert resident_bytes() - before < 40 * 2**20
    assert_matches(totals, data * (10**6 + 1))
    assert_matches(rows, np.arange(-1, 10**6, dtype="int32"))


def test_checks_in_the_body_hold_only_for_turns_that_are_taken():
    x, y = relay.var("x", shape=[relay.Any(), 2]), relay.var("y", shape=[relay.Any()])
    picks = relay.var("picks", shape=[40], dtype="int32")

    def step(turn, value):
        return value + relay.take(x, turn, 0, mode="fast") + y + relay.sum(relay.take(x, picks, 0, mode="fast"))

    model = compiled(repeated(step, relay.const([0.0, 0.0])), x, y, picks)
    data, good = np.ones((3, 2), "float32"), np.zeros(40, "int32")
    assert model(0, data[:0], floats(5), good + 9).tolist() == [0, 0]
    with pytest.raises(relay.Error, match="take: an index is 3; on axis 0 it must be from 0 to 2"):
        model(4, data, data[0], good)
    with pytest.raises(relay.Error, match="take: an index is 9"):
        model(1, data, data[0], good + 9)
    with pytest.raises(relay.Error, match=r"add: .*\(2\) and \(5\)"):
        model(1, data, floats(5), good)
    assert model(3, data, data[0], good).tolist() == [246, 246]


@pytest.mark.parametrize("in_place", [True, False])
def test_the_memory_limit_stops_a_tensor_that_grows_for_ever(in_place, monkeypatch):
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", "3000000")
    x = relay.var("x", shape=[10_000])
    model = compiled(repeated(lambda _, rows: relay.concatenate([rows, x] if in_place else [x, rows], 0), x), x)
    with pytest.raises(relay.Error, match="over the memory limit of 3000000"):
        model(2**31 - 1, floats(10_000))
    assert model(2, floats(10_000)).shape == (30_000,)


def test_ctrl_c_stops_a_loop_that_never_ends():
    loop = relay.loops.while_loop(lambda _: relay.const(True), [TURN], lambda turn: [turn])
    model = compiled(loop(COUNT))
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            model(0)
    finally:
        signal.signal(signal.SIGINT, before)


def test_only_calls_that_are_not_tail_calls_have_a_depth_limit():
    model = relay.compile(
        relay.parse("""
        def @sum(%n: int32) { if (%n == 0) { 0 } else { %n + @sum(%n - 1) } }
        def @even(%n: int32) { if (%n == 0) { True } else { let %answer = @odd(%n - 1); %answer } }
        def @odd(%n: int32) { if (%n == 0) { False } else { @even(%n - 1) } }
        def @main(%m: int32, %n: int32) { (@sum(%m), @even(%n)) }
        """),
        specialize=False,
    )
    with pytest.raises(relay.Error, match=f"calls of sum are nested more than {MAX_CALL_DEPTH:,} deep"):
        model(MAX_CALL_DEPTH, 0)
    assert model(MAX_CALL_DEPTH - 1, 100_001) == (sum(range(MAX_CALL_DEPTH)), False)
    before = threading.stack_size(2**20)
    try:
        with ThreadPoolExecutor(1) as small:
            assert small.submit(model, 100, 0).result()[0] == 5050
            with pytest.raises(relay.Error, match="too deep for this thread's stack"):
                small.submit(model, 1000, 0).result()
    finally:
        threading.stack_size(before)


def test_passes_packing_and_tuning_reach_the_body(tmp_path, capsys):
    x, weight = relay.var("x", shape=[relay.Any(), 32]), relay.const(floats(32, 32) / 8)
    offset = relay.var("offset", shape=[32])

    def step(_, value):
        product = relay.nn.dense(value, relay.transpose(weight) * relay.const(0.5))
        return relay.nn.relu(product + relay.abs(offset))

    body = repeated(step, x)
    kernels = {step.kernel.name: step for step in loop_steps(body) if step.kernel}
    assert set(kernels) == {"abs", "add", "nn.matmul + add + nn.relu"}
    assert kernels["abs"].once
    assert kernels["nn.matmul + add + nn.relu"].kernel.constants
    module, inputs = relay.IRModule.from_expr(body), {"n": np.int32(3), "x": floats(2, 32), "offset": floats(32)}
    assert_matches(relay.compile(module, specialize=False).run(inputs)[0], reference.run(module, inputs)[0], 1e-4)
    other = {**inputs, "x": floats(5, 32)}
    tasks = [task for task in extract_tasks(optimized(module), [inputs, other]) if "nn.matmul" in task.kernel.name]
    assert sorted(task.workload.generic for task in tasks) == [False, False, True]
    (tmp_path / "loop.relay").write_text(module.astext())
    assert main(["inspect", str(tmp_path / "loop.relay")]) == 0
    assert "in while_loop: nn.matmul + add + nn.relu" in capsys.readouterr().out


def test_convolutions_in_the_body_run_channels_last_until_the_loop_ends():
    x, weight = relay.var("x", shape=[1, 16, relay.Any(), 8]), relay.const(floats(16, 16, 3, 3) / 16)

    def step(_, value):
        return relay.nn.conv2d(relay.nn.relu(relay.nn.conv2d(value, weight, padding=1)), weight, padding=1)

    body = repeated(step, x)
    steps = [step for step in loop_steps(body) if step.kernel and step.output.type.rank]
    assert [(step.kernel.name, step.output.type.shape[-1]) for step in steps] == [
        ("nn.conv2d + nn.relu", 16),
        ("nn.conv2d", 16),
        ("transpose", 8),
    ]
    assert steps[-1].guard not in (True, steps[0].guard)
    module, inputs = relay.IRModule.from_expr(body), {"n": np.int32(2), "x": floats(1, 16, 3, 8)}
    assert_matches(reference.run(optimized(module), inputs)[0], reference.run(module, inputs)[0], 1e-3)


def test_what_loops_share_with_each_other_or_the_rest_is_computed_once():
    x = relay.var("x", shape=[100])
    first, second = relay.exp(x), relay.tanh(x)
    loops = [repeated(lambda _, value, step=step: value * step, x) for step in (first, second, second)]
    steps = list(plan_of(relay.Tuple([*loops, first])).all_steps())
    places = [len(around) for around, step in steps if step.kernel and step.kernel.name in ("exp", "tanh")]
    assert places == [0, 0]


def test_loops_nested_too_deep_are_refused():
    def nested(depth, value):
        return repeated(lambda _, inner: nested(depth - 1, inner), value) if depth else value + ONE

    assert plan_of(nested(4, COUNT)).kernels
    with pytest.raises(relay.Error, match="loops are nested more than 6 deep"):
        plan_of(nested(7, COUNT))


def test_a_dim_that_no_turn_changes_keeps_its_symbol():
    x = relay.var("x", shape=[relay.Any(), relay.Any()])
    plan = plan_of(repeated(lambda _, value: relay.concatenate([value, x], 1), x))
    kept, grown = (a is b for a, b in zip(plan.result.type.shape, plan.inputs[-1].type.shape, strict=True))
    assert (kept, grown) == (True, False)


@pytest.mark.parametrize(
    ("step", "declared", "message"),
    [
        (lambda _, x: relay.concatenate([x, x], 0), relay.TensorType([1]), r"its shape is \(2\), but Tensor\[\(1\)"),
        (lambda _, x: relay.expand_dims(x, 0), None, "its dims may change, but not its rank or dtype"),
        (lambda _, x: x.astype("int32"), None, "its dims may change, but not its rank or dtype"),
    ],
)
def test_state_that_breaks_its_type_is_refused(step, declared, message):
    with pytest.raises(relay.Error, match=message):
        relay.transform.InferType()(relay.IRModule.from_expr(repeated(step, relay.const([1.0]), declared)))


def test_a_body_must_give_one_value_for_each_variable():
    with pytest.raises(relay.Error, match="must give a list of 2 expressions"):
        relay.loops.while_loop(relay.less, [TURN, COUNT], lambda a, b: [a])
