"""The views that hold a tensor to what its file declares."""

import relay_ops as relay
from relay_ops.dtypes import INTEGERS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import NUMBERS, signature


@signature("ensure_dim", weight=0.3)
def _ensure_dim(draft, x, name):
    axis = draft.randrange(draft.rank(x))
    like = draft.input([draft.data((2, shape[axis]), "float32") for shape in draft.shapes(x)], "like")
    return [x, like], {"axis": axis, "like_axis": -1}


@signature("ensure_rows", weight=0.1)
def _ensure_rows(draft, x, name):
    return [x, draft.input([draft.data(shape[1:], draft.dtype(x)) for shape in draft.shapes(x)], "row")], {}


@signature("ensure_axes", weight=0.1)
def _ensure_axes(draft, x, name):
    zeros = relay.shape_of(x, "int64") - relay.shape_of(x, "int64")
    axes = draft.operand([draft.sample(range(-4, 4), draft.rank(x)) for _ in draft.runs], "int64", "axes")
    return [zeros + axes], {"rank": 8}


@signature("ensure_that", weight=0.1)
def _ensure_that(draft, x, name):
    count = draft.operand([draft.randint(0, 9) for _ in draft.runs], "int64", "count")
    return [x, relay.less(count, relay.const(10, "int64")), count], {"message": "count is {}; it must be a digit"}


@signature("ensure_range", dtypes=INTEGERS, weight=0.3)
def _ensure_range(draft, x, name):
    ends = [(int(value.min()), int(value.max())) for value in draft.values(x)]
    require(all(high < 2**62 for _, high in ends) and all(low > -(2**62) for low, _ in ends))
    return [x, *(draft.operand(pair, "int64", "end") for pair in zip(*ends, strict=True))], {}


@signature("extremes", dtypes=NUMBERS, ranks=[2], weight=0.1)
def _extremes(draft, x, name):
    columns = draft.chance()
    count = draft.randint(1, min(16, *(shape[columns] for shape in draft.shapes(x))))
    return [x], {"count": count, "columns": columns, "nonzero": draft.chance(0.2)}


@signature("ensure_sizes", weight=0.02)
def _ensure_sizes(draft, x, name):
    return [relay.Tuple([x]), relay.Tuple([])], {"checks": "[[],[]]"}
