"""Refuses to free or change a dim whose size a model's exporter has baked into a reshape or a resize.

Such a model would run at its own size only or, worse, run at others and scramble its data.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from relay_ops.errors import ProgramError
from relay_ops.graph.elaborate import elaborate
from relay_ops.graph.nodes import RESHAPE, Graph, Node, Tensor, flatten
from relay_ops.graph.substitute import numbers_of
from relay_ops.ir import scalar
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Pattern
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.types import Any
from relay_ops.topi.image.resize_spec import Resize

Shape = Sequence[Value]
Declared = Mapping[str, Shape | None]
Load = Callable[[dict[str, tuple[Value, ...]]], IRModule]


def refuse_baked_sizes(module: IRModule, declared: Declared, load: Load) -> None:
    """`declared` holds the shapes that the file gives its inputs. Dims that it leaves free are its own affair.

    `load` gives the module again, with other shapes for the inputs that it names.
    """
    freed = {(name, axis): old for name, axis, old, new in _fixed_dims(module, declared) if new == Any()}
    if freed:
        _Check(elaborate(module), freed).run()
    _refuse_scrambling(module, declared, load)


def _shapes(module: IRModule) -> dict[str, Shape]:
    return {param.name_hint: getattr(param.type_annotation, "shape", ()) for param in module["main"].params}


def _fixed_dims(module: IRModule, declared: Declared) -> Iterator[tuple[str, int, int, Value]]:
    """For each dim that the file fixes: its input, its axis, its size there, and what it is in the module."""
    for name, shape in _shapes(module).items():
        for axis, (old, new) in enumerate(zip(declared.get(name) or (), shape, strict=False)):
            if isinstance(old, int):
                yield name, axis, old, new


def _refuse_scrambling(module: IRModule, declared: Declared, load: Load) -> None:
    """A reshape with a -1 takes a new fixed size without complaint, but may put the difference on the wrong axis.

    With the changed dims free, the module shows where they go.
    """
    fixed, given = _fixed_dims(module, declared), _shapes(module)
    changed = {(name, axis): old for name, axis, old, new in fixed if new not in (old, Any())}
    if not changed:
        return
    freed = {name: list(given[name]) for name, _ in changed}
    for name, axis in changed:
        freed[name][axis] = Any()
    try:
        graph = elaborate(load({name: tuple(shape) for name, shape in freed.items()}))
    except ProgramError:
        return  # Some operator needs these dims fixed, so they cannot be followed.
    _Check(graph, changed).compare(given)


class _Check:
    def __init__(self, graph: Graph, freed: Mapping[tuple[str, int], int]) -> None:
        self._graph = graph
        leaves = {
            dim: (tensor.name or "", axis)
            for tensor in graph.inputs
            for axis, dim in enumerate(tensor.type.shape)
            if (tensor.name, axis) in freed
        }
        dims = [dim for tensor in (*graph.inputs, *graph.computed) for dim in tensor.type.shape]
        self._dims, self._leaves = dims, leaves
        self._as_declared = numbers_of(dims, lambda leaf: freed[leaves[leaf]] if leaf in leaves else leaf)
        # For each scalar that depends on a freed dim, one such dim.
        self._freed: dict[Value, tuple[str, int]] = dict(leaves)
        self._from_data: set[Value] = set()
        for item in scalar.post_order(dims):
            operands = [operand for operand in item.operands if isinstance(operand, Scalar)]
            if source := next((self._freed[operand] for operand in operands if operand in self._freed), None):
                self._freed[item] = source
            if item.op == "element" or not self._from_data.isdisjoint(operands):
                self._from_data.add(item)

    def run(self) -> None:
        # For each tensor, those of its sizes that a resize fixed, with the name of that resize.
        resized: dict[Tensor, dict[int, str]] = defaultdict(dict)
        for tensor in self._graph.computed:
            node, shape = tensor.node, tensor.type.shape
            if node is None or node.op is None:
                continue
            operands = flatten(node.inputs)
            sizes = {size: label for item in operands for size, label in resized[item].items() if size in shape}
            if node.op.compute == RESHAPE:
                for before, after in self._groups(operands[0].type.shape, shape):
                    self._follow(node.label, before, after)
            elif isinstance(node.parameters.get("spec"), Resize):
                for before, after in zip(operands[0].type.shape, shape, strict=True):
                    self._follow(node.label, [before], [after])
                    if scalar.known(after) and after > 1 and not scalar.same(before, after):
                        sizes[after] = node.label
            elif node.op.pattern == Pattern.BROADCAST or node.op.name == "concatenate":
                self._meet(node, operands, shape, sizes)
            resized[tensor] = sizes

    def compare(self, given: Mapping[str, Shape]) -> None:
        """For dims that are fixed at these new sizes. A resize to a fixed size may well be meant for any."""
        sizes = {leaf: given[name][axis] for leaf, (name, axis) in self._leaves.items()}
        as_given = numbers_of(self._dims, lambda leaf: sizes.get(leaf, leaf))
        for tensor in self._graph.computed:
            if (node := tensor.node) and node.op and node.op.compute == RESHAPE:
                for before, after in self._groups(flatten(node.inputs)[0].type.shape, tensor.type.shape):
                    count = scalar.product([as_given.get(dim, dim) for dim in before])
                    if not scalar.same(count, scalar.product(list(map(self._declared, before)))):
                        self._follow(node.label, before, after, "changed")

    def _follow(self, label: str, before: Shape, after: Shape, how: str = "freed") -> None:
        """The dims `after` take the place of those `before`, so they must vary if those do."""
        lost = [dim for dim in before if dim in self._freed]
        if lost and not any(dim in self._freed or dim in self._from_data for dim in after):
            raise self._refusal(lost[0], f"{label} has the size {' x '.join(map(str, after)) or 1} baked in", how)

    def _meet(self, node: Node, operands: Sequence[Tensor], shape: Shape, sizes: Mapping[int, str]) -> None:
        """A pooled image that is resized to a fixed size holds no freed dim, until it rejoins one that does."""
        for operand in operands:
            for dim, size in zip(operand.type.shape[::-1], shape[::-1], strict=False):
                if dim in self._freed and size in sizes and scalar.same(self._declared(dim), size):
                    raise self._refusal(dim, f"{sizes[size]} has the size {size} baked in, and {node.label} meets it")

    def _refusal(self, dim: Value, reason: str, how: str = "freed") -> ProgramError:
        name, axis = self._freed[dim]
        return ProgramError(
            f"axis {axis} of input {name!r} cannot be {how}: {reason}. Keep that dim as it is, or export the model "
            "again with it dynamic"
        )

    def _declared(self, dim: Value) -> Value:
        return self._as_declared.get(dim, dim)

    def _groups(self, before: Shape, after: Shape) -> Iterator[tuple[Shape, Shape]]:
        """The runs of axes that a reshape turns into each other, at the sizes that the file declares."""
        # An axis that was 1 fits in anywhere, so it is set aside if it is plainly kept.
        kept = [dim for dim in before if dim in self._freed and dim in after and scalar.same(self._declared(dim), 1)]
        before, after = ([dim for dim in shape if dim not in kept] for shape in (before, after))
        old, new = self._ends(before), self._ends(after)
        cuts = sorted(pair for count in old for pair in zip(old[count], new[count], strict=False))
        whole = (len(before), len(after))
        cuts = [(0, 0), *(cut for cut in cuts if 0 < cut[0] < whole[0] and cut[1] < whole[1]), whole]
        for (start, new_start), (end, new_end) in itertools.pairwise(cuts):
            yield before[start:end], after[new_start:new_end]

    def _ends(self, shape: Shape) -> dict[Value, list[int]]:
        """For each number of elements, how many of the first axes may hold just so many."""
        ends = defaultdict(list)
        for end, count in enumerate(itertools.accumulate(map(self._declared, shape), scalar.multiply, initial=1)):
            ends[count].append(end)
        return ends
