"""Build a small ResNet, run it, time it, and save it. With `tvm` for `relay_ops.classic`, this runs on TVM 0.19."""

import numpy as np

import relay_ops.classic as tvm
from relay_ops.classic import relay
from relay_ops.classic.contrib import graph_executor, utils
from relay_ops.classic.relay import testing

mod, params = testing.resnet.get_workload(num_layers=8, num_classes=10, image_shape=(3, 28, 28))
print(mod["main"].ret_type)

target = tvm.target.Target("llvm")
with tvm.transform.PassContext(opt_level=3):
    lib = relay.build(mod, target, params=params)

dev = tvm.device(str(target), 0)
image = np.random.default_rng(0).uniform(-1, 1, (1, 3, 28, 28)).astype("float32")
module = graph_executor.GraphModule(lib["default"](dev))
module.set_input("data", image)
module.run()
scores = module.get_output(0, tvm.nd.empty((1, 10))).numpy()
print("The scores add up to", round(float(scores.sum()), 4))
print(module.benchmark(dev, repeat=3, number=5))

folder = utils.tempdir()
lib.export_library(folder.relpath("resnet.so"))
deployed = graph_executor.GraphModule(tvm.runtime.load_module(folder.relpath("resnet.so"))["default"](dev))
deployed.run(data=tvm.nd.array(image))
np.testing.assert_array_equal(deployed.get_output(0).numpy(), scores)
print("The saved library gives the same scores")
