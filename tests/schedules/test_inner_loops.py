"""What the innermost loops of convolutions do besides their products. No result shows it, and it can cost the most."""

import re
from dataclasses import replace

import numpy as np
import pytest
import tvm
from tvm import tirx

import relay_ops as relay
from relay_ops.codegen.lower import lower
from relay_ops.codegen.target import machine_for, supported_targets
from relay_ops.limits import MAX_TENSOR_BYTES
from relay_ops.schedules.cpu.codegen import generate
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.tuning.building import SYMBOL, build_kernel
from tests.support import plan_of

LAYOUTS = {"data_layout": "NHWC", "kernel_layout": "HWIO"}


def layer(size, channels, *, groups=1, dilation=1, stride=1):
    x, w = relay.var("x", shape=(1, *size, channels)), relay.var("w", shape=(3, 3, channels // groups, channels))
    steps = {"strides": (stride,) * 2, "dilation": (dilation,) * 2, "padding": (dilation,) * 2}
    return relay.nn.conv2d(x, w, groups=groups, **steps, **LAYOUTS)


def tile_loops(assembly):
    """The instructions of each loop that has no branch within it, and multiplies broadcast data."""
    loops = re.findall(r"^(\.LBB\w+):\n((?:(?!\.LBB|\tj).*\n)*)\tj\w+\t\1$", assembly, re.MULTILINE)
    bodies = [re.findall(r"^\t([a-z].*)", body, re.MULTILINE) for _, body in loops]
    return [body for body in bodies if count(body, "vfmadd231") >= 8 and not count(body, "vsub|vmul|vand")]


def count(instructions, pattern):
    return sum(bool(re.match(pattern, each)) for each in instructions)


@pytest.mark.parametrize("target", ["x86-avx2", "x86-avx512"])
@pytest.mark.parametrize(("size", "stride"), [((22, 40), 1), ((44, 80), 2)], ids=["Winograd", "in parts"])
def test_a_tile_keeps_its_sums_in_registers_and_works_out_no_bounds(target, size, stride):
    result, machine = layer(size, 64, stride=stride), machine_for(target)
    [kernel] = plan_of(result * relay.sigmoid(result)).kernels
    functions = lower(replace(kernel, constants=(1,)), machine, SYMBOL, {}).functions
    loops = tile_loops(generate(functions, machine).inspect_source("asm"))
    assert loops
    assert not any(count(loop, r"vmov\w+\t%[yz]mm\d+, .*\(%rsp\)|cmov") for loop in loops)


@pytest.mark.parametrize(
    ("attributes", "knobs"),
    [
        ({"channels": 24, "dilation": 8}, {"winograd": 4, "order": "all_filters"}),
        ({"channels": 64, "dilation": 8, "stride": 2}, {}),
        ({"channels": 64, "groups": 64}, {}),
    ],
    ids=["Winograd", "direct", "depthwise"],
)
def test_prefetches_stay_near_their_tensors(attributes, knobs, monkeypatch, tmp_path):
    """One from a page that is not mapped is slow. The output is no larger than the input here."""
    shape = (1, 40, 160, attributes["channels"])

    def checked(pointer, at):
        is_near = tirx.all(pointer.offset + at >= 0, pointer.offset + at < int(np.prod(shape)) + 1024)
        pointer.builder.require(is_near, "IndexError", "a prefetch lies outside its tensor")
        checks.append(at)

    checks = []
    monkeypatch.setattr(Pointer, "prefetch", checked)
    [kernel] = plan_of(layer(shape[1:3], **attributes)).kernels
    machine = machine_for("x86-avx2" if "x86-avx2" in supported_targets() else "cpu")
    library = tvm.runtime.load_module(build_kernel(kernel, machine, knobs, tmp_path))
    slots = *kernel.inputs, kernel.operations[-1].result
    tensors = [tvm.runtime.tensor(np.ones(slot.shape, "float32")) for slot in slots]
    library[SYMBOL](*tensors, 1, MAX_TENSOR_BYTES)
    assert checks
