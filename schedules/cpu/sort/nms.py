"""Non-maximum suppression, with a thread for each share of the images' classes."""

from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.loops.nms import nms_row
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import index, product


def _emit(builder: Builder, work: Work, config: Config) -> None:
    scores = work.inputs[1]
    with builder.parallel(product(scores.shape[:2]), cost=scores.size * 8) as (start, stop):
        left = builder.scratch("int32", scores.shape[2])
        with builder.loop(start, stop) as row:
            nms_row(builder, work, row, left, index(0), 1, lambda value, combine: value)


NMS = Template("pick_boxes", lambda work: {}, _emit, is_definition=True)
