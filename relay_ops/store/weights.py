"""Weights in the cache. Each large one is an entry of its own, found by its content and mapped by all who need it."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import numpy as np

from relay_ops.ir.expr import Constant
from relay_ops.runtime.heap import trim_heap
from relay_ops.runtime.weights import bytes_of
from relay_ops.store.cache import Cache, make_key

# A smaller weight is not worth a file and a mapping.
MAPPED_BYTES = 2**16

_in_use: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()


def find(cache: Cache, key: str) -> np.ndarray | None:
    """The bytes under `key`, which a process maps only once."""
    if (found := _in_use.get(key)) is None and (found := cache.map(key)) is not None:
        _in_use[key] = found
    return found


def key_of(digest: str) -> str:
    """Of a constant as it is."""
    return make_key(weight=digest)


def is_large(constant: Constant) -> bool:
    return constant.data.nbytes >= MAPPED_BYTES


def move_to_cache(constants: Sequence[Constant], cache: Cache) -> bool:
    """Have the large ones read their data from the cache, which frees their own. Says whether it holds them all."""
    large = {constant: key_of(constant.digest) for constant in constants if is_large(constant)}
    sizes = {key: constant.data.nbytes for constant, key in large.items()}
    missing = sum(size for key, size in sizes.items() if not cache.holds(key))
    if large and not cache.has_room_for_weights(sum(sizes.values()), missing):
        return False
    for constant, key in large.items():
        data = constant.data
        if not cache.holds(key) or (stored := find(cache, key)) is None:
            cache.write(key, bytes_of(data), f"weight {constant.checked_type}")
            stored = find(cache, key)
        if stored is None:
            return False
        constant._set(data=stored.view(data.dtype).reshape(data.shape))
    if large:
        trim_heap()
    return all(map(cache.holds, sizes))
