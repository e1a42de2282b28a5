"""Operators that read or write where a tensor of indices says. Only clipped indices are out of range."""

import math

import numpy as np

import relay_ops as relay
from tests.random_graphs import tolerance
from tests.random_graphs.signatures import NUMBERS, signature


def _scatter_error(attrs, operands, errors, result):
    mode = attrs.get("mode") or attrs.reduction
    if mode != "add":
        return max(errors)
    if result.dtype.kind != "f":
        return math.inf if any(errors) else 0
    count, magnitude = max(operands[1].shape) + 1, tolerance.peak(operands[0]) + tolerance.peak(operands[2])
    return max(errors) + count * count * magnitude * float(np.finfo(result.dtype).eps)


def allowed_indices(mode, length):
    return {"fast": range(length), "signed": range(-length, length)}.get(mode, range(-6, 20))


def _picks(draft, shape, allowed):
    return np.reshape(draft.choices(allowed, k=math.prod(shape)), shape).astype("int64")


def _index_mode(draft):
    return draft.choice(["signed", "signed", "fast", "clip"])


def _updates(draft, x, shapes):
    return draft.input([draft.data(shape, draft.dtype(x)) for shape in shapes], "updates")


def _mode(draft):
    return draft.choice(["update", "update", "add", "max", "min"])


@signature("gather", weight=0.4, error=tolerance.selecting)
@signature("scatter_elements", dtypes=NUMBERS, weight=0.3, error=_scatter_error)
def _along_an_axis(draft, x, name):
    axis = draft.randrange(draft.rank(x))
    shapes = [[draft.randint(1, 4 if a == axis else n) for a, n in enumerate(shape)] for shape in draft.shapes(x)]
    attrs = {"axis": axis, "index_mode": _index_mode(draft)}
    allowed = [allowed_indices(attrs["index_mode"], shape[axis]) for shape in draft.shapes(x)]
    indices = draft.input([_picks(draft, *pair) for pair in zip(shapes, allowed, strict=True)], "indices")
    if name == "gather":
        return [x, indices], attrs
    return [x, indices, _updates(draft, x, shapes)], {**attrs, "reduction": _mode(draft)}


@signature("gather_nd", "adv_index", weight=0.2, error=tolerance.selecting)
@signature("scatter_nd", dtypes=NUMBERS, weight=0.3, error=_scatter_error)
def _by_coordinates(draft, x, name):
    count, picked = draft.randint(1, draft.rank(x)), [(2, draft.randint(1, 3)) for _ in draft.runs]
    mode = "signed" if name == "adv_index" else _index_mode(draft)
    runs = [
        np.stack([_picks(draft, outer, allowed_indices(mode, length)) for length in shape[:count]])
        for outer, shape in zip(picked, draft.shapes(x), strict=True)
    ]
    if name == "adv_index":
        each = (draft.input([run[n, 0] if n % 2 else run[n] for run in runs], "indices") for n in range(count))
        return [relay.Tuple([x, *each])], {}
    indices = draft.input(runs, "indices")
    if name == "gather_nd":
        return [x, indices], {"index_mode": mode}
    shapes = [(*outer, *shape[count:]) for outer, shape in zip(picked, draft.shapes(x), strict=True)]
    return [x, indices, _updates(draft, x, shapes)], {"mode": _mode(draft), "index_mode": mode}


@signature("reverse_sequence", ranks=range(2, 7), weight=0.1, error=tolerance.selecting)
def _reverse_sequence(draft, x, name):
    axis, batch = draft.sample(range(draft.rank(x)), 2)
    beyond = draft.choice([0, 2])
    lengths = [_picks(draft, [shape[batch]], range(-beyond, shape[axis] + 1 + beyond)) for shape in draft.shapes(x)]
    return [x, draft.input(lengths, "lengths")], {"seq_axis": axis, "batch_axis": batch, "strict": not beyond}


@signature("trilu", ranks=range(2, 7), weight=0.1, error=tolerance.selecting)
def _trilu(draft, x, name):
    return [x, draft.operand([draft.randint(-2, 2) for _ in draft.runs], "int32", "k")], {"upper": draft.chance()}


@signature("argwhere", weight=0.1)
def _argwhere(draft, x, name):
    return [x], {}
