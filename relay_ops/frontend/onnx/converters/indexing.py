"""Converters for the operators that cut, pad, pick from or write into a tensor."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks, selections
from relay_ops.frontend.onnx import axes as axis_lists
from relay_ops.frontend.onnx import ragged
from relay_ops.frontend.onnx.node import OPTIONAL_INTEGER, OPTIONAL_LIST, Integers, Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr, Tuple

MAX_PARTS = 10_000
_END = 2**62
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)
_PAD_MODE = kinds.choice("constant", "reflect", "edge", "wrap")("constant")
_SCATTER_REDUCTION = kinds.choice("none", "add", "mul", "max", "min", "mean")("none")


@converts("Slice", starts=kinds.integers(), ends=kinds.integers(), axes=OPTIONAL_LIST)
def _slice_by_attributes(node: Node, data: Expr) -> Expr:
    return _sliced(node, data, node.attrs.starts, node.attrs.ends, node.attrs.axes, None)


@converts("Slice", 10)
def _slice(
    node: Node, data: Expr, starts: Expr, ends: Expr, axes: Expr | None = None, steps: Expr | None = None
) -> Expr:
    begin, end = node.integers("starts", starts) or (), node.integers("ends", ends) or ()
    return _sliced(node, data, begin, end, node.integers("axes", axes), node.integers("steps", steps))


def _sliced(
    node: Node, data: Expr, begin: Integers, end: Integers, axes: Integers | None, steps: Integers | None
) -> Expr:
    lengths = [node.length(items) for items in (begin, end, axes, steps) if items is not None]
    first_axes = tuple(range(lengths[0]))
    if len(set(lengths)) > 1:
        raise ProgramError(f"starts, ends, axes and steps have {lengths} items; they must have one length")
    if isinstance(steps, Expr) or min(steps or (1,)) < 0:
        begin, end = _backwards(node, data, begin, end, axes or first_axes, steps or ())
    if not any(isinstance(items, Expr) for items in (begin, end, axes, steps)):
        return node.call("strided_slice", data, begin=begin, end=end, axes=axes, strides=steps or ())
    bounds = (begin, end, steps or (1,) * lengths[0])
    if not isinstance(axes, Expr):
        return node.call("dyn.strided_slice", data, *map(axis_lists.vector, bounds), axes=axes or first_axes)
    spread = partial(axis_lists.spread, node, axes, rank=node.rank(data))
    return node.call("dyn.strided_slice", data, *map(spread, bounds, (0, _END, 1)))


def _backwards(
    node: Node, data: Expr, begin: Integers, end: Integers, axes: Integers, steps: Integers
) -> tuple[Integers, Integers]:
    """The bounds as Python reads them.

    Going backwards, a start before the axis is its first element. And to ONNX Runtime the greatest end is an open one.
    """
    apply, (first, last) = partial(build.apply, node), map(axis_lists.vector, (begin, end))
    is_backward = apply("less", axis_lists.vector(steps), 0)
    is_open = apply("logical_or", *(apply("equal", last, number) for number in _OPEN_ENDS))
    last = apply("where", apply("logical_and", is_backward, is_open), -_END, last)
    if isinstance(begin, Expr) or min(begin) < -1:
        lengths = axis_lists.dims_at(node, data, apply("floor_mod", axis_lists.vector(axes), node.rank(data)))
        first = apply("where", is_backward, apply("maximum", first, apply("negative", lengths)), first)
    return node.integers("starts", first) or (), node.integers("ends", last) or ()


def _cut(node: Node, data: Expr, axis: int, cuts: Sequence[build.Dim]) -> list[Expr]:
    """The parts of `data` between these positions on an axis."""
    bounds = [(cut,) if isinstance(cut, int) else cut for cut in (0, *cuts, _END)]
    return [_sliced(node, data, start, end, (axis,), None) for start, end in itertools.pairwise(bounds)]


def _split_into(node: Node, data: Expr, axis: int, sizes: Integers) -> list[Expr]:
    length = build.dims(node, data)[axis]
    if not node.length(sizes):
        raise ProgramError("split is empty; it must give the size of each part")
    if not isinstance(sizes, Expr):
        if min(sizes) < 0 or (isinstance(length, int) and sum(sizes) != length):
            raise ProgramError(f"split is {list(sizes)}; it must hold sizes that add up to the length of axis {axis}")
        if not isinstance(length, int):
            data = checks.with_length(node, data, axis, sum(sizes))
        return _cut(node, data, axis, list(itertools.accumulate(sizes[:-1])))
    each = [build.item(node, sizes, number) for number in range(node.length(sizes))]
    parts = _cut(node, data, axis, list(itertools.accumulate(each[:-1], partial(node.call, "add"))))
    return [_held_to(node, part, axis, size) for part, size in zip(parts, each, strict=True)]


def _held_to(node: Node, data: Expr, axis: int, size: Expr) -> Expr:
    """`data`, which is refused at run time unless an axis has this size."""
    like = node.call("dyn.broadcast_to", build.number(node, 0, like=size), size)
    return node.call("ensure_dim", data, like, axis=axis, like_axis=0)


@converts("Split", 2, axis=kinds.integer(0), split=OPTIONAL_LIST, num_outputs=OPTIONAL_INTEGER)
def _split(node: Node, data: Expr, split: Expr | None = None) -> list[Expr]:
    axis = node.axis(node.attrs.axis, node.rank(data))
    sizes, count = node.integers("split", split), node.outputs
    given = node.length(sizes) if sizes else node.attrs.num_outputs
    if given not in (None, count):
        raise ProgramError(f"it splits into {given} parts, but has {count} outputs")
    if sizes:
        return _split_into(node, data, axis, sizes)
    # Only `num_outputs` allows a shorter last part.
    length, spare = build.dims(node, data)[axis], count - 1 if node.attrs.num_outputs else 0
    if isinstance(length, int):
        if length % count and not spare:
            raise ProgramError(f"axis {axis} has {length} elements, which {count} parts do not divide")
        return _cut(node, data, axis, [(length + spare) // count * number for number in range(1, count)])
    size = build.apply(node, "floor_divide", build.apply(node, "add", length, spare), count)
    parts = _cut(node, data, axis, [build.scaled(node, size, number) for number in range(1, count)])
    return parts if spare else [_held_to(node, part, axis, size) for part in parts]


@converts("SplitToSequence", axis=kinds.integer(0), keepdims=kinds.flag(True))
def _split_to_sequence(node: Node, data: Expr, split: Expr | None = None) -> Expr:
    axis = node.axis(node.attrs.axis, node.rank(data))
    if split is not None and node.rank(split):
        if not isinstance(node.type_of(node.of_rank(split, "split", 0, 1)).shape[0], int):
            return ragged.split(node, data, axis, split, keeps_axis=True)
        return Tuple(_split_into(node, data, axis, node.integers("split", split) or ()))
    length, size = node.type_of(data).shape[axis], 1 if split is None else node.scalar(split)
    if not (isinstance(length, int) and isinstance(size, int) and 0 < length <= size * MAX_PARTS):
        return ragged.split(node, data, axis, split, keeps_axis=node.attrs.keepdims)
    parts = _cut(node, data, axis, range(size, length, size))
    return Tuple(parts if split or node.attrs.keepdims else [node.call("squeeze", x, axis=[axis]) for x in parts])


@converts("Pad", 2, mode=_PAD_MODE, pads=kinds.integers(), value=kinds.real(0.0))
def _pad_by_attributes(node: Node, data: Expr) -> Expr:
    return _padded(node, data, node.attrs.pads, build.number(node, node.attrs.value, like=data), None)


@converts("Pad", 11, mode=_PAD_MODE)
def _pad(node: Node, data: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None) -> Expr:
    value = node.unless_empty(value)
    fill = build.number(node, 0, like=data) if value is None else build.reshape(node, value, [])
    return _padded(node, data, node.integers("pads", pads) or (), fill, node.integers("axes", axes))


def _padded(node: Node, data: Expr, pads: Integers, fill: Expr, axes: Integers | None) -> Expr:
    rank, mode = node.rank(data), node.attrs.get("mode", "constant")
    count = rank if axes is None else node.length(axes)
    if node.length(pads) != 2 * count:
        raise ProgramError(f"pads has {node.length(pads)} items; it must have {2 * count}")
    if not isinstance(pads, Expr) and not isinstance(axes, Expr):
        named = range(rank) if axes is None else axis_lists.known(node, axes, rank)
        pairs = {axis: (pads[number], pads[count + number]) for number, axis in enumerate(named)}
        widths = [pairs.get(axis, (0, 0)) for axis in range(rank)]
        return node.call("nn.pad", data, fill, pad_width=widths, pad_mode=mode) if any(pads) else data
    sides = [_sliced(node, axis_lists.vector(pads), (start,), (start + count,), None, None) for start in (0, count)]
    sides = sides if axes is None else [axis_lists.spread(node, axes, side, 0, rank) for side in sides]
    columns = Tuple([node.call("expand_dims", side, axis=1) for side in sides])
    return node.call("dyn.nn.pad", data, node.call("concatenate", columns, axis=1), fill, pad_mode=mode)


@converts("CenterCropPad", axes=OPTIONAL_LIST)
def _center_crop_pad(node: Node, data: Expr, shape: Expr) -> Expr:
    apply, dims = partial(build.apply, node), build.dims(node, data)
    axes = axis_lists.known(node, node.attrs.axes or range(len(dims)), len(dims))
    growth = apply("subtract", build.cast(node, shape, "int64"), build.shape_tensor(node, [dims[n] for n in axes]))
    before = apply("divide", growth, 2)
    pads = node.call("concatenate", Tuple([before, apply("subtract", growth, before)]), axis=0)
    return _padded(node, data, node.integers("pads", pads) or (), build.number(node, 0, like=data), axes)


@converts("Gather", axis=kinds.integer(0))
def _gather(node: Node, data: Expr, indices: Expr) -> Expr:
    axis = node.axis(node.attrs.axis, node.rank(data))
    return node.call("take", data, indices, axis=axis, mode="signed")


@converts("GatherElements", axis=kinds.integer(0))
def _gather_elements(node: Node, data: Expr, indices: Expr) -> Expr:
    axis = node.axis(node.attrs.axis, node.rank(data))
    return node.call("gather", data, indices, axis=axis)


@converts("GatherND", batch_dims=kinds.integer(0))
def _gather_nd(node: Node, data: Expr, indices: Expr) -> Expr:
    return node.call("gather_nd", data, selections.coordinates_first(node, indices), batch_dims=node.attrs.batch_dims)


def _scattered(node: Node, data: Expr, updates: Expr, write: Callable[[Expr, Expr, str], Expr]) -> Expr:
    """`write` takes the data, the updates and Relay's name for the way to join them."""
    reduction = node.attrs.get("reduction", "none")
    if reduction != "mean":
        return write(data, updates, "update" if reduction == "none" else reduction)
    counts = write(build.full_like(node, data, 1), build.full_like(node, updates, 1), "add")
    return node.call("divide" if node.dtype_of(data) in FLOATS else "floor_divide", write(data, updates, "add"), counts)


