"""How near to its source runtime a whole network must be.

In a quantised network one rounding that goes the other way spreads, so a bar on its result would hide real faults.
Instead the source runtime computes each layer from our inputs to it.
"""

import copy

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from tests.frontend.onnx import models
from tests.frontend.tflite import litert
from tests.support import assert_matches

# As parts of an output's range: float32 sums in another order, through a few layers and through up to a hundred.
SHALLOW, TRAINED = 1e-5, 2e-4
# The operators that equal XNNPACK's bit for bit. The others go through float32, and may be a step off.
EXACT = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MUL", "PAD", "MAX_POOL_2D", "CONCATENATION")
EXACT += ("RESIZE_NEAREST_NEIGHBOR", "ARG_MAX", "SHAPE", "SLICE", "DEQUANTIZE")
_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def assert_floats_agree(ours, theirs, part=SHALLOW):
    for found, expected in zip(ours, theirs, strict=True):
        # The least is for an output that is flat, such as a probability of 0 everywhere.
        assert_matches(found, expected, max(part * np.ptp(expected), 1e-6))


def assert_onnx_layers_agree(source, all_inputs):
    """Each stored tensor is ONNX Runtime's, but for the few values that are so near a tie as to round the other way."""
    nodes = source.graph.node
    cuts = [node.output[0] for node in nodes if node.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm"))]
    cuts += [node.input[0] for node in nodes if node.op_type == "DynamicQuantizeLinear"]
    cuts = [name for name in cuts if name not in {item.name for item in (*source.graph.input, *source.graph.output)}]
    exposed = copy.deepcopy(source)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    whole, layered, names = models.compiled(source), models.compiled(exposed), [x.name for x in exposed.graph.output]
    for inputs in all_inputs:
        ours = dict(zip(names, layered.run(inputs), strict=True))
        for name, found in zip(names, whole.run(inputs), strict=False):
            assert_matches(found, ours[name])
        given = {f"{name} given": ours[name] for name in cuts}
        # Its optimiser would put a table in place of a softmax, which is a step off in a fifth of its values.
        theirs = models.onnx_runtime(_reading(exposed, given), every_output=True, as_written=True)(inputs | given)
        for (name, found), expected in zip(ours.items(), theirs, strict=True):
            if found.dtype.kind == "f":
                assert_floats_agree([found], [expected])
            else:
                assert_matches(found, expected, 1)
                # A blend of two stored values is often a tie exactly.
                assert np.sum(found != expected) <= 1 + found.size // (50 if "Resize" in name else 1000), name


def _reading(source, given):
    """The model, whose nodes read these inputs in place of the tensors that they are named after."""
    model = copy.deepcopy(source)
    for node in model.graph.node:
        node.input[:] = [f"{name} given" if f"{name} given" in given else name for name in node.input]
    for name, value in given.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, value.shape))
    return model


def assert_tflite_layers_agree(file, whole, images):
    """`whole` is the compiled file, which has one input."""
    model = schema.ModelT.InitFromPackedBuf(file)
    graph = model.subgraphs[0]
    results, graph.outputs = list(graph.outputs), [node.outputs[0] for node in graph.operators]
    layered = litert.compiled(_packed(model))
    for image in images:
        ours = dict(zip(graph.outputs, layered(image), strict=True))
        for number, found in zip(results, whole.run(dict.fromkeys(whole.inputs, image)), strict=True):
            assert_matches(found, ours[number])
        for node in graph.operators:
            code = model.operatorCodes[node.opcodeIndex]
            name = _NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]
            expected = _alone(model, node, ours | {graph.inputs[0]: image}, xnnpack=name != "RESIZE_BILINEAR")
            assert_matches(ours[node.outputs[0]], expected, 0 if name in (*EXACT, "RESIZE_BILINEAR") else 1)


def _alone(model, node, values, xnnpack):
    """What LiteRT makes of one operator."""
    numbers = [number for number in dict.fromkeys([*node.inputs, *node.outputs]) if number >= 0]
    tensors = [copy.copy(model.subgraphs[0].tensors[number]) for number in numbers]
    buffers = [schema.BufferT(), *(model.buffers[tensor.buffer] for tensor in tensors)]
    for place, (number, tensor) in enumerate(zip(numbers, tensors, strict=True)):
        tensor.buffer = place + 1
        tensor.shape = values[number].shape if number in values else tensor.shape
    inputs, alone = [number for number in dict.fromkeys(node.inputs) if number in values], copy.copy(node)
    alone.inputs, alone.outputs = [numbers.index(n) if n >= 0 else n for n in node.inputs], [len(numbers) - 1]
    graph = schema.SubGraphT(tensors, list(map(numbers.index, inputs)), alone.outputs, [alone])
    file = _packed(schema.ModelT(version=3, operatorCodes=model.operatorCodes, subgraphs=[graph], buffers=buffers))
    return litert.run_litert(file, *map(values.get, inputs), xnnpack=xnnpack)[0]


def _packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
