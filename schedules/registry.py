"""Every built-in template, under the name that operators ask for it by. Reading the tables needs no TVM."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass

from relay_ops.schedules.machine import Machine
from relay_ops.schedules.template import Template


@dataclass(frozen=True)
class Entry:
    # Any text. A tuning record applies only to the version that it measured, so give a template a new one when a
    # change may move its best knobs.
    version: str
    # As "module:name".
    source: str

    def load(self) -> Template:
        """Imports TVM."""
        return pkgutil.resolve_name(self.source)


CPU = {
    "argsort": Entry("b0b3aed4338c", "relay_ops.schedules.cpu.sort.argsort:ARGSORT"),
    "attention": Entry("1", "relay_ops.schedules.cpu.attention.template:ATTENTION"),
    "block_dense": Entry("1", "relay_ops.schedules.cpu.gemm.block_dense:BLOCK_DENSE"),
    "conv2d": Entry("5", "relay_ops.schedules.cpu.conv.conv2d:CONV2D"),
    "conv2d_transpose": Entry("5", "relay_ops.schedules.cpu.conv.transposed:TRANSPOSE"),
    "conv3d": Entry("5", "relay_ops.schedules.cpu.conv.conv2d:CONV3D"),
    "depthwise": Entry("2", "relay_ops.schedules.cpu.conv.depthwise:DEPTHWISE"),
    "fft": Entry("1", "relay_ops.schedules.cpu.fft:FFT"),
    "from_stack": Entry("661ab5076f15", "relay_ops.schedules.cpu.movement.blocks:FROM_STACK"),
    "matmul": Entry("5", "relay_ops.schedules.cpu.gemm.matmul:MATMUL"),
    "pick_boxes": Entry("7e3027b7a129", "relay_ops.schedules.cpu.sort.nms:NMS"),
    "pool": Entry("3626bfa5b3bf", "relay_ops.schedules.cpu.reduce.pool:POOL"),
    "recurrence": Entry("1", "relay_ops.schedules.cpu.gemm.recurrent:RECURRENCE"),
    "reduce": Entry("2", "relay_ops.schedules.cpu.reduce.long_sums:REDUCE"),
    "resize": Entry("f69eae5d8ba9", "relay_ops.schedules.cpu.resize.template:RESIZE"),
    "scatter": Entry("32873cdf13bd", "relay_ops.schedules.cpu.movement.scatter:SCATTER"),
    "searchsorted": Entry("1", "relay_ops.schedules.cpu.items:SEARCH"),
    "softmax": Entry("4fa8e71a3019", "relay_ops.schedules.cpu.reduce.softmax:SOFTMAX"),
    "standardize": Entry("1", "relay_ops.schedules.cpu.reduce.standardize:STANDARDIZE"),
    "threefry": Entry("1", "relay_ops.schedules.cpu.items:THREEFRY"),
    "to_stack": Entry("661ab5076f15", "relay_ops.schedules.cpu.movement.blocks:TO_STACK"),
    "transpose": Entry("13b653c23361", "relay_ops.schedules.cpu.movement.transpose:TRANSPOSE"),
}

CUDA = {
    "argsort": Entry("7e55b7f79e76", "relay_ops.schedules.cuda.sort.argsort:ARGSORT"),
    "attention": Entry("cuda-1", "relay_ops.schedules.cuda.attention.template:ATTENTION"),
    "block_dense": Entry("cuda-1", "relay_ops.schedules.cuda.gemm.block_dense:BLOCK_DENSE"),
    "conv2d": Entry("cuda-2", "relay_ops.schedules.cuda.conv.conv2d:CONV2D"),
    "conv2d_transpose": Entry("cuda-2", "relay_ops.schedules.cuda.conv.conv2d:TRANSPOSE"),
    "depthwise": Entry("02440c75e9f2", "relay_ops.schedules.cuda.conv.windows:DEPTHWISE"),
    "fft": Entry("cuda-1", "relay_ops.schedules.cuda.fft:FFT"),
    "from_stack": Entry("9a716ec33ee7", "relay_ops.schedules.cuda.movement.blocks:FROM_STACK"),
    "matmul": Entry("cuda-2", "relay_ops.schedules.cuda.gemm.matmul:MATMUL"),
    "pick_boxes": Entry("a5f71b60426f", "relay_ops.schedules.cuda.sort.nms:NMS"),
    "pool": Entry("02440c75e9f2", "relay_ops.schedules.cuda.conv.windows:POOL"),
    "recurrence": Entry("cuda-1", "relay_ops.schedules.cuda.gemm.recurrent:RECURRENCE"),
    "reduce": Entry("e55fee097baf", "relay_ops.schedules.cuda.reduce.long_sums:REDUCE"),
    "resize": Entry("5a15232487e2", "relay_ops.schedules.cuda.resize.template:RESIZE"),
    "scatter": Entry("579af82fa9d6", "relay_ops.schedules.cuda.movement.scatter:SCATTER"),
    "searchsorted": Entry("cuda-1", "relay_ops.schedules.cuda.items:SEARCH"),
    "softmax": Entry("3a7b4265817a", "relay_ops.schedules.cuda.reduce.softmax:SOFTMAX"),
    "standardize": Entry("cuda-1", "relay_ops.schedules.cuda.reduce.standardize:STANDARDIZE"),
    "threefry": Entry("cuda-1", "relay_ops.schedules.cuda.items:THREEFRY"),
    "to_stack": Entry("9a716ec33ee7", "relay_ops.schedules.cuda.movement.blocks:TO_STACK"),
    "transpose": Entry("85aaa621a94b", "relay_ops.schedules.cuda.movement.transpose:TRANSPOSE"),
}

# A target that lacks one of these runs the compute in plain loops.
NAMES = sorted({*CPU, *CUDA})


def templates_for(machine: Machine) -> Mapping[str, Entry]:
    return CUDA if machine.cuda_arch else CPU
