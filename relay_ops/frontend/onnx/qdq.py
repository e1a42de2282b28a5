"""The rules that run the layers of a QDQ model on their stored integers, as ONNX Runtime does.

They round otherwise than the float operators that they replace. So this importer applies them, and no pass does.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relay_ops.dtypes import BYTES
from relay_ops.frontend.common.integer_sums import sums_fit
from relay_ops.frontend.onnx.node import Node
from relay_ops.frontend.onnx.quantization import is_usable, rescaled, with_row_axis
from relay_ops.ir.dataflow_pattern import DFPattern, is_constant, is_op, wildcard
from relay_ops.ir.expr import Call, Constant, Expr, post_order, rebuilt, tensors_of
from relay_ops.operators.nn.convolution import one_row_attributes
from relay_ops.transform.absorbing import absorb
from relay_ops.transform.flow import changed, name_of
from relay_ops.transform.rule import RuleSet, rule

# Quantisers round the product of two scales in their own ways.
_TOLERANCE = 1e-6


class _Stored(NamedTuple):
    """Integers with a scale and a zero point that are each a scalar, or a vector along `axis`."""

    data: Expr
    scale: np.ndarray
    zero_point: np.ndarray
    axis: int


def _stored(dequantized: Any) -> _Stored:
    data, scale, zero_point = dequantized.args
    return _Stored(data, scale.data, zero_point.data, dequantized.attrs.axis)


def _is_bytes() -> DFPattern:
    return wildcard().has_dtype(*BYTES)


def _is_scaled(steps: DFPattern) -> DFPattern:
    """Dequantised with no zero point, as sums and biases are."""
    zero_point = is_constant().where(lambda _, constant: not constant.data.any())
    return is_op("qnn.dequantize")(steps.has_dtype("int32"), is_constant(), zero_point)


def _is_per_tensor(steps: DFPattern) -> DFPattern:
    return is_op("qnn.dequantize")(steps, is_constant().has_rank(0), is_constant().has_rank(0))


_SOURCE = _is_per_tensor(_is_bytes()).named("source")
_WEIGHT = is_op("qnn.dequantize")(_is_bytes(), is_constant(), is_constant()).named("weight")
_ROW_LAYER = is_op("nn.conv1d", "nn.conv1d_transpose")(_SOURCE, _WEIGHT)
_CONVOLUTION = is_op("nn.conv2d", "nn.conv2d_transpose")(_SOURCE, _WEIGHT).has_attr({"data_layout": "NCHW"})
_LAYER = _CONVOLUTION | is_op("nn.matmul")(_SOURCE, _WEIGHT)


def _axes(node: Node, layer: Call) -> tuple[int, tuple[int, ...], int]:
    """Of a convolution or a product: the weight's axis of filters, its axes that are summed, and the result's axis."""
    if layout := layer.attrs.get("kernel_layout"):
        return layout.index("O"), tuple(map(layout.index, "IHW")), 1
    last = node.rank(layer.args[1]) - 1
    return (-2, (last,), -1) if layer.attrs.transpose_b else (-1, (max(last - 1, 0),), -1)


def _is_along(node: Node, stored: _Stored, axis: int) -> bool:
    rank = node.rank(stored.data)
    return not stored.scale.ndim or (rank > 1 and (stored.axis - axis) % rank == 0)


@rule(_LAYER.has_dtype("float32"))
def _layer(node: Node, call: Call, source: Call, weight: Call) -> Expr | None:
    lhs, rhs = _stored(source), _stored(weight)
    filters, summed, axis = _axes(node, call)
    with np.errstate(all="ignore"):
        scale = np.asarray(lhs.scale * rhs.scale)
    if not _is_along(node, rhs, filters) or not is_usable(scale):
        return None
    if scale.ndim and name_of(call).endswith("_transpose") and call.attrs.groups > 1:
        return None  # All groups share these scales.
    if not sums_fit(node, rhs.data, filters, rhs.zero_point, 0, summed):
        return None
    op = "qnn.batch_matmul" if name_of(call) == "nn.matmul" else f"q{name_of(call)}"
    attrs = {key: value for key, value in call.attrs.items() if key not in ("out_dtype", "units")}
    parameters = map(Constant, (lhs.zero_point, rhs.zero_point, lhs.scale, rhs.scale))
    sums = node.call(op, lhs.data, rhs.data, *parameters, **attrs)
    return node.call("qnn.dequantize", sums, Constant(scale), Constant(np.zeros((), "int32")), axis=axis)


@rule(_ROW_LAYER.has_dtype("float32"))
def _row_layer(node: Node, call: Call, source: Call, weight: Call) -> Expr | None:
    """On an image of one row, for which there are integer operators."""
    if weight.attrs.axis % 3 == 2 and _stored(weight).scale.ndim:
        return None
    images = [changed(x, with_row_axis(node, x.args[0]), axis=x.attrs.axis % 3) for x in (source, weight)]
    layer = node.call(name_of(call).replace("1d", "2d"), *images, **one_row_attributes(call.attrs))
    return _squeezed(node, layer)


_ROW = is_op("squeeze")(_is_scaled(wildcard()).has_rank(4).named("image")).has_attr({"axis": (2,)})


@rule(
    is_op("nn.bias_add")(_ROW, ...).has_attr({"axis": 1}) | is_op("qnn.quantize")(_ROW, is_constant().has_rank(0), ...)
)
def _after_row_layer(node: Node, call: Call, image: Call) -> Expr | None:
    return _squeezed(node, changed(call, image))


def _squeezed(node: Node, image: Expr) -> Expr | None:
    """The one row of an image, if a rule applies to that."""
    replacement = _RULES.replacement(node, image)
    return None if replacement is None else node.call("squeeze", replacement, axis=[2])


def _is_sums(*ops: str) -> DFPattern:
    sums = is_op(*ops)(_is_bytes(), _is_bytes(), wildcard(), is_constant("weight_zero"), ...)
    return _is_scaled(sums.named("sums")).named("result")


_BIAS = _is_scaled(wildcard()).named("bias")
_BIASED_CONVOLUTION = is_op("nn.bias_add")(_is_sums("qnn.conv2d", "qnn.conv2d_transpose"), _BIAS).has_attr({"axis": 1})


@rule(_BIASED_CONVOLUTION | (_is_sums("qnn.batch_matmul") + _BIAS))
def _bias(node: Node, call: Call, result: Call, sums: Call, weight_zero: Constant, bias: Call) -> Expr | None:
    """A bias that has the scale of a layer's sums joins them."""
    total, addend = _stored(result), _stored(bias)
    filters, summed, axis = _axes(node, sums)
    steps, shape = node.value_of(addend.data), node.type_of(sums).shape
    if steps is None or not shape or steps.shape != (shape[axis],) or not _is_along(node, total, axis):
        return None
    if addend.scale.shape != total.scale.shape or not np.allclose(addend.scale, total.scale, rtol=_TOLERANCE, atol=0):
        return None
    if not sums_fit(node, sums.args[1], filters, weight_zero.data, steps, summed):
        return None
    return changed(result, node.call("nn.bias_add", sums, addend.data, axis=axis))


