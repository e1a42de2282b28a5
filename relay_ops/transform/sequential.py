"""Running passes one after another. Those that rewrite the typed graph share it, so that it is typed once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from relay_ops.errors import ProgramError
from relay_ops.graph.untyped import with_inferred_inputs
from relay_ops.ir.expr import Function
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.transform.base import BUILT_IN, Pass
from relay_ops.transform.context import PassContext, PassInfo, is_in_context
from relay_ops.transform.flow import Flow, operator_of
from relay_ops.transform.infer_type import InferType, typed


class FlowPass(Pass):
    """A pass over the typed graph of each function. It inlines lets, and calls of functions."""

    # Whether it reads the nodes that elaboration makes, which a rewritten call lacks.
    _needs_own_flow = False

    def _run(self, module: IRModule) -> IRModule:
        return _together([self], module)

    def _expands(self, op: Operator) -> bool:
        """Whether this composite operator is replaced by those that state it."""
        return False

    def _rewrite(self, flow: Flow) -> None:
        raise NotImplementedError


class Sequential(Pass):
    """A pass that runs `passes` in order: those that the current `PassContext` enables, after any that they require.

    Outside any context, all built-in passes are enabled, and a user's own up to level 2.
    """

    def __init__(
        self,
        passes: Iterable[Callable[[IRModule], IRModule]] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Sequence[str] | None = None,
        traceable: bool = False,
    ) -> None:
        self.passes = tuple(passes or ())
        for step in self.passes:
            if isinstance(step, type) or not callable(step):
                raise ProgramError(f"Sequential is given {step!r}; it takes passes, such as FoldConstant()")
        self._info = PassInfo(opt_level, name, required or ())

    def _run(self, module: IRModule) -> IRModule:
        waiting: list[FlowPass] = []
        is_watched = bool(PassContext.current().instruments)
        for step in self._enabled():
            if isinstance(step, FlowPass) and not is_watched:
                waiting.append(step)
            elif not (waiting and isinstance(step, InferType)):  # Their result is typed anyway.
                module, waiting = step(_together(waiting, module)), []
        return _together(waiting, module)

    def _enabled(self) -> Iterator[Callable[[IRModule], IRModule]]:
        for step in self.passes:
            if not isinstance(step, Pass):
                yield step
            elif PassContext.current().enables(step.info) or not (step._info or is_in_context()):
                yield from (_required(name, step) for name in step.info.required)
                yield step


def _required(name: str, by: Pass) -> Pass:
    try:
        return BUILT_IN[name.rpartition(".")[2]]()
    except (KeyError, TypeError):
        accepted = "it can require a built-in pass that needs no arguments, such as InferType"
        raise ProgramError(f"pass {by.info.name} requires {name}; {accepted}") from None


def _together(passes: Sequence[FlowPass], module: IRModule) -> IRModule:
    if not passes:
        return module
    attrs, module = module.attrs, with_inferred_inputs(module)
    functions = dict(module.functions)
    for name, function in module.functions.items():
        # A function whose parameters have no types is rewritten where it is called.
        if name == "main" or all(param.type_annotation for param in function.params):
            functions[name] = _rewritten(passes, module, name)
    return typed(IRModule(functions)).with_attrs(attrs)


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
