"""Random numbers, from Threefry as Relay uses it."""

import math

import numpy as np

_ROTATIONS = np.array([[14, 16], [52, 57], [23, 40], [5, 37], [25, 33], [46, 12], [58, 22], [32, 32]], "uint64")


def _bits(key, shape):
    whole, rest = divmod(math.prod(map(int, shape)), 4)
    x = key[4:8] + np.array([[n] * 4 for n in range(whole)] + [[0, 0, 0, 4 * whole]], "uint64")
    schedule = np.append(key[:4], np.bitwise_xor.reduce(key[:4], initial=0x1BD11BDAA9FC1A22))
    for stage in range(5):
        x += np.roll(schedule, -stage)[:4] + np.array([0, 0, 0, stage], "uint64")
        for turns in _ROTATIONS[stage % 2 * 4 :][:4]:
            x[:, ::2] += x[:, 1::2]
            x[:, 1::2] = (x[:, ::2] + x[:, 1::2] ^ (x[:, 1::2] << turns | x[:, 1::2] >> 64 - turns))[:, ::-1]
    return x.ravel()[: 4 * whole + rest].reshape(shape)


def _generate(key, shape):
    bits, following = _bits(key, shape), key.copy()
    following[6:8] = 0, (int(key[7]) + -(-bits.size // 4) * 4) % 2**64
    return following, bits


def _split(attrs, key):
    left, right = key.copy(), key.copy()
    if key[8]:
        right[4:6] |= key[8:]
        left[8:] = right[8:] = np.array(divmod(int(key[8]) << 63, 2**64), "uint64")
    else:
        left[:] = right[:] = np.array([*_bits(key, [4]), 0, 0, 0, 0, 2**62, 0], "uint64")
        right[4] = 2**63
    return left, right


def _fractions(key, shape, dtype):
    key, bits = _generate(key, shape)
    return key, ((bits % 2**32 >> 9) / 2**23 if dtype == "float32" else (bits >> 12) / 2**52).astype(dtype)


def _uniform(attrs, key, low, high, shape=None):
    key, fractions = _fractions(key, attrs.out_shape if shape is None else shape, attrs.out_dtype)
    return key, fractions * (high - low) + low


def _normal(attrs, key, mean, scale, shape=None):
    key, pairs = _fractions(key, [2, *(attrs.out_shape if shape is None else shape)], attrs.out_dtype)
    radii, turns = pairs.astype("float64")
    return key, (np.sqrt(-2 * np.log1p(-radii)) * np.sin(2 * np.pi * turns) * scale + mean).astype(attrs.out_dtype)


def _multinomial(attrs, key, weights):
    key, fractions = _fractions(key, [*weights.shape[:-1], attrs.num_samples], "float32")
    totals = np.maximum(weights.astype("float64"), 0).cumsum(-1)[..., None, :]
    return key, (totals / totals[..., -1:] <= fractions[..., None]).sum(-1).astype("int32")


OPERATORS = {
    "random.bits": lambda attrs, key, shape: _bits(key, shape),
    "random.threefry_generate": lambda attrs, key: _generate(key, attrs.out_shape),
    "dyn.random.threefry_generate": lambda attrs, key, shape: _generate(key, shape),
    "random.threefry_split": _split,
    **dict.fromkeys(["random.uniform", "dyn.random.uniform"], _uniform),
    **dict.fromkeys(["random.normal", "dyn.random.normal"], _normal),
    "random.multinomial": _multinomial,
}
