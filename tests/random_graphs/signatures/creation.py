"""Operators that make a tensor from a shape and a few numbers. Here those come from the tensor before."""

import relay_ops as relay
from relay_ops.dtypes import DTYPES
from tests.random_graphs import tolerance
from tests.random_graphs.signatures import NUMBERS, signature


def _exact(attrs, operands, errors, result):
    return 0


def _value(draft):
    return draft.operand([draft.randint(0, 100) for _ in draft.runs], "int32", "value")


@signature("zeros", "ones", "full", "dyn.zeros", "dyn.ones", "dyn.full", weight=0.05)
def _filled(draft, x, name):
    arguments, attrs = [_value(draft)] if name.endswith("full") else [], {"dtype": draft.choice(list(DTYPES))}
    if name.startswith("dyn."):
        return [*arguments, relay.shape_of(x)], attrs
    return arguments, {"shape": draft.shapes(x)[0], **attrs}


@signature("zeros_like", "ones_like", "full_like", weight=0.05, error=_exact)
def _like(draft, x, name):
    return [x, _value(draft)] if name == "full_like" else [x], {}


@signature("broadcast_to", "dyn.broadcast_to", "broadcast_to_like", weight=0.2, error=tolerance.selecting)
def _broadcast(draft, x, name):
    if name == "broadcast_to":
        return [x], {"shape": [2, *[1] * draft.rank(x)], "bidirectional": True}
    shapes = [[2, *(3 if n == 1 and draft.chance() else n for n in shape)] for shape in draft.shapes(x)]
    if name == "dyn.broadcast_to":
        return [x, draft.operand(shapes, "int64", "shape")], {}
    return [x, draft.input([draft.data(shape, "int8") for shape in shapes], "like")], {}


@signature("arange", weight=0.1)
def _arange(draft, x, name):
    dtype = draft.choice(["float32", "int32", "int64"])
    ends = [relay.const(-3, dtype), relay.ndarray_size(x).astype(dtype)]
    step = draft.choice([1, 2, -1, -3])
    return [*ends[:: 1 if step > 0 else -1], relay.const(step, dtype)], {"dtype": dtype}


@signature("one_hot", "dyn.one_hot", dtypes=NUMBERS, ranks=range(1, 5), weight=0.1)
def _one_hot(draft, x, name):
    arguments = [x, _value(draft), _value(draft)]
    attrs = {"axis": draft.randint(-1, draft.rank(x)), "dtype": draft.choice(["float32", "uint8"])}
    if name == "one_hot":
        return arguments, {"depth": 3, **attrs}
    return [*arguments, draft.operand([2, draft.randint(1, 4)], "int32", "depth")], attrs


@signature("meshgrid", ranks=range(1, 3), weight=0.5, error=tolerance.selecting)
def _meshgrid(draft, x, name):
    vectors = [relay.reshape(x, [-1]), draft.constant([3], draft.dtype(x))]
    return [relay.Tuple(draft.sample(vectors, 2))], {"indexing": draft.choice(["ij", "xy"])}
