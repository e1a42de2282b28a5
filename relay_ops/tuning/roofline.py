"""A kernel's limit: the time that its multiply-adds or its bytes alone would take on this machine."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from relay_ops.dtypes import item_bytes
from relay_ops.graph.nodes import flatten, map_nested
from relay_ops.ir.operator import Pattern
from relay_ops.plan.kernel import Kernel, Operation, Slot, map_leaves
from relay_ops.tuning.timing import Arguments

if TYPE_CHECKING:  # Measuring them needs the compiler, which a pack's host lacks.
    from relay_ops.tuning.rates import Rates

# By the side of Winograd's squares: the operations that transform one line of the data, and one line of the sums.
_TRANSFORMS = {2: (4, 4), 4: (12, 10)}


@dataclass(frozen=True)
class Demand:
    """The least that a call must do. Only products and Winograd's transforms count as arithmetic."""

    products: float
    dtype: str  # of their factors
    data_bytes: float
    weight_bytes: float

    def arithmetic_seconds(self, rates: Rates, threads: int = 1) -> float:
        return self.products / rates.products(self.dtype) / threads

    def memory_seconds(self, rates: Rates, threads: int = 1, footprint: float = 0) -> float:
        """Data comes from the smallest cache that holds it, and weights from the smallest that holds `footprint`."""
        own = self.data_bytes + self.weight_bytes
        data = self.data_bytes / rates.read(self.data_bytes / threads)
        return (data + self.weight_bytes / rates.read(max(own, footprint) / threads)) / threads


@dataclass(frozen=True)
class Limit:
    seconds: float
    bound: str  # "arithmetic" or "memory"
    demand: Demand


def limit_of(kernel: Kernel, arguments: Arguments, rates: Rates, threads: int = 1, footprint: float = 0) -> Limit:
    """By the kernel's best method. `footprint` is the bytes that the model touches between two of these calls."""

    def limit(demand: Demand) -> Limit:
        times = demand.arithmetic_seconds(rates, threads), demand.memory_seconds(rates, threads, footprint)
        return Limit(max(times), "arithmetic" if times[0] > times[1] else "memory", demand)

    return min(map(limit, demands_of(kernel, arguments)), key=lambda each: each.seconds)


def footprint_of(calls: Sequence[tuple[Kernel, Arguments]]) -> int:
    """Of a model that makes these calls: all its weights, and the data of its largest call."""
    demands = [demands_of(*call)[0] for call in calls]
    return int(sum(each.weight_bytes for each in demands) + max((each.data_bytes for each in demands), default=0))


def demands_of(kernel: Kernel, arguments: Arguments) -> list[Demand]:
    """One for each method: the direct one, and then Winograd's, which take fewer products and more weights."""

    def concrete(value: Any) -> Any:
        return map_leaves(lambda parameter: arguments.scalars[parameter.index], value)

    *inputs, output = arguments.tensors
    slots = [*inputs, *(concrete(operation.result) for operation in kernel.operations)]
    products, dtype, layer = 0.0, "float32", None
    # Of each input, the elements that must be read. A gather or a slice may leave most of them alone.
    read = [min(_size(slot), _size(output)) for slot in inputs]
    for operation, result in zip(kernel.operations, slots[len(inputs) :], strict=True):
        numbers: list[Any] = flatten(operation.inputs)
        parameters = concrete(operation.parameters)
        operands = map_nested(slots.__getitem__, operation.inputs)
        count = _PRODUCTS.get(operation.template) if isinstance(operation.template, str) else None
        own = count(operands, result, parameters) if count else 0
        if own or operation.op.pattern is Pattern.COMM_REDUCE or operation.template in ("pool", "reduce"):
            for number in (number for number in numbers if number < len(inputs)):
                read[number] = min(_size(inputs[number]), math.ceil(own)) if own else _size(inputs[number])
        if own > products:
            dtype, layer = operands[0].dtype, _winograd_layer(operation, operands, parameters)
        products += own
    sizes = [elements * item_bytes(slot.dtype) for elements, slot in zip(read, inputs, strict=True)]
    weights = sum(sizes[number] for number in kernel.constants)
    direct = Demand(products, dtype, sum(sizes) - weights + _size(output) * item_bytes(output.dtype), weights)
    return [direct, *(_in_squares(direct, side, *layer) for side in _TRANSFORMS if layer)]


def _in_squares(direct: Demand, side: int, channels: int, filters: int) -> Demand:
    """A square of outputs takes a product at each of its points, where it took nine for each output."""
    size, (of_data, of_sums) = side + 2, _TRANSFORMS[side]
    squares = direct.products / (9 * channels * filters * side**2)
    each = size**2 * channels * filters + 2 * size * of_data * channels + (size + side) * of_sums * filters
    return replace(direct, products=squares * each, weight_bytes=direct.weight_bytes * size**2 / 9)


def _size(slot: Slot) -> int:
    return math.prod(slot.shape)


def _along(weight: Slot, parameters: Mapping[str, Any], axis: str) -> int:
    """The length of one of a weight's axes, with its blocks."""
    names = filter(str.isalpha, parameters["kernel_layout"].upper())
    return math.prod(dim for dim, name in zip(weight.shape, names, strict=True) if name == axis)


def _winograd_layer(
    operation: Operation, operands: Sequence[Slot], parameters: Mapping[str, Any]
) -> tuple[int, int] | None:
    """The channels and the filters, if Winograd's method can serve it."""
    if operation.template != "conv2d" or operands[0].dtype != "float32" or parameters.get("irregular"):
        return None
    height, width, channels, filters = (_along(operands[1], parameters, axis) for axis in "HWIO")
    applies = (height, width, *parameters["strides"], parameters["groups"]) == (3, 3, 1, 1, 1) and channels >= 8
    return (channels, filters) if applies else None


def _convolution(operands: Sequence[Slot], result: Slot, parameters: Mapping[str, Any]) -> float:
    return _size(result) * _size(operands[1]) / max(_along(operands[1], parameters, "O"), 1)


def _transposed(operands: Sequence[Slot], result: Slot, parameters: Mapping[str, Any]) -> float:
    return _size(operands[0]) * _size(operands[1]) / max(_along(operands[1], parameters, "I"), 1)


def _product(operands: Sequence[Slot], result: Slot, parameters: Mapping[str, Any]) -> float:
    shape = operands[0].shape
    return _size(result) * shape[-2 if parameters.get("transpose_a") and len(shape) > 1 else -1]


def _attention(operands: Sequence[Any], result: Slot, parameters: Mapping[str, Any]) -> float:
    """A causal mask, which has the dtype of a count of keys, lets it skip the hidden half of a square of scores."""
    *leading, queries, width = parameters["shape"]
    keys, is_causal = parameters["keys"], any(mask.dtype == "int64" for mask in operands[3])
    seen = keys - min(queries, keys) / 2 if is_causal else keys
    return math.prod(leading) * queries * seen * (parameters["depth"] + width)


# By template: the multiply-adds of a call.
_PRODUCTS: dict[str, Callable[[Sequence[Any], Slot, Mapping[str, Any]], float]] = {
    **dict.fromkeys(("conv2d", "conv3d", "depthwise"), _convolution),
    "conv2d_transpose": _transposed,
    "matmul": _product,
    "block_dense": _product,
    "attention": _attention,
}
