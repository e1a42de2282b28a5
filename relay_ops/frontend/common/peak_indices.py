"""Where each window of a max pool found its result, for the importers whose pools also give that."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.node import Node
from relay_ops.ir.expr import Expr

_NO_INDEX = 2**62


class Window(NamedTuple):
    """Along one axis. `before` is the padding at its start."""

    taps: int
    stride: int
    before: build.Dim
    dilation: int


def peak_indices(node: Node, data: Expr, peaks: Expr, windows: Sequence[Window]) -> Expr:
    """Where in its flattened image each window has its first greatest pixel. The image is the last axes."""
    apply, sizes, lengths = partial(build.apply, node), build.dims(node, data), build.dims(node, peaks)
    rank, first = len(windows), len(sizes) - len(windows)
    # Each spatial axis becomes two: the results, and the taps of each.
    values, widened = data, peaks
    index: Expr | int = 0
    inside: Expr | bool = True
    for number, window in enumerate(windows):
        size, axis = build.shape_tensor(node, [sizes[first + number]]), first + 2 * number
        starts = apply("multiply", build.positions(node, lengths[first + number]), window.stride)
        starts = node.call("expand_dims", apply("subtract", starts, window.before), axis=1)
        sources = apply("add", starts, apply("multiply", build.positions(node, window.taps), window.dilation))
        values = node.call("take", values, sources, axis=axis)
        widened = node.call("expand_dims", widened, axis=axis + 1)
        sources = node.call("expand_dims", sources, axis=2, num_newaxis=2 * (rank - 1 - number))
        within = apply("logical_and", apply("less_equal", 0, sources), apply("less", sources, size))
        index, inside = apply("add", apply("multiply", index, size), sources), apply("logical_and", inside, within)
    is_peak = apply("logical_or", apply("equal", values, widened), apply("not_equal", values, values))
    found = apply("where", apply("logical_and", inside, is_peak), index, _NO_INDEX)
    return node.call("min", found, axis=list(range(first + 1, first + 2 * rank, 2)))