@converts("Scatter", 9, axis=kinds.integer(0))
@converts("ScatterElements", axis=kinds.integer(0), reduction=_SCATTER_REDUCTION)
def _scatter_elements(node: Node, data: Expr, indices: Expr, updates: Expr) -> Expr:
    axis = node.axis(node.attrs.axis, node.rank(data))
    return _scattered(
        node, data, updates, lambda x, y, how: node.call("scatter_elements", x, indices, y, axis=axis, reduction=how)
    )


@converts("ScatterND", reduction=_SCATTER_REDUCTION)
def _scatter_nd(node: Node, data: Expr, indices: Expr, updates: Expr) -> Expr:
    at = selections.coordinates_first(node, indices)
    return _scattered(node, data, updates, lambda x, y, how: node.call("scatter_nd", x, at, y, mode=how))


@converts("NonZero")
def _non_zero(node: Node, data: Expr) -> Expr:
    return build.cast(node, node.call("transpose", node.call("argwhere", data)), "int64")


@converts("ReverseSequence", batch_axis=kinds.integer_in(0, 1)(1), time_axis=kinds.integer_in(0, 1)(0))
def _reverse_sequence(node: Node, data: Expr, lengths: Expr) -> Expr:
    axes = {"seq_axis": node.attrs.time_axis, "batch_axis": node.attrs.batch_axis}
    return node.call("reverse_sequence", data, lengths, strict=True, **axes)
