"""`tvm.autotvm`, over the tuner of `relay.tune`. The two share their logs."""

from relay_ops.classic._paths import sharing as _sharing
from relay_ops.classic.autotvm import callback, measure, record, task, tuner
from relay_ops.classic.autotvm.measure import LocalBuilder, LocalRunner, RPCRunner, measure_option
from relay_ops.classic.autotvm.record import MeasureErrorNo, MeasureInput, MeasureResult, apply_history_best

__all__ = [
    "LocalBuilder",
    "LocalRunner",
    "MeasureErrorNo",
    "MeasureInput",
    "MeasureResult",
    "RPCRunner",
    "apply_graph_best",
    "apply_history_best",
    "callback",
    "measure",
    "measure_option",
    "record",
    "task",
    "tuner",
]
__getattr__ = _sharing(__name__)

apply_graph_best = apply_history_best
