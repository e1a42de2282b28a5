"""What a chain of reshapes, transposes and slices does to its first tensor, and the one operator that does the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from relay_ops.graph.nodes import RESHAPE
from relay_ops.graph.plain_dims import PlainDims, exact_quotient
from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import DFPattern, is_constant, is_op, is_op_that, wildcard
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.ir.scalar import Value
from relay_ops.operators.tensor.gather import CHECKED_MODES
from relay_ops.transform.flow import Flow, like, name_of
from relay_ops.transform.rule import Rule

_MAX_CHAIN = 6
# A longer axis is not listed index by index.
_MAX_GATHERED = 2**14


@dataclass(frozen=True)
class _Part:
    """A counter of `size` steps, each of which moves `step` along `axis` of the first tensor."""

    axis: int
    size: Value
    step: Value


@dataclass(frozen=True)
class _View:
    """Each axis of the result counts through its parts, the last fastest. An axis of length 1 has none."""

    axes: tuple[tuple[_Part, ...], ...]
    starts: tuple[Value, ...]


# Views that are there for their checks.
_CHECKING = ("ensure_shape", "ensure_range")
is_reshape = is_op_that(lambda op: op.compute == RESHAPE and op.name not in _CHECKING)


def permutation(flow: Flow, call: Call) -> tuple[int, ...] | None:
    """The axes of a transpose, under either of its names."""
    if name_of(call) == "transpose":
        rank = len(flow.shape(call.args[0]))
        return tuple(axis % rank for axis in call.attrs.axes or reversed(range(rank)))
    if name_of(call) == "layout_transform":
        source, target = call.attrs.src_layout, call.attrs.dst_layout
        if (source + target).isalpha():
            return tuple(map(source.index, target))
    return None


def _is_link(data: DFPattern) -> DFPattern:
    """A reshape or a transpose of `data`, or one index of an axis."""
    return (
        is_reshape(data, ...)
        | is_op("transpose", "layout_transform")(data).where(lambda flow, call: permutation(flow, call) is not None)
        | is_op("take")(data, is_constant().has_rank(0)).where(lambda _, take: take.attrs.axis is not None)
    )


_LINK, _TWO_LINKS = _is_link(wildcard()), _is_link(_is_link(wildcard()))
RESHAPED = is_reshape(...)


def join_chains() -> Rule:
    """The rule that replaces a chain by a transpose, a gather along some axes, or a depth/space operator."""
    return Rule(_TWO_LINKS, Chains().joined)


def _transposed(origin: Call, data: Expr, axes: Sequence[int]) -> Expr:
    return data if list(axes) == sorted(axes) else like(origin, "transpose", data, axes=tuple(axes))


class Chains:
    """Follows elements through chains, and remembers what it has worked out about dims."""

    def __init__(self) -> None:
        self._plain = PlainDims()

    def joined(self, flow: Flow, call: Call) -> Expr | None:
        chain: list[Call] = []
        expr: Expr = call
        while isinstance(expr, Call) and len(chain) < _MAX_CHAIN and _LINK.match(expr, flow):
            chain.insert(0, expr)
            expr = expr.args[0]
        for first in range(len(chain) - 1):
            links = chain[first:]
            data = links[0].args[0]
            if len(flow.shape(data)) != len(flow.shape(call)) or not (view := self._view(flow, links)):
                continue
            shape = self._shape(flow, data)
            if found := _as_blocks(call, data, shape, view):
                return found
            found = _as_gathers(call, data, shape, view)
            # Only a chain with a reshape in it, or of nothing but transposes, gets shorter.
            if found and (any(map(RESHAPED.match, links)) or all(permutation(flow, link) for link in links)):
                return found
        return None

    def as_permutation(self, flow: Flow, call: Call) -> list[int] | None:
        """The transpose that a reshape is, if it moves only axes of length 1."""
        data = call.args[0]
        view = self._view(flow, [call]) if len(flow.shape(data)) == len(flow.shape(call)) else None
        if view and all(len(parts) <= 1 for parts in view.axes):
            return _sources(view)
        return None

    def order_after(self, flow: Flow, call: Call, order: Sequence[int]) -> list[int] | None:
        """The order in which the axes of a reshape lie in memory, if those of its data lie in `order`."""
        view = self._view(flow, [call])
        if view is None:
            return None
        places = [[order.index(part.axis) for part in parts] for parts in view.axes]
        # An axis of length 1 stays behind the one before it.
        firsts = [-1]
        for own in places:
            firsts.append(own[0] if own else firsts[-1])
        axes = sorted(range(len(places)), key=firsts[1:].__getitem__)
        walked = [place for axis in axes for place in places[axis]]
        return axes if walked == sorted(walked) else None

    def _shape(self, flow: Flow, expr: Expr) -> list[Value]:
        return list(map(self._plain, flow.shape(expr)))

    def _view(self, flow: Flow, links: Sequence[Call]) -> _View | None:
        shape = self._shape(flow, links[0].args[0])
        if any(scalar.same(dim, 0) for dim in shape):
            return None
        axes = tuple(() if scalar.same(dim, 1) else (_Part(axis, dim, 1),) for axis, dim in enumerate(shape))
        view: _View | None = _View(axes, (0,) * len(shape))
        for link in links:
            if view is None:
                break
            if RESHAPED.match(link):
                view = _reshaped(view, self._shape(flow, link))
            elif (order := permutation(flow, link)) is not None:
                view = _View(tuple(view.axes[axis] for axis in order), view.starts)
            else:
                view = _picked(view, link, flow.shape(link.args[0]))
        return view


def _joined(parts: Sequence[_Part]) -> list[_Part]:
    """`parts`, with neighbours that count through one run of an axis as one."""
    result: list[_Part] = []
    for part in parts:
        if result and result[-1].axis == part.axis and scalar.same(result[-1].step, part.size * part.step):
            part = _Part(part.axis, result.pop().size * part.size, part.step)
        result.append(part)
    return result


def _reshaped(view: _View, shape: Sequence[Value]) -> _View | None:
    parts = _joined([part for parts in view.axes for part in parts])
    axes: list[tuple[_Part, ...]] = []
    for dim in reversed(shape):
        taken: list[_Part] = []
        while not scalar.same(dim, 1):
            if not parts or scalar.same(dim, 0):
                return None
            part = parts.pop()
            if (rest := exact_quotient(dim, part.size)) is not None:
                taken.insert(0, part)
                dim = rest
            elif exact_quotient(part.size, dim) is not None or (scalar.known(dim) and not scalar.known(part.size)):
                # A symbol is divisible too, if the rest fits: else the reshape has the wrong number of elements.
                parts.append(_Part(part.axis, part.size // dim, part.step * dim))
                taken.insert(0, _Part(part.axis, dim, part.step))
                dim = 1
            else:
                return None
        axes.insert(0, tuple(taken))
    return None if parts else _View(tuple(axes), view.starts)


def _picked(view: _View, take: Call, shape: Sequence[Value]) -> _View | None:
    axis, indices = take.attrs.axis % len(shape), take.args[1]
    parts = view.axes[axis]
    if not isinstance(indices, Constant) or not scalar.known(*(part.size for part in parts)):
        return None
    length = scalar.product(part.size for part in parts)
    index, mode = int(indices.data), take.attrs.mode
    if mode in CHECKED_MODES and not (-length if mode == "signed" else 0) <= index < length:
        return None  # The call stays, to be refused.
    index = min(max(index, 0), length - 1) if mode == "clip" else index % length
    starts = list(view.starts)
    for part in reversed(parts):
        index, place = divmod(index, part.size)
        starts[part.axis] += place * part.step
    return _View(view.axes[:axis] + view.axes[axis + 1 :], tuple(starts))


def _sources(view: _View) -> list[int] | None:
    """The axis of the first tensor that each axis begins with. Axes of length 1 are paired in order."""
    found = [parts[0].axis for parts in view.axes if parts]
    if len(set(found)) < len(found):
        return None
    unused = (axis for axis in range(len(view.axes)) if axis not in found)
    return [parts[0].axis if parts else next(unused) for parts in view.axes]


def _as_gathers(origin: Call, data: Expr, shape: Sequence[Value], view: _View) -> Expr | None:
    sources = _sources(view)
    if sources is None:
        return None
    for axis, parts in zip(sources, view.axes, strict=True):
        parts, start = tuple(_joined(parts)), view.starts[axis]
        if any(part.axis != axis for part in parts):
            return None
        if len(parts) <= 1 and scalar.same(parts[0].size if parts else 1, shape[axis]):
            continue
        if not scalar.known(shape[axis], start, *(x for part in parts for x in (part.size, part.step))):
            return None
        if shape[axis] > _MAX_GATHERED:
            return None
        indices = reduce(np.add.outer, (np.arange(part.size) * part.step for part in parts), np.array([start]))
        data = _gathered(origin, data, axis, indices.ravel())
    return _transposed(origin, data, sources)


def _gathered(origin: Call, data: Expr, axis: int, indices: np.ndarray) -> Call:
    """The elements at `indices` along an axis: as a slice, if they are evenly spaced."""
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step > 0 and (np.diff(indices) == step).all():
        begin, end = indices[0], indices[-1] + 1
        return like(origin, "strided_slice", data, begin=[begin], end=[end], strides=[step], axes=[axis])
    return like(origin, "take", data, Constant(indices.astype("int32")), axis=axis)


def _as_blocks(origin: Call, data: Expr, shape: Sequence[Value], view: _View) -> Expr | None:
    if len(shape) != 4 or not all(scalar.same(start, 0) for start in view.starts):
        return None
    axes = [tuple(parts) for parts in view.axes]
    pairs = [parts for parts in axes if len(parts) == 2]
    for parts in axes:
        # A stack of depth: two offsets in a block, before or after the channel, which is absent if there is only one.
        for mode, offsets, rest in (("DCR", parts[:2], parts[2:]), ("CRD", parts[1:], parts[:1])):
            if len(offsets) == 2 and len(rest) <= 1 and offsets[0].axis != offsets[1].axis:
                named = {"H": offsets[0].axis, "W": offsets[1].axis} | ({"C": rest[0].axis} if rest else {})
                if found := _matching(origin, data, shape, view, "nn.space_to_depth", named, offsets[1].size, mode):
                    return found
    if len(pairs) == 2 and pairs[0][1].axis == pairs[1][1].axis and scalar.known(*(p[1].step for p in pairs)):
        (column, offset), (row, _) = sorted(pairs, key=lambda parts: parts[1].step)
        named = {"H": row.axis, "W": column.axis, "C": offset.axis}
        for mode in ("DCR", "CRD"):
            if found := _matching(origin, data, shape, view, "nn.depth_to_space", named, offset.size, mode):
                return found
    return None


def _matching(
    origin: Call,
    data: Expr,
    shape: Sequence[Value],
    view: _View,
    op: str,
    named: dict[str, int],
    block: Value,
    mode: str,
) -> Expr | None:
    """The call of `op`, and perhaps a transpose, if that moves every element as `view` does."""
    if not scalar.known(block) or block > 2**15 or len(set(named.values())) < len(named):
        return None
    others = [axis for axis in range(4) if axis not in named.values()]
    if "C" not in named:
        units = [axis for axis in others if scalar.same(shape[axis], 1)]
        if not units:
            return None
        named["C"] = others.pop(others.index(units[-1]))
    n, c, h, w = others[0], named["C"], named["H"], named["W"]
    if op == "nn.depth_to_space":
        depth = shape[c] // block**2
        step, channel_step = (depth, 1) if mode == "DCR" else (1, block**2)
        wanted = {
            c: [_Part(c, depth, channel_step)],
            h: [_Part(h, shape[h], 1), _Part(c, block, step * block)],
            w: [_Part(w, shape[w], 1), _Part(c, block, step)],
        }
    else:
        offsets, channel = [_Part(h, block, 1), _Part(w, block, 1)], [_Part(c, shape[c], 1)]
        wanted = {
            c: offsets + channel if mode == "DCR" else channel + offsets,
            h: [_Part(h, shape[h] // block, block)],
            w: [_Part(w, shape[w] // block, block)],
        }
    wanted[n] = [_Part(n, shape[n], 1)]
    left = {axis: tuple(p for p in wanted[axis] if not scalar.same(p.size, 1)) for axis in range(4)}
    order = []
    for parts in view.axes:
        axis = next((axis for axis, expected in left.items() if expected == parts), None)
        if axis is None:
            return None
        order.append(axis)
        del left[axis]
    layout = "".join(sorted("NCHW", key={"N": n, "C": c, "H": h, "W": w}.__getitem__))
    return _transposed(origin, like(origin, op, data, block_size=block, layout=layout, mode=mode), order)
