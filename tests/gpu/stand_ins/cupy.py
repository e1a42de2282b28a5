"""As much of CuPy as the GPU tests use, on the emulated GPU. Its own arithmetic is done on the host."""

import ctypes
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tvm_ffi

from relay_ops.runtime.gpu import Gpu, Support
from relay_ops.runtime.gpu_arrays import GpuTensor

[_support] = (Path(tvm_ffi.__file__).parents[2] / "lib").glob("librelay_ops_cuda*")
_gpu = Gpu(0, Support(_support.name, _support.read_bytes()))
_streams = [SimpleNamespace(ptr=0)]
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _current():
    return _gpu.on(_streams[-1].ptr or 1)


class Stream:
    ptr = 0x700

    def __init__(self, non_blocking):
        assert non_blocking

    def __enter__(self):
        _streams.append(self)

    def __exit__(self, *exception):
        _streams.pop()


class ndarray:
    def __init__(self, tensor, index=...):
        self._tensor, self._index, self.data = tensor, index, SimpleNamespace(ptr=tensor.data_ptr())

    def __iadd__(self, other):
        if isinstance(other, ndarray):
            total = asnumpy(self) + asnumpy(other)
            with _current():
                _gpu.copy(self._tensor, total)  # which the emulated stream has yet to do
        return self

    def __getitem__(self, index):
        return ndarray(self._tensor, index)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, max_version):
        assert stream in (-1, _current().handle)
        interface = {"shape": self._tensor.shape, "typestr": "|u1", "data": (self.data.ptr, False), "version": 3}
        capsule = np.asarray(SimpleNamespace(__array_interface__=interface, kept=self))[self._index].__dlpack__()
        (ctypes.c_int * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)[:] = self.__dlpack_device__()
        return capsule


def asarray(array):
    with _current():
        return ndarray(_gpu.on_device(array))


def asnumpy(array):
    return GpuTensor(array._tensor, _current()).numpy()


def from_dlpack(value):
    return ndarray(tvm_ffi.from_dlpack(value.__dlpack__(stream=_current().handle, max_version=(1, 0))))


cuda = SimpleNamespace(
    Device=lambda number: SimpleNamespace(use=lambda: None), Stream=Stream, get_current_stream=lambda _: _streams[-1]
)
