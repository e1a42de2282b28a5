"""Letting a kernel read its operands through the reshapes, transposes, slices and broadcasts that make them.

An operator asks for it with the keyword `views`, which has a `View` of each of its first tensors. It gets them back
with one part at most in each of the last two axes, and with the elements of the last side by side.
"""

from collections.abc import Sequence
from dataclasses import replace

from relay_ops.graph.nodes import RESHAPE, Node, Tensor, flatten, map_nested
from relay_ops.graph.plain_dims import PlainDims, exact_quotient
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.topi.view_spec import Part, View, row_major

_MOVES = ("transpose", "strided_slice", "take", "broadcast_to", "repeat")
_MAX_CHAIN = 12
_MAX_STEP = 2**16


def read_through_views(tensors: Sequence[Tensor]) -> None:
    """Changes their nodes. What then has no reader is left out of the plan."""
    plain = PlainDims()
    for node in (tensor.node for tensor in tensors):
        if node and node.op and node.op.built_in and "views" in node.parameters:
            _read_through(node, plain)


def _read_through(node: Node, plain: PlainDims) -> None:
    operands = zip(flatten(node.inputs), node.parameters["views"], strict=False)
    found = [_earliest(tensor, view, plain) for tensor, view in operands]
    bases = (base for base, _ in found)
    node.inputs = map_nested(lambda tensor: next(bases, tensor), node.inputs)
    node.parameters = {**node.parameters, "views": tuple(view for _, view in found)}


def _move_of(tensor: Tensor) -> str:
    if not (node := tensor.node) or not node.op or not node.op.built_in:
        return ""
    name = "reshape" if node.op.compute == RESHAPE else node.op.name.removeprefix("dyn.")
    return name if name == "reshape" or name in _MOVES else ""


def _earliest(tensor: Tensor, own: View, plain: PlainDims) -> tuple[Tensor, View]:
    chain = [tensor]
    while len(chain) <= _MAX_CHAIN and _move_of(chain[0]) and (node := chain[0].node) and node.inputs:
        chain.insert(0, node.inputs[0])
    for first, base in enumerate(chain[:-1]):
        view: View | None = row_major(base.type.shape)
        for link in chain[first + 1 :]:
            view = view and _moved(view, link, plain)
        if view and _has_rows(view := replace(view, may_repeat=own.may_repeat)):
            return base, view
    return tensor, own


def _has_rows(view: View) -> bool:
    if any(len(parts) > 1 for parts in view.axes[-2:]):
        return False
    least = 0 if view.may_repeat else 1
    bounds = (scalar.bounds_of(part.stride) for parts in view.axes[-1:] for part in parts)
    return all(least <= low and high <= 1 for low, high in bounds)


def _moved(view: View, result: Tensor, plain: PlainDims) -> View | None:
    assert result.node
    given, shape, move = result.node.parameters, result.type.shape, _move_of(result)
    source = result.node.inputs[0].type.shape
    if move == "reshape":
        return _reshaped(view, shape, plain)
    if move == "transpose":
        return view.transposed(given["axes"])
    if move == "strided_slice":
        return _sliced(view, source, given["starts"], given["steps"], shape)
    if move == "broadcast_to":
        return _broadcast(view, source, shape)
    axis, axes = given["axis"], list(view.axes)
    if move == "repeat":
        axes[axis] += (Part(given["repeats"], 0),)
        return View(tuple(axes), view.start)
    picked = result.node.inputs[1].data
    if axis is None or picked is None or picked.ndim or len(axes[axis]) != 1 or not scalar.known(source[axis]):
        return None
    [part] = axes.pop(axis)
    return View(tuple(axes), view.start + int(picked) * part.stride) if 0 <= picked < source[axis] else None


def _sliced(
    view: View, source: Sequence[Value], starts: Sequence[Value], steps: Sequence[Value], shape: Sequence[Value]
) -> View | None:
    axes, start = [], view.start
    for parts, old, first, step, dim in zip(view.axes, source, starts, steps, shape, strict=True):
        # A longer step, which picks one element, could overflow a stride.
        if len(parts) == 1 and scalar.known(step) and abs(step) <= _MAX_STEP:
            start = start + first * parts[0].stride
            parts = () if scalar.same(dim, 1) else (Part(dim, parts[0].stride * step),)
        elif not (scalar.same(old, dim) and scalar.same(step, 1)):
            return None
        axes.append(parts)
    return View(tuple(axes), start)


def _broadcast(view: View, source: Sequence[Value], shape: Sequence[Value]) -> View | None:
    added, axes = len(shape) - len(source), []
    for parts, old, dim in zip(((),) * added + view.axes, (1,) * added + tuple(source), shape, strict=True):
        if not scalar.same(old, dim):
            if len(parts) > 1:
                return None
            parts = (Part(dim, scalar.select(scalar.equal(old, 1), 0, parts[0].stride) if parts else 0),)
        axes.append(parts)
    return View(tuple(axes), view.start)


def _runs(view: View, plain: PlainDims) -> list[Part]:
    """All its parts, with neighbours that count through one run of memory as one."""
    runs: list[Part] = []
    for part in (part for parts in view.axes for part in parts):
        if runs and scalar.same(runs[-1].stride, part.size * part.stride):
            part = Part(runs.pop().size * part.size, part.stride)
        runs.append(part)
    return [Part(plain(run.size), run.stride) for run in runs]


def _reshaped(view: View, shape: Sequence[Value], plain: PlainDims) -> View | None:
    """Plain dims serve, as no one reads empty data."""
    runs, dims = _runs(view, plain), list(shape)
    axes: list[tuple[Part, ...]] = []
    while len(runs) > 1 and dims:
        dim, taken = plain(dims.pop()), list[Part]()
        while not scalar.same(dim, 1):
            if not runs or scalar.same(dim, 0) or scalar.same(runs[-1].size, 0):
                return None
            run = runs.pop()
            if (rest := exact_quotient(dim, run.size)) is not None:
                taken, dim = [run, *taken], rest
            elif (rest := exact_quotient(run.size, dim)) is not None:
                runs.append(Part(rest, run.stride * dim))
                taken, dim = [Part(dim, run.stride), *taken], 1
            else:
                return None
        axes.insert(0, tuple(taken))
    if len(runs) > 1:
        return None
    # The dims that are left fill the last run, whether or not that can be proved: the reshape checks it.
    return View((*row_major(dims, runs[0].stride if runs else 1).axes, *axes), view.start)
