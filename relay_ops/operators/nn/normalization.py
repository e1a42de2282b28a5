"""Normalisation, dropout and PReLU. Most are stated through reductions and arithmetic, which fuse and fold."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleGetItem, TupleWrapper, const
from relay_ops.ir.operator import Attrs, AxisMove, Pattern, register, register_composite
from relay_ops.ir.types import TensorType
from relay_ops.operators.axis_rules import renumbers
from relay_ops.operators.builders import builder, call_of
from relay_ops.operators.common import checked_axis, vectors_along_axis
from relay_ops.operators.nn.windows import POSITIVE
from relay_ops.operators.window_rules import beside_axis, following_first


class Standardized(NamedTuple):
    result: Expr
    mean: Expr
    inverse_deviation: Expr


def _inverse_deviation(variance: Expr, epsilon: float, dtype: str) -> Expr:
    return const(1, dtype) / Call("sqrt", [variance + const(epsilon, dtype)])


def standardized(data: Expr, dtype: str, axes: Sequence[int], epsilon: float, *, centred: bool = True) -> Standardized:
    """Data of `dtype` with a mean square of 1 over `axes`. Importers use it for the axes that no operator takes."""
    along = {"axis": [*axes], "keepdims": True}
    mean = Call("mean", [data], along) if centred else const(0, dtype)
    square = Call("variance", [data, mean], along) if centred else Call("mean", [data * data], along)
    inverse = _inverse_deviation(square, epsilon, dtype)
    return Standardized((data - mean if centred else data) * inverse, mean, inverse)


def standardized_by_group(
    data: Expr, dtype: str, rank: int, axis: int, grouping: tuple[int, int], epsilon: float
) -> Expr:
    """`grouping` is the number of groups along `axis`, and of channels in each.

    Statistics of whole channels are joined by group, so the data itself is never reshaped.
    """
    spatial = {"axis": [other for other in range(1, rank) if other != axis], "keepdims": True}

    def by_group(statistic: Expr) -> Expr:
        """The mean over each group of a statistic of each channel."""
        members = Call("reshape", [statistic], {"newshape": [0, *grouping]})
        spread = Call("mean", [members], {"axis": [2], "keepdims": True}) + const(np.zeros(grouping[1], dtype))
        newshape = [0, *(math.prod(grouping) if i == axis else 1 for i in range(1, rank))]
        return Call("reshape", [spread], {"newshape": newshape})

    mean = by_group(Call("mean", [data], spatial) if rank > 2 else data)
    variance = by_group(Call("variance", [data, mean], spatial) if rank > 2 else (data - mean) * (data - mean))
    return (data - mean) * _inverse_deviation(variance, epsilon, dtype)


class _Channels:
    """The axis of a call along which its vectors lie. Half floats are normalised in float32, where squares fit."""

    def __init__(self, call: CallSite, *, may_share: bool = False, **vectors: Expr) -> None:
        self._call, self.data = call, call.type("data", dtypes=FLOATS)
        self.axis = checked_axis(call, call.attrs.axis, self.data.rank)
        self.dtype = DTYPES[self.data.dtype].accumulator
        self._vectors = vectors
        for name in vectors:
            (length,), channels = call.type(name, rank=1, dtypes=FLOATS).shape, self.data.shape[self.axis]
            message = "{} has {} elements, but axis {} of the data has {}"
            is_shared = may_share and scalar.same(length, 1)
            call.require(is_shared or scalar.equal(length, channels), message, name, length, self.axis, channels)

    def wide(self, data: Expr) -> Expr:
        return data if self.dtype == self.data.dtype else data.astype(self.dtype)

    def narrow(self, result: Expr) -> Expr:
        return result if self.dtype == self.data.dtype else result.astype(self.data.dtype)

    def vector(self, name: str) -> Expr:
        """A vector that broadcasts along the axis."""
        vector, after = self._vectors[name], self.data.rank - 1 - self.axis
        vector = vector if self._call.type(name).dtype == self.dtype else vector.astype(self.dtype)
        return Call("expand_dims", [vector], {"axis": 1, "num_newaxis": after}) if after else vector

    def inverse_deviation(self, variance: Expr) -> Expr:
        return _inverse_deviation(variance, self._call.attrs.epsilon, self.dtype)

    def standardized(self, data: Expr, axes: Sequence[int]) -> Expr:
        return standardized(data, self.dtype, axes, self._call.attrs.epsilon).result

    def affine(self, data: Expr) -> Expr:
        data = data * self.vector("gamma") if self._call.attrs.scale else data
        return self.narrow(data + self.vector("beta") if self._call.attrs.center else data)


def _batch_norm(call: CallSite, data: Expr, gamma: Expr, beta: Expr, mean: Expr, variance: Expr) -> Expr:
    """The mean goes first, as it may cancel most digits. All three steps fold into a convolution before them."""
    channels = _Channels(call, gamma=gamma, beta=beta, moving_mean=mean, moving_var=variance)
    factor = channels.inverse_deviation(channels.vector("moving_var"))
    factor = factor * channels.vector("gamma") if call.attrs.scale else factor
    scaled = (channels.wide(data) - channels.vector("moving_mean")) * factor
    return Tuple([channels.narrow(scaled + channels.vector("beta") if call.attrs.center else scaled), mean, variance])


def _layer_norm(call: CallSite, data: Expr, gamma: Expr, beta: Expr) -> Expr:
    channels = _Channels(call, gamma=gamma, beta=beta)
    return channels.affine(channels.standardized(channels.wide(data), [channels.axis]))


def _instance_norm(call: CallSite, data: Expr, gamma: Expr, beta: Expr) -> Expr:
    channels = _Channels(call, gamma=gamma, beta=beta)
    axes = [axis for axis in range(1, channels.data.rank) if axis != channels.axis]
    if not axes:
        call.refuse(f"data is {channels.data}; it must have an axis besides the batch and the channels")
    return channels.affine(channels.standardized(channels.wide(data), axes))


def _group_norm(call: CallSite, data: Expr, gamma: Expr, beta: Expr) -> Expr:
    channels, groups = _Channels(call, gamma=gamma, beta=beta), call.attrs.num_groups
    axis, rank = channels.axis, channels.data.rank
    count = next(filter(scalar.known, (channels.data.shape[axis], *call.type("gamma").shape)), None)
    if axis == 0 or count is None or count == 0 or count % groups:
        call.refuse(f"data is {channels.data}; axis {axis} must follow the batch and hold {groups} equal, fixed groups")
    grouping = groups, count // groups
    return channels.affine(
        standardized_by_group(channels.wide(data), channels.dtype, rank, axis, grouping, call.attrs.epsilon)
    )


def _l2_normalize(call: CallSite, data: Expr) -> Expr:
    dtype = call.type("data", dtypes=FLOATS).dtype
    wide_dtype = DTYPES[dtype].accumulator
    wide = data if wide_dtype == dtype else data.astype(wide_dtype)
    total = Call("sum", [wide * wide], {"axis": call.attrs.axis, "keepdims": True})
    result = wide / Call("sqrt", [Call("maximum", [total, const(call.attrs.eps, wide_dtype)])])
    return result if wide_dtype == dtype else result.astype(dtype)


def _dropout(call: CallSite, data: Expr) -> Expr:
    call.type("data")
    return Tuple([data, Call("ones_like", [data])])


def _prelu(call: CallSite, data: Expr, alpha: Expr) -> Expr:
    channels = _Channels(call, may_share=True, alpha=alpha)
    wide = channels.wide(data)
    negative = Call("less", [wide, const(0, channels.dtype)])
    return channels.narrow(Call("where", [negative, wide * channels.vector("alpha"), wide]))


def _lrn_relation(call: CallSite) -> TensorType:
    data = call.type("data", dtypes=FLOATS)
    call.compute_with("data", **{**call.attrs, "axis": checked_axis(call, call.attrs.axis, data.rank)})
    return data


def _standardize_relation(call: CallSite) -> TensorType:
    """`data`, less its mean if `centred`, with a mean square of 1 over the axes from `axis` on."""
    data = call.type("data", dtypes=["float32"])
    call.compute_with("data", **{**call.attrs, "axis": checked_axis(call, call.attrs.axis, data.rank)})
    return data


def _keeping_the_batch_first(attrs: Attrs, move: AxisMove) -> Attrs | None:
    return renumbers("axis")(attrs, move) if move.order[0] == 0 and move.split is None else None


def _register_norm(name: str, axis: int, *more: str, **record: Any) -> None:
    shared = {"axis": kinds.integer(axis), "epsilon": kinds.finite(1e-5), "center": True, "scale": True}
    attributes = record.pop("attributes", {}) | shared
    vectors = ("gamma", "beta", *more)
    _register(
        name, arguments=("data", *vectors), attributes=attributes, argument_rule=vectors_along_axis(*vectors), **record
    )


_register = partial(register_composite, support_level=1)
_register_norm("nn.batch_norm", 1, "moving_mean", "moving_var", expansion=_batch_norm, axis_rule=renumbers("axis"))
_register_norm("nn.layer_norm", -1, expansion=_layer_norm, axis_rule=renumbers("axis"))
_register_norm("nn.instance_norm", 1, expansion=_instance_norm, axis_rule=_keeping_the_batch_first)
_register_norm(
    "nn.group_norm", 1, attributes={"num_groups": POSITIVE()}, expansion=_group_norm, axis_rule=_keeping_the_batch_first
)
_register(
    "nn.l2_normalize",
    attributes={"eps": kinds.finite(), "axis": kinds.optional(kinds.integers)(None)},
    expansion=_l2_normalize,
    axis_rule=renumbers("axis"),
)
_register("nn.dropout", attributes={"rate": 0.5}, expansion=_dropout, axis_rule=lambda attrs, move: attrs)
_register(
    "nn.prelu",
    arguments=("data", "alpha"),
    attributes={"axis": 1},
    expansion=_prelu,
    axis_rule=renumbers("axis"),
    argument_rule=vectors_along_axis("alpha"),
)
# Not in Relay. A compile makes it of a norm whose layout is settled.
register(
    "nn.standardize",
    attributes={"axis": kinds.integer(-1), "epsilon": kinds.real(1e-5), "centred": True},
    relation=_standardize_relation,
    compute="relay_ops.topi.nn.standardize:standardize",
    template="standardize",
    pattern=Pattern.OUT_ELEMWISE_FUSABLE,
    window_rule=lambda cut: following_first(cut) if cut.axis < cut.parameters["axis"] else None,
)
register(
    "nn.lrn",
    attributes={"size": POSITIVE(5), "axis": 1, "bias": 2.0, "alpha": 0.0001, "beta": 0.75},
    relation=_lrn_relation,
    compute="relay_ops.topi.nn.pooling:local_response_norm",
    pattern=Pattern.OPAQUE,
    support_level=2,
    axis_rule=renumbers("axis"),
    window_rule=beside_axis,
)


def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TupleWrapper:
    """Normalise with stored statistics. Field 0 is the result, and the statistics follow unchanged."""
    return TupleWrapper(call_of("nn.batch_norm", locals()), 3)


def _norm(name: str, over: str, *required: str) -> Callable[..., Call]:
    return builder(name, f"Normalise {over}.", (*required, "axis", "epsilon", "center", "scale"))


instance_norm = _norm("nn.instance_norm", "each channel of each image by its own mean and variance")
layer_norm = _norm("nn.layer_norm", "by the mean and variance along `axis`")
group_norm = _norm("nn.group_norm", "each group of channels of each image by its own mean and variance", "num_groups")


def l2_normalize(data: Expr, eps: float, axis: Sequence[int] | None = None) -> Call:
    """`data / sqrt(max(sum(data * data), eps))`, summed over the given axes or all."""
    return Call("nn.l2_normalize", [data], {"eps": eps, "axis": [axis] if isinstance(axis, int) else axis})


def lrn(data: Expr, size: int = 5, axis: int = 1, bias: float = 2, alpha: float = 0.00001, beta: float = 0.75) -> Call:
    """`data / (bias + alpha * m) ** beta`, where `m` is the mean square of `size` neighbours along `axis`."""
    return Call("nn.lrn", [data], {"size": size, "axis": axis, "bias": bias, "alpha": alpha, "beta": beta})


def dropout(data: Expr, rate: float = 0.5) -> Expr:
    """The same data, as models only infer."""
    return TupleGetItem(dropout_raw(data, rate), 0)


def dropout_raw(data: Expr, rate: float = 0.5) -> Call:
    """A tuple of the same data and the mask of what was kept, which is all ones."""
    return Call("nn.dropout", [data], {"rate": rate})


def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Call:
    """`data` where it is positive, else `alpha * data`, with one slope, or one for each index along `axis`."""
    return Call("nn.prelu", [data, alpha], {"axis": axis})
