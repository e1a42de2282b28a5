"""Normalisation, softmax, dropout and PReLU."""

import math

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import FLOATS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import signature
from tests.random_graphs.signatures.convolution import BYTES, zero_point
from tests.random_graphs.tolerance import epsilon, peak, selecting, stored

# Each is a handful of operations besides its sums, and an exponential or a logarithm errs by a few roundings.
_ROUNDINGS = 16


def _perturbed(operands, errors, result, terms=0):
    """The error of the data, and the roundings of a sum of so many terms as if they were the data's."""
    return errors[0] + (terms + _ROUNDINGS) * epsilon(result.dtype) * peak(operands[0])


def _batch_norm_error(attrs, operands, errors, result):
    _, gamma, beta, mean, variance = operands
    gain = max(peak(gamma), 1) / math.sqrt(float(variance.min()) + attrs.epsilon)
    shift = _ROUNDINGS * epsilon(result[0].dtype) * (gain * peak(mean) + peak(beta))
    return stored(gain * _perturbed(operands, errors, result[0]) + shift, result[0])


def _standardizing_error(terms):
    def error(attrs, operands, errors, result):
        """The deviation is at least the root of epsilon, and its own error scales the standardised value."""
        data, gamma, beta = operands
        moved = _perturbed(operands, errors, result, math.sqrt(terms(attrs, data))) / math.sqrt(attrs.epsilon)
        shift = _ROUNDINGS * epsilon(result.dtype) * peak(beta)
        return stored(2 * moved * (max(peak(gamma), 1) + peak(result) + peak(beta)) + shift, result)

    return error


def _norm(draft, x, name):
    rank = draft.rank(x)
    axis = draft.choice([1, -1]) if name != "nn.layer_norm" else draft.randrange(-rank, rank)
    channels, dtype = draft.steady(x, axis), draft.dtype(x)
    vectors = [draft.data([channels], dtype) for _ in range(4 if name == "nn.batch_norm" else 2)]
    vectors[3:] = [np.abs(variance) for variance in vectors[3:]]
    attrs = {"axis": axis, "epsilon": draft.choice([0.1, 1.0]), "center": draft.chance(0.8), "scale": draft.chance(0.8)}
    if name == "nn.group_norm":
        attrs["num_groups"] = draft.choice([count for count in (1, 2, 3, channels) if channels % count == 0])
    return [x, *map(relay.const, vectors)], attrs


_BY_IMAGE = _standardizing_error(lambda attrs, data: data[0].size / attrs.get("num_groups", data.shape[attrs.axis]))
signature("nn.batch_norm", dtypes=FLOATS, ranks=range(2, 6), weight=2, error=_batch_norm_error)(_norm)
signature("nn.layer_norm", dtypes=FLOATS, error=_standardizing_error(lambda attrs, data: data.shape[attrs.axis]))(_norm)
signature("nn.instance_norm", "nn.group_norm", dtypes=FLOATS, ranks=range(3, 6), error=_BY_IMAGE)(_norm)


def _standardize_error(attrs, operands, errors, result):
    moved = _perturbed(operands, errors, result) / math.sqrt(attrs.epsilon)
    return stored(2 * moved * (1 + peak(result)), result)


@signature("nn.standardize", dtypes=["float32"], weight=0.5, error=_standardize_error)
def _standardize(draft, x, name):
    return [x], {"axis": draft.randrange(draft.rank(x)), "epsilon": draft.choice([0.1, 1.0]), "centred": draft.chance()}


def _l2_error(attrs, operands, errors, result):
    terms = operands[0].shape[attrs.axis[0]]
    return stored(
        (1 + math.sqrt(terms)) * errors[0] / math.sqrt(attrs.eps) + (terms + 4) * epsilon(result.dtype), result
    )


@signature("nn.l2_normalize", dtypes=FLOATS, weight=0.5, error=_l2_error)
def _l2_normalize(draft, x, name):
    return [x], {"eps": draft.choice([1e-6, 1.0]), "axis": [draft.randrange(draft.rank(x))]}


def _lrn_error(attrs, operands, errors, result):
    """With a bias of at least 1, no slope is above 1 + 2 * beta. A power's rounding grows with its logarithm."""
    roundings = _ROUNDINGS * math.log(8 + peak(operands[0]) ** 2)
    return stored(
        (1 + 2 * attrs.beta * attrs.size) * errors[0] + roundings * epsilon(result.dtype) * peak(result), result
    )


@signature("nn.lrn", dtypes=FLOATS, weight=0.5, error=_lrn_error)
def _lrn(draft, x, name):
    attrs = {"size": draft.randint(1, 5), "bias": draft.uniform(1, 2), "alpha": draft.choice([1e-4, 0.5])}
    return [x], {**attrs, "axis": draft.randrange(draft.rank(x)), "beta": draft.choice([0.5, 0.75])}


def _prelu_error(attrs, operands, errors, result):
    return stored(errors[0] * max(peak(operands[1]), 1), result)


@signature("nn.prelu", dtypes=FLOATS, error=_prelu_error)
def _prelu(draft, x, name):
    axis = draft.randrange(draft.rank(x))
    return [x, draft.constant([draft.steady(x, axis)], draft.dtype(x))], {"axis": axis}


@signature("nn.dropout", dtypes=FLOATS, weight=0.3, error=selecting)
def _dropout(draft, x, name):
    return [x], {"rate": draft.random()}


def _softmax_error(attrs, operands, errors, result):
    sums = (operands[0].shape[attrs.axis] + _ROUNDINGS) * epsilon(result.dtype)
    return stored(2 * (errors[0] + epsilon(result.dtype) * peak(operands[0])) + sums, result)


@signature("nn.softmax", "nn.fast_softmax", "nn.log_softmax", dtypes=FLOATS, weight=1.5, error=_softmax_error)
def _softmax(draft, x, name):
    return [x], {"axis": draft.randrange(-draft.rank(x), draft.rank(x))}


@signature("qnn.softmax", dtypes=BYTES)
def _quantized_softmax(draft, x, name):
    dtype, axis = draft.dtype(x), draft.randrange(draft.rank(x))
    require(min(shape[axis] for shape in draft.shapes(x)) > 1)
    lowest = relay.const(np.iinfo(dtype).min, "int32")
    return [x, relay.const(draft.uniform(0.01, 0.3)), zero_point(draft, dtype), relay.const(1 / 256), lowest], {
        "axis": axis
    }


def _entropy_error(attrs, operands, errors, result):
    """The data are the targets. Predictions are from 1/8 to 1, so neither they nor their logarithms reach 3."""
    term = _perturbed(operands[1:], errors[1:], result, operands[1].size)
    return stored(3 * operands[1].shape[1] * term, result)


@signature(
    "nn.cross_entropy",
    "nn.cross_entropy_with_logits",
    dtypes=["float32", "float64"],
    ranks=[2],
    weight=0.3,
    error=_entropy_error,
)
def _cross_entropy(draft, x, name):
    generator = np.random.default_rng(draft.getrandbits(64))
    return [
        draft.input([generator.uniform(1 / 8, 1, shape).astype(draft.dtype(x)) for shape in draft.shapes(x)]),
        x,
    ], {}
