"""What the relations of convolutions and matrix products share: the dtypes and zero points of their operands."""

from collections.abc import Collection
from dataclasses import dataclass, field

from relay_ops.dtypes import BYTES, FLOATS, INTEGERS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.operators.common import NUMBERS
from relay_ops.operators.qnn.quantization import is_per_channel, zero_point
from relay_ops.topi.qnn.spec import PerChannel

PLAIN_RESULT = kinds.choice("", *NUMBERS)("")
QUANTIZED_RESULT = kinds.choice("", "int16", "int32", "int64")("int32")
QUANTIZED_OPERANDS = ("data", "weight", "input_zero_point", "kernel_zero_point", "input_scale", "kernel_scale")


@dataclass(frozen=True)
class Operands:
    """What the compute is given. Templates take two floats of one dtype, or bytes to int32, and no vector besides."""

    tensors: tuple[str, ...]
    out_dtype: str
    suit_templates: bool
    keywords: dict[str, tuple[Value, ...]] = field(default_factory=dict)


def _are_bytes(dtypes: Collection[str], out_dtype: str) -> bool:
    return set(dtypes) <= set(BYTES) and out_dtype == "int32"


def checked_operands(call: CallSite, arguments: tuple[str, ...], inputs: Value, *outputs: Value) -> Operands:
    """`arguments` are two tensors, or two quantised tensors, their zero points and their scales.

    The first may have a zero point for each of its `inputs` channels, and the second as many as one of `outputs`.
    """
    if len(arguments) == 2:
        first, second = dtypes = [call.type(name, dtypes=NUMBERS).dtype for name in arguments]
        out_dtype = call.attrs.out_dtype or first
        if out_dtype in INTEGERS and not set(dtypes) <= set(INTEGERS):
            call.refuse(f"it multiplies {first} by {second}, so out_dtype must be {' or '.join(FLOATS)}")
        return Operands(arguments, out_dtype, (first == second and first in FLOATS) or _are_bytes(dtypes, out_dtype))
    for name in arguments[4:]:
        call.type(name, dtypes=FLOATS)  # The scales only say what the result means.
    tensors, out_dtype = list(arguments[:2]), call.attrs.out_dtype or "int32"
    dtypes = [call.type(name, dtypes=(*BYTES, "int16")).dtype for name in tensors]

    def zero(name: str, dtype: str, owner: str, *counts: Value) -> Value:
        if not is_per_channel(call, name):
            return zero_point(call, name, dtype)
        (length,) = call.type(name, rank=1, dtypes=["int32"]).shape
        fits = scalar.any_of(*(scalar.equal(length, count) for count in counts))
        call.require(fits, "{} has {} elements, but the {} has {} channels", name, length, owner, counts[0])
        tensors.append(name)
        return PerChannel(len(tensors) - 1, -1)

    zeros = zero(arguments[2], dtypes[0], "data", inputs), zero(arguments[3], dtypes[1], "result", *outputs)
    suit_templates = len(tensors) == 2 and _are_bytes(dtypes, out_dtype)
    return Operands(tuple(tensors), out_dtype, suit_templates, {"zero_points": zeros})
