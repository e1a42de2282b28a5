"""Writes to storage that several tensors share, and the rewrites after which PyTorch can remove them rightly.

PyTorch carries a write back through the inverse of each view. That of `expand` adds differences to the base, which
loses digits, and that of `unfold` zeroes what no window covers. A write through such a view becomes a scatter here.
"""

import copy
import operator
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.fx.node import Target, map_arg
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from relay_ops.errors import ProgramError
from relay_ops.frontend.pytorch.node import name_of
from relay_ops.frontend.pytorch.tracing import assuming_little
from relay_ops.frontend.pytorch.walk import REGIONS, label_of, nodes_of

_aten = torch.ops.aten
# Not `unbind`, whose inverse fixes the dynamic dims.
_INVERTIBLE = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze", "alias", "detach"),
    *("permute", "transpose", "t", "mT", "numpy_T", "movedim", "swapaxes", "slice", "select", "narrow"),
    *("split", "split_with_sizes", "chunk", "tensor_split", "python::getitem"),
    *("view_as_real", "view_as_complex", "real", "imag", "conj", "_conj"),
}
# These give their argument itself, or else a new tensor.
_MAY_PASS = {"to", "type_as", "contiguous", "resolve_conj", "resolve_neg", "positive", "detach_"}
# A trace takes these for copies, though they are views.
_HIDDEN_VIEWS = {
    _aten._unsafe_view.default: _aten.view.default,
    _aten.unsafe_chunk.default: _aten.chunk.default,
    _aten.unsafe_split.Tensor: _aten.split.Tensor,
    _aten.unsafe_split_with_sizes.default: _aten.split_with_sizes.default,
}
_DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
# Whether these copy depends on the side of a branch that was taken.
_MAY_SHARE = {"relay_ops::join", "reshape", "reshape_as", "flatten", "contiguous"}
_FILLS = {"fill_", "zero_"}


def with_plain_writes(program: ExportedProgram) -> ExportedProgram | None:
    """The program, ready to have its writes removed. None if, like most `relu_`, each shows only in its own result."""
    if not any(map(_written, nodes_of(program))):
        return None
    result = copy.copy(program)
    result._graph_module = module = copy.deepcopy(program.graph_module)
    _inline_regions(module)
    _show_views(module)
    is_shared = any(_has_a_shared_write(part.graph) for part in _graphs(module))
    for write in list(module.graph.nodes):
        for target in _written(write):
            if not all(map(_is_invertible, _lineage(target)[:-1])):
                _refuse_overlap(write, target)
                _scatter(write, target)
    module.recompile()
    return result if is_shared else None


def _graphs(module: GraphModule) -> Iterator[GraphModule]:
    """The module, and its branches and the bodies of its loops."""
    yield module
    for node in module.graph.find_nodes(op="get_attr"):
        if isinstance(part := operator.attrgetter(node.target)(module), GraphModule):
            yield from _graphs(part)


def is_written_later(nodes: Iterable[Node], position: int, tensors: Sequence[torch.Tensor] | None = None) -> bool:
    """Whether a node from that position on may write to one of these tensors: by default, to any from before it."""
    nodes = list(nodes)
    written = {storage for node in nodes[position:] for target in _written(node) for storage in _storages(target)}
    if not written:
        return False
    # What the running model may share, though the trace does not.
    hidden = [node for node in nodes if _is_hidden_view(node) or _kind(node) in _MAY_SHARE]
    groups = [_storages(node).union(*map(_storages, node.all_input_nodes)) for node in hidden]
    while reached := [group for group in groups if group & written and group - written]:
        written = written.union(*reached)
    if tensors is None:
        return any(written & _storages(node) for node in nodes[:position])
    return any(StorageWeakRef(tensor.untyped_storage()) in written for tensor in tensors)


def _is_hidden_view(node: Node) -> bool:
    return _kind(node) in _DROPOUTS or (node.op == "call_function" and node.target in _HIDDEN_VIEWS)


def _inline_regions(module: GraphModule) -> None:
    """A view may be made outside `torch.no_grad` and written to inside it."""
    graph = module.graph
    while region := next((node for node in graph.nodes if _region_start(node)), None):
        body, *operands = region.args[_region_start(region) :]
        inner = module.get_submodule(body.target).graph
        given = dict(zip(inner.find_nodes(op="placeholder"), operands, strict=True))
        with graph.inserting_before(region):
            results = graph.graph_copy(inner, given)
        for node in inner.find_nodes(op="get_attr"):
            given[node].target = f"{body.target}.{node.target}"
        for user in list(region.users):
            user.replace_all_uses_with(results[user.args[1]])
            graph.erase_node(user)
        graph.erase_node(region)
        graph.erase_node(body)


def _region_start(node: Node) -> int | None:
    """An autocast that is enabled stays, for the walk to refuse."""
    return None if _kind(node).endswith("autocast") and node.args[2] else REGIONS.get(_kind(node))


def _kind(node: Node) -> str:
    return name_of(node.target).partition(".")[0] if node.op == "call_function" else ""


def _written(node: Node) -> list[Node]:
    arguments = getattr(getattr(node.target, "_schema", None), "arguments", ())
    given = dict(zip((argument.name for argument in arguments), node.args, strict=False)) | node.kwargs
    changed = [given.get(argument.name) for argument in arguments if getattr(argument.alias_info, "is_write", False)]
    return [item for item in tree_leaves(changed) if isinstance(item, Node) and _kind(node) != "detach_"]


