"""Giving a module's constants the forms in which its code takes them. Needs no compiler."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence

import numpy as np

from relay_ops.codegen.forms import Build, Packer
from relay_ops.dtypes import DTYPES
from relay_ops.ir.expr import Constant
from relay_ops.limits import MAX_TENSOR_BYTES
from relay_ops.runtime.library import as_tensor, load_module
from relay_ops.runtime.weights import aligned_zeros, bytes_of
from relay_ops.stages import stage
from relay_ops.store import weights
from relay_ops.store.cache import Cache, make_key
from relay_ops.store.mapping import drop_pages

# By key, so that the modules of a model share each form that they have in common.
_in_use: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()


@stage("packing weights")
def weights_for(build: Build, constants: Sequence[Constant], cache: Cache) -> list[np.ndarray]:
    """One for each of the build's forms. A large one is packed once, and mapped from the cache ever after."""
    packers = functools.cache(lambda: load_module(build.packers))
    total = sum(_size(packer) for _, packer in build.forms if packer)

    def packed(constant: Constant, packer: Packer, key: str) -> np.ndarray:
        is_large = _size(packer) >= weights.MAPPED_BYTES
        if is_large and (stored := cache.map(key)) is not None:
            return stored.view(packer.dtype)
        array = aligned_zeros(_size(packer)).view(packer.dtype)
        packers()[packer.symbol](as_tensor(constant.data), as_tensor(array), 1, MAX_TENSOR_BYTES)
        if is_large and cache.has_room_for_weights(total, array.nbytes):
            cache.write(key, bytes_of(array), f"packed weight {constant.checked_type}")
            if (stored := cache.map(key)) is not None:
                return stored.view(packer.dtype)
        return array

    arrays = []
    for place, packer in build.forms:
        constant = constants[place]
        if packer is None:
            arrays.append(constant.data)
            continue
        key = make_key(weight=constant.digest, packer=repr(packer))
        if (array := _in_use.get(key)) is None:
            array = _in_use[key] = packed(constant, packer, key)
        drop_pages(constant.data)
        arrays.append(array)
    return arrays


def _size(packer: Packer) -> int:
    return packer.length * DTYPES[packer.dtype].bytes
