"""The walk over a subgraph and those that its nodes run, which gathers every refusal."""

from collections.abc import Sequence
from dataclasses import replace

from relay_ops.errors import ProgramError, abridged
from relay_ops.frontend.tflite.node import Context, Node, Values, declared_type
from relay_ops.frontend.tflite.operators import CONVERTERS
from relay_ops.frontend.tflite.records import Model, Operator, Subgraph, Tensor
from relay_ops.ir.expr import Expr, Var

MAX_DEPTH = 16
# A subgraph is converted for each node that runs it, and a loop's again until its dims settle.
MAX_REPEATED_NODES = 100_000
_STATEFUL = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE", "LSTM", "RNN", "SVDF")


def label_of(number: int, operator: Operator) -> str:
    return f"{operator.name} node {number}" + (f" {operator.outputs[0].name!r}" if operator.outputs else "")


class Walk:
    def __init__(self, model: Model) -> None:
        self._allowance = MAX_REPEATED_NODES + sum(len(graph.operators) for graph in model.subgraphs)

    def convert(self, graph: Subgraph, context: Context) -> list[str]:
        """Enter each node's results in `context`, which has the inputs. Gives the reasons for a refusal."""
        missing: dict[str, list[str]] = {}
        problems = []
        for number, operator in enumerate(graph.operators):
            label = label_of(number, operator)
            if operator.name not in CONVERTERS:
                missing.setdefault(operator.name, []).append(label)
                continue
            try:
                _convert(operator, label, context)
            except ProgramError as error:
                # Calls, shared builders and the typer do not always say where they were.
                problems.append(str(error) if label in str(error) else f"{label}: {error}")
                if self._allowance < 0:
                    break
        try:
            _check_tensors("the model's inputs and outputs", [*graph.inputs, *graph.outputs])
        except ProgramError as error:
            problems.append(str(error))
        reason = ", as it keeps state from one call to the next"
        unsupported = [
            f"{abridged(labels, 1)}: the operator is not supported{reason if name in _STATEFUL else ''}"
            for name, labels in missing.items()
        ]
        return [*unsupported, *problems]

    def called(self, caller: Context, graph: Subgraph, operands: Sequence[Expr]) -> list[Expr]:
        """See `Context.run`."""
        self._allowance = -1 if caller.depth == MAX_DEPTH else self._allowance - len(graph.operators)
        if self._allowance < 0:
            raise ProgramError(
                f"subgraphs nest more than {MAX_DEPTH} deep, or repeat over {MAX_REPEATED_NODES:,} nodes"
            )
        # The shapes that a subgraph declares may be those of its first call alone.
        context = replace(caller, depth=caller.depth + 1, keeps_shapes=False, values=Values(caller.values), reals={})
        context.values.update(zip(graph.inputs, operands, strict=True))
        if problems := self.convert(graph, context):
            raise ProgramError(f"in a subgraph: {'; '.join(problems)}")
        return [context.values[tensor] for tensor in graph.outputs]


def _check_tensors(label: str, tensors: Sequence[Tensor | None]) -> None:
    refused = [tensor for tensor in tensors if tensor and (tensor.unsupported or tensor.is_variable)]
    reasons = [f"tensor {tensor.name!r} {tensor.unsupported or 'is a variable'}" for tensor in refused]
    if reasons:
        raise ProgramError(f"{label}: {' and '.join(reasons)}, which is not supported")


def _convert(operator: Operator, label: str, context: Context) -> None:
    converter = CONVERTERS[operator.name]
    states = [tensor for position, tensor in enumerate(operator.inputs) if position in converter.states]
    _check_tensors(label, [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor not in states])
    for tensor in states:
        if tensor is None or not tensor.is_variable or tensor in context.values or states.count(tensor) > 1:
            raise ProgramError(f"{label}: each of its states must be a variable that nothing else uses")
        context.values[tensor] = Var(tensor.name, declared_type(tensor))
    node = Node(operator, label, context, converter.options_table)
    fewest, most = converter.inputs
    if not fewest <= len(node.inputs) <= most or not node.outputs:
        wanted = f"at least {fewest}" if len(node.inputs) < fewest else f"at most {most}"
        node.refuse(f"it has {len(node.inputs)} inputs, but takes {wanted}" if node.outputs else "it has no output")
    converted = converter.convert(node)
    node.refuse_unread_options()
    results = [converted] if isinstance(converted, Expr) else converted
    if len(results) != len(node.outputs):
        node.refuse(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
    for tensor, result in zip(node.outputs, results, strict=True):
        if (dtype := node.dtype_of(result)) != tensor.dtype:
            node.refuse(f"it gives {dtype}, but its output is declared as {tensor.dtype}")
        context.values[tensor] = result
