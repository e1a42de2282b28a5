"""Chains signatures into a valid program with free dims, and two sets of inputs for it."""

import contextlib
from dataclasses import dataclass

import numpy as np

import relay_ops as relay
from relay_ops.ir.expr import free_vars
from tests.random_graphs import tolerance
from tests.random_graphs.draft import Draft, Unsuitable, require
from tests.random_graphs.signatures import SIGNATURES

MAX_ELEMENTS = 100_000
# A comparison says little once the bound on a tensor's error passes this share of its greatest element.
MAX_RELATIVE_ERROR = 0.01
_MAX_ATTEMPTS = 1000

_DTYPES = {"float32": 16, "uint8": 7, "int8": 3, "float16": 3, "float64": 2, "int32": 2, "int64": 1, "bool": 0.3}
_DTYPES |= dict.fromkeys(["int16", "uint16", "uint32", "uint64"], 0.3)

# Operators that only move data fuse into one kernel, whose index arithmetic and branches only a chain of them tries.
_MOVING = dict.fromkeys(["nn.pad", "concatenate"], 8) | {"strided_slice": 4}
_MOVING |= dict.fromkeys(["dyn.nn.pad", "nn.mirror_pad", "reverse", "tile", "repeat", "transpose", "split"], 1.5)
_MOVING |= dict.fromkeys(["stack", "take", "reshape", "squeeze", "expand_dims", "dyn.strided_slice", "negative"], 0.7)
_MOVING |= dict.fromkeys(["nn.space_to_depth", "nn.depth_to_space", "nn.space_to_batch_nd", "nn.batch_to_space_nd"], 1)


@dataclass(frozen=True)
class Case:
    outputs: tuple[relay.Expr, ...]
    runs: tuple[dict[relay.Var, np.ndarray], ...]  # the value of each input, in each run

    @property
    def body(self):
        return self.outputs[0] if len(self.outputs) == 1 else relay.Tuple(self.outputs)

    @property
    def module(self):
        return relay.IRModule.from_expr(self.body)

    def inputs(self, run):
        return {variable.name_hint: self.runs[run][variable] for variable in free_vars(self.body)}


def generate(seed):
    draft = Draft(seed)
    draft.chain.append(_first_input(draft))
    only_moves = draft.chance(0.25)
    for _ in range(draft.randint(2, 5)):
        draft.chain.append(_extended(draft, _move if only_moves else _control if draft.chance(0.12) else _call))
    outputs = (draft.choice(draft.chain[1:-1]), draft.chain[-1]) if draft.chance(0.25) else (draft.chain[-1],)
    return _case(draft, outputs)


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


def _case(draft, outputs):
    variables = free_vars(relay.Tuple(outputs))
    return Case(outputs, tuple({variable: run[variable] for variable in variables} for run in draft.runs))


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
    [signature] = draft.choices(fitting, map(weight, fitting))
    return _drawn(signature, draft, x)


def _move(draft, x):
    return _call(draft, x, lambda signature: _MOVING.get(signature.operator, 0))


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
