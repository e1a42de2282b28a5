"""The operators that are imported through the standard's own definition of them, a function of simpler ones."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from relay_ops.errors import ProgramError
from relay_ops.frontend.onnx.reading import read_attribute
from relay_ops.ir import attributes as kinds
from relay_ops.ir.types import TensorType

DEFINED = (
    *("CausalConvWithState", "GeGLU", "GroupedMatMul", "LinearAttention", "LogCumSumExp"),
    *("NegativeLogLikelihoodLoss", "Pack", "SoftmaxCrossEntropyLoss", "SwiGLU", "Unpack"),
)
# The standard's own checks let any text through for these.
_CHOICES = {"reduction": kinds.choice("none", "sum", "mean")}


def definition(
    node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto], types: Sequence[TensorType | None], opset: int
) -> onnx.FunctionProto:
    """The function for a node with these attributes, and inputs of these types."""
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        raise ProgramError(f"onnx {onnx.__version__} does not define this operator for opset {opset}") from None
    for name, accepted in _CHOICES.items():
        if name in given:
            kinds.checked("an attribute", name, accepted, read_attribute(given[name], None))
    bound = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for name, attribute in given.items():
        bound.attribute.append(attribute)
        bound.attribute[-1].name = name
    protos = [_type_proto(found) for found in types]
    try:
        # The standard's inference is what checks the attributes, the ranks and the dtypes.
        onnx.shape_inference.infer_node_outputs(schema, bound, dict(zip(node.input, protos, strict=True)))
        function = onnx.FunctionProto.FromString(_serialized(schema, bound, protos, opset))
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError) as error:
        raise ProgramError(str(error).strip().splitlines()[0]) from None
    if not function.node:
        raise ProgramError("the standard does not define it for these inputs and attributes")
    function.attribute_proto.extend(
        item.default_value for item in schema.attributes.values() if item.default_value.name
    )
    return function


def _serialized(schema: onnx.defs.OpSchema, node: onnx.NodeProto, types: Sequence[onnx.TypeProto], opset: int) -> bytes:
    if schema.has_function:  # type: ignore[attr-defined]
        return schema.get_function_with_opset_version(opset)  # type: ignore[attr-defined]
    listed = [found.SerializeToString() for found in types]
    return schema.get_context_dependent_function_with_opset_version(opset, node.SerializeToString(), listed)  # type: ignore[attr-defined]


def _type_proto(found: TensorType | None) -> onnx.TypeProto:
    if found is None:
        return onnx.TypeProto()
    dims = [dim if isinstance(dim, int) else None for dim in found.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(found.dtype)), dims)
