"""The scales and zero points of quantised operators."""

from collections.abc import Sequence

from relay_ops.dtypes import BYTES, DTYPES
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import checked_axis
from relay_ops.topi.qnn.spec import PerChannel

QUANTIZED = (*BYTES, "int16", "uint16", "int32")
# How an operator changes a scale. "None" leaves the choice to `requantize_config`, whose default is UPWARD in int64.
RESCALING = {
    "rounding": kinds.choice("None", "UPWARD", "TONEAREST")("None"),
    "compute_dtype": kinds.choice("None", "int64", "float32", "float64")("None"),
}

# A scale and a zero point, each a value or a `PerChannel`.
Pair = tuple[Value, Value]


def is_per_channel(call: CallSite, name: str) -> bool:
    return not scalar.same(scalar.product(call.type(name).shape), 1)


def _only_value(call: CallSite, name: str, dtype: str) -> Value:
    if is_per_channel(call, name):
        call.refuse(f"{name} is {call.type(name)}; it must be one number for the whole tensor")
    return call.value(name, dtypes=[dtype]).flat[0]


def scale(call: CallSite, name: str) -> Value:
    """The one scale in an argument."""
    value = _only_value(call, name, "float32")
    message = "{} is {}; it must be finite and above 0"
    call.require(scalar.all_of(scalar.less(0, value), scalar.is_finite(value)), message, name, value)
    return value


def zero_point(call: CallSite, name: str, dtype: str) -> Value:
    """The one zero point in an argument, which is for data of `dtype`."""
    value, limits = _only_value(call, name, "int32"), DTYPES[dtype]
    message = "{} is {}; for {} it must be from {} to {}"
    inside = scalar.all_of(value >= limits.min, value <= limits.max)
    call.require(inside, message, name, value, dtype, limits.min, limits.max)
    return value


class Parameters:
    """Collects the tensors for an elementwise compute: the data, then the parameters that vary by channel."""

    def __init__(self, call: CallSite, *data: str) -> None:
        self._call, self.tensors = call, list(data)

    def pair(self, scale_name: str, zero_name: str, dtype: str, data: str, axis: str) -> Pair:
        """A scale and a zero point for `dtype`. They may vary along the axis of `data` in the attribute `axis`."""
        call = self._call
        first = self._per_channel(scale_name, "float32", data, axis) or scale(call, scale_name)
        return first, self._per_channel(zero_name, "int32", data, axis) or zero_point(call, zero_name, dtype)

    def result(self, name: str, shape: Sequence[Value], dtype: str, pairs: Sequence[Pair], **how: str) -> TensorType:
        keywords = {"function": name, "shape": tuple(shape), "pairs": tuple(pairs), "out_dtype": dtype}
        self._call.compute_with(*self.tensors, **keywords, **how)
        return TensorType(shape, dtype)

    def _per_channel(self, name: str, dtype: str, data: str, attribute: str) -> PerChannel | None:
        call, shape = self._call, self._call.type(data).shape
        if not is_per_channel(call, name):
            return None
        (length,) = call.type(name, rank=1, dtypes=[dtype]).shape
        axis = checked_axis(call, call.attrs[attribute], len(shape), attribute)
        message = "{} has {} elements, but axis {} of {} has {}"
        call.require(scalar.equal(length, shape[axis]), message, name, length, axis, data, shape[axis])
        self.tensors.append(name)
        return PerChannel(len(self.tensors) - 1, axis - len(shape))
