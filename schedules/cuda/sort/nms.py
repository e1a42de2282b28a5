"""Non-maximum suppression, with a warp for each class of each image."""

from relay_ops.schedules.cuda.launch import WARP, launch
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.loops.nms import nms_row
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import index, product


def _emit(builder: Builder, work: Work, config: Config) -> None:
    scores = work.inputs[1]
    left = builder.scratch("int32", scores.size)
    with launch(builder, [product(scores.shape[:2])], [WARP], narrow=False, roomy=True) as gpu:
        [row] = gpu.block
        nms_row(builder, work, row, left + row * scores.shape[2], index(gpu.number), WARP, gpu.across_warp)


NMS = Template("pick_boxes", lambda work: {}, _emit, is_definition=True)
