"""`inspect`, `bench` and its trace name the nodes of the source file."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import relay_ops as relay
from relay_ops.codegen.target import machine_for
from relay_ops.compiler.program import prepare
from relay_ops.plan.sources import source_nodes
from relay_ops.plan.steps import make_plan
from relay_ops.store.cache import Cache
from relay_ops.transform.pipeline import optimized

NETWORK = """<ir_version: 8, opset_import: ["": 13]> network (float[1, 2, H, W] x) => (float[1, 2, H, W] y)
<float[2, 2, 1, 1] w = {1, 2, 3, 4}, float[2] p = {1, 2}> {
    [PREFIXconv] a = Conv(x, w)
    [PREFIXnorm] b = BatchNormalization(a, p, p, p, p)
    [PREFIXrelu] c = Relu(b)
    [PREFIXpool] y = MaxPool<kernel_shape = [2, 2]>(c)
}"""
QUANTISED = """<ir_version: 8, opset_import: ["": 13]> network (uint8[1, 2, 4, 4] x) => (uint8[1, 2, 4, 4] y)
<int8[2, 2, 1, 1] w = {1, 2, 3, 4}, float s = {0.5}, uint8 z = {3}, int8 none = {0}> {
    [data] a = DequantizeLinear(x, s, z)
    [weight] b = DequantizeLinear(w, s, none)
    [conv] c = Conv(a, b)
    [stored] y = QuantizeLinear(c, s, z)
}"""


def saved(text, prefix=""):
    onnx.save(onnx.parser.parse_model(text.replace("PREFIX", prefix)), "m.onnx")
    return "m.onnx"


def names_by_kernel(module):
    return [source_nodes(step) for step in make_plan(module).steps if step.kernel]


def test_a_folded_node_keeps_its_name_through_both_caches_and_no_name_decides_a_kernel(command):
    kernels = []
    for prefix in ("a", "a", "b"):
        program = prepare(relay.load(saved(NETWORK, prefix)), machine_for("cpu"), Cache())
        expected = [[f"{prefix}conv", f"{prefix}norm", f"{prefix}relu"], [f"{prefix}pool"]]
        assert names_by_kernel(program.module) == expected
        kernels.append(repr(make_plan(program.module).kernels))
    assert len(set(kernels)) == 1


def test_the_nodes_of_a_quantised_layer_are_named_together(command):
    for _ in range(2):
        assert ["data", "weight", "conv", "stored"] in names_by_kernel(optimized(relay.load(saved(QUANTISED))))


def test_tflite_and_pytorch_nodes_are_named(shared):
    first, *_ = names_by_kernel(optimized(relay.load(shared / "models/espcn_x2.tflite")))
    assert first[0].startswith("CONV_2D node 0 ")
    torch = pytest.importorskip("torch")
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), torch.nn.BatchNorm2d(2), torch.nn.ReLU()).eval()
    module, params = relay.frontend.from_pytorch(network, [("x", (1, 2, 4, 4))])
    module["main"] = relay.bind_params_by_name(module["main"], params)
    assert names_by_kernel(optimized(module)) == [["conv2d in 0", "batch_norm in 1", "relu in 2"]]


def test_inspect_names_them_in_one_line_whatever_they_hold(command):
    model = onnx.load(saved(NETWORK))
    model.graph.node[3].name = "two\nlines"
    onnx.save(model, "m.onnx")
    printed = command("inspect m.onnx").out
    assert "; from conv, norm, relu\n" in printed and "; from two\\nlines\n" in printed


def test_bench_names_them_and_writes_a_trace(command):
    printed = command(f"bench {saved(NETWORK)} --shape x=1,2,8,8 --seconds 0 --trace trace.json").out
    assert re.search(r"% of (memory|arithmetic) .* conv, norm, relu\n", printed)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"}
    whole, kernels, limits = ([e for e in events if (e["ph"], e["tid"]) == ("X", tid)] for tid in tracks.values())
    assert [event["args"]["nodes"] for event in kernels] == [["conv", "norm", "relu"], ["pool"]]
    assert len(whole) == 1 and kernels[0]["ts"] + kernels[0]["dur"] < kernels[1]["ts"]
    assert np.all([0 <= limit["dur"] <= kernel["dur"] for limit, kernel in zip(limits, kernels, strict=True)])
    command("bench m.onnx --trace m.onnx", fails="would overwrite")
