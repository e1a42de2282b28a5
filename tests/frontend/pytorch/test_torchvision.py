"""torchvision's operators and its Faster R-CNN against eager PyTorch."""

import pytest
import torch
from torch import nn

import relay_ops as relay
from tests.frontend.pytorch.eager import Lambda, assert_same, compiled, image, interpreted

torchvision = pytest.importorskip("torchvision")

ops, batched_nms = torchvision.ops, torchvision.ops.batched_nms
torch.manual_seed(0)


def operators(x, boxes, scores, offsets, deformable):
    classes, moves = (scores * 100).long() % 3, offsets(x) * 3
    return {
        "nms": [ops.nms(boxes, scores, 0.3), batched_nms(boxes, scores, classes, 0.2)],
        "align": [ops.roi_align(x, [boxes, boxes + 1], 3, 0.5), ops.roi_align(x, [boxes], (2, 3), 1, 2, aligned=True)],
        "pool": ops.roi_pool(x, [boxes, boxes / 2], (3, 2), 0.5),
        "deformable": [deformable(x, moves[:, :24]), deformable(x, moves[:, :24], moves[:, 24:].sigmoid())],
    }


def test_the_operators_with_any_number_of_boxes():
    window = {"kernel_size": (3, 2), "stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
    model = Lambda(operators, offsets=nn.Conv2d(4, 36, **window), deformable=ops.DeformConv2d(4, 6, groups=2, **window))
    inputs = [("x", (2, 4, None, None)), ("boxes", (None, 4)), ("scores", (None,))]
    run = compiled(*relay.frontend.from_pytorch(model, inputs))
    for count, *size in ((40, 9, 12), (1, 5, 4), (0, 7, 7)):
        corners, sides = image(2, count, 2).abs() * 6
        boxes = torch.cat([corners - 2, corners + sides], 1)
        assert_same(run, model, image(2, 4, *size), boxes, torch.rand(count))


class Pyramid(nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 3, 2, 1)
        self.merge = ops.FeaturePyramidNetwork([8, 8], 8)

    def forward(self, x):
        fine = self.fine(x).relu()
        return self.merge({"0": fine, "1": self.coarse(fine)})


def test_faster_rcnn():
    detection = torchvision.models.detection
    model = detection.FasterRCNN(
        Pyramid(),
        min_size=100,
        max_size=150,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16,), (48,)), ((0.5, 1, 2),) * 2),
        rpn_pre_nms_top_n_test=200,
        rpn_post_nms_top_n_test=30,
        box_roi_pool=ops.MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=32),
        box_head=detection.faster_rcnn.TwoMLPHead(72, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 4),
        box_detections_per_img=20,
    ).eval()
    # With their initial weights, all scores are so close that rounding would order them.
    nn.init.normal_(model.rpn.head.cls_logits.weight, std=2)
    run = compiled(*relay.frontend.from_pytorch(model, [("images", (1, 3, None, None))]))
    # Those whose short side sets the scale, and those whose long side does.
    for size in ((60, 80), (131, 97), (40, 200), (100, 100)):
        picture = image(1, 3, *size).sigmoid()
        assert len(model(picture)[0]["boxes"]) > 5
        assert_same(run, model, picture)


def test_masks_are_pasted_into_their_boxes():
    def paste(x, masks, boxes):
        return torchvision.models.detection.transform.paste_masks_in_image(masks, boxes, x.shape)

    model, boxes = Lambda(paste), torch.tensor([[0, 0, 30, 20], [3.3, 4.6, 3.9, 17.2], [21.5, 2, 29, 5.5]])
    inputs = [("x", (None, None)), ("masks", (3, 1, 6, 6)), ("boxes", (3, 4))]
    run = interpreted(*relay.frontend.from_pytorch(model, inputs))
    assert_same(run, model, image(20, 30), image(3, 1, 6, 6), boxes)
