"""Moving a 1x1 convolution to where it costs less: into the layer before it, or ahead of an enlargement."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from relay_ops.graph.substitute import typical_numbers
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Tuple
from relay_ops.topi.image.resize_spec import Resize
from relay_ops.transform.flow import Flow, called, changed, like, name_of, operator_of
from relay_ops.transform.rules.linear import CONVOLUTIONS, Linear, linear, private_layer

_LEAST_GROWTH = 2
# Resizing an element takes about as long as this many multiplications of a convolution.
_RESIZE_COST = 10


def move_pointwise(flow: Flow, call: Call) -> Expr | None:
    if name_of(call) not in CONVOLUTIONS or (layer := linear(flow, call)) is None or not layer.is_pointwise:
        return None
    return _merged(flow, layer) or _before_resize(flow, layer, layer.data, layer.weight) or _by_parts(flow, layer)


def _merged(flow: Flow, layer: Linear) -> Call | None:
    """Two layers with no activation between them are one, which may take fewer products."""
    earlier = private_layer(flow, layer.data)
    if (
        earlier is None
        or name_of(earlier.call) not in CONVOLUTIONS
        or (earlier.groups, earlier.axis) != (1, layer.axis)
    ):
        return None
    if earlier.is_whole or len(layer.weight) * earlier.weight[:1].size > earlier.weight.size + layer.weight.size:
        return None
    matrix = layer.weight.reshape(layer.weight.shape[:2]).astype("float64")
    bias = None if earlier.bias is None else matrix @ earlier.bias
    return earlier.rebuilt(earlier.data, np.tensordot(matrix, earlier.weight, 1), bias)


def _spec(flow: Flow, resize: Call) -> Resize | None:
    """A call that replaced another may have only that one's type."""
    node = flow.tensor(resize).node
    return node.parameters["spec"] if node and node.op is resize.op else None


def _enlargement(flow: Flow, expr: Expr, axis: int) -> Call | None:
    """`expr`, if it is a resize that is linear, treats all channels alike and is likely to enlarge."""
    if not isinstance(expr, Call) or operator_of(expr).template != "resize" or not flow.is_private(expr):
        return None
    spec, data = _spec(flow, expr), expr.args[0]
    if spec is None or spec.convention.extrapolation is not None or flow.dtype(data) != flow.dtype(expr):
        return None
    if any(moved.index == axis for moved in spec.axes):
        return None
    before, after = (math.prod(typical_numbers(flow.shape(x))) for x in (data, expr))
    return expr if after >= _LEAST_GROWTH * before else None


def _before_resize(flow: Flow, layer: Linear, data: Expr, weight: np.ndarray) -> Call | None:
    """The layer with this data and weight."""
    resize, (filters, channels) = _enlargement(flow, data, layer.axis), weight.shape[:2]
    if resize is None or _RESIZE_COST * (filters - channels) > filters * channels / _LEAST_GROWTH:
        return None
    if (small := layer.rebuilt(resize.args[0], weight, None)) is None:
        return None
    operands = [small, *resize.args[1:]]
    if name_of(resize) == "image.onnx_resize" and (count := flow.shape(sizes := operands[3])[0]):
        # Its sizes may name the channels too.
        rank = len(flow.shape(resize))
        is_channel = np.array([axis % rank == layer.axis for axis in resize.attrs.axes or range(count)])
        if is_channel.any():
            if resize.attrs.keep_aspect_ratio_policy != "stretch" or flow.dtype(sizes) != "int64":
                return None
            operands[3] = like(resize, "add", sizes, Constant(is_channel * np.int64(filters - channels)))
    result = changed(resize, *operands)
    # Typed now, or it would inherit the convolution's node, and later rules could not read its axes.
    return result if _spec(flow, result) else None


def _by_parts(flow: Flow, layer: Linear) -> Expr | None:
    """Over a concatenation of channels, as a sum in which each enlarged part is convolved while it is small."""
    joined = called(layer.data, "concatenate")
    if joined is None or not flow.is_private(joined) or not isinstance(parts := joined.args[0], Tuple):
        return None
    widths = [flow.shape(part)[layer.axis] for part in parts.fields]
    if joined.attrs.axis % len(flow.shape(joined)) != layer.axis or not scalar.known(*widths) or 0 in widths:
        return None
    terms: list[Call] = []
    rest: list[tuple[Expr, np.ndarray]] = []
    for part, weight in zip(parts.fields, np.split(layer.weight, np.cumsum(widths)[:-1], axis=1), strict=True):
        if term := _before_resize(flow, layer, part, weight):
            terms.append(term)
        else:
            rest.append((part, weight))
    if not terms or not rest:
        return reduce(lambda a, b: like(layer.call, "add", a, b), terms) if terms else None
    others, weights = zip(*rest, strict=True)
    total = layer.rebuilt(changed(joined, Tuple(others)) if others[1:] else others[0], np.concatenate(weights, 1), None)
    if total is None:
        return None
    for term in terms:
        total = like(layer.call, "add", total, term.args[0] if _is_one_pixel(flow, term) else term)
    return total


def _is_one_pixel(flow: Flow, resize: Call) -> bool:
    """Whether a broadcast of its data does what the resize does."""
    spec, shape = _spec(flow, resize), flow.shape(resize.args[0])
    return spec is not None and all(scalar.same(shape[axis.index], 1) for axis in spec.axes)
