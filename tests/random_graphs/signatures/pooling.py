"""Pooling."""

import math

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import FLOATS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import NUMBERS, signature
from tests.random_graphs.signatures.convolution import BYTES, zero_point
from tests.random_graphs.tolerance import epsilon, peak, selecting, stored

_AVERAGED = (*FLOATS, *BYTES, "int16", "uint16", "int32", "uint32")


def _mean_error(attrs, operands, errors, result):
    if result.dtype.kind != "f":
        return math.inf if errors[0] else 0
    # An adaptive window may reach one pixel further each way than its share.
    sizes = zip(operands[0].shape, result.shape, strict=True)
    terms = math.prod(attrs.get("pool_size") or (old // new + 2 * (old != new) for old, new in sizes))
    return stored(errors[0] + (terms + 1) * epsilon(result.dtype) * peak(operands[0]), result)


def _spatial(name):
    return "DHW"[-int(name[-2]) :]


def _sliding(draft, x, name):
    spatial = _spatial(name)
    layout, axes = draft.layout(x, spatial)
    require(not layout.endswith("n"))
    choices = {"pool_size": [1, 2, 2, 3, 3, 5], "strides": [1, 2, 2, 3], "dilation": [1, 1, 1, 2]}
    attrs = {key: [draft.choice(values) for _ in spatial] for key, values in choices.items()}
    if draft.chance(0.2):
        attrs["auto_pad"] = draft.choice(["SAME_UPPER", "SAME_LOWER"])
    else:
        padding = [draft.randint(0, taps // 2) for taps in attrs["pool_size"] * 2]
        padded = np.min(draft.lengths(x, axes), 0) + np.reshape(padding, (2, -1)).sum(0)
        attrs["overhangs"] = draft.chance(0.3)
        padded += (np.array(attrs["strides"]) - 1) * attrs["overhangs"]
        require((padded > (np.array(attrs["pool_size"]) - 1) * attrs["dilation"]).all())
        attrs |= {"padding": padding, "ceil_mode": draft.chance(0.4), "starts_inside": draft.chance()}
    if "avg" in name:
        attrs["count_include_pad"] = draft.chance()
    pairs = [(relay.const(draft.uniform(0.5, 2)), zero_point(draft, draft.dtype(x))) for _ in "io" if "qnn." in name]
    return [x, *(item for pair in pairs for item in pair)], {**attrs, "layout": layout}


def _adaptive(draft, x, name):
    layout, axes = draft.layout(x, _spatial(name))
    require(not layout.endswith("n"))
    if name.startswith("dyn."):
        return [x, draft.size_tensor(x, axes)], {"layout": layout}
    sizes = {} if "global" in name else {"output_size": [draft.choice([1, 1, 2, 3, 6, 7]) for _ in axes]}
    return [x], {**sizes, "layout": layout}


for _kind, _rules in (
    ("max", {"dtypes": NUMBERS, "error": selecting}),
    ("avg", {"dtypes": _AVERAGED, "error": _mean_error}),
):
    for _rank in (1, 2, 3):
        _ranks = [_rank + 2, _rank + 3]
        signature(f"nn.{_kind}_pool{_rank}d", ranks=_ranks, weight=3, **_rules)(_sliding)
        signature(f"nn.adaptive_{_kind}_pool{_rank}d", ranks=_ranks, **_rules)(_adaptive)
    signature(f"nn.global_{_kind}_pool2d", f"dyn.nn.adaptive_{_kind}_pool2d", ranks=[4, 5], weight=0.5, **_rules)(
        _adaptive
    )
signature("qnn.avg_pool2d", dtypes=BYTES, ranks=[4])(_sliding)
