"""Matrix products, of plain and of quantised data. All are NumPy's `matmul`, with operands transposed or not."""

from functools import partial

from relay_ops.graph.cut import Cut
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.builders import builder, call_of
from relay_ops.operators.common import broadcast_shape
from relay_ops.operators.nn.contraction import PLAIN_RESULT, QUANTIZED_OPERANDS, QUANTIZED_RESULT, checked_operands
from relay_ops.operators.tensor.layouts import layout_transform
from relay_ops.operators.window_rules import Changes, follow_broadcast


def _sides(operand: TensorType, depth_is_last: bool) -> tuple[Value, tuple[Value, ...]]:
    """The length that is summed over, and the one that remains, which a vector lacks."""
    matrix = operand.shape[-2:] if depth_is_last else operand.shape[-2:][::-1]
    return matrix[-1], matrix[:-1]


def _relation(call: CallSite, *, arguments: tuple[str, ...]) -> TensorType:
    attrs = call.attrs
    is_dense = "transpose_b" not in attrs
    a, b = call.type(arguments[0]), call.type(arguments[1], rank=2 if is_dense else None)
    if not (a.rank and b.rank):
        call.refuse(f"its arguments are {a} and {b}; each must have a rank of at least 1")
    transpose_a, transpose_b = attrs.get("transpose_a", False), attrs.get("transpose_b", True)
    (depth, rows), (other_depth, columns) = _sides(a, not transpose_a), _sides(b, transpose_b)
    message = "shapes {} and {} cannot be multiplied: {} meets {}"
    call.require(scalar.equal(depth, other_depth), message, a.shape, b.shape, depth, other_depth)
    units = scalar.product(columns)
    if attrs.get("units") is not None:
        call.require(scalar.equal(units, attrs.units), "units is {}, but the weight has {}", attrs.units, units)
    operands = checked_operands(call, arguments, depth, units)
    shape = (*broadcast_shape(call, a.shape[:-2], b.shape[:-2]), *rows, *columns)
    call.compute_with(
        *operands.tensors,
        shape=shape,
        transpose_a=transpose_a and a.rank > 1,
        transpose_b=transpose_b and b.rank > 1,
        out_dtype=operands.out_dtype,
        **operands.keywords,
    )
    if operands.suit_templates:
        call.use_template("matmul")
    return TensorType(shape, operands.out_dtype)


def _implied_weight(call: CallSite, *, arguments: tuple[str, ...]) -> dict[str, TensorType]:
    attrs, data = call.attrs, call.type(arguments[0])
    if attrs.get("units") is None or not data.rank:
        return {}
    depth, _ = _sides(data, not attrs.get("transpose_a", False))
    shape = (attrs.units, depth) if attrs.get("transpose_b", True) else (depth, attrs.units)
    return {arguments[1]: TensorType(shape, data.dtype)}


def _window_rule(cut: Cut) -> Changes:
    """The columns are not cut: templates pack the second operand by them."""
    a, b = cut.inputs[:2]
    batch = max(a.rank, b.rank, 2) - 2
    if cut.axis < batch:
        for number, operand in enumerate((a, b)):
            follow_broadcast(cut, number, cut.axis - batch + operand.rank - 2)
    elif cut.axis == batch and a.rank > 1:
        cut.follow(0, a.rank - (1 if cut.parameters["transpose_a"] else 2))
    else:
        return None
    return {}


def _register(name: str, arguments: tuple[str, ...], **attributes: kinds.Attribute) -> None:
    register(
        name,
        arguments=arguments,
        attributes={**attributes, "out_dtype": QUANTIZED_RESULT if name.startswith("qnn.") else PLAIN_RESULT},
        relation=partial(_relation, arguments=arguments),
        argument_rule=partial(_implied_weight, arguments=arguments),
        compute="relay_ops.topi.nn.matmul:matmul",
        pattern=Pattern.OUT_ELEMWISE_FUSABLE,
        support_level=1,
        window_rule=_window_rule,
    )


# Relay's text leaves out a `transpose_b` that is False, though its builders default to True.
_UNITS, _NO = kinds.optional(kinds.integer)(None), kinds.flag(False)
_register("nn.dense", ("data", "weight"), units=_UNITS)
_register("nn.matmul", ("tensor_a", "tensor_b"), units=_UNITS, transpose_a=_NO, transpose_b=_NO)
_register("nn.batch_matmul", ("tensor_a", "tensor_b"), transpose_a=_NO, transpose_b=_NO)
_register("qnn.dense", QUANTIZED_OPERANDS, units=_UNITS)
_register(
    "qnn.batch_matmul",
    ("x", "y", "x_zero_point", "y_zero_point", "x_scale", "y_scale"),
    transpose_a=_NO,
    transpose_b=_NO,
)


_SIDES = ("transpose_a", "transpose_b")
dense = builder("nn.dense", "Data [..., K] times the transpose of a weight [units, K].", ("units", "out_dtype"))
matmul = builder(
    "nn.matmul",
    "NumPy's `matmul`: leading axes broadcast, and either operand may be a vector.",
    ("units", "out_dtype", *_SIDES),
)
batch_matmul = builder(
    "nn.batch_matmul",
    "[B, M, K] times [B, N, K], by default. A batch of 1 broadcasts.",
    ("out_dtype", *_SIDES),
    transpose_b=True,
)
quantized_dense = builder(
    "qnn.dense",
    "`nn.dense` of 8-bit data, less the zero points, to int32. The weight may have a zero point for each unit.",
    ("units", "out_dtype"),
    units=kinds.REQUIRED,
)


def quantized_batch_matmul(
    x: Expr, y: Expr, x_zero_point: Expr, y_zero_point: Expr, x_scale: Expr, y_scale: Expr, out_dtype: str = "int32"
) -> Call:
    """`nn.batch_matmul` of 8-bit data, less the zero points, to int32."""
    return call_of("qnn.batch_matmul", {**locals(), "transpose_b": True})


def contrib_dense_pack(
    data: Expr, weight: Expr, weight_layout: str = "NC", units: int | None = None, out_dtype: str = ""
) -> Call:
    """`dense` with a weight in blocks, as in layout `NC8n`."""
    return dense(data, layout_transform(weight, weight_layout, "NC"), units, out_dtype)


def quantized_dense_pack(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    kernel_layout: str = "NC",
    units: int | None = None,
    out_dtype: str = "int32",
) -> Call:
    """`qnn.dense` with a weight in blocks, as in layout `NC8n`."""
    return call_of("qnn.dense", {**locals(), "weight": layout_transform(weight, kernel_layout, "NC")})