def _storages(node: Node) -> set[StorageWeakRef]:
    if node.op == "placeholder" and all(_kind(user) == "lift_fresh_copy" for user in node.users):
        return set()  # The trace takes the copy of a literal for a view.
    tensors = (item for item in tree_leaves(node.meta.get("val")) if isinstance(item, torch.Tensor))
    return {StorageWeakRef(tensor.untyped_storage()) for tensor in tensors}


def _show_views(module: GraphModule) -> None:
    """Make the traced tensors share storage wherever those of the running model do, and a write would show it."""
    # In a program that was loaded, not even a write shares that of its target.
    if any(_storages(node) and _written(node) and not any(_sources(node)) for node in module.graph.nodes):
        _trace_again(module)
    written: set[StorageWeakRef] = set()
    is_stale = False
    for node in reversed(module.graph.nodes):
        written.update(*map(_storages, _written(node)))
        storages = _storages(node) | _storages(node.args[0]) if _is_hidden_view(node) else set()
        if written & storages:
            written, is_stale = written | storages, True
            if node.target in _HIDDEN_VIEWS:
                node.target = _HIDDEN_VIEWS[node.target]
            else:
                node.target, node.args, node.kwargs = _aten.alias.default, node.args[:1], {}
    if is_stale:
        _trace_again(module)


def _trace_again(module: GraphModule) -> None:
    inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    mode = torch._guards.detect_fake_mode([node.meta.get("val") for node in module.graph.nodes])
    with assuming_little():
        FakeTensorProp(module, mode).propagate_dont_convert_inputs(*inputs)


def undeclared_views(program: ExportedProgram) -> set[Target]:
    """The operators, such as `meshgrid`, that give a view with no word of it in their schemas."""
    calls = (node for node in program.graph.nodes if hasattr(node.target, "_schema") and any(_sources(node)))
    return {call.target for call in calls if not any(result.alias_info for result in call.target._schema.returns)}


def _sources(node: Node) -> Iterator[Node]:
    return (source for source in node.all_input_nodes if _storages(source) & _storages(node))


def _lineage(node: Node) -> list[Node]:
    """The tensor, those that it is a view of, and last the one that first had its storage."""
    nodes, storage = [node], _storages(node)
    while sources := [source for source in nodes[-1].all_input_nodes if _storages(source) & storage]:
        nodes.append(sources[0])
    return nodes


def _has_a_shared_write(graph: Graph) -> bool:
    places = {node: place for place, node in enumerate(graph.nodes)}
    # For each storage, the last use of any tensor that has it so far.
    last_uses: dict[StorageWeakRef, int] = {}
    for node, place in places.items():
        if any(last_uses[storage] > place for target in _written(node) for storage in _storages(target)):
            return True
        uses = [len(places)] if node.op == "placeholder" else [places[user] for user in node.users]
        last_uses |= {storage: max([last_uses.get(storage, 0), *uses]) for storage in _storages(node)}
    return False


def _passes(node: Node) -> bool:
    """Whether a node that shares its argument's storage gives that very tensor."""
    return _kind(node) in _MAY_PASS or bool(_written(node))


def _is_invertible(view: Node) -> bool:
    return _kind(view) in _INVERTIBLE or _passes(view)


def _refuse_overlap(write: Node, target: Node) -> None:
    """PyTorch refuses most such writes when it runs, and the others have no defined result."""
    tensor, reach = target.meta["val"], 0
    if _kind(write) in _FILLS:
        return
    axes = zip(map(optimization_hint, tensor.stride()), map(optimization_hint, tensor.shape), strict=True)
    for stride, length in sorted(axes):
        if length > 1 and stride <= reach:
            raise ProgramError(
                f"{name_of(write.target)} ({label_of(write)}) writes to a view in which elements share a place, such "
                "as one that expand gives; write to a clone of it"
            )
        reach += stride * (length - 1)


def _scatter(write: Node, target: Node) -> None:
    """Write to a clone of the view, and put that where the same view of the base's positions says."""
    graph, base, storage = write.graph, _lineage(target)[-1], _storages(target)
    call = graph.call_function
    sharers = (node for node in graph.nodes if _storages(node) & storage and _kind(node) != "detach_")
    reshaped = next((node for node in sharers if torch.Tag.inplace_view in getattr(node.target, "tags", ())), None)
    if reshaped:
        raise ProgramError(
            f"{name_of(reshaped.target)} ({label_of(reshaped)}) reshapes in place a tensor that is written to through "
            "a view; use the form that is not in place"
        )

    def positions(node: Node) -> Node:
        if node is base:
            count = call(_aten.sym_size.int, (call(_aten.flatten.using_ints, (base,)), 0))
            flat = call(_aten.arange.default, (count,), {"device": base.meta["val"].device})
            return call(_aten.reshape_as.default, (flat, base))
        if not _storages(node) & storage:
            return call(_aten.zeros_like.default, (node,), {"dtype": torch.int64}) if _storages(node) else node
        if _passes(node):
            return positions(next(_sources(node)))
        view = _aten.reshape.default if node.target is _aten.view.default else node.target
        return call(view, *map_arg((node.args, node.kwargs), positions))

    with graph.inserting_before(write):
        indices, part = positions(target), call(_aten.clone.default, (target,))
    write.replace_input_with(target, part)
    write.replace_all_uses_with(target)
    with graph.inserting_before(write.next):
        flat = call(_aten.index_put.default, (call(_aten.flatten.using_ints, (base,)), [indices], part))
        call(_aten.copy_.default, (base, call(_aten.reshape_as.default, (flat, base))))
