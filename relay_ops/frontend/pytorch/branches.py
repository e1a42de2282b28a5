"""The branches on sizes that an export took without a guard.

PyTorch takes every dynamic size to be at least 2, and so answers `x.shape[0] == 1` with no record among its guards.
It does the same where one of its own kernels had already asked. But the comparison became a node before it was found
to be unused, and the graph that was traced still knows such nodes.
"""

from collections.abc import Iterator

import sympy
import torch
from torch.export import ExportedProgram


def is_as_traced(program: ExportedProgram) -> bool:
    """Whether the graph is the one that ran the model's Python: not a copy, a decomposition or Dynamo's."""
    first_names = program.graph._graph_namespace._obj_to_name
    # An export renames the inputs last, so any later graph first knew them by their present names.
    is_renamed = any(first_names.get(node, node.name) != node.name for node in program.graph.nodes)
    # Only a graph that was split, as at `torch.no_grad`, has no tracer.
    has_tracer = program.graph._tracer_cls is not None
    return is_renamed and has_tracer and not any("from_node" in node.meta for node in program.graph.nodes)


def decisions(program: ExportedProgram) -> Iterator[tuple[sympy.Basic, str]]:
    """Each comparison of sizes that the model may have branched on, as it held, with the stack that made it.

    One that holds of all positive sizes is just `true`. The program must be as traced.
    """
    nodes = list(program.graph._graph_namespace._obj_to_name)
    # A node is marked with the last function of PyTorch's that began. If that makes a tensor later, it is the asker.
    ends = {node.meta.get("torch_fn"): place for place, node in enumerate(nodes) if _is_tensor(node)}
    for place, node in enumerate(nodes):
        answer, function = node.meta.get("val"), node.meta.get("torch_fn")
        if isinstance(answer, torch.SymBool) and (function is None or ends.get(function, 0) < place):
            # The symbols are as they were then. A branch on the comparison has left its answer known.
            asked = answer.node._expr
            known = answer.node.shape_env._maybe_evaluate_static(answer.node.expr)
            if known is not None:
                yield asked if known else sympy.Not(asked), node.meta.get("stack_trace") or ""


def _is_tensor(node: torch.fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor | list | tuple)
