"""All the steps of an LSTM, a GRU or a plain RNN. Importers reach it through `frontend/common/recurrent.py`."""

from relay_ops.graph.requirements import Range
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import same_dims
from relay_ops.topi.nn.recurrent_spec import GATES, NAMED_ACTIVATIONS, USUAL_ACTIVATIONS, Cell

# An int32 then holds every sum of an 8-bit state's products with 9-bit weights.
MAX_UNITS = 2**15
_LIMIT = kinds.optional(kinds.finite)(None)


def _relation(call: CallSite) -> TensorType:
    """[states + steps, batch, directions, units]: the last hidden state, any last cell state, and each step's output.

    `data` is the input's share of each gate, and `weight` and `bias` give the hidden state's. A row's outputs past its
    length are 0. With a `weight` of int8 each step quantises the hidden state of the whole batch, as ONNX's
    DynamicQuantizeLinear does, and `scale` and `zero_point` are the weight's.
    """
    attrs = dict(call.attrs)
    direction, has_peepholes = attrs.pop("direction"), attrs.pop("has_peepholes")
    cell, directions = Cell(**attrs), 2 if direction == "bidirectional" else 1
    if len(cell.functions) != (count := len(USUAL_ACTIVATIONS[cell.kind])):
        call.refuse(f"activations is {cell.activations}; kind {cell.kind} takes {count}")
    steps, batch, *_ = call.type("data", rank=4).shape
    weight = call.type("weight", rank=3, dtypes=("float32", "int8") if cell.kind == "lstm" else ("float32",))
    units = weight.shape[1]
    if not scalar.known(units) or not 1 <= units <= MAX_UNITS:
        call.refuse(f"weight is {weight}; its second dim must be fixed, and from 1 to {MAX_UNITS}")
    columns = cell.gates * units
    shapes = {
        "data": (steps, batch, directions, columns),
        "weight": (directions, units, columns),
        "bias": (directions, columns),
        "initial": (cell.states, batch, directions, units),
        "lengths": (batch,),
        "scale": (directions, columns),
        "zero_point": (directions, columns),
        "peepholes": (directions, 3 * units),
    }
    for name, wanted in shapes.items():
        dtype = {"weight": weight.dtype, "lengths": "int32", "zero_point": "int32"}.get(name, "float32")
        found = call.type(name, rank=len(wanted), dtypes=[dtype]).shape
        call.require(same_dims(found, wanted), "{} has shape {}; it must have shape {}", name, found, wanted)
    call.require_within("lengths", [Range(0, steps, "the length of a sequence is {}; it must be from {} to {}")])
    shape = (steps + cell.states, batch, directions, units)
    call.compute_with(*shapes, shape=shape, cell=cell, direction=direction, has_peepholes=has_peepholes)
    return TensorType(shape, "float32")


# Not in Relay. `Cell` explains the attributes.
register(
    "nn.recurrence",
    arguments=("data", "weight", "bias", "initial", "lengths", "scale", "zero_point", "peepholes"),
    attributes={
        "kind": kinds.choice(*GATES)(),
        "direction": kinds.choice("forward", "reverse", "bidirectional")("forward"),
        "activations": kinds.list_of(kinds.choice(*NAMED_ACTIVATIONS))(()),
        "clip": _LIMIT,
        "cell_clip": _LIMIT,
        "coupled": kinds.optional(kinds.choice("input", "forget"))(None),
        "linear_before_reset": kinds.flag(False),
        "has_peepholes": kinds.flag(False),
    },
    relation=_relation,
    compute="relay_ops.topi.nn.recurrent:recurrence",
    template="recurrence",
    pattern=Pattern.OPAQUE,
)
