"""Reshaping and indexing."""

import relay_ops as relay
from tests.random_graphs import tolerance
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import signature
from tests.random_graphs.signatures.gathering import allowed_indices


@signature("reshape", ranks=range(2, 7), weight=3)
def _reshape(draft, x, name):
    kept = [0] * draft.randint(0, draft.rank(x) - 2)
    factor = draft.choice([n for n in (1, 2, 3, 4) if all(shape[len(kept)] % n == 0 for shape in draft.shapes(x))])
    rest = draft.choice([[-1], [-3, -2], [-4, factor, -1, -2], [-4, -1, factor, -2], [factor, -1]])
    return [x], {"newshape": kept + rest}


@signature("dyn.reshape", ranks=range(2, 7), weight=3)
def _dynamic_reshape(draft, x, name):
    order = draft.sample(range(draft.rank(x)), draft.rank(x))
    if draft.chance(0.2):
        kept = [0] * (draft.rank(x) - 2)
        return [x, draft.operand([[-3, *kept], [*kept, -3]], "int64", "shape")], {}
    if draft.chance():
        return [x, draft.operand([[-1, *dims[1:]] for dims in draft.lengths(x, order)], "int64", "shape")], {}
    dims = relay.take(relay.shape_of(x, "int64"), relay.const(order[1:], "int32"))
    return [x, relay.concatenate([dims, relay.const([-1], "int64")], 0)], {}


@signature("squeeze", ranks=range(3, 7), weight=10)
def _squeeze(draft, x, name):
    axis = draft.randrange(-draft.rank(x), draft.rank(x))
    require(draft.steady(x, axis) == 1)
    return [x], {"axis": [axis]}


@signature("ensure_shape")
def _ensure_shape(draft, x, name):
    return [x], {"shape": [a if a == b and draft.chance() else -1 for a, b in zip(*draft.shapes(x), strict=True)]}


@signature("expand_dims", ranks=range(1, 5), weight=2)
def _expand_dims(draft, x, name):
    return [x], {"axis": draft.randint(-draft.rank(x) - 1, draft.rank(x)), "num_newaxis": draft.randint(1, 2)}


@signature("shape_of", weight=0.2)
def _shape_of(draft, x, name):
    return [x], {"dtype": draft.choice(["int32", "int64"])}


@signature("transpose", weight=3)
def _transpose(draft, x, name):
    return [x], {"axes": draft.sample(range(draft.rank(x)), draft.rank(x)) if draft.chance(0.9) else None}


@signature("concatenate", weight=3)
def _concatenate(draft, x, name):
    axis, dtype = draft.randrange(draft.rank(x)), draft.dtype(x)
    shapes = [(*shape[:axis], draft.randint(1, 5), *shape[axis + 1 :]) for shape in draft.shapes(x)]
    parts = [x, draft.input([draft.data(shape, dtype) for shape in shapes], "y"), x][: draft.randint(2, 3)]
    return [relay.Tuple(draft.sample(parts, len(parts)))], {"axis": axis - draft.choice([0, draft.rank(x)])}


@signature("strided_slice", weight=5)
def _strided_slice(draft, x, name):
    axes = draft.sample(range(draft.rank(x)), min(draft.randint(1, 2), draft.rank(x)))
    if draft.chance(0.2):
        begin, end = zip(*((draft.randint(0, 2), draft.choice([-1, 1, 6, 40])) for _ in axes), strict=True)
        return [x], {"begin": begin, "end": end, "axes": axes, "slice_mode": "size"}
    bounds = []
    for _ in axes:
        low, high = draft.choice([0, 0, 1, 2, -12]), draft.choice([-1, -2, 12, 36, 2**31 - 1])
        step = draft.choice([1, 1, 1, 2, 3, -1, -2])
        bounds.append((low, high, step) if step > 0 else (high, draft.choice([low, -(2**31)]), step))
    return [x], {**dict(zip(("begin", "end", "strides"), zip(*bounds, strict=True), strict=True)), "axes": axes}


@signature("take", ranks=range(2, 7))
def _take(draft, x, name):
    count, axis = draft.randint(1, 6), draft.randrange(-1, draft.rank(x))
    mode = draft.choice(["clip", "wrap", "fast", "signed"])
    picks = [draft.choices(allowed_indices(mode, shape[axis]), k=count) for shape in draft.shapes(x)]
    return [x, draft.operand(picks, "int32", "indices")], {"axis": axis, "mode": mode}


