"""Relay's own networks through `relay.build` and `relay.compile`: `python -m benchmarks.workloads`. Prints Markdown.

The peers run the same graph and weights, written as ONNX. Times are in milliseconds, with the input given and the
result taken as a script would. The lead is the faster peer's time over that of `relay.build`.
"""

import argparse
import functools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import relay_ops as relay
import relay_ops.classic as tvm
from benchmarks import timing
from benchmarks.models import Run, check
from benchmarks.runtimes import Inputs, OnnxRuntime, OpenVino
from relay_ops.classic.contrib import graph_executor
from relay_ops.codegen.choices import this_cpu
from relay_ops.ir.expr import post_order
from relay_ops.testing import mobilenet, resnet
from relay_ops.verification.data import smooth_image

WORKLOADS = {"ResNet-18": functools.partial(resnet.get_workload, num_layers=18), "MobileNet": mobilenet.get_workload}
_PLAIN = {
    "add": "Add",
    "nn.batch_flatten": "Flatten",
    "nn.bias_add": "Add",
    "nn.global_avg_pool2d": "GlobalAveragePool",
    "nn.relu": "Relu",
    "nn.softmax": "Softmax",
}


def _onnx_operator(call: relay.Call) -> tuple[str, dict[str, Any]]:
    attrs = call.attrs
    match call.op.name:
        case "nn.conv2d":
            return "Conv", {"strides": attrs.strides, "pads": attrs.padding, "group": attrs.groups}
        case "nn.max_pool2d":
            return "MaxPool", {"strides": attrs.strides, "pads": attrs.padding, "kernel_shape": attrs.pool_size}
        case "nn.batch_norm":
            return "BatchNormalization", {"epsilon": attrs.epsilon}
        case "nn.dense":
            return "Gemm", {"transB": 1}
    return _PLAIN[call.op.name], {}


def _as_onnx(main: relay.Function, params: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    names, nodes = {param: param.name_hint for param in main.params}, []
    for expr in post_order(main.body):
        if isinstance(expr, relay.TupleGetItem):
            names[expr] = names[expr.tuple_value]
        elif isinstance(expr, relay.Call):
            names[expr], (op_type, attrs) = f"t{len(nodes)}", _onnx_operator(expr)
            nodes.append(helper.make_node(op_type, [names[arg] for arg in expr.args], [names[expr]], **attrs))
    data = helper.make_tensor_value_info("data", onnx.TensorProto.FLOAT, main.params[0].checked_type.shape)
    result = helper.make_tensor_value_info(names[main.body], onnx.TensorProto.FLOAT, main.ret_type.shape)
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in params.items()]
    graph = helper.make_graph(nodes, "workload", [data], [result], weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def _built(module: relay.IRModule, params: Mapping[str, np.ndarray], target: str) -> Run:
    executor = graph_executor.GraphModule(relay.build(module, target, params=params)["default"](tvm.cpu()))

    def run(inputs: Inputs) -> list[np.ndarray]:
        executor.run(**inputs)
        return [executor.get_output(0).numpy()]

    return run


def _row(name: str, threads: int, options: argparse.Namespace) -> list[object]:
    module, params = WORKLOADS[name](image_shape=(3, options.side, options.side))
    inputs = {"data": smooth_image((1, 3, options.side, options.side), "float32")}
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(_as_onnx(module["main"], params), path := Path(folder, "workload.onnx"))
        source, openvino = OnnxRuntime(path, threads).run, OpenVino(path, threads, inputs).run
    runs = [_built(module, params, options.target), relay.compile(module, options.target, params=params).run]
    runs += [source, openvino]
    for run in runs:
        check(run(inputs), source(inputs), quantised=False)
    calls = {str(place): functools.partial(run, inputs) for place, run in enumerate(runs)}
    built, compiled, *peers = timing.interleaved(calls, options.rounds).values()
    return [name, built, compiled, *peers, min(peers) / built]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    timing.add_arguments(parser)
    parser.add_argument("--networks", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--side", type=int, default=224, help="of the image; default: 224")
    options = parser.parse_args(arguments)
    for threads in timing.thread_counts(options.threads):
        print(f"\n{this_cpu()}, target {options.target}, {threads} thread(s)\n")
        header = ["Network", "`relay.build`", "`relay.compile`", "ONNX Runtime", "OpenVINO", "Lead"]
        timing.print_table(header, (_row(name, threads, options) for name in options.networks))


if __name__ == "__main__":
    main()
