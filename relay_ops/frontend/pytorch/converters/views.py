"""Converters for the operators that reshape, reorder, join and repeat."""

from collections.abc import Sequence
from functools import partial, reduce

import torch
from torch._prims_common import is_contiguous_or_false

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.node import Node, Operand, converts, is_fixed, per_axis
from relay_ops.ir.expr import Expr, Tuple, TupleGetItem


@converts("view.default", "reshape", "_unsafe_view", "view_copy.default")
def reshape(node: Node, data: Expr, sizes: Sequence[Operand]) -> Expr:
    return build.reshape(node, data, node.dims(sizes))


@converts("view_as", "reshape_as")
def _reshape_as(node: Node, data: Expr, like: Expr) -> Expr:
    return reshape(node, data, node.sizes(like))


@converts("flatten.using_ints")
def flatten(node: Node, data: Expr, first: int = 0, last: int = -1) -> Expr:
    sizes, start, stop = node.sizes(data), node.axis(data, first), node.axis(data, last) + 1
    return reshape(node, data, [*sizes[:start], node.product(sizes[start:stop]), *sizes[stop:]])


@converts("unflatten.int")
def _unflatten(node: Node, data: Expr, dim: int, parts: Sequence[Operand]) -> Expr:
    sizes, axis = node.sizes(data), node.axis(data, dim)
    return reshape(node, data, [*sizes[:axis], *parts, *sizes[axis + 1 :]])


def _storage(example: torch.Tensor) -> list[tuple[str, str]]:
    """The size and the stride of each axis, as text, which compares with no guard. One of length 1 has no stride."""
    axes = zip(example.shape, example.stride(), strict=True)
    return [(str(size), "" if isinstance(size, int) and size == 1 else str(stride)) for size, stride in axes]


@converts("as_strided")
def _as_strided(node: Node, data: Expr, sizes: Sequence[Operand], strides: Sequence[Operand], offset: Operand) -> Expr:
    """Only the form that changes the strides of axes of length 1, which PyTorch emits for channels-last pooling."""
    if _storage(node.examples[0]) != _storage(node.example) or offset not in (None, 0):
        raise ProgramError("it depends on how the tensor is stored; use view, permute or unfold")
    return data


@converts("resize")
def _resize(node: Node, data: Expr, sizes: Sequence[Operand]) -> Expr:
    """The first elements, and then zeros where PyTorch leaves memory as it was."""
    if not is_contiguous_or_false(node.examples[0]):
        raise ProgramError("it depends on how the tensor is stored; call contiguous() first")
    flat = concatenate(node, [flatten(node, data), expand(node, node.tensor(0), [node.product(sizes)])], 0)
    return reshape(node, node.call("take", flat, node.positions(node.product(sizes)), axis=0, mode="clip"), sizes)


@converts("unsqueeze")
def unsqueeze(node: Node, data: Expr, dim: int) -> Expr:
    return node.call("expand_dims", data, axis=dim % (node.rank(data) + 1))


@converts("squeeze")
def _squeeze(node: Node, data: Expr, dims: int | Sequence[int] | None = None) -> Expr:
    """An axis goes if it had length 1 in the trace, so the others may never have."""
    traced, axes = node.examples[0].shape, []
    named = range(len(traced)) if dims is None or not traced else per_axis(dims, 1)
    # A free dim stays a symbol even after the model has found it to be 1. The result's rank shows whether it went.
    ones = [dim for dim in named if str(traced[dim]) == "1" or _traced_length(traced[dim]) == 1]
    if len(ones) != len(traced) - node.example.ndim:
        ones = [dim for dim in named if str(traced[dim]) == "1"]
    for dim in named:
        if dim in ones:
            axes.append(node.axis(data, dim))
        else:
            message = f"axis {dim} has length 1, but the export assumed that squeeze keeps it"
            node.require(node.count("not_equal", node.size(data, dim), 1), message)
    return node.call("squeeze", data, axis=axes) if axes else data


def _traced_length(size: int | torch.SymInt) -> int | None:
    return size.node.hint if isinstance(size, torch.SymInt) else size


@converts("permute")
def permute(node: Node, data: Expr, dims: Sequence[int]) -> Expr:
    axes = [node.axis(data, dim) for dim in dims]
    return data if axes == sorted(axes) else node.call("transpose", data, axes=axes)


@converts("transpose.int", "swapaxes", "swapdims")
def _transpose(node: Node, data: Expr, first: int, second: int) -> Expr:
    a, b = node.axis(data, first), node.axis(data, second)
    return permute(node, data, [{a: b, b: a}.get(axis, axis) for axis in range(node.rank(data))])


converts("mT")(partial(_transpose, first=-2, second=-1))


@converts("t", "numpy_T")
def _reverse_axes(node: Node, data: Expr) -> Expr:
    return permute(node, data, range(node.rank(data))[::-1])


@converts("movedim", "moveaxis")
def move_axes(node: Node, data: Expr, sources: int | Sequence[int], places: int | Sequence[int]) -> Expr:
    old = [node.axis(data, dim) for dim in per_axis(sources, 1)]
    new = [node.axis(data, dim) for dim in per_axis(places, 1)]
    order = [axis for axis in range(node.rank(data)) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return permute(node, data, order)


@converts("expand", "broadcast_to")
def expand(node: Node, data: Expr, sizes: Sequence[Operand], implicit: bool = False) -> Expr:
    wanted = [node.size(data, dim) if size == -1 else size for dim, size in enumerate(sizes, -len(sizes))]
    result = build.broadcast_to(node, data, node.dims(wanted))
    return data if node.same_shape(result, data) else result


@converts("expand_as")
def _expand_as(node: Node, data: Expr, like: Expr) -> Expr:
    return expand(node, data, node.sizes(like))


@converts("meshgrid")
def _meshgrid(node: Node, vectors: Sequence[Expr], indexing: str = "ij") -> list[Expr]:
    grids = node.call("meshgrid", Tuple(vectors), indexing=indexing)
    return [TupleGetItem(grids, number) for number in range(len(vectors))]


@converts("repeat", "tile")
def _tile(node: Node, data: Expr, times: Sequence[Operand]) -> Expr:
    return build.call_twin(node, "tile", data, reps=node.dims(times))


@converts("repeat_interleave.self_int")
def repeat_each(node: Node, data: Expr, times: Operand, dim: int | None, output_size: Operand = None) -> Expr:
    data = flatten(node, data) if dim is None else data
    axis, sizes = node.axis(data, dim or 0), node.sizes(data)
    if is_fixed(times):
        return node.call("repeat", data, repeats=times, axis=axis)
    spread = expand(node, unsqueeze(node, data, axis + 1), [*sizes[: axis + 1], times, *sizes[axis + 1 :]])
    return flatten(node, spread, axis, axis + 1)


@converts("flip")
def _flip(node: Node, data: Expr, dims: Sequence[int]) -> Expr:
    return reduce(lambda result, dim: node.call("reverse", result, axis=dim), dims if node.rank(data) else (), data)


@converts("cat", "concat", "concatenate")
def concatenate(node: Node, tensors: Sequence[Expr], dim: int) -> Expr:
    """An empty vector may stand beside tensors of any rank."""
    parts = [node.tensor(item) for item in tensors if node.type_of(item).shape != (0,)] or [node.tensor(tensors[0])]
    return parts[0] if len(parts) == 1 else node.call("concatenate", Tuple(parts), axis=node.axis(parts[0], dim))


@converts("stack")
def _stack(node: Node, tensors: Sequence[Expr], dim: int) -> Expr:
    return concatenate(node, [unsqueeze(node, item, dim) for item in tensors], dim)
