"""Small ONNX models, and the two ways to run them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import relay_ops as relay

onnxruntime.set_default_logger_severity(4)


def make_model(nodes, inputs, constants=None, opset=19):
    """`inputs` maps names to (dtype, shape), with None for a free dim. The last node gives the output."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", declared, [onnx.ValueInfoProto(name=nodes[-1].output[0])], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def one_node(op_type, inputs, constants=None, opset=19, **attrs):
    """A model of one node called `it`, which reads the inputs and then the constants."""
    node = helper.make_node(op_type, [*inputs, *(constants or {})], ["y"], name="it", **attrs)
    return make_model([node], inputs, constants, opset)


def resize_model(dtype, shape, constants=None, opset=19, *, run_time=(), **attrs):
    """A Resize of `x`, whose operands are among `constants` or named in `run_time`."""
    count = len(attrs.get("axes", shape))
    operands = {"roi": ("float32", [2 * count]), "scales": ("float32", [count]), "sizes": ("int64", [count])}
    inputs = {"x": (dtype, shape), **{name: operands[name] for name in run_time}}
    constants = {name: np.array(value, operands[name][0]) for name, value in (constants or {}).items()}
    names = [name if name in inputs or name in constants else "" for name in operands]
    return make_model([helper.make_node("Resize", ["x", *names], ["y"], name="it", **attrs)], inputs, constants, opset)


def imported(model, **options):
    return relay.frontend.from_onnx(model, **options)[0]


def compiled(model):
    return relay.compile(imported(model), specialize=False)


def onnx_runtime(model):
    """A function from inputs by name to the first output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)[0]


def random_data(rng, shape, dtype="float32"):
    """Floats from -1 to 1, or integers from the dtype's whole range."""
    if "float" in dtype:
        return rng.uniform(-1, 1, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
