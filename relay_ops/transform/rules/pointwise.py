"""Moving a 1x1 convolution to where it costs less: into the layer before it, or ahead of an enlargement."""

from __future__ import annotations

import math
from functools import reduce
from typing import cast

import numpy as np

from relay_ops.graph.substitute import typical_numbers
from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import is_op, is_op_that, is_tuple
from relay_ops.ir.expr import Call, Constant, Expr, Tuple
from relay_ops.topi.image.resize_spec import Resize
from relay_ops.transform.flow import Flow, changed, like, name_of
from relay_ops.transform.rule import rule
from relay_ops.transform.rules.linear import CONVOLUTIONS, Linear, is_layer, is_private_layer, linear

_LEAST_GROWTH = 2
# Resizing an element takes about as long as this many multiplications of a convolution.
_RESIZE_COST = 10


def _pointwise(flow: Flow, call: Call) -> Linear | None:
    layer = linear(flow, call)
    return layer if layer and layer.is_pointwise else None


@rule(is_layer(is_private_layer(CONVOLUTIONS), CONVOLUTIONS))
def _merged(flow: Flow, call: Call, layer: Call, biased: Call | None = None) -> Call | None:
    """Two layers with no activation between them are one, which may take fewer products."""
    earlier, later = linear(flow, layer, biased), _pointwise(flow, call)
    if earlier is None or later is None or (earlier.groups, earlier.axis) != (1, later.axis):
        return None
    if earlier.is_whole or len(later.weight) * earlier.weight[:1].size > earlier.weight.size + later.weight.size:
        return None
    matrix = later.weight.reshape(later.weight.shape[:2]).astype("float64")
    bias = None if earlier.bias is None else matrix @ earlier.bias
    return earlier.rebuilt(earlier.data, np.tensordot(matrix, earlier.weight, 1), bias)


def _spec(flow: Flow, resize: Call) -> Resize | None:
    """A call that replaced another may have only that one's type."""
    node = flow.tensor(resize).node
    return node.parameters["spec"] if node and node.op is resize.op else None


def _enlarges(flow: Flow, resize: Call) -> bool:
    """Whether it is linear, and likely to enlarge."""
    spec, data = _spec(flow, resize), resize.args[0]
    if spec is None or spec.convention.extrapolation is not None or flow.dtype(data) != flow.dtype(resize):
        return False
    before, after = (math.prod(typical_numbers(flow.shape(x))) for x in (data, resize))
    return bool(after >= _LEAST_GROWTH * before)


_ENLARGEMENT = is_op_that(lambda op: op.template == "resize")(...).where(Flow.is_private).where(_enlarges)


@rule(is_layer(_ENLARGEMENT.named("resize"), CONVOLUTIONS))
def _of_enlargement(flow: Flow, call: Call, resize: Call) -> Call | None:
    layer = _pointwise(flow, call)
    return _before_resize(flow, layer, resize, layer.weight) if layer else None


def _before_resize(flow: Flow, layer: Linear, resize: Call, weight: np.ndarray) -> Call | None:
    """The layer with this weight and then the resize, if that treats all channels alike and it pays."""
    spec, (filters, channels) = _spec(flow, resize), weight.shape[:2]
    if spec is None or any(moved.index == layer.axis for moved in spec.axes):
        return None
    if _RESIZE_COST * (filters - channels) > filters * channels / _LEAST_GROWTH:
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


@rule(is_layer(is_op("concatenate")(is_tuple(name="parts")).where(Flow.is_private).named("joined"), CONVOLUTIONS))
def _by_parts(flow: Flow, call: Call, joined: Call, parts: Tuple) -> Expr | None:
    """Over a concatenation of channels, as a sum in which each enlarged part is convolved while it is small."""
    if (layer := _pointwise(flow, call)) is None:
        return None
    widths = [flow.shape(part)[layer.axis] for part in parts.fields]
    if joined.attrs.axis % len(flow.shape(joined)) != layer.axis or not scalar.known(*widths) or 0 in widths:
        return None
    terms: list[Call] = []
    rest: list[tuple[Expr, np.ndarray]] = []
    for part, weight in zip(parts.fields, np.split(layer.weight, np.cumsum(widths)[:-1], axis=1), strict=True):
        if _ENLARGEMENT.match(part, flow) and (term := _before_resize(flow, layer, cast(Call, part), weight)):
            terms.append(term)
        else:
            rest.append((part, weight))
    if not terms or not rest:
        return reduce(lambda a, b: like(call, "add", a, b), terms) if terms else None
    others, weights = zip(*rest, strict=True)
    total = layer.rebuilt(changed(joined, Tuple(others)) if others[1:] else others[0], np.concatenate(weights, 1), None)
    if total is None:
        return None
    for term in terms:
        total = like(call, "add", total, term.args[0] if _is_one_pixel(flow, term) else term)
    return total


def _is_one_pixel(flow: Flow, resize: Call) -> bool:
    """Whether a broadcast of its data does what the resize does."""
    spec, shape = _spec(flow, resize), flow.shape(resize.args[0])
    return spec is not None and all(scalar.same(shape[axis.index], 1) for axis in spec.axes)


MOVE_POINTWISE = (_merged, _of_enlargement, _by_parts)
