"""Converters for the operators that slide a window: convolution and pooling."""

from collections.abc import Callable, Sequence
from functools import partial

from relay_ops.frontend.common.peak_indices import Window, peak_indices
from relay_ops.frontend.pytorch.converters import views
from relay_ops.frontend.pytorch.node import Node, Operand, converts, is_fixed, per_axis
from relay_ops.frontend.pytorch.precision import wide_sums, widened
from relay_ops.ir.expr import Expr

Sizes = Sequence[Operand]


def _batched(node: Node, rank: int, data: Expr, layer: Callable[[Expr], Expr]) -> Expr:
    """PyTorch's layers also take one image with no batch axis."""
    if node.rank(data) == rank + 2:
        return layer(data)
    return node.call("squeeze", layer(views.unsqueeze(node, data, 0)), axis=[0])


def _transposed(node: Node, data: Expr, weight: Expr, extra: Sizes, attrs: dict[str, object]) -> Expr:
    name = f"nn.conv{len(extra)}d_transpose"
    if is_fixed(*extra) or len(extra) != 2:
        return node.call(name, data, weight, output_padding=extra, **attrs)
    # A module that is given an `output_size` works out its `output_padding` from the data's size.
    least = node.sizes(node.call(name, data, weight, **attrs))[2:]
    size = node.vector(list(map(partial(node.count, "add"), least, extra)))
    return node.call(f"dyn.{name}", data, weight, size, **attrs)


@converts("conv1d", "conv2d", "conv3d")
def _conv(
    node: Node,
    data: Expr,
    weight: Expr,
    bias: Expr | None,
    strides: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None = None,
) -> Expr:
    """With an `output_padding`, it is transposed."""
    rank = node.rank(weight) - 2
    strides, dilation = per_axis(strides, rank), per_axis(dilation, rank)
    attrs = {"strides": strides, "dilation": dilation, "groups": groups, **({} if bias is None else wide_sums(node))}
    if isinstance(padding, str):
        gaps = zip(node.sizes(weight)[2:], dilation, strict=True)
        totals = [(taps - 1) * gap if padding == "same" else 0 for taps, gap in gaps]
        sides = [*(total // 2 for total in totals), *(total - total // 2 for total in totals)]
    else:
        sides = per_axis(padding, rank) * 2

    def layer(image: Expr) -> Expr:
        if output_padding is not None:
            result = _transposed(node, image, weight, per_axis(output_padding, rank), {**attrs, "padding": sides})
        elif is_fixed(*sides) or rank != 2:
            result = node.call(f"nn.conv{rank}d", image, weight, padding=sides, **attrs)
        else:
            result = node.call("dyn.nn.conv2d", image, weight, node.vector(sides), **attrs)
        return result if bias is None else node.call("nn.bias_add", result, widened(node).tensor(bias))

    return _batched(node, rank, data, layer)


@converts("convolution", "_convolution")
def _convolution(node: Node, data: Expr, weight: Expr, bias: Expr | None, *settings: Operand) -> Expr:
    strides, padding, dilation, transposed, output_padding, groups, *_for_cudnn = settings
    return _conv(node, data, weight, bias, strides, padding, dilation, groups, output_padding if transposed else None)


@converts("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _conv_transpose(node: Node, data: Expr, weight: Expr, bias: Expr | None, *settings: Operand) -> Expr:
    strides, padding, output_padding, groups, dilation = settings
    return _conv(node, data, weight, bias, strides, padding, dilation, groups, output_padding)


def _pool(
    kind: str, rank: int, node: Node, data: Expr, window: Sizes, strides: Sizes, padding: Sizes, **attrs: object
) -> Expr:
    window, padding = per_axis(window, rank), per_axis(padding, rank)
    attrs |= {"pool_size": window, "strides": per_axis(strides or window, rank), "padding": padding}
    return _batched(node, rank, data, partial(node.call, f"nn.{kind}_pool{rank}d", starts_inside=True, **attrs))


def _max_pool(
    rank: int, node: Node, data: Expr, window: Sizes, strides: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Expr:
    attrs = {"dilation": per_axis(dilation, rank), "ceil_mode": ceil_mode}
    return _pool("max", rank, node, data, window, strides, padding, **attrs)


def _average_pool(
    rank: int,
    node: Node,
    data: Expr,
    window: Sizes,
    strides: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Expr:
    attrs = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad, "divisor": divisor}
    return _pool("avg", rank, node, data, window, strides, padding, **attrs)


def _adaptive(kind: str, rank: int, node: Node, data: Expr, sizes: Sizes) -> Expr:
    name, sizes = f"nn.adaptive_{kind}_pool{rank}d", per_axis(sizes, rank)
    if is_fixed(*sizes) or rank != 2:
        return _batched(node, rank, data, partial(node.call, name, output_size=sizes))
    return _batched(node, rank, data, lambda image: node.call(f"dyn.{name}", image, node.vector(sizes)))


def _max_pool_with_indices(
    rank: int, node: Node, data: Expr, window: Sizes, strides: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[Expr | Callable[[], Expr]]:
    peaks = _max_pool(rank, node, data, window, strides, padding, dilation, ceil_mode)
    axes = zip(*(per_axis(sizes, rank) for sizes in (window, strides or window, padding, dilation)), strict=True)
    return [peaks, lambda: peak_indices(node, data, peaks, [Window(*axis) for axis in axes])]


def _max_unpool(rank: int, node: Node, data: Expr, indices: Expr, sizes: Sizes, *implied_by_sizes: Sizes) -> Expr:
    shape = [*node.sizes(data)[:-rank], *sizes]
    zeros = views.expand(node, node.tensor(0), shape)
    flat = (views.flatten(node, item, -rank) for item in (zeros, indices, data))
    return views.reshape(node, node.call("scatter_elements", *flat, axis=-1, index_mode="fast"), shape)


for _rank in (1, 2, 3):
    converts(f"max_pool{_rank}d")(partial(_max_pool, _rank))
    converts(f"max_pool{_rank}d_with_indices")(partial(_max_pool_with_indices, _rank))
    converts(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(partial(_adaptive, "avg", _rank))
    converts(f"adaptive_max_pool{_rank}d")(partial(_adaptive, "max", _rank))
for _rank in (2, 3):
    converts(f"max_unpool{_rank}d")(partial(_max_unpool, _rank))
