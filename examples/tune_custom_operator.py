"""Give an operator of your own a schedule template, tune it, and compile with the log."""

import numpy as np
from tvm import te

import relay_ops as relay


def relation(call):
    data = call.type("data", rank=2, dtypes=["float32"])
    rows, width = data.shape
    call.require(rows >= 1, "the data has no rows")
    return relay.TensorType((rows - 1, width), data.dtype)


def compute(data):
    return te.compute((data.shape[0] - 1, data.shape[1]), lambda y, x: data[y + 1, x] - data[y, x])


def emit(loops, knobs):
    [data], output = loops.inputs, loops.output
    rows, width = output.shape
    with loops.parallel(rows) as y:
        for x, count in loops.vectors(width, knobs["lanes"]):
            below, above = (data.load([row, x], knobs["lanes"], count) for row in (y + 1, y))
            output.store([y, x], below - above, count)


relay.op.register(
    "example.row_difference",
    relation=relation,
    compute=compute,
    pattern="injective",
    template=relay.op.template(emit, knobs={"lanes": (4, 8, 16, 32)}),
)

module = relay.parse("def @main(%x: Tensor[(?, ?), float32]) { example.row_difference(%x) }")
image = np.random.default_rng(0).random((100, 300), "float32")
relay.tune(module, {"x": image}, log="row_difference.jsonl")

model = relay.compile(module, tune_logs=["row_difference.jsonl"])
model.specialize({"x": image})
np.testing.assert_array_equal(model(image), np.diff(image, axis=0))
