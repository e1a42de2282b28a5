"""Records made by hand, and an operator whose knobs do what the tests need."""

import itertools

import numpy as np

import relay_ops as relay
from relay_ops.codegen.choices import this_device, workload_of
from relay_ops.codegen.target import machine_for
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.tuning.records import Record

MACHINE = machine_for("cpu")
# What each element also calls, by the first word of the knob's value.
_CALLS = {
    "slow": ("usleep", 1),
    "slower": ("usleep", 200),
    "slowest": ("usleep", 800),
    "hangs": ("sleep", 99),
    "crashes": ("raise", 11),
}
_numbers = itertools.count()


def resize(shape, size, method="linear", dtype="float32"):
    x = relay.var("x", shape=[relay.Any() if dim is None else dim for dim in shape], dtype=dtype)
    return relay.IRModule.from_expr(relay.image.resize2d(x, size, method=method))


def kernel_of(module):
    [kernel] = make_plan(module).kernels
    return kernel


def verdict(module, knobs, time=1.0):
    return Record(workload_of(kernel_of(module)), this_device(MACHINE), True, knobs, 1.0, 2.0, None, time)


def doubling(ways):
    """A module that doubles a vector. Its knob `way` takes these values, the default first."""

    def compute(data):
        from tvm import te

        return te.compute(data.shape, lambda i: data[i] * 2)

    def emit(loops, knobs):
        from tvm import tirx

        [data], way = loops.inputs, knobs["way"]
        if way == "raises":
            raise ValueError("no such way")
        with loops.serial(data.shape[0] - (way == "short")) as i:
            value = data.load([i]) * (3 if way == "wrong" else 2)
            if call := _CALLS.get(str(way).partition(" ")[0]):
                value += tirx.min(tirx.call_extern("int32", *call), 0).astype("float32")
            loops.output.store([i], value)

    name = f"test.double{next(_numbers)}"
    template = relay.op.template(emit, knobs={"way": ways})
    relay.op.register(
        name, relation=lambda call: call.type("data"), compute=compute, pattern="opaque", template=template
    )
    return relay.IRModule.from_expr(relay.Call(name, [relay.var("x", shape=(relay.Any(),))]))


def vector(length=16):
    return {"x": np.arange(length, dtype="float32")}
