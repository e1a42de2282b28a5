"""Loop, Scan and the sequences in them, against ONNX Runtime at several sizes from one compile."""

import numpy as np
import onnx.parser
import pytest

import relay_ops as relay
from tests.frontend.onnx.models import compiled, imported, onnx_runtime, random_data
from tests.support import assert_matches


def parsed(outputs, nodes):
    """A model of `x` and a count `n`, with a few constants."""
    constants = "int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0}, bool yes = {1}"
    declared = ", ".join(f"float {name}" for name in outputs.split())
    header = f'<ir_version: 9, opset_import: ["" : 19]> test (float[rows, 3] x, int64 n) => ({declared}) <{constants}>'
    model = onnx.parser.parse_model(f"{header} {{ {nodes} }}")
    for output in model.graph.output:
        output.ClearField("type")
    return model


def check(model, *sizes):
    ours, theirs = compiled(model), onnx_runtime(model, every_output=True, as_written=True)
    for rows, count in sizes:
        inputs = {"x": random_data(np.random.default_rng(rows), (rows, 3)), "n": np.array(count)}
        for found, expected in zip(ours.run(inputs), theirs(inputs), strict=True):
            assert_matches(found, expected, atol=1e-6)
    return ours


def test_a_loop_that_stops_on_its_data_and_a_scan_in_a_loop():
    nodes = """
    grown, tops = Loop(n, yes, x) <body = b (int64 i, bool c, float[?, 3] s) => (bool goes, float[?, 3] t, float top) {
        twice = Add(s, s)
        t = Concat<axis = 0>(twice, x)
        top = ReduceMax<keepdims = 0>(t)
        limit = Constant<value_float = 9.0>()
        goes = Less(top, limit)
    }>
    start = ReduceMax<keepdims = 0>(x)
    last, table = Loop(n, "", start) <body = b (int64 j, bool d, float u) => (bool e, float v, float[?, ?] sums) {
        e = Identity(d)
        v, sums = Scan(u, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
            body = inner (float total, float[?] column) => (float next, float[?] shifted) {
                shifted = Sub(column, total)
                next = ReduceMax<keepdims = 0>(shifted)
            }
        >
    }>
    """
    model = check(parsed("grown tops last table", nodes), (4, 9), (1, 1), (2, 3))
    grown, tops, _, table = model(np.ones((2, 3), "float32"), np.array(0))
    assert (grown.shape, tops.shape, table.shape) == ((2, 3), (0,), (0, 2, 3))


def test_sequences_whose_lengths_vary():
    """The items have several shapes, and a branch decides whether one is added."""
    nodes = """
    columns = Transpose(x)
    pairs = SplitToSequence<axis = 1>(columns, two)
    count = SequenceLength(pairs)
    none = SequenceEmpty()
    kept = Loop(count, yes, none) <body = b (int64 i, bool c, seq(float[3, ?]) s) => (bool d, seq(float[3, ?]) t) {
        d = Identity(c)
        item = SequenceAt(pairs, i)
        skips = Equal(i, n)
        t = If(skips) <
            then_branch = same () => (seq(float[3, ?]) u) { u = Identity(s) },
            else_branch = more () => (seq(float[3, ?]) v) { v = SequenceInsert(s, item, zero) }
        >
    }>
    joined = ConcatFromSequence<axis = -1>(kept)
    rows = SplitToSequence<keepdims = 0>(x)
    squares = SequenceMap(rows) <body = m (float[3] row) => (float[3] square) { square = Mul(row, row) }>
    final = SequenceAt(rows, n)
    longer = SequenceInsert(squares, final)
    shorter = SequenceErase(longer, zero)
    stacked = ConcatFromSequence<axis = 1, new_axis = 1>(shorter)
    """
    model = check(parsed("joined stacked", nodes), (7, 1), (1, -1), (4, 3))
    with pytest.raises(relay.Error, match="position is 5; it must be from -2 to 1"):
        model(np.ones((2, 3), "float32"), np.array(5))
    with pytest.raises(relay.Error, match="the sequence has 0 items"):
        model(np.ones((2, 3), "float32"), np.array(0))


def test_each_turn_draws_new_numbers():
    nodes = """
    drawn = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, float[2] u) {
        d = Identity(c)
        u = RandomUniform<shape = [2], seed = 1.0>()
    }>
    """
    [drawn] = compiled(parsed("drawn", nodes)).run({"x": np.ones((1, 3), "float32"), "n": np.array(20)})
    assert len(np.unique(drawn)) == 40


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("t = Unheard(s)", r"1 of the model's nodes .*\n  Unheard \(t\): this operator is not supported"),
        ("t = Unsqueeze(s, first)", r"Loop \(y\): .* its dims may change, but not its ranks or dtypes"),
        ("t = SequenceConstruct(s)", "its body must give back each value that it carries"),
    ],
)
def test_refusals(node, message):
    body = f"b (int64 i, bool c, float[?, 3] s) => (bool c, float[?, 3] t) {{ {node} }}"
    with pytest.raises(relay.Error, match=message):
        imported(parsed("y", f"y = Loop(n, yes, x) <body = {body}>"))
