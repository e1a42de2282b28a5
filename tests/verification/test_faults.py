"""`verify` finds faults that are planted in the compiler, and passes sound models whose outputs rounding moves."""

import dataclasses
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import relay_ops as relay
from relay_ops.cli import main
from relay_ops.compiler import job
from relay_ops.frontend.common.node import Node
from relay_ops.plan import steps
from relay_ops.transform.rules.linear import Linear
from tests.frontend.tflite.test_subgraphs import with_signatures

NETWORK = """
    [first] a = Conv(x, w)
    [wave] b = Sin(a)
    [second] c = Conv(b, w)
    [scale] d = Mul(c, s)
    [middle] e = Relu(d)
    [third] f = Conv(e, w)
    [last] y = Cos(f)"""


@pytest.fixture(scope="module")
def planted_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("planted")


@pytest.fixture(autouse=True)
def _apart(tmp_path, monkeypatch, planted_cache):
    """The cache cannot know of a planted fault, so these tests share nothing but kernels, and those with no others."""
    monkeypatch.setenv("RELAY_OPS_CACHE", str(planted_cache))
    monkeypatch.setattr("relay_ops.store.listing.Listing.is_storable", False)
    monkeypatch.setattr(job.Job, "cached", lambda _: None)
    monkeypatch.setattr("relay_ops.verification.api._TIMING_SECONDS", 0)
    monkeypatch.chdir(tmp_path)


