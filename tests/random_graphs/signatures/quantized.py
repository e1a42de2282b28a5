"""Quantised operators that work on each element alone. All are exact."""

import numpy as np

import relay_ops as relay
from tests.random_graphs.signatures import signature
from tests.random_graphs.signatures.elementwise import partner

BYTES = ("int8", "uint8")


def _pair(draft, dtype, count=(), *, constant=False):
    """A scale and a zero point. Powers of two put results on ties."""
    limits = np.iinfo(dtype if dtype in BYTES else "int8")
    scales = [draft.choice([0.125, 0.5, draft.uniform(0.02, 1)]) for _ in range(np.prod(count, dtype=int))]
    values = np.float32(scales).reshape(count), np.int32(draft.randint(limits.min, limits.max))
    return [relay.const(v) if constant else draft.operand([v, v], v.dtype, "q") for v in values]


def _by_channel(draft, x, dtype):
    axis = draft.randrange(-draft.rank(x), draft.rank(x))
    return _pair(draft, dtype, (draft.steady(x, axis),) if draft.chance() else ()), axis


@signature("qnn.quantize", dtypes=["float32", "float16"], weight=2)
def _quantize(draft, x, name):
    pair, axis = _by_channel(draft, x, dtype := draft.choice(BYTES))
    return [x, *pair], {"axis": axis, "out_dtype": dtype, "rounding": draft.choice(["TONEAREST", "TOEVEN"])}


@signature("qnn.dequantize", dtypes=BYTES, weight=2)
def _dequantize(draft, x, name):
    pair, axis = _by_channel(draft, x, draft.dtype(x))
    return [x, *pair], {"axis": axis}


@signature("qnn.requantize", dtypes=[*BYTES, "int16"], weight=2)
def _requantize(draft, x, name):
    (pair, axis), dtype = _by_channel(draft, x, draft.dtype(x)), draft.choice([*BYTES, "int32"])
    rounding = draft.choice(["None", "UPWARD", "TONEAREST", "TOEVEN"])
    attrs = {"rounding": rounding, "compute_dtype": draft.choice(["None", "None", "float32", "float64"])}
    return [x, *pair, *_pair(draft, dtype)], {"axis": axis, "out_dtype": dtype, **attrs}


@signature("qnn.add", "qnn.subtract", "qnn.mul", dtypes=BYTES)
def _binary(draft, x, name):
    pairs = [item for _ in range(3) for item in _pair(draft, draft.dtype(x))]
    return [x, partner(draft, x), *pairs], {
        "rounding": draft.choice(["None", "TONEAREST"]),
        "compute_dtype": draft.choice(["None", "None", "float32"]),
    }


@signature("qnn.concatenate", dtypes=BYTES, weight=0.5)
def _concatenate(draft, x, name):
    first, second = (_pair(draft, draft.dtype(x)) for _ in range(2))
    tuples = map(relay.Tuple, [(x, x), *zip(first, second, strict=True)])
    return [*tuples, *first], {"axis": draft.randrange(draft.rank(x))}


@signature("qnn.abs", "qnn.erf", "qnn.exp", "qnn.hardswish", "qnn.leaky_relu", dtypes=BYTES, weight=0.2)
@signature("qnn.log", "qnn.rsqrt", "qnn.sigmoid", "qnn.sqrt", "qnn.tanh", dtypes=BYTES, weight=0.2)
def _unary(draft, x, name):
    return [x, *(item for _ in range(2) for item in _pair(draft, draft.dtype(x), constant=True))], {}


@signature("qnn.look_up", dtypes=BYTES, weight=0.3)
def _look_up(draft, x, name):
    return [x, relay.const(np.uint8(draft.sample(range(256), 256)).view(draft.choice(BYTES)))], {}


@signature("qnn.simulated_quantize", "qnn.simulated_dequantize", dtypes=["float32"], weight=0.3)
def _simulated(draft, x, name):
    pair, axis = _by_channel(draft, x, "int8")
    return [x, draft.operand([draft.randint(0, 3) for _ in draft.runs], "int32", "code"), *pair], {"axis": axis}
