"""Chains signatures into a valid program with free dims, and two sets of inputs for it."""

import contextlib
import math
import re
from dataclasses import dataclass, field

import numpy as np

import relay_ops as relay
from relay_ops.ir.expr import free_vars
from relay_ops.ir.operator import get
from relay_ops.plan.bands.settings import Banding
from tests.random_graphs import tolerance
from tests.random_graphs.draft import Draft, Unsuitable, require
from tests.random_graphs.signatures import SIGNATURES

MAX_ELEMENTS = 100_000
# A comparison says little once the bound on a tensor's error passes this share of its greatest element.
MAX_RELATIVE_ERROR = 0.01
# The seeds from here on draw chains that run in bands.
FIRST_CHAIN = 1_000_000
_MAX_ATTEMPTS = 1000

_DTYPES = {"float32": 16, "uint8": 7, "int8": 3, "float16": 3, "float64": 2, "int32": 2, "int64": 1, "bool": 0.3}
_DTYPES |= dict.fromkeys(["int16", "uint16", "uint32", "uint64"], 0.3)

# Operators that only move data fuse into one kernel, whose index arithmetic and branches only a chain of them tries.
_MOVING = dict.fromkeys(["nn.pad", "concatenate"], 8) | {"strided_slice": 4}
_MOVING |= dict.fromkeys(["dyn.nn.pad", "nn.mirror_pad", "reverse", "tile", "repeat", "transpose", "split"], 1.5)
_MOVING |= dict.fromkeys(["stack", "take", "reshape", "squeeze", "expand_dims", "dyn.strided_slice", "negative"], 0.7)
_MOVING |= dict.fromkeys(["nn.space_to_depth", "nn.depth_to_space", "nn.space_to_batch_nd", "nn.batch_to_space_nd"], 1)
_LAYERS = {r"conv\dd": 8, r"pool\dd": 3, "resize|upsampling|interpolate": 4, "_to_(space|depth|batch)": 2}


@dataclass(frozen=True)
class Case:
    outputs: tuple[relay.Expr, ...]
    runs: tuple[dict[relay.Var, np.ndarray], ...]  # the value of each input, in each run
    banding: Banding = field(default_factory=Banding)

    @property
    def body(self):
        return self.outputs[0] if len(self.outputs) == 1 else relay.Tuple(self.outputs)

    @property
    def module(self):
        return relay.IRModule.from_expr(self.body)

    def inputs(self, run):
        return {variable.name_hint: self.runs[run][variable] for variable in free_vars(self.body)}


def generate(seed):
    if seed >= FIRST_CHAIN:
        return _chain(seed)
    draft = Draft(seed)
    draft.chain.append(_first_input(draft))
    only_moves = draft.chance(0.25)
    for _ in range(draft.randint(2, 5)):
        draft.chain.append(_extended(draft, _move if only_moves else _control if draft.chance(0.12) else _call))
    outputs = (draft.choice(draft.chain[1:-1]), draft.chain[-1]) if draft.chance(0.25) else (draft.chain[-1],)
    return _case(draft, outputs, forces_bands=draft.chance())


def _chain(seed):
    """Layers with windows, skip connections and statistics of the whole image, in bands of a drawn size."""
    draft = Draft(seed)
    draft.chain.append(_first_input(draft))
    draft.chain.append(_extended(draft, _layer))
    for _ in range(draft.randint(2, 5)):
        draft.chain.append(_extended(draft, _link))
    outputs = (draft.choice(draft.chain[1:-1]), draft.chain[-1]) if draft.chance(0.25) else (draft.chain[-1],)
    return _case(draft, outputs, forces_bands=True)


def one_call(signature, seed=0):
    """A program that ends in a call by this signature."""
    for attempt in range(_MAX_ATTEMPTS):
        draft = Draft(f"{signature.operator} {seed} {attempt}")
        x = _first_input(draft, signature.dtypes)
        if draft.rank(x) > max(signature.ranks):
            x = relay.reshape(x, [0] * (max(signature.ranks) - 1) + [-1])
        draft.chain.append(x)
        with contextlib.suppress(Unsuitable):
            require(draft.rank(x) in signature.ranks)
            return _case(draft, (_checked(draft, _drawn(signature, draft, x)),))
    raise Unsuitable(f"no call of {signature.operator} was found in {_MAX_ATTEMPTS} attempts")


