"""Loops, branches and signatures."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops import cli
from tests.frontend.tflite.litert import Writer, assert_same_outputs, compiled, schema

ROWS, SCALAR = (None, 3), ((), "int32")


def loop_with_a_branch():
    """For each row of `x`: doubles it or multiplies it by a matrix, writes it into a table and appends it to a list."""
    main, weight = Writer(), np.arange(300).reshape(100, 3) / 100
    (test, test_number), (body, body_number) = main.subgraph(), main.subgraph()
    (even, even_number), (odd, odd_number) = main.subgraph(), main.subgraph()
    state = [("i", *SCALAR), ("n", *SCALAR), ("table", ROWS), ("list", ROWS)]
    i, n, *_ = (test.input(*each) for each in state)
    test.graph.outputs = [test.node("LESS", [i, n], "goes", (), "bool")]

    row = even.input("row", (1, 3))
    even.graph.outputs = [even.node("ADD", [row, row], "twice", (1, 3))]
    wide = odd.node("FULLY_CONNECTED", [odd.input("row", (1, 3)), odd.constant(weight, "float32"), -1], "w", (1, 100))
    odd.graph.outputs = [odd.node("SLICE", [wide, [0, 7], [1, 3]], "part", (1, 3))]

    i, n, table, listed = (body.input(*each) for each in state)
    place = body.node("MUL", [i, [1, 0]], "place", (2,), "int32")
    row = body.node("SLICE", [table, place, [1, 3]], "row", (1, 3))
    is_even = body.node("EQUAL", [body.node("FLOOR_MOD", [i, [2]], "rest", (1,), "int32"), [0]], "even", (1,), "bool")
    row = body.node("IF", [is_even, row], "new", (1, 3), thenSubgraphIndex=even_number, elseSubgraphIndex=odd_number)
    body.graph.outputs = [
        body.node("ADD", [i, body.constant(1)], "next", *SCALAR),
        n,
        body.node("DYNAMIC_UPDATE_SLICE", [table, row, place], "table", ROWS),
        body.node("CONCATENATION", [listed, row], "list", ROWS, axis=0),
    ]

    x, n = main.input("x", ROWS), main.input("n", *SCALAR)
    options = {"condSubgraphIndex": test_number, "bodySubgraphIndex": body_number}
    main.node("WHILE", [main.constant(0), n, x, x], *state[0], **options)
    main.graph.operators[-1].outputs += [main.tensor(*each) for each in state[1:]]
    return main


def test_a_loop_with_a_branch():
    data = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype("float32")
    calls = ([data[:rows], np.int32(turns)] for rows, turns in [(5, 5), (1, 1), (3, 0)])
    assert_same_outputs(loop_with_a_branch().finish(), *calls, atol=1e-6)


def test_a_subgraph_that_runs_itself_or_is_missing_is_refused():
    writer = loop_with_a_branch()
    [branch] = [
        node for node in writer.model.subgraphs[2].operators if hasattr(node.builtinOptions, "thenSubgraphIndex")
    ]
    branch.builtinOptions.elseSubgraphIndex = 9
    with pytest.raises(relay.Error, match=r"WHILE node 0 .* IF node 4 .* is 9, but the file has 5 subgraphs"):
        relay.frontend.from_tflite(writer.finish())
    writer = Writer()
    flag = writer.input("flag", (), "bool")
    for _ in range(9):
        writer.node("IF", [flag, flag], "y", (), "bool", thenSubgraphIndex=0, elseSubgraphIndex=0)
    with pytest.raises(relay.Error, match="subgraphs nest more than 16 deep"):
        relay.frontend.from_tflite(writer.finish())


def with_signatures():
    main = Writer()
    main.node("NEG", [main.input("first:0", (None,))], "y", (None,))
    other, number = main.subgraph()
    a, b = other.input("other_a:0", (2,)), other.input("other_b:0", (2,))
    other.graph.outputs = [other.node(name, [a, b], name, (2,)) for name in ("SUB", "MUL")]
    inputs = [schema.TensorMapT(name, tensor) for name, tensor in (("b", b), ("a", a))]
    outputs = [schema.TensorMapT(*each) for each in zip(("product", "rest"), other.graph.outputs[::-1], strict=True)]
    main.model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "both", number)]
    return main.finish()


def test_a_signature_names_the_inputs_and_orders_the_outputs():
    model = compiled(with_signatures(), signature="both")
    product, rest = model.run({"a": np.float32([5, 7]), "b": np.float32([2, 3])})
    assert (product.tolist(), rest.tolist()) == ([10, 21], [3, 4])
    with pytest.raises(relay.Error, match="signature is 'other'; the model has 'both'"):
        relay.frontend.from_tflite(with_signatures(), signature="other")


def test_a_file_is_loaded_and_cached_by_its_signature(tmp_path, capsys):
    (path := tmp_path / "model.tflite").write_bytes(with_signatures())
    for signature, names in [(None, ["first:0"]), ("both", ["b", "a"])]:
        assert [param.name_hint for param in relay.load(path, signature=signature)["main"].params] == names
    assert cli.main(["inspect", str(path), "--signature", "other"])
    assert "the model has 'both'" in capsys.readouterr().err
    with pytest.raises(relay.Error, match=r"only a \.tflite file has signatures"):
        relay.load(tmp_path / "model.onnx", signature="both")
