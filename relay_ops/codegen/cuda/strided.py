"""The kernel that makes a contiguous copy of an input that lies on the GPU with strides."""

from __future__ import annotations

from typing import NamedTuple

from tvm import ir, tirx

from relay_ops.codegen import dltensor
from relay_ops.codegen.dltensor import Field
from relay_ops.codegen.lower import Lowered
from relay_ops.dtypes import DTYPES
from relay_ops.graph.nodes import Tensor
from relay_ops.schedules.cuda.builder import CudaBuilder
from relay_ops.schedules.cuda.launch import launch
from relay_ops.schedules.loops.builder import pointer_type
from relay_ops.topi.arithmetic import ceil_divide, product

_THREADS = 256


class Gather(NamedTuple):
    """Called with a tensor that is not empty, and with its copy."""

    bits: int
    rank: int

    @classmethod
    def of(cls, tensor: Tensor) -> Gather:
        return cls(DTYPES[tensor.type.dtype].bits, tensor.type.rank)

    @property
    def symbol(self) -> str:
        return f"gather_{self.bits}_{self.rank}"

    def lower(self) -> Lowered:
        builder, handles = CudaBuilder(), [tirx.Var(name, "handle") for name in ("source", "copy")]
        with builder.block() as body:
            source, copy = (dltensor.data_of(builder, handle, f"uint{self.bits}") for handle in handles)
            fields = (dltensor.field(handles[0], name, pointer_type("int64")) for name in (Field.SHAPE, Field.STRIDES))
            lists = [builder.pointer(address, "int64") for address in fields]
            shape, strides = ([builder.let(numbers[axis]) for axis in range(self.rank)] for numbers in lists)
            size = builder.let(product(shape))
            with launch(builder, [ceil_divide(size, _THREADS)], [_THREADS], narrow=False) as gpu:
                at = gpu.let(gpu.block[0] * _THREADS + gpu.number)
                with builder.when(at < size):
                    copy[at] = source[sum(i * step for i, step in zip(gpu.unravel(at, shape), strides, strict=True))]
        entry = tirx.PrimFunc(handles, body[0]).with_attr("global_symbol", self.symbol)
        return Lowered({**builder.functions, ir.GlobalVar(self.symbol): entry})
