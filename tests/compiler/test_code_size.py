"""The code of a call does not grow with a window, a block or the number of its inputs or results."""

import re

import numpy as np
import pytest
import tvm

import relay_ops as relay
from relay_ops import nn
from relay_ops.codegen.bytecode import assemble
from relay_ops.codegen.lower import lower
from relay_ops.codegen.target import machine_for
from relay_ops.codegen.vm_function import Linkage
from relay_ops.plan.bands.plans import Plans
from relay_ops.schedules.cpu.codegen import generate
from tests import reference
from tests.support import both_tiers, plan_of

LAST = {"data_layout": "NHWC", "kernel_layout": "HWIO"}


def var(*shape, name="x"):
    return relay.var(name, shape=shape)


def many(count, shape_of):
    return [var(*shape_of(n), name=f"x{n}") for n in range(count)]


def size_of(body, target):
    """Of the TIR, and of the device's source within it."""
    machine = machine_for(target)
    return sum(len(tvm.ir.save_json(tvm.IRModule(lower(k, machine, "k", {}).functions))) for k in plan_of(body).kernels)


GROWING = {
    "adaptive pool": lambda n: nn.adaptive_max_pool3d(var(1, 16, n, n, n), 1),
    # Windows past 64x64 are summed in float64, which is other code.
    "pool": lambda n: nn.avg_pool2d(var(1, 300, 300, 16), n + 1, layout="NHWC"),
    "max pool": lambda n: nn.max_pool2d(var(1, 300, 300, 16), n, layout="NHWC"),
    "depthwise": lambda n: nn.conv2d(var(1, 300, 300, 16), var(n, n, 1, 16, name="w"), groups=16, **LAST),
    "transposed": lambda n: nn.conv2d_transpose(var(1, 9, 9, 4), var(n, n, 4, 4, name="w"), (n // 2, n // 2), **LAST),
    "lrn": lambda n: nn.lrn(var(1, 300, 8, 8), n),
    "blocks": lambda n: nn.depth_to_space(var(1, n * n, 8, 8), n),
    "one_hot": lambda n: relay.one_hot(var(9), relay.const(1.0), relay.const(0.0), n, -1, "float32"),
    "split": lambda n: relay.split(var(4 * n, 5), [4 * i + i % 3 for i in range(1, n)]).astuple(),
    "steps": lambda n: relay.Tuple(relay.max(part, 1) for part in relay.split(var(2 * n, 5), n)),
    "free split": lambda n: relay.split(var(relay.Any(), 5), n).astuple(),
    "sum": lambda n: sum(many(2 * n, lambda _: [5]), var(5)),
}


@pytest.mark.parametrize("target", ["x86-avx2", "cuda-sm_80"])
@pytest.mark.parametrize("name", GROWING)
def test_four_times_the_size_takes_no_more_code(name, target):
    assert size_of(GROWING[name](256), target) < 1.2 * size_of(GROWING[name](64), target)


def test_a_wide_concatenation_takes_a_few_narrow_functions():
    plan = plan_of(relay.concatenate(many(1000, lambda n: [1 + n * n % 37, 4]), 0))
    assert len(plan.kernels) <= 3
    assert max(len(kernel.inputs) for kernel in plan.kernels) <= 64
    linkage = Linkage()
    linkage.kernels = {repr(kernel): ("k", {}) for kernel in plan.kernels}
    assert max(len(function.params) for function in assemble([Plans(plan)], linkage)[1].values()) <= 66


@pytest.mark.parametrize(
    "body",
    [
        nn.adaptive_max_pool3d(var(1, 2, 8, 8, 8), 1),
        relay.max(var(2, 8, 8), [1, 2]),
        relay.argmax(var(2, 8, 8), [1, 2]),
    ],
    ids=["pool", "max", "argmax"],
)
def test_llvm_does_not_learn_the_length_of_a_loop_of_picks(body):
    """If it did, it would unroll these whole, and search larger ones for a checksum in exponential time."""
    machine, [kernel] = machine_for("portable"), plan_of(body).kernels
    source = generate(lower(kernel, machine, "k", {}).functions, machine).inspect_source("ll")
    assert not re.search(r"icmp eq i64 %[\w.]+, 8\b", source)
    assert re.search(r"shl .*, 40\b", source)


def test_wide_calls_give_the_right_values():
    parts = many(600, lambda n: [1 + n * n % 37 % 3, 2])
    joined, free = relay.concatenate(parts, 0), var(2, relay.Any(), name="free")
    pieces = [*relay.split(joined, [9 * i + i % 4 for i in range(1, 40)]), *relay.split(free, 20, 1)]
    pieces += [relay.max(part, 1) for part in relay.split(var(40, 5, name="rows"), 20)]
    terms = relay.split(var(20, 2, name="terms"), 20)
    pieces += [nn.softmax(parts[37 * (n % 16)] * relay.const(0.0)) + part for n, part in enumerate(terms)]
    module = relay.IRModule.from_expr(relay.Tuple([joined, *(-piece for piece in pieces)]))
    random = np.random.default_rng(0)
    inputs = {part.name_hint: random.random(part.type_annotation.shape, "float32") for part in parts}
    for name, shape in {"free": (2, 60), "rows": (40, 5), "terms": (20, 2)}.items():
        inputs[name] = random.random(shape, "float32")
    for results in both_tiers(module, inputs):
        np.testing.assert_equal(results, reference.run(module, inputs))
