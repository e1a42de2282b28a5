"""Write TFLite files with LiteRT's own schema classes, and run them in LiteRT."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import relay_ops as relay
from tests.support import assert_matches

RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
FREE = (None,) * 4


class Writer:
    """One graph. Tensors are numbers, and a dim of None is dynamic. A quantisation is (scale, zero point[, axis])."""

    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])

    def subgraph(self):
        """The writer of one more graph of this model, and its number."""
        other = Writer()
        other.model = self.model
        self.model.subgraphs.append(other.graph)
        return other, len(self.model.subgraphs) - 1

    def tensor(self, name, shape, dtype="float32", quantization=None):
        shape = list(shape)
        tensor = schema.TensorT(name=name, type=getattr(schema.TensorType, dtype.upper()))
        tensor.shape = [1 if dim is None else dim for dim in shape]
        if None in shape:
            tensor.shapeSignature = [-1 if dim is None else dim for dim in shape]
        if quantization:
            scale, zero_point = map(list, np.broadcast_arrays(*map(np.atleast_1d, quantization[:2])))
            tensor.quantization = schema.QuantizationParametersT(scale=scale, zeroPoint=zero_point)
            tensor.quantization.quantizedDimension = quantization[2] if len(quantization) > 2 else 0
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *description):
        self.graph.inputs.append(self.tensor(*description))
        return self.graph.inputs[-1]

    def variable(self, *description):
        number = self.tensor("state", *description)
        self.graph.tensors[number].isVariable = True
        return number

    def constant(self, values, dtype="int32", name="constant", quantization=None):
        data = np.array(values, dtype)
        number = self.tensor(name, data.shape, dtype, quantization)
        self.graph.tensors[number].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(data.tobytes(), "uint8")))
        return number

    def node(self, name, inputs, *result, table=None, **options):
        """Add an operator whose result is described as for `tensor`. Inputs that are lists become constants."""
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code))
        self.model.operatorCodes[-1].version = 2 if name == "BROADCAST_TO" else 1  # its first
        inputs = [self.constant(item) if isinstance(item, list) else item for item in inputs]
        node = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs)
        node.outputs = [self.tensor(*result)]
        if options:
            table = table or f"{name.title().replace('_', '')}Options"
            node.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            node.builtinOptions = getattr(schema, f"{table}T")(**options)
        self.graph.operators.append(node)
        return node.outputs[0]

    def more_outputs(self, count):
        """Give the last operator `count` more outputs like its first, and return them all."""
        node = self.graph.operators[-1]
        self.graph.tensors += [self.graph.tensors[node.outputs[0]]] * count
        node.outputs += range(len(self.graph.tensors) - count, len(self.graph.tensors))
        return node.outputs

    def finish(self, *outputs):
        self.graph.outputs = list(outputs) or self.graph.operators[-1].outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def one_operator(name, dtype, operands=(), *, rank=4, quantization=None, output_quantization=None, **options):
    """A file with one operator on `x`, all of whose dims are dynamic. `operands` are the shapes of int32 inputs."""
    writer, free = Writer(), (None,) * rank
    inputs = [writer.input("x", free, dtype, quantization)]
    inputs += [writer.input(f"operand{number}", shape, "int32") for number, shape in enumerate(operands)]
    writer.node(name, inputs, "y", free, dtype, output_quantization or quantization, **options)
    return writer.finish()


def run_litert(file, *inputs, xnnpack=False):
    """The outputs, as a list, from the reference kernels or from the default delegate."""
    kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=file, experimental_op_resolver_type=kernels)
    slots = [(detail["index"], detail["dtype"]) for detail in interpreter.get_input_details()]
    for (index, _), value in zip(slots, inputs, strict=True):
        interpreter.resize_tensor_input(index, np.shape(value))
    interpreter.allocate_tensors()
    for (index, dtype), value in zip(slots, inputs, strict=True):
        interpreter.set_tensor(index, np.asarray(value, dtype))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def compiled(file, **options):
    module, params = relay.frontend.from_tflite(file, **options)
    return relay.compile(module, params=params, specialize=False)


def assert_same_outputs(file, *calls, atol=0.0, xnnpack=False):
    """For each list of inputs. `atol` may be a function of the expected output."""
    model, graph = compiled(file), schema.ModelT.InitFromPackedBuf(file).subgraphs[0]
    for inputs in calls:
        actual = model.run(dict(zip(model.inputs, inputs, strict=True)))
        for found, expected, number in zip(
            actual, run_litert(file, *inputs, xnnpack=xnnpack), graph.outputs, strict=True
        ):
            try:
                assert_matches(found, expected, atol(expected) if callable(atol) else atol)
            except AssertionError as error:
                error.add_note(f"in output {graph.tensors[number].name.decode()!r}")
                raise


def pixels(random, shape, dtype):
    """Integers over the whole range of the dtype, or floats from -100 to 100."""
    if "float" in dtype:
        return random.uniform(-100, 100, shape).astype(dtype)
    if dtype == "bool":
        return random.random(shape) < 0.5
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
