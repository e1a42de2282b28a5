"""Quantised operators that work on each element alone. Fixed point is done in Python's integers."""

import math
from fractions import Fraction

import numpy as np


def _along(parameter, data, axis):
    shape = [-1 if number == axis % data.ndim else 1 for number in range(data.ndim)]
    return parameter.reshape(shape if parameter.size > 1 else ())


def _centred(data, zero_point, axis=-1):
    return data.astype("int64") - _along(zero_point, data, axis)


def _saturated(values, dtype):
    return np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _rounded(values, rounding):
    if rounding == "TOEVEN":
        return np.rint(values).astype("float64")
    if rounding == "TONEAREST":
        return np.trunc(values + np.copysign(0.5, values).astype("float64"))
    return np.floor(values + 0.5).astype("float64")


def _fixed_product(values, ratios, rounding="UPWARD"):
    """Each ratio is first rounded to 31 bits."""

    def times(value, ratio):
        fraction, exponent = math.frexp(ratio)
        exact = value * math.floor(fraction * 2**31 + 0.5) * Fraction(2) ** (exponent - 31)
        sign = -1 if rounding == "TONEAREST" and exact < 0 else 1
        return sign * math.floor(sign * exact + Fraction(1, 2))

    pairs, inverse = np.unique(np.add(values, 1j * np.asarray(ratios, "float64")), return_inverse=True)
    return np.array([times(int(pair.real), pair.imag) for pair in pairs], "int64")[inverse].reshape(values.shape)


def _rescaled(centred, scale, out_scale, out_zero, dtype, rounding="None", precision="None"):
    if rounding != "TOEVEN" and precision in ("None", "int64"):
        return _saturated(_fixed_product(centred, scale.astype("float64") / out_scale, rounding) + out_zero, dtype)
    precision = precision.replace("None", "float32")
    scaled = centred.astype(precision) * (scale.astype(precision) / out_scale.astype(precision))
    if rounding == "TOEVEN":
        return _saturated(_rounded(scaled, rounding) + out_zero, dtype)
    return _saturated(_rounded(scaled + out_zero.astype(precision), rounding), dtype)


def _requantize(attrs, data, scale, zero, *output):
    given = _centred(data, zero, attrs.axis), _along(scale, data, attrs.axis)
    return _rescaled(*given, *output, attrs.out_dtype, attrs.rounding, attrs.compute_dtype)


def _quantize(attrs, data, scale, zero):
    steps = _rounded(data.astype("float32") / _along(scale, data, attrs.axis), attrs.rounding)
    return _saturated(steps + _along(zero, data, attrs.axis), attrs.out_dtype)


def _dequantize(attrs, data, scale, zero):
    values = _centred(data, zero, attrs.axis).astype("float32") * _along(scale, data, attrs.axis)
    return values.astype(attrs.out_dtype)


def _sum(join):
    def compute(attrs, a, b, a_scale, a_zero, b_scale, b_zero, scale, zero):
        terms = (_centred(a, a_zero), a_scale), (_centred(b, b_zero), b_scale)
        if attrs.compute_dtype in ("None", "int64"):
            total = join(*(_fixed_product(x, own.astype("float64") / scale, attrs.rounding) for x, own in terms))
        else:
            how = "int32", attrs.rounding, attrs.compute_dtype
            total = join(*(_rescaled(x, own, scale, zero, *how).astype("int64") - zero for x, own in terms))
        return _saturated(total + zero, a.dtype)

    return compute


def _mul(attrs, a, b, a_scale, a_zero, b_scale, b_zero, *output):
    return _rescaled(
        _centred(a, a_zero) * _centred(b, b_zero),
        a_scale * b_scale,
        *output,
        a.dtype,
        attrs.rounding,
        attrs.compute_dtype,
    )


def _concatenate(attrs, parts, scales, zeros, *output):
    given = zip(parts, scales, zeros, strict=True)
    return np.concatenate([_rescaled(_centred(x, z), s, *output, x.dtype) for x, s, z in given], attrs.axis)


def _leaky_relu(attrs, data, scale, zero, out_scale, out_zero):
    same = _fixed_product(_centred(data, zero), scale.astype("float64") / out_scale) + out_zero
    below = _fixed_product(same, attrs.alpha) + _fixed_product(out_zero, 1 - attrs.alpha)
    return _saturated(np.where(data < zero, below, same), data.dtype)


def _of_reals(function):
    def compute(attrs, data, scale, zero, out_scale, out_zero):
        steps = function(_centred(data, zero).astype("float32") * scale) / out_scale
        return _saturated(np.nan_to_num(_rounded(steps, "TONEAREST") + out_zero), data.dtype)

    return compute


def _rounded_once(function):
    return lambda x: np.float32(function(np.float64(x)))


def _simulated_quantize(attrs, data, code, scale, zero):
    if not 1 <= code <= 3:
        return data
    limits = np.iinfo(["int8", "uint8", "int32"][code - 1])
    steps = _rounded(data / _along(scale, data, attrs.axis), "TONEAREST") + _along(zero, data, attrs.axis)
    return np.clip(steps, limits.min, limits.max).astype(data.dtype)


def _simulated_dequantize(attrs, data, code, scale, zero):
    real = (data - _along(zero, data, attrs.axis).astype(data.dtype)) * _along(scale, data, attrs.axis)
    return real if 1 <= code <= 3 else data


def _block_dense(attrs, data, codes, scale, zero):
    bits = np.unpackbits(codes, axis=-1, bitorder="little").reshape(*scale.shape, -1, attrs.bits)
    steps = bits @ 2 ** np.arange(attrs.bits) - zero[..., None]
    weight = (steps.astype("float32") * scale[..., None]).reshape(len(scale), -1)
    return (data.astype("float64") @ weight.T).astype("float32")


_FUNCTIONS = {
    **{name: _rounded_once(getattr(np, name)) for name in ("abs", "exp", "log", "sqrt", "tanh")},
    "erf": _rounded_once(np.vectorize(math.erf)),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + _rounded_once(np.exp)(-x)),
}

OPERATORS = {
    **{f"qnn.{name}": _of_reals(function) for name, function in _FUNCTIONS.items()},
    "qnn.simulated_quantize": _simulated_quantize,
    "qnn.simulated_dequantize": _simulated_dequantize,
    "qnn.block_dense": _block_dense,
    "qnn.look_up": lambda attrs, data, table: table[data.astype("int64") % 256],
    "qnn.quantize": _quantize,
    "qnn.dequantize": _dequantize,
    "qnn.requantize": _requantize,
    "qnn.add": _sum(np.add),
    "qnn.subtract": _sum(np.subtract),
    "qnn.mul": _mul,
    "qnn.concatenate": _concatenate,
    "qnn.leaky_relu": _leaky_relu,
}
