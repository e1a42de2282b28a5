"""Compile an ONNX model for one picture, then for any batch.

With `tvm` for `relay_ops.classic`, this runs on TVM 0.19.
"""

import numpy as np
import onnx.parser
from onnx.reference import ReferenceEvaluator
from relay_ops.classic.runtime.vm import VirtualMachine

import relay_ops.classic as tvm
from relay_ops.classic import relay

# It finds features in a grey picture. A model of your own would come from onnx.load(path).
model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 13]>
    find (float[N, 1, H, W] picture) => (float[N, 4, ?, ?] features) {
        planes = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (picture, filters)
        lit = Relu (planes)
        features = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (lit)
    }""")
random = np.random.default_rng(0)
model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=(4, 1, 3, 3)).astype("f"), "filters"))


def check(result, picture):
    [expected] = ReferenceEvaluator(model).run(None, {"picture": picture})
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)
    print(picture.shape, "gives", result.shape)


picture = random.random((1, 1, 12, 16), "float32")
mod, params = relay.frontend.from_onnx(model, {"picture": picture.shape}, freeze_params=False)
print({name: value.numpy().shape for name, value in params.items()})
with tvm.transform.PassContext(opt_level=1):
    find = relay.build_module.create_executor("graph", mod, tvm.cpu(0), "llvm", params).evaluate()
check(find(tvm.nd.array(picture)), picture)

mod, params = relay.frontend.from_onnx(model, {"picture": (relay.Any(), 1, 12, 16)})
machine = VirtualMachine(relay.vm.compile(mod, target="llvm", params=params), tvm.cpu())
for batch in (1, 3):
    pictures = random.random((batch, 1, 12, 16), "float32")
    check(machine.run(picture=pictures), pictures)
