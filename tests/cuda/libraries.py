"""Stand-ins for the tensors and streams of PyTorch and CuPy, which cannot use the emulated GPU."""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np
import tvm_ffi

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Foreign:
    """A copy of `array` on the GPU, seen through `view`, such as a slice. It notes the streams that ask for it."""

    def __init__(self, model, array, view=lambda array: array):
        [self._memory] = model._gpu.upload([tvm_ffi.from_dlpack(array)])
        self.address, self.number, self.streams = self._memory.data_ptr(), model._gpu.number, []
        interface = {**array.__array_interface__, "data": (self.address, False)}
        self._never_read = view(np.asarray(SimpleNamespace(__array_interface__=interface, memory=self._memory)))

    def __dlpack_device__(self):
        return 2, self.number

    def __dlpack__(self, stream):
        self.streams.append(stream)
        capsule = self._never_read.__dlpack__()
        (ctypes.c_int * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)[:] = self.__dlpack_device__()
        return capsule


def torch_on(stream):
    class Tensor(Foreign):
        def resolve_neg(self):
            return self

        def detach(self):
            return self

    current = SimpleNamespace(cuda_stream=stream)
    cuda = SimpleNamespace(current_stream=lambda device: current, device=contextlib.nullcontext)
    return SimpleNamespace(Tensor=Tensor, cuda=cuda), Tensor


def cupy_on(stream):
    class Array(Foreign):
        def __dlpack__(self, stream):
            """CuPy divides strides by the size of an element as unsigned numbers."""
            capsule, array = super().__dlpack__(stream), self._never_read
            if strides := ctypes.c_void_p.from_address(_capsule_pointer(capsule, b"dltensor") + 32).value:
                (ctypes.c_int64 * array.ndim).from_address(strides)[:] = [
                    s % 2**64 // array.itemsize for s in array.strides
                ]
            return capsule

    current = SimpleNamespace(ptr=stream)
    return SimpleNamespace(ndarray=Array, cuda=SimpleNamespace(get_current_stream=lambda device: current)), Array
