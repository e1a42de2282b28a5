"""Convolutions and dense layers with constant weights, seen alike whatever their layouts are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import DFPattern, is_constant, is_op, wildcard
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.transform.flow import Flow, changed, like, name_of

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

    def rebuilt(self, data: Expr, weight: np.ndarray, bias: np.ndarray | None) -> Call | None:
        """The layer with these operands, unless rounding them to its dtype loses their range."""
        if weight is self.weight:
            call = changed(self.call, data)
        elif (rounded := self._rounded(weight)) is None:
            return None
        else:
            order = _canonical(self.kernel_layout)
            stored = Constant(rounded.transpose([order.index(axis) for axis in self.kernel_layout]))
            counts = [name for name in ("channels", "units") if name in self.call.attrs]
            call = changed(self.call, data, stored, **dict.fromkeys(counts if len(weight) != len(self.weight) else ()))
        if bias is None:
            return call
        if (bias := self._rounded(bias)) is None:
            return None
        return like(call, "nn.bias_add", call, Constant(bias), axis=self.axis) if bias.any() else call

    def _rounded(self, values: np.ndarray) -> np.ndarray | None:
        with np.errstate(all="ignore"):
            rounded = values.astype(self.weight.dtype, copy=False)
        return rounded if np.isfinite(rounded).all() else None


def _canonical(kernel_layout: str) -> str:
    return "".join(axis for axis in "OIDHW" if axis in kernel_layout)


def is_layer(data: DFPattern, names: Sequence[str] = LINEAR) -> DFPattern:
    return is_op(*names)(data, is_constant().has_dtype(*REGROUPED_DTYPES), ...)


def is_private_layer(names: Sequence[str] = LINEAR) -> DFPattern:
    """A `layer` that nothing else reads, which may be `biased`."""
    layer = is_layer(wildcard(), names).where(Flow.is_private).named("layer")
    return layer.optional(lambda x: is_op("nn.bias_add")(x, is_constant()).where(Flow.is_private).named("biased"))


def linear(flow: Flow, call: Call, biased: Call | None = None) -> Linear | None:
    """A call that matches `is_layer`, with the `nn.bias_add` after it. None if it has no axis of channels."""
    attrs, weight = call.attrs, cast(Constant, call.args[1])
    if not flow.dtype(call) == flow.dtype(call.args[0]) == flow.dtype(weight):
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
    if not scalar.same(flow.shape(call)[axis], len(data)):
        return None
    if biased is None:
        return Linear(call, axis, kernel_layout, data)
    is_along = biased.attrs.axis % len(flow.shape(call)) == axis
    bias = np.resize(cast(Constant, biased.args[1]).data, len(data))  # One element may stand for all.
    return Linear(call, axis, kernel_layout, data, bias) if is_along else None
