"""Build an 8-bit layer, save it, and load it. With `tvm` for `relay_ops.classic`, this runs on TVM 0.19."""

import numpy as np

import relay_ops.classic as tvm
from relay_ops.classic import relay
from relay_ops.classic.contrib import graph_executor

random = np.random.default_rng(0)
filters = random.normal(0, 0.2, (8, 3, 3, 3)).astype("float32")
picture = random.random((1, 3, 16, 16), "float32")
CONVOLUTION = {"kernel_size": (3, 3), "channels": 8, "padding": (1, 1)}

data = relay.var("data", shape=picture.shape)
exact = relay.nn.relu(relay.nn.conv2d(data, relay.const(filters), **CONVOLUTION))
expected = relay.create_executor("graph").evaluate(relay.Function([data], exact))(picture).numpy()

# Each scale spreads the values that were seen over 8 bits.
data_scale, filter_scale, result_scale = 1 / 255, float(np.abs(filters).max()) / 127, float(expected.max()) / 255
params = {"filters": tvm.nd.array(np.round(filters / filter_scale).astype("int8"))}

zero, weight = relay.const(0), relay.var("filters", shape=filters.shape, dtype="int8")
pixels = relay.qnn.op.quantize(data, relay.const(data_scale), zero, out_dtype="uint8")
sums = relay.qnn.op.conv2d(
    pixels, weight, zero, zero, relay.const(data_scale), relay.const(filter_scale), **CONVOLUTION
)
sum_scale = relay.const(data_scale * filter_scale)
features = relay.qnn.op.requantize(sums, sum_scale, zero, relay.const(result_scale), zero, out_dtype="uint8")
mod = tvm.IRModule.from_expr(relay.qnn.op.dequantize(features, relay.const(result_scale), zero))

with tvm.transform.PassContext(opt_level=3):
    relay.build(mod, target="llvm", params=params).export_library("layer.so")

module = graph_executor.GraphModule(tvm.runtime.load_module("layer.so")["default"](tvm.cpu()))
module.set_input("data", picture)
module.run()
steps = np.abs(module.get_output(0).numpy() - expected).max() / result_scale
print(f"The 8-bit layer is within {steps:.1f} steps of the float one")
assert steps < 3
