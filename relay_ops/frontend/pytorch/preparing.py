"""Brings an exported program to a form that the table covers: no writes to shared storage, and known operators."""

import warnings
from collections.abc import Callable

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx.node import Target

from relay_ops.errors import ProgramError
from relay_ops.frontend.pytorch.node import name_of
from relay_ops.frontend.pytorch.tracing import showing_padding
from relay_ops.frontend.pytorch.walk import arguments_of, is_supported, label_of, nodes_of
from relay_ops.frontend.pytorch.writes import undeclared_views, with_plain_writes

MAX_NODES = 100_000
_MUTATED = {"BUFFER_MUTATION": "buffer", "PARAMETER_MUTATION": "parameter", "USER_INPUT_MUTATION": "input"}


def prepared(program: ExportedProgram) -> ExportedProgram:
    """PyTorch rewrites the program only if it must: that is slow, and its pieces compile worse than the whole."""
    calls = [node for node in nodes_of(program) if node.op == "call_function"]
    if len(calls) > MAX_NODES:
        raise ProgramError(f"the model has {len(calls):,} nodes; the limit is {MAX_NODES:,}")
    if training := next(filter(_is_training, calls), None):
        raise ProgramError(
            f"{name_of(training.target)} ({label_of(training)}) is in training mode; call model.eval() first"
        )
    _refuse_mutations(program)
    writing = with_plain_writes(program)
    views = undeclared_views(writing) if writing else set()
    rules = _decompositions(views) if views or not all(is_supported(call.target) for call in calls) else {}
    if writing or any(call.target in rules for call in calls):
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning), showing_padding():
                program = (writing or program).run_decompositions(rules)
        except Exception as error:  # PyTorch has no one class for these.
            # Otherwise the walk lists the operators that needed it.
            if writing:
                raise ProgramError(f"PyTorch cannot remove the model's in-place writes: {error}") from error
        _refuse_mutations(program)
    return program


def _decompositions(views: set[Target]) -> dict[Target, Callable[..., object]]:
    """PyTorch's own rules for these views, and for the operators that have no converter."""
    rules = torch.export.default_decompositions()
    return {op: rule for op, rule in rules.items() if op in views or not is_supported(op)}


def _is_training(call: torch.fx.Node) -> bool:
    """Whether it drops at random, or updates running statistics."""
    if not hasattr(call.target, "_schema"):
        return False
    positional, keywords = arguments_of(call)
    given = dict(zip((argument.name for argument in call.target._schema.arguments), positional, strict=False))
    given |= keywords
    if "_norm" in name_of(call.target):
        updates = given.get("training") or given.get("use_input_stats") or "with_update" in name_of(call.target)
        return bool(updates) and given.get("running_mean") is not None
    return bool(given.get("dropout_p") or ((given.get("train") or given.get("training")) and given.get("p", 1)))


def _refuse_mutations(program: ExportedProgram) -> None:
    for spec in program.graph_signature.output_specs:
        if what := _MUTATED.get(spec.kind.name):
            raise ProgramError(
                f"the model writes to its {what} {spec.target!r}, but a compiled model changes no input and keeps no "
                "state; write to a clone of it, or call model.eval() if only training does that"
            )
        # A token comes from an operator with an effect, which the walk lists.
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN):
            raise ProgramError(f"the program has an output of kind {spec.kind.name}; export it for inference")
