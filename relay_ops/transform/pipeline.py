"""The passes that every module goes through before it is compiled, tuned, inspected or exported."""

from __future__ import annotations

from collections import Counter

from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.module import IRModule
from relay_ops.transform.cse import without_duplicates
from relay_ops.transform.expand import expand_composites
from relay_ops.transform.flow import Flow, data_order, name_of, operator_of
from relay_ops.transform.layout.convert import convert_layout
from relay_ops.transform.rules.fan_in import concatenate_in_groups
from relay_ops.transform.rules.folding import fold_constant
from relay_ops.transform.rules.pointwise import move_pointwise
from relay_ops.transform.rules.scale_axis import Regrouping, fold_into_earlier, fold_into_later
from relay_ops.transform.rules.simplify import before_reshape, simplify
from relay_ops.transform.rules.static import to_static
from relay_ops.transform.rules.statistics import as_variance
from relay_ops.transform.rules.strides import Chains
from relay_ops.transform.rules.windows import dense_as_matmul, dilate, fold_padding, regular_weights, split_transposed

_CHANNELS_LAST = {
    f"{prefix}nn.conv{rank}d{suffix}": (f"N{spatial}C", f"{spatial}IO")
    for prefix in ("", "q", "dyn.", "dyn.q")
    for rank, spatial in ((2, "HW"), (3, "DHW"))
    for suffix in ("", "_transpose")
}
# A module's only convolution stays planar if it has fewer filters or channels than this. Its vectors then run along
# the width, and converting the data twice would cost more than channels-last could save.
_FEW_CHANNELS = 16


def optimized(module: IRModule) -> IRModule:
    """`module` as one function that gives the same results, and refuses the same inputs in the same words.

    It depends on no target. A module that no rule improves is returned as it is.
    """
    flow = Flow(module, "main", expands=lambda op: True)
    if not flow.is_rewritable:
        return expand_composites(module)
    flow.rewrite(fold_constant, _to_static, simplify, Chains(), regular_weights, fold_padding, dilate)
    flow.rewrite(fold_into_earlier, fold_into_later, Regrouping())
    flow.rewrite(move_pointwise, split_transposed, dense_as_matmul, as_variance)
    _choose_layouts(flow)
    flow.rewrite(fold_constant, simplify, Chains(), before_reshape)
    flow.rewrite(concatenate_in_groups)
    distinct = without_duplicates(flow.root)
    if not flow.changed and distinct is flow.root:
        return module
    flow.root = distinct
    return IRModule({"main": flow.function(all_checks=True)})


def _to_static(flow: Flow, call: Call) -> Expr | None:
    """Both forms of a resize have one kernel, so nothing is gained there."""
    return None if operator_of(call).template == "resize" else to_static(flow, call)


def _choose_layouts(flow: Flow) -> None:
    calls = flow.calls()
    layers = [call for call in calls if name_of(call) in _CHANNELS_LAST]
    transposes = Counter(map(name_of, calls))["transpose"]
    if len(layers) > 1 or (layers and (transposes or not _is_better_planar(flow, layers[0]))):
        flow.root, flow.changed = convert_layout(flow, _CHANNELS_LAST, literal=False), True
    elif transposes > 1:
        root = convert_layout(flow, {}, literal=False)
        if Counter(map(name_of, data_order(root)))["transpose"] < transposes:
            flow.root, flow.changed = root, True


def _is_better_planar(flow: Flow, layer: Call) -> bool:
    attrs = layer.attrs
    if name_of(layer) != "nn.conv2d" or (attrs.data_layout, attrs.kernel_layout) != ("NCHW", "OIHW"):
        return False
    return min(flow.shape(layer.args[1])[:2]) < _FEW_CHANNELS
