"""Converters of arithmetic, activations and reductions. Most compute on real numbers, however they are stored."""

from collections.abc import Collection
from functools import partial, reduce

from relay_ops.dtypes import BYTES, FLOATS
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks, selections
from relay_ops.frontend.tflite import quantization
from relay_ops.frontend.tflite.node import INDICES, Node
from relay_ops.frontend.tflite.quantization import real
from relay_ops.ir.expr import Expr

# LiteRT reads narrower integers as quantised, so that with no scale they mean nothing.
NUMBERS = (*FLOATS, *INDICES)
# Each in 8 bits, with the rounding that is XNNPACK's.
_IN_INTEGERS = {
    "add": ("qnn.add", "JOINT"),
    "subtract": ("qnn.subtract", "JOINT"),
    "multiply": ("qnn.mul", quantization.ROUNDING),
}
_LEAST_NORM = 1e-6


def _reals(node: Node, dtypes: Collection[str] | None) -> list[Expr]:
    return [real(node, position, dtypes) for position in range(len(node.inputs))]


def elementwise(node: Node, operator: str, dtypes: Collection[str] | None = NUMBERS) -> Expr:
    return node.call(operator, *_reals(node, dtypes))


def binary(node: Node, operator: str) -> Expr:
    if operator != "multiply":
        node.option("pot_scale_int16")  # It picks one of LiteRT's kernels.
    tensors = node.tensor(0), node.tensor(1), node.outputs[0]
    if not all(t.dtype == tensors[0].dtype and t.dtype in BYTES and t.quantization for t in tensors):
        return elementwise(node, operator)
    name, rounding = _IN_INTEGERS[operator]
    parameters = [constant for tensor in tensors for constant in quantization.parameters(node, tensor)]
    return node.call(name, node.operand(0), node.operand(1), *parameters, rounding=rounding)


def _dividing(node: Node, divisor: Expr) -> Expr:
    """`divisor`, which must hold no zero though it is of floats."""
    known = node.value_of(divisor)
    if known is not None and known.all():
        return divisor
    divides = node.call("all", build.apply(node, "not_equal", divisor, 0))
    zero = build.number(node, 0, like=divisor)
    return checks.provided(node, divisor, divides, "a divisor is {}; it must be any other number", zero)


def divide(node: Node) -> Expr:
    """LiteRT refuses a quantised divisor that stands for zero."""
    lhs, rhs = _reals(node, NUMBERS)
    return node.call("divide", lhs, _dividing(node, rhs) if quantization.is_quantised(node.tensor(1)) else rhs)


def reciprocal_root(node: Node) -> Expr:
    """LiteRT refuses quantised data that stands for a negative number, as it cannot store NaN."""
    data = real(node, 0)
    if quantization.is_quantised(node.tensor(0)):
        least = node.call("min", data)
        is_valid = build.apply(node, "greater_equal", least, 0)
        data = checks.provided(node, data, is_valid, "an element is {}; it must not be negative", least)
    return node.call("rsqrt", data)


def floor_divide(node: Node) -> Expr:
    """LiteRT rounds down a float64 quotient, and refuses a zero divisor of floats too."""
    lhs, rhs = _reals(node, NUMBERS)
    if (dtype := node.dtype_of(lhs)) not in FLOATS or node.dtype_of(rhs) != dtype:
        return node.call("floor_divide", lhs, rhs)
    quotient = node.call("divide", *(build.cast(node, item, "float64") for item in (lhs, _dividing(node, rhs))))
    return build.cast(node, node.call("floor", quotient), dtype)


def power(node: Node) -> Expr:
    base, exponent = _reals(node, NUMBERS)
    if node.dtype_of(exponent) in INDICES:
        exponent = checks.within(node, exponent, "an exponent", 0)
    return node.call("power", base, exponent)


def extreme(node: Node, operator: str) -> Expr:
    return node.call(operator, quantization.like_output(node, 0), quantization.like_output(node, 1))


def add_n(node: Node) -> Expr:
    return reduce(partial(node.call, "add"), _reals(node, NUMBERS))


def square(node: Node) -> Expr:
    """Of the operand, or of the difference of two."""
    operands = _reals(node, NUMBERS)
    base = node.call("subtract", *operands) if len(operands) > 1 else operands[0]
    return node.call("multiply", base, base)


def cast(node: Node) -> Expr:
    # LiteRT goes by the tensors' dtypes, which these repeat at best.
    node.option("in_data_type")
    node.option("out_data_type")
    return node.call("cast", node.operand(0), dtype=node.outputs[0].dtype)


def clamp(node: Node, name: str) -> Expr:
    data = quantization.like_output(node, 0) if quantization.is_quantised(node.tensor(0)) else node.operand(0, FLOATS)
    return quantization.activated(node, name, data)


def leaky_relu(node: Node) -> Expr:
    return node.call("nn.leaky_relu", real(node, 0), alpha=node.option("alpha"))


def gelu(node: Node) -> Expr:
    return build.gelu(node, real(node, 0), approximate=node.option("approximate"))


def softmax(node: Node) -> Expr:
    return node.call("nn.softmax", build.scaled(node, real(node, 0), node.option("beta")), axis=-1)


def l2_normalization(node: Node) -> Expr:
    return node.call("nn.l2_normalize", real(node, 0), eps=_LEAST_NORM**2, axis=[-1])


def local_response_normalization(node: Node) -> Expr:
    """Relay's `alpha` weighs the mean of a window, and TFLite's its sum."""
    size = 2 * node.option("radius") + 1
    attributes = {"bias": node.option("bias"), "alpha": node.option("alpha") * size, "beta": node.option("beta")}
    return node.call("nn.lrn", real(node, 0), size=size, axis=3, **attributes)


def reduction(node: Node, operator: str) -> Expr:
    """An axis may be named twice, and naming none reduces none."""
    keepdims, axes = node.option("keep_dims"), node.constant(1, "axis")
    data = real(node, 0, NUMBERS) if operator in ("sum", "mean", "prod") else quantization.like_output(node, 0)
    rank = node.rank(data)
    if not axes or not rank:
        return data
    axes = sorted({axis + rank if -rank <= axis < 0 else axis for axis in axes})
    return node.call(operator, data, axis=axes, keepdims=keepdims)


def arg_extreme(node: Node, operator: str) -> Expr:
    node.option("output_type")  # It repeats the output's dtype.
    output = node.outputs[0]
    if output.dtype not in INDICES:
        node.refuse(f"the output is {output.dtype}; it must be {' or '.join(INDICES)}")
    return build.cast(node, node.call(operator, node.operand(0), axis=[node.axis(1)]), output.dtype)


def cumulative_sum(node: Node) -> Expr:
    axis, options = node.axis(1), {name: node.option(name) for name in ("exclusive", "reverse")}
    return selections.scan(node, "cumsum", real(node, 0, NUMBERS), axis, **options)


def select(node: Node, *, by_rows: bool) -> Expr:
    """With `by_rows`, a condition that is a vector picks along the first axis."""
    condition, first, second = node.operand(0), quantization.like_output(node, 1), quantization.like_output(node, 2)
    rank = node.rank(first)
    if by_rows and node.rank(condition) == 1 < rank:
        condition = build.along(node, condition, 0, rank)
    return node.call("where", condition, first, second)