def saved(body, dims="1, 2, 6, 7", result="float[] y", **weights):
    text = f'<ir_version: 8, opset_import: ["": 13]> network (float[{dims}] x) => ({result}) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    weights = {"w": np.reshape([0.5, -1, 1, 0.25], (2, 2, 1, 1)), "s": np.reshape([2, 3], (2, 1, 1))} | weights
    for name, value in weights.items():
        value = value if isinstance(value, np.generic) else np.asarray(value, "float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0)
    return "model.onnx"


def plant(monkeypatch, right, wrong, where=lambda name: True):
    """Importers then call one operator in place of another."""
    call = Node.call

    def mistaken(node, op, /, *args, **attrs):
        return call(node, wrong if op == right and where(node.name) else op, *args, **attrs)

    monkeypatch.setattr(Node, "call", mistaken)


def nodes_in(mismatch):
    return [node.name for node in onnx.load(mismatch.folder / "program.onnx").graph.node]


def test_a_wrong_operator_is_named_and_its_saved_program_shows_it(monkeypatch, capsys):
    assert main(["verify", saved(NETWORK)]) == 0
    assert "Passed" in capsys.readouterr().out
    with monkeypatch.context() as patch:
        plant(patch, "nn.relu", "abs")
        assert main(["verify", "model.onnx"]) == 3
        printed = capsys.readouterr().out
        assert "DIFFERS" in printed and "the first node that differs is middle." in printed
        [folder] = Path().glob("model-mismatch-*")
        assert [node.name for node in onnx.load(folder / "program.onnx").graph.node] == ["middle"]
        given, ours, expected = (np.load(folder / f"{name}-0.npy") for name in ("input", "ours", "expected"))
        assert np.array_equal(ours, np.abs(given)) and np.array_equal(expected, np.maximum(given, 0))
        monkeypatch.chdir(folder)
        again = shlex.split(printed.splitlines()[-1])[1:]
        assert main(again) == 3
    assert main(again) == 0


def test_a_fault_that_shows_only_when_fused_is_found(monkeypatch):
    by_output = Linear.by_output
    monkeypatch.setattr(Linear, "by_output", lambda layer, scale: by_output(layer, scale * 1.01))
    mismatch = relay.verify(saved(NETWORK), folder="found").mismatch
    assert (mismatch.node, nodes_in(mismatch)) == ("scale", ["second", "scale"])


def test_a_fault_in_specialised_epilogues_alone_is_found(monkeypatch):
    describe_group = steps.describe_group

    def without_its_relu(members):
        kernel, inputs, scalars = describe_group(members)
        *earlier, last = kernel.operations
        if earlier and not scalars and last.op.name == "nn.relu":
            last = dataclasses.replace(last, parameters={**last.parameters, "function": "negative"})
        return dataclasses.replace(kernel, operations=(*earlier, last)), inputs, scalars

    monkeypatch.setattr(steps, "describe_group", without_its_relu)
    verification = relay.verify(
        saved("[wave] a = Cos(x) [less] b = Log(a) [middle] c = Relu(b) y = Concat<axis = 0>(c, c, x)", "N"), folder="."
    )
    assert [(trial.tier, trial.verdict) for trial in verification.trials] == [
        ("generic", "agrees"),
        ("specialised", "DIFFERS"),
    ]
    assert (verification.mismatch.node, nodes_in(verification.mismatch)[-1]) == ("middle", "middle")


def test_a_fault_that_leaves_the_class_as_it_was_is_found(monkeypatch):
    plant(monkeypatch, "sin", "tanh")
    verification = relay.verify(saved("[wave] a = Sin(x) y = ArgMax(a)", "40", "int64[] y"), folder=".")
    assert verification.trials[0].errors == {"y": 0} and verification.mismatch.node == "wave"


@pytest.mark.parametrize(
    ("ending", "result"),
    [
        ("y = ArgMax<axis = 1>(c)", "int64[] y"),
        ("q = QuantizeLinear(c, step, zero) y = Cast<to = 1>(q)", "float[] y"),
        ("r = RandomNormalLike(c) y = Add(c, r)", "float[] y"),
    ],
)
def test_rounding_that_a_network_magnifies_is_no_fault(ending, result):
    """`c` is 0 but for rounding."""
    body = f"a = Exp(x) b = Log(a) c = Sub(b, x) {ending}"
    verification = relay.verify(saved(body, "1, 2, 20, 20", result, step=np.float32(1e-8), zero=np.uint8(128)))
    assert verification, verification
    assert verification.trials[0].verdict == "rounding"


def test_a_node_after_a_sequence_and_a_branch_is_named(monkeypatch):
    plant(monkeypatch, "cos", "sin")
    body = """a = Neg(x) list = SequenceConstruct(x, a) b = SequenceAt(list, one)
        c = If(yes) <then_branch = one () => (float[] d) { d = Abs(b) },
                     else_branch = other () => (float[] e) { e = Neg(x) }>
        [middle] f = Cos(c) y = Transpose(f)""".replace("float[]", "float[3, 20]")
    mismatch = relay.verify(saved(body, "3, 20", one=np.int64(1), yes=np.True_), folder=".").mismatch
    assert (mismatch.node, nodes_in(mismatch)) == ("middle", ["middle"])


def test_a_wrong_node_of_a_tflite_signature_is_named(monkeypatch):
    Path("model.tflite").write_bytes(with_signatures())
    plant(monkeypatch, "subtract", "add")
    inputs = {"a": np.float32([5, 7]), "b": np.float32([2, 3])}
    verification = relay.verify("model.tflite", inputs, signature="both", folder=".")
    assert [bool(error) for error in verification.trials[0].errors.values()] == [False, True]
    assert verification.mismatch.node == "SUB node 0 'SUB'"
    saved_program = relay.load(verification.mismatch.folder / "program.tflite")
    assert [param.name_hint for param in saved_program["main"].params] == ["other_b:0", "other_a:0"]


def test_a_wrong_layer_of_a_pytorch_module_is_named(monkeypatch):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 4), torch.nn.ReLU(inplace=True), torch.nn.Linear(4, 4)
    network, infos = torch.nn.Sequential(*layers).eval(), [("x", (None, 4))]
    inputs = {"x": torch.randn(5, 4)}
    assert relay.verify(torch.export.export(network, (), {"input": inputs["x"]}), {"input": inputs["x"]})
    plant(monkeypatch, "nn.relu", "abs")
    mismatch = relay.verify(network, inputs, input_infos=infos, folder=".").mismatch
    assert mismatch.node == "relu in 1"
    [ours] = relay.compile(relay.load(mismatch.folder / "program.relay"))(np.load(mismatch.folder / "input-0.npy"))[
        None
    ]
    assert np.array_equal(ours, np.load(mismatch.folder / "ours-0.npy"))


def test_what_cannot_be_verified_is_refused(monkeypatch):
    file = saved("y = Relu(x)")
    Path("model.relay").write_text("def @main(%x: float32) { %x }")
    for arguments, options, message in [
        (["model.relay"], {}, "no source runtime"),
        ([file], {"sizes": 0}, "sizes is 0"),
        ([file, {"z": 1}], {}, "'z' is unknown"),
        ([file, np.ones(3)], {}, "inputs must map"),
        ([b"bytes"], {}, "not a bytes"),
    ]:
        with pytest.raises(relay.Error, match=message):
            relay.verify(*arguments, **options)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(relay.Error, match="not installed: pip install onnxruntime"):
        relay.verify(file)


def test_inputs_are_made_up_for_a_short_table_and_a_mask_over_past_tokens():
    text = """<ir_version: 8, opset_import: ["": 13]>
    network (int64[1, L] ids, float[1, M] attention_mask) => (float[1, L] y)
    <float[3] table = {1, 2, 3}, int64[1] axis = {1}> {
        embedded = Gather(table, ids)
        shape = Shape(ids)
        past = Gather(shape, axis)
        last = Gather<axis = 1>(attention_mask, past)
        y = Mul(embedded, last)
    }"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    verification = relay.verify("model.onnx", sizes=1)
    assert verification and verification.trials[0].shapes == {"ids": (1, 128), "attention_mask": (1, 256)}
