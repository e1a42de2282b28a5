"""Softmax, and the cross-entropy that scores it."""

from functools import partial

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.types import TensorType
from relay_ops.operators.axis_rules import renumbers
from relay_ops.operators.builders import builder
from relay_ops.operators.common import checked_axis, same_dims
from relay_ops.operators.window_rules import beside_axis


def _relation(call: CallSite, *, log: bool) -> TensorType:
    data = call.type("data", dtypes=FLOATS)
    call.compute_with("data", axis=checked_axis(call, call.attrs.axis, data.rank), log=log)
    return data


for _name in ("nn.softmax", "nn.log_softmax"):
    register(
        _name,
        attributes={"axis": kinds.integer(-1)},
        relation=partial(_relation, log=_name == "nn.log_softmax"),
        compute="relay_ops.topi.nn.softmax:softmax",
        template="softmax",
        pattern=Pattern.OUT_ELEMWISE_FUSABLE,
        support_level=1,
        axis_rule=renumbers("axis"),
        window_rule=beside_axis,
    )
register_composite(
    "nn.fast_softmax",
    attributes={"axis": kinds.integer(-1)},
    expansion=lambda call, data: softmax(data, call.attrs.axis),
    support_level=1,
    axis_rule=renumbers("axis"),
)
fast_softmax = builder("nn.fast_softmax", "The same as `softmax`, which is fast already.", ["axis"])


def _cross_entropy(call: CallSite, predictions: Expr, targets: Expr, *, are_logarithms: bool) -> Expr:
    first = call.type("predictions", rank=2, dtypes=FLOATS)
    second = call.type("targets", rank=2, dtypes=[first.dtype])
    message = "predictions have shape {}, but targets {}"
    call.require(same_dims(first.shape, second.shape), message, first.shape, second.shape)
    terms = (predictions if are_logarithms else Call("log", [predictions])) * targets
    return Call("negative", [Call("mean", [Call("sum", [terms], {"axis": [1]})])])


for _name in ("nn.cross_entropy", "nn.cross_entropy_with_logits"):
    _expansion = partial(_cross_entropy, are_logarithms=_name.endswith("logits"))
    register_composite(_name, arguments=("predictions", "targets"), expansion=_expansion)
cross_entropy = builder("nn.cross_entropy", "The mean over rows of `-sum(log(predictions) * targets)`.")
cross_entropy_with_logits = builder(
    "nn.cross_entropy_with_logits", "The mean over rows of `-sum(predictions * targets)`."
)


def softmax(data: Expr, axis: int = -1) -> Call:
    """`exp(data)` over its sum along `axis`."""
    return Call("nn.softmax", [data], {"axis": axis})


def log_softmax(data: Expr, axis: int = -1) -> Call:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return Call("nn.log_softmax", [data], {"axis": axis})
