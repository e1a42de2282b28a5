"""Elementwise operators."""

import math

import numpy as np


def cast(data, dtype):
    """Floats are truncated and saturate on the way to integers, at the last float within the range."""
    if data.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return data.astype(dtype)
    data, limits = data.astype(np.promote_types(data.dtype, "float32")), np.iinfo(dtype)
    high = data.dtype.type(limits.max)
    high = high if int(high) == limits.max else np.nextafter(high, 0)
    return np.fmin(np.fmax(data, data.dtype.type(limits.min)), high).astype(dtype)


def _divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _in_float64(function):
    return lambda data: function(data.astype("float64")).astype(data.dtype)


def _clip(attrs, data):
    return np.clip(data, *cast(np.array([attrs.a_min, attrs.a_max]), data.dtype))


def _bias_add(attrs, data, bias):
    return np.moveaxis(np.moveaxis(data, attrs.axis, -1) + bias, -1, attrs.axis)


def _round_away(data):
    if data.dtype.kind != "f":
        return data
    fraction, whole = np.modf(data)
    return np.copysign(np.abs(whole) + (np.abs(fraction) >= 0.5), data)


def _rounding(function):
    return lambda data: function(data) if data.dtype.kind == "f" else data


def _power(a, b):
    if a.dtype.kind == "f":
        return (a.astype("float64") ** b.astype("float64")).astype(a.dtype)

    def exact(base, exponent):
        return pow(base, abs(exponent), 2**64) if exponent >= 0 or abs(base) == 1 else 0

    return np.asarray(np.frompyfunc(exact, 2, 1)(a.astype(object), b.astype(object)), "uint64").astype(a.dtype)


_OF_FLOATS = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=["float64"]),
}
_AS_IN_NUMPY = (
    *("add", "subtract", "multiply", "maximum", "minimum", "copy", "negative", "abs", "sign", "where"),
    *("equal", "not_equal", "greater", "greater_equal", "less", "less_equal", "isnan", "isinf", "isfinite"),
    *(f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor", "not")),
    *("left_shift", "right_shift"),
)
_WITHOUT_ATTRIBUTES = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY},
    **{name: _in_float64(function) for name, function in _OF_FLOATS.items()},
    "divide": _divide,
    "floor_divide": np.floor_divide,
    "floor_mod": np.remainder,
    "trunc_divide": lambda a, b: _rounding(np.trunc)(_divide(a, b)),
    "mod": np.fmod,
    "trunc_mod": np.fmod,
    "power": _power,
    "floor": _rounding(np.floor),
    "ceil": _rounding(np.ceil),
    "trunc": _rounding(np.trunc),
    "round": _round_away,
    "round_even": _rounding(np.rint),
    "cast_like": lambda data, like: cast(data, like.dtype),
    "nn.relu": lambda data: np.maximum(data, 0),
}

OPERATORS = {
    **{name: lambda attrs, *arrays, f=function: f(*arrays) for name, function in _WITHOUT_ATTRIBUTES.items()},
    "nn.leaky_relu": lambda attrs, data: np.where(data < 0, data * attrs.alpha, data),
    "clip": _clip,
    "cast": lambda attrs, data: cast(data, attrs.dtype),
    "nn.bias_add": _bias_add,
}
