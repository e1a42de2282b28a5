"""Convolutions and dense layers with constant weights, seen alike whatever their layouts are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.transform.flow import Flow, called, changed, like, name_of

CONVOLUTIONS = ("nn.conv2d", "dyn.nn.conv2d", "nn.conv3d")
TRANSPOSED = ("nn.conv2d_transpose", "dyn.nn.conv2d_transpose", "nn.conv3d_transpose")
LINEAR = (*CONVOLUTIONS, *TRANSPOSED, "nn.dense", "nn.matmul")
# Half precision has too little range for its factors to be regrouped.
REGROUPED_DTYPES = ("float32", "float64")


@dataclass(frozen=True)
class Linear:
    """`call`, plus `bias` on `axis`, which holds the channels of both its data and its result."""

    call: Call
    axis: int
    kernel_layout: str
    # With the axes O and I, then the spatial ones in the order D, H, W.
    weight: np.ndarray
    bias: np.ndarray | None = None

    @property
    def data(self) -> Expr:
        return self.call.args[0]

    @property
    def groups(self) -> int:
        return int(self.call.attrs.get("groups", 1))

    @property
    def is_padded(self) -> bool:
        """Whether some outputs may sum fewer inputs than others."""
        attrs = self.call.attrs
        if name_of(self.call) in TRANSPOSED or len(self.call.args) > 2:
            return True
        return any(attrs.get("padding", ())) or bool(attrs.get("auto_pad") and max(self.weight.shape[2:]) > 1)

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel of the result comes from all channels of the same pixel of the data."""
        plain = name_of(self.call) in CONVOLUTIONS and not self.is_padded and self.groups == 1
        return plain and set(self.weight.shape[2:]) == set(self.call.attrs.strides) == {1}

    @property
    def is_whole(self) -> bool:
        """Whether its weights are whole numbers. Its sums of whole data are then exact, and programs count on that."""
        rows = (self.weight[:1], self.weight)  # The first filter settles it for most layers.
        return all((part == np.rint(part)).all() for part in rows)

    def by_input(self, vector: np.ndarray) -> np.ndarray:
        """A number for each input channel, in a shape that broadcasts against the weight."""
        filters, depth, *window = self.weight.shape
        grouped = np.broadcast_to(vector, self.groups * depth).reshape(self.groups, depth)
        return np.repeat(grouped, filters // self.groups, axis=0).reshape(filters, depth, *[1] * len(window))

    def by_output(self, vector: np.ndarray) -> np.ndarray:
        return vector.reshape(-1, *[1] * (self.weight.ndim - 1))

    def rescaled(self, data: Expr, factor: np.ndarray, bias: np.ndarray | None) -> Call | None:
        """The layer with its weight times `factor`, unless that would round exact sums or make a weight vanish."""
        if (factor == 1).all():
            return self.rebuilt(data, self.weight, bias)
        weight, least = self.weight * factor, np.finfo(self.weight.dtype).smallest_normal
        vanishes = (np.abs(weight) < least) & (np.abs(self.weight) >= least) & (factor != 0)
        return None if self.is_whole or vanishes.any() else self.rebuilt(data, weight, bias)

    def rebuilt(self, data: Expr, weight: np.ndarray, bias: np.ndarray | None, **attrs: Any) -> Call | None:
        """The layer with these operands, unless rounding them to its dtype loses their range."""
        with np.errstate(all="ignore"):
            weight, bias = (
                weight.astype(self.weight.dtype, copy=False),
                None if bias is None else bias.astype(self.weight.dtype),
            )
        if not np.isfinite(weight).all() or (bias is not None and not np.isfinite(bias).all()):
            return None
        if len(weight) != len(self.weight):
            attrs |= {name: None for name in ("channels", "units") if name in self.call.attrs}
        order = _canonical(self.kernel_layout)
        call = changed(
            self.call, data, Constant(weight.transpose([order.index(x) for x in self.kernel_layout])), **attrs
        )
        return (
            call if bias is None or not bias.any() else like(call, "nn.bias_add", call, Constant(bias), axis=self.axis)
        )


def _canonical(kernel_layout: str) -> str:
    return "".join(axis for axis in "OIDHW" if axis in kernel_layout)


def linear(flow: Flow, expr: Expr) -> Linear | None:
    """`expr` as a layer with no bias."""
    call = called(expr, *LINEAR)
    if call is None or not isinstance(weight := call.args[1], Constant):
        return None
    attrs = call.attrs
    if weight.data.dtype.name not in REGROUPED_DTYPES or flow.dtype(call) != weight.data.dtype.name:
        return None
    if "data_layout" in attrs:
        layout, kernel_layout = attrs.data_layout, attrs.kernel_layout
        if not (layout + kernel_layout).isalpha() or attrs.out_layout not in ("", layout):
            return None
        axis = layout.index("C")
    elif weight.data.ndim != 2 or attrs.get("transpose_a"):
        return None
    else:
        axis, kernel_layout = len(flow.shape(call)) - 1, "OI" if attrs.get("transpose_b", True) else "IO"
    data = weight.data.transpose([kernel_layout.index(x) for x in _canonical(kernel_layout)])
    # The filters of a grouped transposed convolution, and of Relay's depthwise one, are not all on axis O.
    filters = flow.shape(call)[axis]
    return Linear(call, axis, kernel_layout, data) if filters is not None and filters == len(data) else None


def private_layer(flow: Flow, expr: Expr) -> Linear | None:
    """`expr` as a layer, with its bias if it has one, provided that nothing else reads it."""
    biased = called(expr, "nn.bias_add")
    inner = biased.args[0] if biased else expr
    if not flow.is_private(expr) or not flow.is_private(inner) or (layer := linear(flow, inner)) is None:
        return None
    if biased is None:
        return layer
    if not isinstance(bias := biased.args[1], Constant) or biased.attrs.axis % len(flow.shape(expr)) != layer.axis:
        return None
    return Linear(layer.call, layer.axis, layer.kernel_layout, layer.weight, bias.data)
