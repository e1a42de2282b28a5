"""Normalisation, softmax, dropout and PReLU, in float64."""

import numpy as np

from tests import reference


def _along(vector, attrs, data):
    return vector.astype("float64").reshape(-1, *[1] * (data.ndim - 1 - attrs.axis % data.ndim))


def _affine(attrs, data, gamma, beta):
    return data * (_along(gamma, attrs, data) if attrs.scale else 1) + _along(beta, attrs, data) * attrs.center


def _standardized(attrs, data, axes):
    return (data - data.mean(axes, keepdims=True)) / np.sqrt(data.var(axes, keepdims=True) + attrs.epsilon)


def _batch_norm(attrs, data, gamma, beta, mean, variance):
    standard = (data - _along(mean, attrs, data)) / np.sqrt(_along(variance, attrs, data) + attrs.epsilon)
    return _affine(attrs, standard, gamma, beta).astype(data.dtype), mean, variance


def _group_norm(attrs, data, gamma, beta):
    """Without a number of groups, each channel is one."""
    planar = np.moveaxis(data, attrs.axis, 1)
    grouped = planar.reshape(len(planar), attrs.get("num_groups", planar.shape[1]), -1)
    return _affine(
        attrs, np.moveaxis(_standardized(attrs, grouped, 2).reshape(planar.shape), 1, attrs.axis), gamma, beta
    )


def _standardize(attrs, data):
    axes = tuple(range(attrs.axis % data.ndim, data.ndim))
    data = data - data.mean(axes, keepdims=True) if attrs.centred else data
    return data / np.sqrt((data * data).mean(axes, keepdims=True) + attrs.epsilon)


def _l2_normalize(attrs, data):
    return data / np.sqrt(np.maximum((data * data).sum(attrs.axis or None, keepdims=True), attrs.eps))


def _lrn(attrs, data):
    squares = np.moveaxis(data * data, attrs.axis, 0)
    starts = np.arange(len(squares)) - attrs.size // 2
    means = np.stack([squares[max(start, 0) : start + attrs.size].sum(0) for start in starts]) / attrs.size
    return data / (attrs.bias + attrs.alpha * np.moveaxis(means, 0, attrs.axis)) ** attrs.beta


def _log_softmax(attrs, data):
    shifted = data - data.max(attrs.axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(attrs.axis, keepdims=True))


def _shiftmax(x, one, axis):
    halvings = np.minimum((x // 16 - x - x // 2) // one, 20)
    powers = ((x + x // 2 - x // 16 + halvings * one) // 2 + one) << (halvings.max(axis, keepdims=True) - halvings)
    total = np.maximum(powers.sum(axis, keepdims=True), 1)
    return np.where(total <= 2**30, 2**30 // total * powers >> 23, np.trunc(128 * powers / total)).astype("int32")


def _quantized_softmax(attrs, data, scale, zero_point, output_scale, output_zero_point):
    """Unless it is Relay's, exponentials are integers of 24 bits, and their shares are float32."""
    below = data.max(attrs.axis, keepdims=True).astype("int64") - data
    if data.dtype == "int8" and scale <= 1:
        shares = _shiftmax(-below, int(float(1 / scale) + 0.5), attrs.axis)
        given = [shares, np.float32(1 / 128), np.int32(0), output_scale, output_zero_point]
        return reference.compute(
            "qnn.requantize", given, {"rounding": attrs.rounding, "compute_dtype": attrs.compute_dtype}
        )
    powers = np.rint(np.exp(-below * float(scale)) * 2**24)
    steps = (powers.astype("float32") / powers.sum(attrs.axis, keepdims=True).astype("float32")) / output_scale
    limits = np.iinfo(data.dtype)
    return np.clip(np.floor(steps.astype("float64") + 0.5) + output_zero_point, limits.min, limits.max).astype(
        data.dtype
    )


def _in_float64(function):
    return lambda attrs, data, *rest: function(attrs, data.astype("float64"), *rest).astype(data.dtype)


_OF_FLOATS = {
    "nn.layer_norm": lambda attrs, data, *vectors: _affine(attrs, _standardized(attrs, data, attrs.axis), *vectors),
    "nn.instance_norm": _group_norm,
    "nn.group_norm": _group_norm,
    "nn.standardize": _standardize,
    "nn.l2_normalize": _l2_normalize,
    "nn.lrn": _lrn,
    "nn.prelu": lambda attrs, data, alpha: np.where(data < 0, data * _along(alpha, attrs, data), data),
    "nn.log_softmax": _log_softmax,
    **dict.fromkeys(["nn.softmax", "nn.fast_softmax"], lambda attrs, data: np.exp(_log_softmax(attrs, data))),
    "nn.cross_entropy": lambda attrs, predictions, targets: -(np.log(predictions) * targets).sum() / len(targets),
    "nn.cross_entropy_with_logits": lambda attrs, predictions, targets: -(predictions * targets).sum() / len(targets),
}
OPERATORS = {
    **{name: _in_float64(function) for name, function in _OF_FLOATS.items()},
    "nn.batch_norm": _batch_norm,
    "nn.dropout": lambda attrs, data: (data, np.ones_like(data)),
    "qnn.softmax": _quantized_softmax,
}
