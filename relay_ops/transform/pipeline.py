"""The passes that every module goes through before it is compiled, tuned, inspected or exported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from relay_ops import stages
from relay_ops.ir.expr import Call, Function, post_order, refuse_external
from relay_ops.ir.module import IRModule
from relay_ops.transform.base import Pass
from relay_ops.transform.context import PassContext
from relay_ops.transform.cse import without_duplicates
from relay_ops.transform.expand import expand_composites
from relay_ops.transform.flow import Flow, data_order, name_of
from relay_ops.transform.layout.convert import convert_layout
from relay_ops.transform.rule import Rule
from relay_ops.transform.rules.attention import fuse_attention
from relay_ops.transform.rules.fan_in import concatenate_in_groups
from relay_ops.transform.rules.folding import fold_constant
from relay_ops.transform.rules.image_statistics import rescale_variance, unflatten_statistic
from relay_ops.transform.rules.integers import KEEP_INTEGERS
from relay_ops.transform.rules.norms import as_standardize, by_channel_statistics
from relay_ops.transform.rules.one_row import before_squeeze
from relay_ops.transform.rules.pointwise import MOVE_POINTWISE
from relay_ops.transform.rules.rows import unflatten_layer
from relay_ops.transform.rules.scale_axis import FOLD_SCALES, regroup_scales
from relay_ops.transform.rules.simplify import SIMPLIFY, before_reshape
from relay_ops.transform.rules.static import to_static
from relay_ops.transform.rules.statistics import as_variance
from relay_ops.transform.rules.strides import join_chains
from relay_ops.transform.rules.tables import tabulate
from relay_ops.transform.rules.windows import dense_as_matmul, dilate, fold_padding, regular_weights, split_transposed

_STATIC_2D = ("nn.conv2d", "qnn.conv2d", "nn.conv2d_transpose", "qnn.conv2d_transpose")
_DYNAMIC_2D = ("dyn.nn.conv2d", "dyn.nn.conv2d_transpose", "dyn.qnn.conv2d_transpose")
_CHANNELS_LAST = {
    **dict.fromkeys(_STATIC_2D + _DYNAMIC_2D, ("NHWC", "HWIO")),
    **dict.fromkeys(("nn.conv3d", "nn.conv3d_transpose"), ("NDHWC", "DHWIO")),
}
# A module's only convolution stays planar if it has fewer filters or channels than this. Its vectors then run along
# the width, and converting the data twice would cost more than channels-last could save.
_FEW_CHANNELS = 16
# The stages that a `PassContext` can turn off, with the names and levels of Relay's passes.
_STAGES = {
    **dict.fromkeys(("SimplifyExpr", "FoldExplicitPadding", "FlattenAtrousConv"), 0),
    **dict.fromkeys(("FoldConstant", "DynamicToStatic"), 2),
    **dict.fromkeys(("FoldScaleAxis", "AlterOpLayout", "EliminateCommonSubexpr"), 3),
}
_SYNONYMS = {
    **dict.fromkeys(("BackwardFoldScaleAxis", "ForwardFoldScaleAxis"), "FoldScaleAxis"),
    "ConvertLayout": "AlterOpLayout",
}
# Both forms of a resize have one kernel, so nothing is gained there.
_to_static = to_static.where(lambda _, call: call.op.template != "resize")


def optimized(module: IRModule) -> IRModule:
    """`module` as one function that gives the same results, and refuses the same inputs in the same words.

    It depends on no target. A module that no rule improves is returned as it is.
    """
    with stages.stage("optimising"):
        return Optimize()._watched(module)


def skipped_stages() -> list[str]:
    """Those that the current `PassContext` turns off. They change only speed and rounding."""
    context = PassContext.current()
    disabled = {_SYNONYMS.get(name, name) for name in context.disabled_pass}
    # Relay's default level is 2, and must give our full speed.
    above_level = {name for name, level in _STAGES.items() if min(level, 2) > context.opt_level}
    return sorted((disabled & set(_STAGES)) | above_level.difference(context.required_pass))


class Optimize(Pass):
    """A compile's passes share one typed graph, so an instrument sees them as one."""

    def _run(self, module: IRModule) -> IRModule:
        for expr in post_order(*module.functions.values()):
            if isinstance(expr, Function):
                refuse_external(expr.attrs)
        flow = Flow(module, "main", expands=lambda op: True)
        if not flow.is_rewritable:
            return expand_composites(module)
        _rewrite(flow, skipped := skipped_stages())
        distinct = flow.root if "EliminateCommonSubexpr" in skipped else without_duplicates(flow.root)
        if not flow.changed and distinct is flow.root:
            return module
        flow.root = distinct
        return IRModule({"main": flow.function(all_checks=True)})


def _rewrite(flow: Flow, skipped: Collection[str]) -> None:
    def stage(name: str, *rules: Rule) -> tuple[Rule, ...]:
        return () if name in skipped else rules

    fold = stage("FoldConstant", fold_constant)
    flow.rewrite(
        *fold,
        *stage("DynamicToStatic", _to_static),
        *stage("SimplifyExpr", *SIMPLIFY, join_chains()),
        *stage("SimplifyExpr", *KEEP_INTEGERS),
        regular_weights,
        *stage("FoldExplicitPadding", fold_padding),
        *stage("FlattenAtrousConv", dilate),
    )
    flow.rewrite(*fold, *stage("SimplifyExpr", tabulate))
    flow.rewrite(*stage("FoldScaleAxis", *FOLD_SCALES, regroup_scales()))
    flow.rewrite(*stage("SimplifyExpr", *MOVE_POINTWISE), split_transposed, dense_as_matmul, as_variance)
    flow.rewrite(*stage("SimplifyExpr", *fuse_attention(), by_channel_statistics, unflatten_layer))
    if "AlterOpLayout" not in skipped:
        _choose_layouts(flow)
    flow.rewrite(
        *fold, *stage("SimplifyExpr", *SIMPLIFY, join_chains(), before_squeeze(), before_reshape, as_standardize)
    )
    flow.rewrite(concatenate_in_groups, unflatten_statistic, rescale_variance)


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
