"""Floats times a weight of a few bits, which is widened in scratch for the tiles of a matrix product."""

from dataclasses import replace

from tvm import te

from relay_ops.schedules.cuda.gemm.matmul import MATMUL
from relay_ops.schedules.cuda.stages import write_on_device
from relay_ops.schedules.loops.builder import Array, Builder, Pointer
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import index, product
from relay_ops.topi.qnn.blocks import real_weight


def _as_product(work: Work, weight: Pointer) -> Work:
    data, (units, blocks, size) = work.inputs[0], work.inputs[1].shape
    inputs = [data, Array(weight, (units, index(blocks * size * (8 // work.parameters["bits"]))), "float32")]
    return replace(work, inputs=inputs, parameters={"transpose_a": False, "transpose_b": True}, constants=frozenset())


def _emit(builder: Builder, work: Work, config: Config) -> None:
    stored = [te.placeholder(array.shape, array.dtype) for array in work.inputs[1:]]
    weight = real_weight(*stored, bits=work.parameters["bits"])
    widened = _as_product(work, builder.scratch("float32", product(weight.shape)))
    arrays = {tensor.op: array for tensor, array in zip(stored, work.inputs[1:], strict=True)}
    write_on_device(work.machine, builder, weight, widened.inputs[1], arrays)
    MATMUL.emit(builder, widened, config)


# Knobs read no memory, so any pointer serves.
BLOCK_DENSE = Template("block_dense", lambda work: MATMUL.knobs(_as_product(work, work.inputs[0].pointer)), _emit)
