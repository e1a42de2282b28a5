"""The table of dtypes agrees with NumPy and with DLPack."""

import numpy as np
import pytest
import tvm_ffi

from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS


@pytest.mark.parametrize("name", DTYPES)
def test_kind_and_size(name):
    row = DTYPES[name]
    assert row.bytes == np.dtype(name).itemsize
    assert (row.kind, row.bits) == (tvm_ffi.dtype(name).type_code, tvm_ffi.dtype(name).bits)


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS])
def test_range(name):
    limits = np.finfo(name) if name in FLOATS else np.iinfo(name)
    assert (DTYPES[name].min, DTYPES[name].max) == (int(limits.min), int(limits.max))
