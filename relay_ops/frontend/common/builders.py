"""Expressions that several importers build: activations, and pieces of shapes.

Each function takes the importer's own node first, which names the calls and types their results.
An activation works in the dtype of its data, so each importer widens half floats before it calls one.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common.node import Node
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Tuple
from relay_ops.operators import twins

# One dim: a number where it is known, else an int64 tensor of shape (1,).
Dim: TypeAlias = int | Expr
_CAST_THROUGH = {**dict.fromkeys(("int8", "uint8", "int16", "uint16"), "int32"), "uint32": "int64"}


def number(node: Node, value: float, *, like: Expr) -> Constant:
    """A scalar of the dtype of `like`."""
    with np.errstate(over="ignore"):
        return Constant(np.array(value).astype(node.dtype_of(like)))


def apply(node: Node, op: str, *operands: Expr | float) -> Call:
    """An elementwise call, in which a Python number takes the dtype of the last tensor beside it."""
    like = next(operand for operand in reversed(operands) if isinstance(operand, Expr))
    return node.call(op, *(x if isinstance(x, Expr) else number(node, x, like=like) for x in operands))


def cast(node: Node, data: Expr, dtype: str) -> Expr:
    return data if node.dtype_of(data) == dtype else node.call("cast", data, dtype=dtype)


def wrapping_cast(node: Node, data: Expr, dtype: str) -> Expr:
    """As in PyTorch and ONNX Runtime, a float that a narrow integer cannot hold wraps, where `cast` saturates."""
    if node.dtype_of(data) in FLOATS and dtype in _CAST_THROUGH:
        data = cast(node, data, _CAST_THROUGH[dtype])
    return cast(node, data, dtype)


def scaled(node: Node, data: Expr, factor: float) -> Expr:
    return data if factor == 1 else apply(node, "multiply", data, factor)


def hard_sigmoid(node: Node, data: Expr, alpha: float = 1 / 6, beta: float = 0.5) -> Expr:
    return node.call("clip", apply(node, "add", scaled(node, data, alpha), beta), a_min=0.0, a_max=1.0)


def hard_swish(node: Node, data: Expr) -> Expr:
    return node.call("multiply", data, hard_sigmoid(node, data))


def silu(node: Node, data: Expr, alpha: float = 1.0) -> Expr:
    return node.call("multiply", data, node.call("sigmoid", scaled(node, data, alpha)))


def gelu(node: Node, data: Expr, *, approximate: bool = False) -> Expr:
    """With `approximate`, the form with a tanh."""
    if approximate:
        factor = apply(node, "add", scaled(node, node.call("multiply", data, data), 0.044715), 1)
        gate = node.call("tanh", node.call("multiply", scaled(node, data, math.sqrt(2 / math.pi)), factor))
    else:
        gate = node.call("erf", scaled(node, data, math.sqrt(0.5)))
    return node.call("multiply", scaled(node, data, 0.5), apply(node, "add", gate, 1))


def elu(node: Node, data: Expr, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Expr:
    """`scale` times: `data` where it is positive, else `alpha * (exp(input_scale * data) - 1)`."""
    below = scaled(node, node.call("expm1", scaled(node, apply(node, "minimum", data, 0), input_scale)), alpha)
    return scaled(node, node.call("add", node.call("nn.relu", data), below), scale)


def selu(node: Node, data: Expr, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Expr:
    return elu(node, data, alpha, scale=gamma)


def celu(node: Node, data: Expr, alpha: float = 1.0) -> Expr:
    if alpha == 0:
        raise ProgramError("alpha is 0; it must be any other number")
    return elu(node, data, alpha, input_scale=1 / alpha)


def softplus(node: Node, data: Expr) -> Expr:
    """`log(1 + exp(data))`, in a form that cannot overflow."""
    small = node.call("exp", node.call("negative", node.call("abs", data)))
    return node.call("add", node.call("nn.relu", data), node.call("log1p", small))


def softsign(node: Node, data: Expr) -> Expr:
    return node.call("divide", data, apply(node, "add", node.call("abs", data), 1))


def mish(node: Node, data: Expr) -> Expr:
    """`data * tanh(softplus(data))`, with one exponential. Past 20 the tanh is 1 in every precision."""
    power = node.call("exp", apply(node, "minimum", data, 20))
    numerator = node.call("multiply", power, apply(node, "add", power, 2))
    gate = node.call("divide", numerator, apply(node, "add", numerator, 2))
    return node.call("multiply", data, gate)


def prelu(node: Node, data: Expr, slope: Expr) -> Expr:
    """`slope` broadcasts, as in NumPy."""
    return node.call("where", apply(node, "less", data, 0), node.call("multiply", data, slope), data)


def item(node: Node, vector: Expr, index: int) -> Expr:
    """One element of a vector, with shape (1,)."""
    return node.call("strided_slice", vector, begin=[index], end=[index + 1])


def dims(node: Node, data: Expr) -> list[Dim]:
    shape = node.call("shape_of", data, dtype="int64")
    declared = enumerate(node.type_of(data).shape)
    return [dim if isinstance(dim, int) else item(node, shape, axis) for axis, dim in declared]


def product(node: Node, factors: Iterable[Dim]) -> Dim:
    listed = list(factors)
    known = math.prod(dim for dim in listed if isinstance(dim, int))
    free = [dim for dim in listed if isinstance(dim, Expr)]
    return scaled(node, reduce(partial(node.call, "multiply"), free), known) if free else known


def total(node: Node, first: Dim, second: Dim) -> Dim:
    return first + second if isinstance(first, int) and isinstance(second, int) else apply(node, "add", first, second)


def quotient(node: Node, dim: Dim, divisor: Dim) -> Dim:
    """Rounded down."""
    if isinstance(dim, int) and isinstance(divisor, int):
        return dim // max(divisor, 1)
    return apply(node, "floor_divide", dim, divisor)


def shape_tensor(node: Node, shape: Sequence[Dim]) -> Expr:
    """Dims as one int64 vector."""
    if all(isinstance(dim, int) for dim in shape):
        return Constant(np.array(shape, "int64"))
    pieces = [dim if isinstance(dim, Expr) else Constant(np.array([dim], "int64")) for dim in shape]
    return node.call("concatenate", Tuple(pieces), axis=0)


def call_twin(node: Node, op: str, /, *args: Expr, **attrs: object) -> Call:
    """A call of `op`, or of its `dyn` twin if an attribute is a tensor, or a list of dims that are not all known."""
    for name, value in attrs.items():
        if isinstance(value, list | tuple) and any(isinstance(dim, Expr) for dim in value):
            attrs[name] = shape_tensor(node, value)
    return twins.call_twin(op, args, attrs, span=node.name)


def positions(node: Node, length: Dim) -> Expr:
    """0, 1, 2 and so on along an axis of this length, as int64."""
    start, step = Constant(np.array(0, "int64")), Constant(np.array(1, "int64"))
    return node.call("arange", start, reshape(node, shape_tensor(node, [length]), []), step, dtype="int64")


def reshape(node: Node, data: Expr, shape: Sequence[Dim]) -> Expr:
    """One dim may be -1. A 0 is an empty axis."""
    if not all(isinstance(dim, int) for dim in shape):
        return node.call("dyn.reshape", data, shape_tensor(node, shape), allowzero=True, merges=False)
    if tuple(shape) == node.type_of(data).shape:
        return data
    return node.call("reshape", data, newshape=shape, allowzero=0 in shape)


def flatten(node: Node, data: Expr, axis: int) -> Expr:
    """A matrix, whose rows are the axes before `axis`."""
    shape = dims(node, data)
    if (len(shape), axis) == (2, 1):
        return data
    return reshape(node, data, [product(node, shape[:axis]), product(node, shape[axis:])])


def along(node: Node, vector: Expr, axis: int, rank: int) -> Expr:
    """A vector that broadcasts along `axis` of a tensor of this rank. A scalar stays as it is."""
    after = rank - 1 - axis % rank
    return node.call("expand_dims", vector, axis=1, num_newaxis=after) if after and node.rank(vector) else vector


def broadcast_to(node: Node, data: Expr, shape: Sequence[Dim]) -> Expr:
    return data if tuple(shape) == node.type_of(data).shape else call_twin(node, "broadcast_to", data, shape=shape)


def span(node: Node, data: Expr, axis: int, start: Dim, end: Dim) -> Expr:
    """A slice of one axis."""
    if isinstance(start, int) and isinstance(end, int):
        is_whole = (start, end) == (0, node.type_of(data).shape[axis])
        return data if is_whole else node.call("strided_slice", data, begin=[start], end=[end], axes=[axis])
    return node.call("dyn.strided_slice", data, *(shape_tensor(node, [n]) for n in (start, end, 1)), axes=[axis])


def resized(node: Node, data: Expr, axis: int, length: Dim, fill: float = 0) -> Expr:
    """With an axis that counts from the start cut or padded at its end, to this length."""
    shape = dims(node, data)
    if scalar.same(
        node.typer.evaluate(data).type.shape[axis], node.typer.evaluate(positions(node, length)).type.shape[0]
    ):
        return data
    growth = total(node, length, product(node, [shape[axis], -1]))
    widths = [(0, growth if other == axis else 0) for other in range(len(shape))]
    if isinstance(growth, int):
        return node.call("nn.pad", data, number(node, fill, like=data), pad_width=widths)
    pairs = reshape(node, shape_tensor(node, [width for pair in widths for width in pair]), [len(shape), 2])
    padded = node.call("dyn.nn.pad", data, pairs, number(node, fill, like=data))
    return reshape(node, padded, [*shape[:axis], length, *shape[axis + 1 :]])


def padded_to(node: Node, data: Expr, axis: int, length: Dim, fill: float = 0) -> Expr:
    """As `resized`, but an axis that is longer is refused."""
    own = shape_tensor(node, [dims(node, data)[axis]])
    message = f"axis {axis} of an input has {{}} elements, which is too many"
    return resized(
        node,
        node.call("ensure_that", data, apply(node, "less_equal", own, length), own, message=message),
        axis,
        length,
        fill,
    )


def full_like(node: Node, like: Expr, value: float) -> Expr:
    return broadcast_to(node, number(node, value, like=like), dims(node, like))