@signature("dyn.strided_slice", error=tolerance.selecting)
def _dynamic_slice(draft, x, name):
    count = draft.randint(1, draft.rank(x))
    choices = [0, 0, 0, 1, -12], [-1, 12, 36, 2**63 - 1], [1, 1, 2]
    return [x, *(draft.operand([draft.choices(c, k=count) for _ in draft.runs], "int64", "bound") for c in choices)], {}


@signature("dyn.squeeze", "dyn.expand_dims", ranks=range(1, 6), weight=0.2, error=tolerance.selecting)
def _dynamic_axis(draft, x, name):
    axis = draft.operand([[draft.randint(-1, draft.rank(x))] for _ in draft.runs], "int64", "axis")
    return [relay.expand_dims(x, axis) if name == "dyn.squeeze" else x, axis], {}


@signature("nn.batch_flatten", weight=0.2, error=tolerance.selecting)
@signature("ndarray_size", weight=0.05)
def _whole(draft, x, name):
    return [x], {}


@signature("reshape_like", weight=0.2, error=tolerance.selecting)
def _reshape_like(draft, x, name):
    return [x, relay.transpose(x)], {}


@signature("slice_like", weight=0.3, error=tolerance.selecting)
def _slice_like(draft, x, name):
    like = draft.input([draft.data([draft.randint(1, n) for n in shape], "int8") for shape in draft.shapes(x)], "like")
    return [x, like], {"axes": [draft.randrange(draft.rank(x))] if draft.chance() else None}


@signature("reverse", "repeat", "stack", weight=0.4, error=tolerance.selecting)
def _with_an_axis(draft, x, name):
    attrs = {"axis": draft.randrange(-draft.rank(x), draft.rank(x))}
    if name == "stack":
        return [relay.Tuple([x, relay.reverse(x, 0)])], attrs
    return [x], attrs | {"repeats": draft.randint(1, 3)} if name == "repeat" else attrs


@signature("split", weight=2, error=tolerance.selecting)
def _split(draft, x, name):
    axis, sections = draft.randrange(-draft.rank(x), draft.rank(x)), draft.randint(2, 3)
    divides = all(shape[axis] % sections == 0 for shape in draft.shapes(x))
    return [x], {"indices_or_sections": sections if divides else sorted(draft.sample(range(1, 5), 2)), "axis": axis}


@signature("tile", "dyn.tile", weight=0.3, error=tolerance.selecting)
def _tile(draft, x, name):
    count = draft.randint(1, draft.rank(x) + 1)
    reps = [draft.choices([1, 1, 1, 2, 3], k=count) for _ in draft.runs]
    return ([x], {"reps": reps[0]}) if name == "tile" else ([x, draft.operand(reps, "int64", "reps")], {})


@signature("nn.pad", "dyn.nn.pad", weight=2, error=tolerance.selecting)
@signature("nn.mirror_pad", weight=0.2, error=tolerance.selecting)
def _pad(draft, x, name):
    axes = draft.sample(range(draft.rank(x)), min(2, draft.rank(x)))
    widths = [[draft.choices(range(4 if a in axes else 1), k=2) for a in range(draft.rank(x))] for _ in draft.runs]
    if name == "nn.mirror_pad":
        return [x], {"pad_width": widths[0], "mode": draft.choice(["SYMMETRIC", "REFLECT"])}
    value = draft.operand([draft.choice([0, 0, 7])] * 2, "int32", "value")
    attrs = {"pad_mode": draft.choice(["constant"] * 4 + ["edge", "reflect", "symmetric", "wrap"])}
    if name == "nn.pad":
        return [x, value], {"pad_width": widths[0], **attrs}
    return [x, draft.operand(widths, "int64", "widths"), value], attrs


@signature("layout_transform", ranks=[4], error=tolerance.selecting)
def _layout_transform(draft, x, name):
    factors = [n for n in (2, 4, 8) if all(shape[1] % n == 0 for shape in draft.shapes(x))]
    return [x], {"src_layout": "NCHW", "dst_layout": draft.choice(["NHWC", *(f"NCHW{n}c" for n in factors)])}
