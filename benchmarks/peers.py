"""The other ways to compute a case. Each peer returns a call, or None if it has no such operation.

Set-up that a user would do once, such as making a session or an output buffer, is not timed.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
import tvm
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper
from PIL import Image
from tvm import s_tir, te, topi

from benchmarks import torch_operators
from benchmarks.cases import Case
from benchmarks.runtimes import onnx_session
from relay_ops.schedules.machine import MACHINES
from tests.frontend.tflite.litert import Writer

Call = Callable[[], Any]


def pytorch(case: Case, data: np.ndarray, threads: int) -> Call | None:
    torch.set_num_threads(threads)
    return torch_operators.operation(case, torch.from_numpy(data))


def onnx_runtime(case: Case, data: np.ndarray, threads: int) -> Call | None:
    constants = []
    if case.operation == "space_to_batch":
        return None
    if case.operation == "depth_to_space":
        node = helper.make_node("DepthToSpace", ["x"], ["y"], blocksize=case.block, mode="CRD")
    elif case.operation == "space_to_depth":
        node = helper.make_node("SpaceToDepth", ["x"], ["y"], blocksize=case.block)
    else:
        sizes = np.array(case.shape)
        sizes[case.spatial_axes] = case.size
        constants.append(numpy_helper.from_array(sizes, "sizes"))
        nearest = case.operation == "nearest"
        mode = "asymmetric" if nearest else "align_corners" if case.align_corners else "half_pixel"
        options = {"nearest_mode": "floor", "antialias": int(case.antialias), "exclude_outside": int(case.antialias)}
        node = helper.make_node(
            "Resize", ["x", "", "", "sizes"], ["y"], mode=case.operation, coordinate_transformation_mode=mode, **options
        )
    dtype = helper.np_dtype_to_tensor_dtype(data.dtype)
    x, y = helper.make_tensor_value_info("x", dtype, case.shape), helper.make_tensor_value_info("y", dtype, None)
    graph = helper.make_graph([node], case.name, [x], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnx_session(model.SerializeToString(), threads)
    return lambda: session.run(None, {"x": data})[0]


def opencv(case: Case, data: np.ndarray, threads: int) -> Call | None:
    if len(case.size) != 2 or case.align_corners or case.antialias:
        return None
    cv2.setNumThreads(threads)
    method = {"nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}[case.operation]
    if case.layout == "NHWC":
        result = np.empty((1, *case.size, case.shape[3]), case.dtype)
        pairs = [(data[0], result[0])]
    else:
        result = np.empty((*case.shape[:2], *case.size), case.dtype)
        pairs = list(zip(data[0], result[0], strict=True))

    def resize() -> np.ndarray:
        for image, destination in pairs:
            cv2.resize(image, case.size[::-1], destination, interpolation=method)
        return result

    return resize


def litert(case: Case, data: np.ndarray, threads: int) -> Call | None:
    """With XNNPACK. It has only NHWC, so planar data is given as a batch of one-channel images."""
    writer, block = Writer(), case.block
    quantization = (1.0, 0) if case.dtype == "uint8" else None
    images = data if case.layout == "NHWC" else data.reshape(-1, *case.shape[2:], 1)
    if case.operation == "space_to_batch":
        name, operands, options = "SPACE_TO_BATCH_ND", [[block, block], [list(case.paddings)] * 2], {}
        height, width = ((dim + sum(case.paddings)) // block for dim in case.shape[1:3])
        shape = result_shape = (block * block, height, width, case.shape[3])
    elif len(case.size) == 2 and case.operation != "cubic" and not case.antialias:
        linear = case.operation == "linear"
        name, operands = "RESIZE_BILINEAR" if linear else "RESIZE_NEAREST_NEIGHBOR", [list(case.size)]
        options = {"alignCorners": case.align_corners, "halfPixelCenters": linear and not case.align_corners}
        shape = (len(images), *case.size, images.shape[3])
        result_shape = shape if case.layout == "NHWC" else (*case.shape[:2], *case.size)
    else:
        return None
    x = writer.input("x", images.shape, case.dtype, quantization)
    y = writer.node(name, [x, *operands], "y", shape, case.dtype, quantization, **options)
    interpreter = Interpreter(model_content=writer.finish(), num_threads=threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(x, images)

    def invoke() -> np.ndarray:
        interpreter.invoke()
        return interpreter.tensor(y)().reshape(result_shape)

    return invoke


def pillow(case: Case, data: np.ndarray, threads: int) -> Call | None:
    """Its bilinear filter always widens as the image shrinks."""
    shrinks = len(case.size) == 2 and case.size[0] < case.shape[case.spatial_axes[0]]
    if case.dtype != "uint8" or shrinks != case.antialias:
        return None
    image = Image.fromarray(data[0])
    return lambda: image.resize(case.size[::-1], Image.Resampling.BILINEAR)


def stock_topi(case: Case, data: np.ndarray, threads: int, cpu: str = "") -> Call | None:
    """TVM's own definition, with its outer loops threaded and the innermost left to LLVM."""
    # By default TVM's pool pins the caller and spins for 0.2 s, which would slow whoever is timed next.
    os.environ.setdefault("TVM_BIND_THREADS", "0")
    os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "3000")
    x = te.placeholder([tvm.tirx.const(dim, "int64") for dim in case.shape], case.dtype)
    if case.antialias:
        return None
    if case.operation == "depth_to_space":
        y = topi.nn.depth_to_space(x, case.block, case.layout, "CRD")
    elif case.operation == "space_to_depth":
        y = topi.nn.space_to_depth(x, case.block, case.layout)
    elif case.operation == "space_to_batch":
        before, after = ([tvm.tirx.const(side, "int64")] * 2 for side in case.paddings)
        y = topi.nn.space_to_batch_nd(x, [case.block] * 2, before, after)
    else:
        nearest = case.operation == "nearest"
        mode = "asymmetric" if nearest else "align_corners" if case.align_corners else "half_pixel"
        resize = topi.image.resize3d if len(case.size) == 3 else topi.image.resize2d
        method = "nearest_neighbor" if nearest else case.operation
        y = resize(x, [0.0] * 2 * len(case.size), case.size, case.layout, method, mode, bicubic_alpha=-0.75)
    schedule = s_tir.Schedule(te.create_prim_func([x, y]))
    *producers, last = schedule.get_child_blocks(schedule.get_sblock("root"))
    for block in producers:
        schedule.compute_inline(block)
    schedule.parallel(schedule.fuse(*schedule.get_loops(last)[:2]))
    target = {"kind": "llvm", "mcpu": cpu or tvm.target.codegen.llvm_get_system_cpu()}
    function = tvm.tirx.build(schedule.mod, target)["main"]
    source, result = tvm.runtime.tensor(data), tvm.runtime.empty([int(dim) for dim in y.shape], case.dtype)

    def run() -> np.ndarray:
        function(source, result)
        return np.from_dlpack(result)

    return run


PEERS: dict[str, Callable[[Case, np.ndarray, int], Call | None]] = {
    "ONNX Runtime": onnx_runtime,
    "PyTorch": pytorch,
    "OpenCV": opencv,
    "LiteRT": litert,
    "Pillow": pillow,
    "tvm.topi": stock_topi,
}


def for_target(target: str) -> dict[str, Callable[[Case, np.ndarray, int], Call | None]]:
    """`tvm.topi` is compiled for the instruction set that we are."""
    return PEERS | {"tvm.topi": partial(stock_topi, cpu=MACHINES[target].isa.llvm_cpu if target in MACHINES else "")}