def _is_nearest(node: Node, resize: Call) -> bool:
    """A crop may fill with a value of its own."""
    return resize.attrs.mode == "nearest" and resize.attrs.coordinate_transformation_mode != "tf_crop_and_resize"


@rule(
    is_op("transpose", "reshape", "dyn.reshape", "nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d")(_SOURCE, ...)
    | is_op("image.onnx_resize")(_SOURCE, ...).where(_is_nearest)
)
def _pick(node: Node, call: Call, source: Call) -> Expr:
    """What only moves or compares elements may work on the smaller values that they were dequantised from."""
    data, *parameters = source.args
    return node.call("qnn.dequantize", changed(call, data), *parameters)


@rule(is_op("shape_of")(_SOURCE))
def _shape(node: Node, call: Call, source: Call) -> Expr:
    return changed(call, source.args[0])


_WANTED = is_constant("scale"), is_constant("zero_point")


@rule(is_op("qnn.quantize")(_is_scaled(wildcard()).named("result"), *_WANTED))
def _requantize(node: Node, call: Call, result: Call, scale: Constant, zero_point: Constant) -> Expr | None:
    """The sums of a layer need not pass through real numbers."""
    sums = _stored(result)
    return rescaled(node, sums.data, sums.scale, sums.axis, (scale, zero_point), call.attrs.out_dtype)


@rule(is_op("qnn.quantize")(_is_per_tensor(wildcard()).named("source"), *_WANTED))
def _round_trip(node: Node, call: Call, source: Call, scale: Constant, zero_point: Constant) -> Expr | None:
    """Values that are already stored as they are wanted."""
    stored = _stored(source)
    is_alike = np.array_equal(stored.scale, scale.data) and np.array_equal(stored.zero_point, zero_point.data)
    return stored.data if is_alike and node.dtype_of(stored.data) == call.attrs.out_dtype else None


_RULES = RuleSet([_layer, _row_layer, _after_row_layer, _bias, _pick, _shape, _requantize, _round_trip])


def fused(node: Node, results: Sequence[Expr], inputs: Sequence[Expr | None]) -> list[Expr]:
    """The results of one node, with the rules applied to the calls between them and its inputs."""
    given = [item for item in inputs if item is not None]
    new = {item: item for item in [*given, *tensors_of(given)]}
    for old in post_order(*results, children=lambda item: () if item in new else item.children):
        if old not in new:
            expr = rebuilt(old, [new[child] for child in old.children])
            replacement = _RULES.replacement(node, expr)
            if replacement is not None:
                absorb(
                    replacement, expr, node.typer.__contains__, lambda e: () if name_of(e) == "shape_of" else e.children
                )
            new[old] = expr if replacement is None else replacement
    return [new[result] for result in results]
