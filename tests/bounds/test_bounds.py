"""The checks find each kind of stray access, in a template of a user's that makes it."""

import numpy as np
import pytest
from tvm import te

import relay_ops as relay
from relay_ops.schedules.cpu.lines import copy
from relay_ops.schedules.template import Template
from tests import bounds

LENGTH = 24
STRAYS = {
    "nothing": (None, lambda builder, data, result: result.store(16, data.load(16, 16, 8), 8)),
    "before": ("a load of 4 bytes at -4 ", lambda builder, data, result: result.store(0, data[-1])),
    "vector": ("a load of 32 bytes at 68 ", lambda builder, data, result: result.store(0, data.load(17, 8))),
    "masked": ("a store of 36 bytes at 64 ", lambda builder, data, result: result.store(16, data.load(0, 16), 9)),
    "stack": ("a store of 4 bytes at 16 ", lambda builder, data, result: builder.stack("float32", 4).store(4, data[0])),
    "scratch": ("a store", lambda builder, data, result: builder.scratch("float32", 4).store(32, data[0])),
    "copy": ("a memcpy of 100 bytes", lambda builder, data, result: copy(builder.scratch("float32", 99), data, 25)),
}


@pytest.mark.parametrize("optimise", [True, False])
@pytest.mark.parametrize("name", STRAYS)
def test_stray_accesses(name, optimise):
    message, access = STRAYS[name]

    def emit(builder, work, config):
        data, result = work.inputs[0].pointer, work.output.pointer
        copy(result, data, LENGTH)
        access(builder, data, result)

    operator = relay.op.register(
        f"bounds.{name}{optimise}",
        relation=lambda call: call.type("data"),
        compute=lambda data: te.compute(data.shape, lambda i: data[i]),
        pattern="opaque",
        template=Template(name, lambda work: {}, emit),
    )
    data = np.arange(LENGTH, dtype="float32")

    def run():
        with bounds.checked(optimise):
            return relay.compile(relay.Call(operator.name, [relay.var("x", shape=data.shape)]))(data)

    if message is None:
        np.testing.assert_array_equal(run(), data)
    else:
        with pytest.raises(bounds.OutOfBounds, match=message):
            run()
