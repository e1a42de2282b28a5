"""Converters of the operators that select, join and reorder elements."""

import itertools
from collections.abc import Sequence
from functools import partial

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks, selections
from relay_ops.frontend.common.builders import Dim
from relay_ops.frontend.tflite import quantization
from relay_ops.frontend.tflite.node import INDICES, Node
from relay_ops.ir.expr import Expr, Tuple, TupleGetItem, const

_OPEN_END = 2**63 - 1


def transpose(node: Node) -> Expr:
    axes, data = node.constant(1, "perm"), node.operand(0)
    if len(axes) != node.rank(data):
        node.refuse(f"perm has {len(axes)} entries; it needs one for each axis of {node.type_of(data)}")
    return node.call("transpose", data, axes=axes)


def reverse(node: Node) -> Expr:
    data, axes = node.operand(0), node.constant(1, "axis")
    if len(axes) > node.rank(data):
        node.refuse(f"axis has {len(axes)} entries; it may name each axis of {node.type_of(data)} once")
    for axis in axes:
        data = node.call("reverse", data, axis=axis)
    return data


def _sliced(node: Node, data: Expr, *bounds: Sequence[Dim], **attrs: object) -> Expr:
    """`bounds` are begin, end and strides."""
    begin, end, strides = bounds
    return build.call_twin(node, "strided_slice", data, begin=begin, end=end, strides=strides, **attrs)


def _after(node: Node, index: Dim, length: Dim) -> Dim:
    """The end of a slice that takes just this index."""
    if isinstance(index, int):
        return index + 1 or _OPEN_END
    is_last = build.apply(node, "equal", index, -1)
    return build.apply(node, "where", is_last, length, build.apply(node, "add", index, 1))


