"""The passes under their Relay names. Each gives a typed module, with the results and the checks of the one it took."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence

from relay_ops.errors import ProgramError
from relay_ops.ir import operator
from relay_ops.ir.expr import Expr, Function, GlobalVar, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Attrs, Operator
from relay_ops.transform.base import Pass
from relay_ops.transform.cse import without_duplicates
from relay_ops.transform.dead_code import without_dead_code
from relay_ops.transform.flow import Flow, name_of
from relay_ops.transform.fuse import fused
from relay_ops.transform.infer_type import typed
from relay_ops.transform.layout.arrays import parsed
from relay_ops.transform.layout.convert import convert_layout, layout_attribute
from relay_ops.transform.rules.concretize import CONCRETIZE
from relay_ops.transform.rules.folding import fold_composite, fold_constant
from relay_ops.transform.rules.scale_axis import FOLD_SCALES
from relay_ops.transform.rules.simplify import SIMPLIFY
from relay_ops.transform.rules.static import to_static
from relay_ops.transform.rules.strides import join_chains
from relay_ops.transform.rules.windows import dilate, fold_padding, regular_weights
from relay_ops.transform.sequential import FlowPass

_TRAINING = ("nn.batch_norm", "nn.dropout", "nn.layer_norm", "nn.group_norm", "nn.instance_norm", "nn.l2_normalize")
_skipped_layers: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar("skipped_layers", default=())


class DynamicToStatic(FlowPass):
    """Replace each `dyn` operator whose operands are known by its static form, which gives the same sizes."""

    _opt_level = 2

    def _rewrite(self, flow: Flow) -> None:
        flow.rewrite(to_static)


class FoldConstant(FlowPass):
    """Work out shape arithmetic on fixed dims, and what is done to constants. `qnn` is folded only with `fold_qnn`."""

    _opt_level = 2

    def __init__(self, fold_qnn: bool = False) -> None:
        self._fold_qnn = fold_qnn

    def _rewrite(self, flow: Flow) -> None:
        rules = fold_constant, fold_composite
        flow.rewrite(*(each.where(lambda _, call: self._fold_qnn or "qnn." not in name_of(call)) for each in rules))


def FoldConstantExpr(expr: Expr, mod: IRModule | None = None, fold_qnn: bool = False) -> Expr:
    """The same, for one expression. `mod` holds the global functions that it calls."""
    main = FoldConstant(fold_qnn)(IRModule.from_expr(expr, mod.functions if mod else None))["main"]
    return main if isinstance(expr, Function) else main.body


class PartialEvaluate(FoldConstant):
    """Inline lets and calls of functions, take each branch whose condition is known, and fold constants."""

    _opt_level = 1

    def __init__(self) -> None:
        super().__init__()


class SimplifyInference(FlowPass):
    """Replace normalisations by their arithmetic, and drop dropouts."""

    def _expands(self, op: Operator) -> bool:
        return op.name in _TRAINING

    def _rewrite(self, flow: Flow) -> None:
        """Expanding is all of it."""


class FoldScaleAxis(FlowPass):
    """Fold constant scales and shifts of channels into the convolution or dense layer before them, or else after."""

    _opt_level = 3

    def _rewrite(self, flow: Flow) -> None:
        flow.rewrite(fold_constant, regular_weights, *FOLD_SCALES)


class BackwardFoldScaleAxis(FoldScaleAxis):
    """The half of `FoldScaleAxis` that folds into the layer before."""

    def _rewrite(self, flow: Flow) -> None:
        flow.rewrite(fold_constant, regular_weights, *FOLD_SCALES[:-1])


class ForwardFoldScaleAxis(FoldScaleAxis):
    """The half that folds into the layer after."""

    def _rewrite(self, flow: Flow) -> None:
        flow.rewrite(fold_constant, regular_weights, FOLD_SCALES[-1])


class FoldExplicitPadding(FlowPass):
    """Make a pad the padding of the convolution or pool that reads it."""

    def _rewrite(self, flow: Flow) -> None:
        flow.rewrite(fold_padding)


class SimplifyExpr(FlowPass):
    """Drop calls that do nothing, join reshapes and transposes, and recognise depth/space operators and dilation."""

    def _rewrite(self, flow: Flow) -> None:
        flow.rewrite(*CONCRETIZE, *SIMPLIFY, join_chains(), dilate)


class FlattenAtrousConv(FlowPass):
    """Replace space to batch, a convolution and batch to space by a dilated convolution, where that is exact."""

    def _rewrite(self, flow: Flow) -> None:
        flow.rewrite(dilate)


class FuseOps(FlowPass):
    """Write each group of operators that can share a kernel as a call of a local function; at level 0, each operator.

    `relay.compile` inlines these functions and fuses by the same rules, after its other passes.
    """

    _needs_own_flow = True

    def __init__(self, fuse_opt_level: int = -1) -> None:
        if not isinstance(fuse_opt_level, int):
            raise ProgramError(f"fuse_opt_level is {fuse_opt_level!r}; it must be an integer")
        self._apart = fuse_opt_level == 0

    def _expands(self, op: Operator) -> bool:
        return True

    def _rewrite(self, flow: Flow) -> None:
        flow.root = fused(flow, apart=self._apart)


class ConvertLayout(FlowPass):
    """Put operators in other layouts, which flow on through their neighbours as far as they can.

    >>> import relay_ops as relay
    >>> _ = relay.transform.ConvertLayout({"nn.conv2d": ["NCHW16c", "default"], "image.resize2d": ["NCHW16c"]})
    """

    _opt_level = 3
    _needs_own_flow = True

    def __init__(self, desired_layouts: Mapping[str, Sequence[str]]) -> None:
        if not isinstance(desired_layouts, Mapping):
            raise ProgramError(f"desired_layouts is {desired_layouts!r}; it must map operators' names to layouts")
        self._desired = {name: _checked_layouts(name, layouts) for name, layouts in desired_layouts.items()}
        for name, layouts in list(self._desired.items()):
            self._desired.setdefault(f"dyn.{name}", layouts)

    def _expands(self, op: Operator) -> bool:
        """One with no rule of its own would stop the flow."""
        return op.name != "layout_transform" and not (op.layout_rule or op.axis_rule)

    def _rewrite(self, flow: Flow) -> None:
        flow.rewrite(regular_weights)
        layers = [call for call in flow.calls() if name_of(call) == "nn.conv2d"]
        skipped = {layer for number, layer in enumerate(layers) if number in _skipped_layers.get()}
        flow.root = convert_layout(flow, self._desired, literal=True, skipped=skipped)


@contextlib.contextmanager
def LayoutConfig(skip_layers: Sequence[int] | None = None) -> Iterator[None]:
    """Within it, `ConvertLayout` leaves the calls of `nn.conv2d` that have these numbers, counted from 0."""
    token = _skipped_layers.set(tuple(skip_layers or ()))
    try:
        yield
    finally:
        _skipped_layers.reset(token)


def _checked_layouts(name: str, layouts: Sequence[str]) -> tuple[str, ...]:
    op = operator.get(name)
    defaults = Attrs({key: attribute.default for key, attribute in op.attributes.items()})
    if layout_attribute(defaults) is None:
        raise ProgramError(f"ConvertLayout: {name} names no layout; it follows those of its arguments")
    most = 2 if "kernel_layout" in defaults else 1
    if not isinstance(layouts, list | tuple) or not layouts or not all(isinstance(item, str) for item in layouts):
        raise ProgramError(f"ConvertLayout: {name} is given {layouts!r}; it takes a list, such as ['NHWC', 'default']")
    if any(extra != "default" for extra in layouts[most:]):
        raise ProgramError(f"ConvertLayout: {name} is given {len(layouts)} layouts; it takes at most {most}")
    if op.layout_rule is None:  # It keeps its layout, which changes no result.
        return tuple(layouts[:most])
    try:
        data = parsed(layouts[0])
        if len(data.factors) > 1 or (data.factors and data.axes[-1].isupper()):
            raise ValueError("only one axis may be split, and its inner part must come last")
        # The layout of `interpolate` also gives its number of spatial axes.
        tried = defaults, Attrs(defaults, layout=data.name)
        if all(op.layout_rule(attrs, data.name) is None for attrs in tried):
            raise ValueError(f"it cannot work in layout {data.name}")
        if most == len(layouts[:2]) == 2 and layouts[1] != "default":
            kernel = parsed(layouts[1])
            if {x.upper() for x in kernel.axes} != set(defaults.kernel_layout) or not set(kernel.factors) <= set("io"):
                raise ValueError(f"the weight needs the axes {defaults.kernel_layout}, of which O and I may be split")
    except ValueError as reason:
        raise ProgramError(f"ConvertLayout: {name} is given {list(layouts)}: {reason}") from None
    return tuple(layouts[:most])


class EliminateCommonSubexpr(Pass):
    """Compute equal expressions once, but for the calls that `fskip` is true of."""

    _opt_level = 3

    def __init__(self, fskip: Callable[[Expr], bool] | None = None) -> None:
        self._skip = fskip

    def _run(self, module: IRModule) -> IRModule:
        functions = module.functions
        return _typed({name: without_duplicates(function, self._skip) for name, function in functions.items()})


class DeadCodeElimination(Pass):
    """Drop the lets that nothing reads, with their checks. `inline_once` also inlines those that are read once.

    No operator has an effect, so `ignore_impurity` changes nothing.
    """

    _opt_level = 1

    def __init__(self, inline_once: bool = False, ignore_impurity: bool = False) -> None:
        self._inline_once = inline_once

    def _run(self, module: IRModule) -> IRModule:
        functions = module.functions
        return _typed({name: without_dead_code(function, self._inline_once) for name, function in functions.items()})


class RemoveUnusedFunctions(Pass):
    """Keep only the functions that `entry_functions`, by default `main`, may call."""

    _opt_level = 1

    def __init__(self, entry_functions: Sequence[str] | None = None) -> None:
        self._entries = ["main"] if entry_functions is None else list(entry_functions)

    def _run(self, module: IRModule) -> IRModule:
        functions = module.functions
        entries = map(GlobalVar, self._entries)
        reached = post_order(*entries, children=lambda e: [module[e]] if isinstance(e, GlobalVar) else e.children)
        used = {expr.name_hint for expr in reached if isinstance(expr, GlobalVar)}
        return _typed({name: function for name, function in functions.items() if name in used})


def _typed(functions: Mapping[str, Expr]) -> IRModule:
    return typed(IRModule({name: item for name, item in functions.items() if isinstance(item, Function)}))
