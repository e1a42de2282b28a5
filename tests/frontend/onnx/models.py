"""Small ONNX models, and the two ways to run them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import relay_ops as relay
from relay_ops.ir.expr import substitute
from relay_ops.runtime.random_state import RANDOM_STATE, STATE_TYPE

onnxruntime.set_default_logger_severity(4)


def make_model(nodes, inputs, constants=None, opset=19):
    """`inputs` maps names to (dtype, shape), with None for a free dim. The last node gives the outputs."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(
        nodes, "test", declared, [onnx.ValueInfoProto(name=name) for name in nodes[-1].output], weights
    )
    opsets = [
        helper.make_opsetid("", opset),
        *(helper.make_opsetid(name, 1) for name in {node.domain for node in nodes} - {""}),
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def one_node(op_type, inputs, constants=None, opset=19, *, outputs=1, **attrs):
    """A model of one node called `it`, which reads the inputs and then the constants."""
    (domain, _, op_type), results = op_type.rpartition("."), ["y", *(f"y{number}" for number in range(1, outputs))]
    node = helper.make_node(op_type, [*inputs, *(constants or {})], results, name="it", domain=domain, **attrs)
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


def compiled_together(models):
    """One compile for many models: a function from a list of inputs for each to a list of outputs for each."""
    params, results, state = [], [], relay.Var(RANDOM_STATE, STATE_TYPE)
    for model in models:
        main = imported(model)["main"]
        own = [param for param in main.params if param.name_hint != RANDOM_STATE]
        renamed = [relay.Var(f"x{len(params) + n}", param.type_annotation) for n, param in enumerate(own)]
        body = substitute(main.body, dict(zip(main.params, [*renamed, state], strict=False)))
        params += renamed
        results += body.fields if isinstance(body, relay.Tuple) else [body]
    main = relay.Function([*params, state], relay.Tuple(results))
    whole = relay.compile(relay.IRModule.from_expr(main), specialize=False)

    def run(inputs):
        values = [value for each in inputs for value in each]
        outputs = iter(whole.run({param.name_hint: value for param, value in zip(params, values, strict=True)}))
        return [[next(outputs) for _ in model.graph.output] for model in models]

    return run


def onnx_runtime(model, *, every_output=False, as_written=False):
    """A function from inputs by name to the first output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if as_written:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)[slice(None) if every_output else 0]


def random_data(rng, shape, dtype="float32"):
    """Floats from -1 to 1, or integers from the dtype's whole range."""
    if "float" in dtype:
        return rng.uniform(-1, 1, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