def _case(draft, outputs, *, forces_bands=False):
    variables = free_vars(relay.Tuple(outputs))
    runs = tuple({variable: run[variable] for variable in variables} for run in draft.runs)
    if not forces_bands:
        return Case(outputs, runs)
    rows, columns = draft.choice([1, 1, 1, 2, 2, 3, 4, 5, 8]), draft.choice([0, 0, 0, 1, 2, 3, 5, 16, 33])
    return Case(outputs, runs, Banding(rows=rows, columns=columns, holds=draft.chance(), shares=draft.chance()))


def _first_input(draft, dtypes=tuple(_DTYPES)):
    spatial, multiple = draft.choice([1, 2, 2, 2, 2, 2, 2, 3]), draft.choice([1, 1, 2, 2, 3, 4])
    channels = draft.choice([1, 2, 3, 3, 4, 4, 8, 9, 16, 19])
    packing = [draft.choice([2, 4, 16])] if draft.usual_layout == "packed" else []
    batches = draft.choice([(1, 1), (1, 1), (1, 2), (2, 2), (4, 4), (4, 8), (6, 2)])
    dtype, arrays = draft.choices(list(dtypes), [_DTYPES[name] for name in dtypes])[0], []
    for batch in batches:
        sizes = [draft.randint(1, 14 // multiple) * multiple for _ in range(spatial)]
        if draft.chance(0.4):
            sizes[-1] = draft.randint(48 // multiple, 150 // multiple) * multiple  # several vectors, and a tail
        shape = [batch, *sizes, channels] if draft.usual_layout == "last" else [batch, channels, *sizes, *packing]
        if np.prod(shape) > MAX_ELEMENTS / 4:
            return _first_input(draft, dtypes)
        arrays.append(draft.image(arrays[0].shape if arrays and draft.is_static else shape, dtype))
    return draft.input(arrays, free=0.2)


def _extended(draft, extend):
    """The first expression that `extend` draws whose values are worth comparing."""
    while True:
        try:
            return _checked(draft, extend(draft, draft.chain[-1]))
        except Unsuitable:
            continue


def _checked(draft, expr):
    for value, run in zip(draft.values(expr), draft.runs, strict=True):
        require(1 <= value.size <= MAX_ELEMENTS and 1 <= value.ndim <= 6 and np.isfinite(value).all())
        peak = np.abs(value.astype("float64")).max()
        require(tolerance.bound(expr, run) <= max(MAX_RELATIVE_ERROR * peak, 1 if value.dtype.kind in "iu" else 0))
    return expr


def _call(draft, x, weight=lambda signature: signature.weight):
    fitting = [entry for entry in SIGNATURES if draft.dtype(x) in entry.dtypes and draft.rank(x) in entry.ranks]
    require(any(map(weight, fitting)))
    [signature] = draft.choices(fitting, map(weight, fitting))
    return _drawn(signature, draft, x)


def _move(draft, x):
    return _call(draft, x, lambda signature: _MOVING.get(signature.operator, 0))


def _layer(draft, x):
    [family] = draft.choices(list(_LAYERS), list(_LAYERS.values()))
    return _call(draft, x, lambda signature: signature.weight * bool(re.search(family, signature.operator)))


def _other_with_rule(draft, x):
    def weight(signature):
        is_layer = re.search("|".join(_LAYERS), signature.operator)
        return math.sqrt(signature.weight) if get(signature.operator).window_rule and not is_layer else 0

    return _call(draft, x, weight)


def _image_axes(draft, x):
    """The channels' and the spatial ones, in the usual layout."""
    rank = draft.rank(x) - (draft.usual_layout == "packed")
    require(rank > 2)
    return (rank - 1, list(range(1, rank - 1))) if draft.usual_layout == "last" else (1, list(range(2, rank)))


def _skip(draft, x):
    """Joined to an earlier tensor, at the size of that."""
    (channels, spatial), earlier = _image_axes(draft, x), draft.choice(draft.chain)
    require((draft.rank(earlier), draft.dtype(earlier)) == (draft.rank(x), draft.dtype(x)))
    others = [axis for axis in range(draft.rank(x)) if axis not in (channels, *spatial)]
    require(draft.lengths(earlier, others) == draft.lengths(x, others))
    sizes, unused = relay.take(relay.shape_of(earlier, "int64"), relay.const(spatial)), relay.const([], "float32")
    mode = "linear" if "float" in draft.dtype(x) and draft.chance() else "nearest"
    resized = relay.Call("image.onnx_resize", [x, unused, unused, sizes], {"axes": spatial, "mode": mode})
    return relay.concatenate(draft.sample([earlier, resized], 2), channels)


def _gate(draft, x):
    """As a squeeze-and-excite or an instance norm, it needs a statistic of the whole image."""
    require(draft.dtype(x) != "bool")
    along, kind = (_image_axes(draft, x)[1], True), draft.choice(["max", "min", "sum", "mean", "mean", "variance"])
    if kind != "variance":
        return x - getattr(relay, kind)(x, *along)
    require("float" in draft.dtype(x))
    mean = relay.mean(x, *along)
    return (x - mean) * relay.variance(x, *along, with_mean=mean)


def _split_and_merged(draft, x):
    """Channels move into one spatial axis through reshapes, as in half a pixel shuffle."""
    channels, spatial = _image_axes(draft, x)
    axis, factor = draft.choice(spatial), draft.choice([2, 3])
    require(draft.steady(x, channels) % factor == 0)
    split = relay.reshape(x, [*[0] * channels, -4, -1, factor, -2])
    order = [other for other in range(draft.rank(split)) if other != channels + 1]
    order.insert(axis + 1, channels + 1)
    return relay.reshape(relay.transpose(split, order), [*[0] * axis, -3, -2])


def _link(draft, x):
    links = {_layer: 14, _other_with_rule: 5, _move: 3, _skip: 2, _gate: 2, _split_and_merged: 1, _call: 0.5}
    return draft.choices(list(links), list(links.values()))[0](draft, x)


def _drawn(signature, draft, x):
    expr = relay.Call(signature.operator, *signature.draw(draft, x, signature.operator))
    if isinstance(value := draft.values(expr)[0], tuple):
        expr = relay.TupleGetItem(expr, draft.randrange(len(value)))
    return expr if draft.rank(expr) else relay.expand_dims(expr, 0)


def _control(draft, x):
    if draft.chance() or any(tolerance.bound(x, run) for run in draft.runs):
        return _branch(draft, x)
    return _loop(draft, x)


def _loop(draft, x):
    """A few turns, by a tail call or not, that each move the data. Its dims may change, and `x` may be captured."""
    state = relay.var("state", shape=[relay.Any()] * draft.rank(x), dtype=draft.dtype(x))
    turn, name, one = relay.var("turn", "int32"), relay.Var("loop"), relay.const(1)
    count = draft.operand([draft.randint(0, 4) for _ in draft.runs], "int32", "turns")
    axis, is_tail = draft.randrange(draft.rank(x)), draft.chance(0.75)
    moves = [
        lambda data: relay.concatenate([data, x], axis),
        lambda data: relay.concatenate([x, data], axis),
        lambda data: relay.concatenate([data, relay.take(data, relay.reshape(turn, [1]), axis)], axis),
        lambda data: relay.reverse(data, axis),
        lambda data: relay.maximum(data, relay.take(x, relay.reshape(turn, [1]), axis)),
        lambda data: relay.If(relay.equal(turn, one), x, data),
    ]
    first, second = draft.choices(moves, k=2)
    again = name(turn + one, second(first(state))) if is_tail else second(name(turn + one, first(state)))
    function = relay.Function([turn, state], relay.If(relay.less(turn, count), again, state))
    return relay.Let(name, function, name)(relay.const(0), x)


def _branch(draft, x):
    """An `if` on an input or on a dim. Its branches may differ in shape."""
    first = _checked(draft, _call(draft, x))
    second = x if draft.chance(0.3) else _checked(draft, _call(draft, x))
    require((draft.rank(first), draft.dtype(first)) == (draft.rank(second), draft.dtype(second)))
    if draft.chance():
        condition = draft.operand(draft.sample([True, False], 2), "bool", "condition")
    else:
        axis = draft.randrange(draft.rank(x))
        dim = relay.take(relay.shape_of(x), relay.const(axis))
        condition = relay.greater(dim, relay.const(min(shape[axis] for shape in draft.shapes(x))))
    return relay.If(condition, *draft.sample([first, second], 2))