def strided_slice(node: Node) -> Expr:
    """Entry `i` of begin, end and strides is one index of a NumPy subscript, and bit `i` of a mask says what kind."""
    data = node.operand(0)
    begins, ends, strides = node.dims(1, "begin"), node.dims(2, "end"), node.constant(3, "strides")
    count = len(begins)
    masks = [node.option(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
    open_begin, open_end, ellipsis, new_axis, shrink = ({i for i in range(count) if mask >> i & 1} for mask in masks)
    spanned = node.rank(data) - (count - len(ellipsis | new_axis))
    if not count == len(ends) == len(strides) or len(ellipsis) > 1 or spanned < 0:
        node.refuse(f"{count} begins, {len(ends)} ends and strides {strides} are no subscript of {node.type_of(data)}")
    axis, slices, dropped = 0, {}, []
    for i, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        if i in ellipsis:
            axis += spanned
            continue
        if i in new_axis:
            data = node.call("expand_dims", data, axis=axis)
        elif i in shrink:
            begin = 0 if i in open_begin else begin
            slices[axis] = (begin, _after(node, begin, build.dims(node, data)[axis]), 1)
            dropped.append(axis)
        elif (stride, i in open_begin, i in open_end) != (1, True, True):
            far = _OPEN_END if stride > 0 else -_OPEN_END
            slices[axis] = (-far if i in open_begin else begin, far if i in open_end else end, stride)
        axis += 1
    if slices:
        data = _sliced(node, data, *zip(*slices.values(), strict=True), axes=list(slices))
    return node.call("squeeze", data, axis=dropped) if dropped else data


def _inside(node: Node, axis: int, start: Dim, size: Dim, length: Dim) -> tuple[Dim, Dim]:
    """A slice that runs past the end is an error in LiteRT, where `strided_slice` shortens it."""
    if isinstance(start, Expr) or (start and size == -1):
        start = checks.within(node, build.shape_tensor(node, [start]), f"the begin on axis {axis}", 0, length)
    if isinstance(size, Expr):
        rest = build.apply(node, "subtract", build.shape_tensor(node, [length]), start)
        size = checks.within(node, size, f"the size on axis {axis}", -1, rest)
    return start, size


def sized_slice(node: Node) -> Expr:
    data, begin, size = node.operand(0), node.dims(1, "begin"), node.dims(2, "size")
    if len(begin) != len(size) or any(isinstance(start, int) and start < 0 for start in begin):
        node.refuse(f"begin has {len(begin)} entries and size {len(size)}; they must be as long, and no begin negative")
    for axis, length in enumerate(build.dims(node, data)[: len(size)]):
        begin[axis], size[axis] = _inside(node, axis, begin[axis], size[axis], length)
    result = _sliced(node, data, begin, size, [1] * len(size), axes=[*range(len(size))], slice_mode="size")
    # This checks the sizes that are known.
    return node.call("ensure_shape", result, shape=[length if isinstance(length, int) else -1 for length in size])


def gather(node: Node) -> Expr:
    indices = node.operand(1, ("int16", *INDICES))
    return node.call("take", node.operand(0), indices, axis=node.option("axis"), mode="fast")


def embedding_lookup(node: Node) -> Expr:
    """A quantised table may give floats."""
    table = node.operand(1) if node.tensor(1).dtype == node.outputs[0].dtype else quantization.dequantize(node, 1)
    return node.call("take", table, node.operand(0, INDICES), axis=0, mode="fast")


def gather_nd(node: Node) -> Expr:
    indices = selections.coordinates_first(node, node.operand(1, INDICES))
    return node.call("gather_nd", node.operand(0), indices, index_mode="fast")


def scatter_nd(node: Node) -> Expr:
    updates = node.operand(1)
    zeros = build.broadcast_to(node, build.number(node, 0, like=updates), node.dims(2, "shape"))
    indices = selections.coordinates_first(node, node.operand(0, INDICES))
    return node.call("scatter_nd", zeros, indices, updates, mode="add", index_mode="fast")


def where(node: Node) -> Expr:
    return build.cast(node, node.call("argwhere", node.operand(0)), "int64")


def top_k(node: Node) -> list[Expr]:
    """Of stored values, which are in the same order as real ones."""
    known = node.known(1)
    k = known.item() if known is not None and known.size == 1 else node.operand(1)
    return selections.top_k(node, node.operand(0), k, axis=-1, is_ascend=False, dtype=node.outputs[-1].dtype)


def _parts(node: Node) -> list[Expr]:
    return [quantization.like_output(node, position) for position in range(len(node.inputs))]


def concatenation(node: Node) -> Expr:
    return node.call("concatenate", Tuple(_parts(node)), axis=node.option("axis"))


def pack(node: Node) -> Expr:
    axis = node.option("axis")
    if node.option("values_count") != len(node.inputs):
        node.refuse(f"values_count is {node.option('values_count')}, but it has {len(node.inputs)} inputs")
    parts = [node.call("expand_dims", part, axis=axis) for part in _parts(node)]
    return node.call("concatenate", Tuple(parts), axis=axis)


def _cut_axis(node: Node, data: Expr, axis: int, count_option: str) -> int:
    found, count = node.type_of(data), node.option(count_option)
    if not -found.rank <= axis < found.rank or count != len(node.outputs):
        node.refuse(f"axis {axis} and {count_option} {count} do not split {found} into its {len(node.outputs)} outputs")
    return axis % found.rank


def unpack(node: Node) -> list[Expr]:
    count, axis = len(node.outputs), _cut_axis(node, node.operand(0), node.option("axis"), "num")
    data = checks.with_length(node, node.operand(0), axis, count)
    return [node.call("take", data, const(index), axis=axis) for index in range(count)]


def split(node: Node) -> list[Expr]:
    count, axis = len(node.outputs), _cut_axis(node, node.operand(1), node.axis(0), "num_splits")
    parts = node.call("split", node.operand(1), indices_or_sections=count, axis=axis)
    return [TupleGetItem(parts, index) for index in range(count)]


def split_by_sizes(node: Node) -> list[Expr]:
    """One size may be -1, for what the others leave. Those after it are counted from the end."""
    data, sizes = node.operand(0), node.constant(1, "size_splits")
    axis = _cut_axis(node, data, node.axis(2), "num_splits")
    if sum(size for size in sizes if size < 0) < -1:
        node.refuse(f"size_splits is {sizes}; it may hold one -1 and no other negative size")
    if -1 not in sizes:
        data = checks.with_length(node, data, axis, sum(sizes))
    rest = sizes.index(-1) if -1 in sizes else len(sizes)
    behind = [-total or _OPEN_END for total in itertools.accumulate(sizes[:rest:-1], initial=0)][::-1]
    cuts = [*itertools.accumulate(sizes[:rest], initial=0), *(behind if -1 in sizes else ())]
    parts = (_sliced(node, data, [start], [stop], [1], axes=[axis]) for start, stop in itertools.pairwise(cuts))
    return [checks.with_length(node, part, axis, size) for part, size in zip(parts, sizes, strict=True)]


def dynamic_update_slice(node: Node) -> Expr:
    """How a converted loop writes a row of its outputs. A start is moved until the update fits."""
    apply, data, update = partial(build.apply, node), node.operand(0), node.operand(1)
    starts, rank = build.shape_tensor(node, node.dims(2, "start_indices")), node.rank(data)
    if node.rank(update) != rank or node.type_of(starts).shape != (rank,):
        node.refuse(f"the data is {node.type_of(data)}; the update and the starts must have its rank")
    covered: Expr = const(True, "bool")
    for axis, (length, count) in enumerate(zip(build.dims(node, data), build.dims(node, update), strict=True)):
        if isinstance(length, int) and length == count:
            continue
        spare = build.shape_tensor(node, [length]) - build.shape_tensor(node, [count])
        room = checks.within(node, spare, f"the data's length on axis {axis}, less the update's,", 0)
        start = apply("minimum", apply("maximum", build.item(node, starts, axis), 0), room)
        places = build.positions(node, length) - start
        inside = apply("logical_and", apply("less_equal", 0, places), apply("less", places, count))
        covered = apply("logical_and", covered, build.along(node, inside, axis, rank))
        widths = [(0, int(other == axis)) for other in range(rank)]  # so that an empty update has something to take
        update = node.call("nn.pad", update, build.number(node, 0, like=update), pad_width=widths)
        update = node.call("take", update, places, axis=axis)
    return node.call("where", covered, update, data)
