"""What the relations of convolutions and matrix products share: the dtypes and zero points of their operands."""

from dataclasses import dataclass, field

from relay_ops.dtypes import BYTES, FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.operators.qnn.quantization import is_per_channel, zero_point

FLOAT_RESULT = kinds.choice("", *FLOATS)("")
INTEGER_RESULT = kinds.choice("", "int32")("int32")
QUANTIZED_OPERANDS = ("data", "weight", "input_zero_point", "kernel_zero_point", "input_scale", "kernel_scale")


@dataclass(frozen=True)
class Operands:
    """What the compute is given. Templates take two tensors, so zero points for each channel get plain loops."""

    tensors: tuple[str, ...]
    out_dtype: str
    keywords: dict[str, tuple[Value, Value]] = field(default_factory=dict)

    @property
    def suit_templates(self) -> bool:
        return len(self.tensors) == 2


def checked_operands(call: CallSite, arguments: tuple[str, ...], channels: Value) -> Operands:
    """`arguments` are two floats, or two quantised tensors, their zero points and their scales."""
    first, second = arguments[:2]
    if len(arguments) == 2:
        dtype = call.type(first, dtypes=FLOATS).dtype
        call.type(second, dtypes=[dtype])
        return Operands(arguments, call.attrs.out_dtype or dtype)
    first_zero, second_zero, *scales = arguments[2:]
    for name in scales:
        call.type(name, dtypes=FLOATS)  # They only say what the result means.
    dtypes = [call.type(name, dtypes=BYTES).dtype for name in (first, second)]
    zero = zero_point(call, first_zero, dtypes[0])
    if not is_per_channel(call, second_zero):
        return Operands((first, second), "int32", {"zero_points": (zero, zero_point(call, second_zero, dtypes[1]))})
    (length,) = call.type(second_zero, rank=1, dtypes=["int32"]).shape
    message = "{} has {} elements, but the result has {} channels"
    call.require(scalar.equal(length, channels), message, second_zero, length, channels)
    return Operands((first, second, second_zero), "int32", {"zero_points": (zero, 0)})
