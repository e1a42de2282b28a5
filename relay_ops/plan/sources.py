"""Which nodes of the source file a step computes."""

from relay_ops.graph.nodes import Tensor, flatten
from relay_ops.ir.spans import Span
from relay_ops.plan.steps import Step


def source_nodes(step: Step) -> list[str]:
    """Their names, in the order of its operators. A node that takes several kernels is named in each."""
    members: dict[Tensor, str] = {}
    waiting, inputs = [step.output], set(step.inputs)
    while waiting:
        tensor = waiting.pop()
        if tensor.node and tensor not in members and tensor not in inputs:
            members[tensor] = tensor.node.label
            waiting += flatten(tensor.node.inputs)
    labels = (members[tensor] for tensor in sorted(members, key=lambda tensor: tensor.position))
    return list(dict.fromkeys(source for label in labels if isinstance(label, Span) for source in label.sources))
