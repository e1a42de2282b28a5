"""Tensors on a GPU, which come and go by DLPack with no copy, and the stream that orders the work on them."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_ops.errors import InputError
from relay_ops.runtime.gpu import DEFAULT_STREAM, Gpu, Stream
from relay_ops.runtime.library import ffi

_CUDA, _CUDA_MANAGED = 2, 13
_NO_SYNCHRONISATION, _PER_THREAD_STREAM = -1, 2


class GpuTensor:
    """A result on the GPU, which its stream may still be computing.

    `torch.from_dlpack` and `cupy.from_dlpack` share its memory, and a model takes it as an input.
    """

    def __init__(self, tensor: Any, stream: Stream) -> None:
        self._tensor, self._stream = tensor, stream
        self.shape: tuple[int, ...] = tuple(tensor.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(str(self._tensor.dtype))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        # CuPy exports a negative stride as a huge one, which is right once its bytes wrap, as addresses do.
        return tuple(ctypes.c_int64(stride * self.dtype.itemsize).value for stride in self._tensor.strides)

    def transpose(self, axes: Sequence[int]) -> GpuTensor:
        """A view with its axes in this order."""
        if sorted(axes) != list(range(self.ndim)):
            raise InputError(f"the axes are {axes}; they must be an order of the {self.ndim} that the tensor has")
        return GpuTensor(self._stream.gpu.transposed(self._tensor, *map(int, axes)), self._stream)

    def numpy(self) -> np.ndarray:
        """A copy on the host. It waits for the stream."""
        dtype, strides = self.dtype, self.strides
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        # All the bytes between the lowest element and the highest, whatever the strides.
        reach = [stride * (dim - 1) for stride, dim in zip(strides, self.shape, strict=True)]
        before = -sum(min(distance, 0) for distance in reach)
        size = sum(map(abs, reach)) + dtype.itemsize
        with self._stream:
            gpu = self._stream.gpu
            span = gpu.download(gpu.view(self._tensor, -before, ffi().Shape([size]), ffi().dtype("uint8")))
        return np.ndarray(self.shape, dtype, span, before, strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a tensor on the GPU cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._stream.gpu.number

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a tensor on the GPU is only shared where it lies; its numpy() makes a copy on the host")
        is_versioned = max_version and max_version[0]
        return self._for(_handle(stream)).__dlpack__(max_version=max_version if is_versioned else None)

    def _for(self, stream: int) -> Any:
        if stream in (self._stream.handle, _NO_SYNCHRONISATION):
            return self._tensor
        with self._stream:
            return self._stream.gpu.lend(self._tensor, stream)

    def __repr__(self) -> str:
        return f"GpuTensor(shape={self.shape}, dtype={self.dtype}, device={self._stream.gpu.number})"


def gpu_number(value: object) -> int | None:
    """Of the GPU that holds `value`, if one does."""
    if type(value) is np.ndarray or not hasattr(value, "__dlpack_device__"):
        return None
    try:
        kind, number = value.__dlpack_device__()
    except (BufferError, RuntimeError, TypeError, ValueError):  # Reading it as a tensor on the CPU says why.
        return None
    return int(number) if kind in (_CUDA, _CUDA_MANAGED) else None


def callers_stream(values: Sequence[object], gpu: Gpu) -> Stream | None:
    """The current stream of the library of the first value that is on a GPU. None if all are on the host."""
    found = None
    for value in values:
        if (number := gpu_number(value)) is not None:
            if number != gpu.number:
                raise InputError(f"an input is on GPU {number}, but the model is on GPU {gpu.number}")
            found = found or _stream_of(value, gpu) or gpu.on()
    return found


def _is_from(value: object, library: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _handle(stream: int | None) -> int:
    """The per-thread handle means another stream in each thread. The default stream is ordered with all of those."""
    return stream if stream and stream != _PER_THREAD_STREAM else DEFAULT_STREAM


def _stream_of(value: object, gpu: Gpu) -> Stream | None:
    """The one on which its library computes it and reuses its memory, if that is known."""
    if isinstance(value, GpuTensor):
        return gpu.on(value._stream.handle, value._stream._owner)
    if _is_from(value, "torch", "Tensor"):  # whose streams last as long as the process
        return gpu.on(_handle(sys.modules["torch"].cuda.current_stream(gpu.number).cuda_stream))
    if _is_from(value, "cupy", "ndarray"):
        stream = sys.modules["cupy"].cuda.get_current_stream(gpu.number)
        return gpu.on(_handle(stream.ptr), stream)
    return None


def adopt(value: Any, name: str, stream: Stream) -> GpuTensor:
    """A tensor on the GPU, once `stream` has been told to wait for what computes it."""
    if isinstance(value, GpuTensor):
        return GpuTensor(value._for(stream.handle), stream)
    own = _stream_of(value, stream.gpu)
    is_ordered = own is not None and own.handle == stream.handle
    # Given its own stream by number, PyTorch would still record an event and wait for it.
    waiting = _NO_SYNCHRONISATION if is_ordered else stream.handle
    try:
        if _is_from(value, "torch", "Tensor"):
            torch = sys.modules["torch"]
            with torch.cuda.device(stream.gpu.number):  # It exports only from its current device.
                capsule = value.detach().resolve_neg().__dlpack__(stream=waiting)
        else:
            capsule = _capsule(value, waiting)
        tensor = GpuTensor(ffi().from_dlpack(capsule), stream)
        tensor.dtype  # noqa: B018  NumPy may not know it.
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be read as a tensor on the GPU: {error}") from None
    if is_ordered:
        return tensor
    with stream:  # Its library could reuse the memory as soon as we let go, so letting go waits for our kernels.
        return GpuTensor(stream.gpu.lend(tensor._tensor, stream.handle), stream)


def _capsule(value: Any, stream: int) -> Any:
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # from before DLPack 1.0
        return value.__dlpack__(stream=stream)
