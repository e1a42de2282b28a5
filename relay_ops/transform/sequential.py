"""Running passes one after another. Those that rewrite the typed graph share it, so that it is typed once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

from relay_ops.graph.untyped import with_inferred_inputs
from relay_ops.ir.expr import Function
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.transform.flow import Flow, operator_of
from relay_ops.transform.infer_type import InferType, checked_module

Pass = Callable[[IRModule], IRModule]


class FlowPass:
    """A pass over the typed graph of each function. It inlines lets, and calls of functions."""

    # Whether it reads the nodes that elaboration makes, which a rewritten call lacks.
    _needs_own_flow = False

    def __call__(self, module: IRModule) -> IRModule:
        return _together([self], module)

    def _expands(self, op: Operator) -> bool:
        """Whether this composite operator is replaced by those that state it."""
        return False

    def _rewrite(self, flow: Flow) -> None:
        raise NotImplementedError


class Sequential:
    """A pass that runs `passes` in order."""

    def __init__(self, passes: Iterable[Pass] = ()) -> None:
        self.passes = tuple(passes)

    def __call__(self, module: IRModule) -> IRModule:
        waiting: list[FlowPass] = []
        for step in self.passes:
            if isinstance(step, FlowPass):
                waiting.append(step)
            elif not (waiting and isinstance(step, InferType)):  # Their result is typed anyway.
                module, waiting = step(_together(waiting, module)), []
        return _together(waiting, module)


def _together(passes: Sequence[FlowPass], module: IRModule) -> IRModule:
    if not passes:
        return module
    module = with_inferred_inputs(checked_module(passes[0], module))
    functions = dict(module.functions)
    for name, function in module.functions.items():
        # A function whose parameters have no types is rewritten where it is called.
        if name == "main" or all(param.type_annotation for param in function.params):
            functions[name] = _rewritten(passes, module, name)
    return InferType()(IRModule(functions))


def _rewritten(passes: Sequence[FlowPass], module: IRModule, name: str) -> Function:
    flow = Flow(module, name, passes[0]._expands)
    for step, following in itertools.zip_longest(passes, passes[1:]):
        if not flow.is_rewritable:
            return module[name]
        step._rewrite(flow)
        if following and not _can_share(flow, step, following):
            module = IRModule({**module.functions, name: flow.function(all_checks=True)})
            flow = Flow(module, name, following._expands)
    return flow.function(all_checks=False)


def _can_share(flow: Flow, step: FlowPass, following: FlowPass) -> bool:
    if step._needs_own_flow or following._needs_own_flow:
        return False
    return not any(op.expansion and following._expands(op) for op in map(operator_of, flow.calls()))
