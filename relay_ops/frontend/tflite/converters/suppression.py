"""The converter of `NON_MAX_SUPPRESSION_V4` and `V5`."""

import math
from functools import partial

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.common.loops import loop
from relay_ops.frontend.tflite.node import Node
from relay_ops.ir.expr import Expr, const
from relay_ops.operators.vision.boxes import ordered_corners

# A float32 times this is the float32 before it.
_JUST_BELOW = 1 - 2**-24


def _extended(node: Node, data: Expr, value: float) -> Expr:
    """With one more row, of this value."""
    widths = [(0, 1), (0, 0)][: node.rank(data)]
    return node.call("nn.pad", data, build.number(node, value, like=data), pad_width=widths)


def _hard(node: Node, boxes: Expr, scores: Expr, limit: Expr, overlap: Expr, least: Expr) -> tuple[Expr, Expr]:
    """The picks, which may end in -1, and their scores. An overlap that equals the threshold drops a box, even 0."""
    apply = partial(build.apply, node)
    limit = apply("where", apply("equal", overlap, 0), apply("minimum", limit, 1), limit)
    batched = node.call("expand_dims", boxes, axis=0), node.call("expand_dims", scores, axis=0, num_newaxis=2)
    picks = node.call("vision.pick_boxes", *batched, limit, apply("multiply", overlap, _JUST_BELOW), least)
    picks = node.call("squeeze", picks, axis=[0, 1])
    return picks, node.call("take", _extended(node, scores, 0), picks, axis=0)


def _overlaps(node: Node, boxes: Expr, box: Expr) -> Expr:
    """The intersection of each with one box, over their union."""
    apply = partial(build.apply, node)

    def ends(data: Expr) -> list[Expr]:
        return [node.call("strided_slice", data, begin=[at], end=[at + 2], axes=[node.rank(data) - 1]) for at in (0, 2)]

    def area(low: Expr, high: Expr) -> Expr:
        return node.call("prod", apply("maximum", high - low, 0), axis=[-1])

    (lows, highs), (low, high) = ends(boxes), ends(box)
    shared = area(apply("maximum", lows, low), apply("minimum", highs, high))
    return apply("where", apply("greater", shared, 0), shared / (area(lows, highs) + area(low, high) - shared), 0)


def _soft(
    node: Node, boxes: Expr, scores: Expr, limit: Expr, overlap: Expr, least: Expr, sigma: Expr
) -> tuple[Expr, Expr]:
    """The same, where each pick also lowers the scores of the boxes that it overlaps (Bodla and others, 2017)."""
    apply, boxes = partial(build.apply, node), _extended(node, boxes, 0)
    rate = apply("where", apply("greater", sigma, 0), apply("divide", -0.5, sigma), 0)
    numbers = build.cast(node, build.positions(node, build.dims(node, boxes)[0]), "int32")

    def passing(marks: Expr) -> Expr:
        return apply("where", apply("greater", marks, least), marks, -math.inf)

    def goes_on(count: Expr, marks: Expr) -> Expr:
        return apply("logical_and", apply("less", count, limit), apply("greater", node.call("max", marks), least))

    def turn(count: Expr, marks: Expr) -> list[Expr]:
        best = build.cast(node, node.call("argmax", marks, axis=[0]), "int32")
        shares = _overlaps(node, boxes, node.call("take", boxes, best, axis=0))
        stays = apply("logical_and", apply("less", shares, overlap), apply("not_equal", numbers, best))
        lowered = apply("where", stays, marks * node.call("exp", rate * shares * shares), -math.inf)
        return [apply("add", count, 1), passing(lowered), best, node.call("max", marks)]

    _, _, picks, marks = loop(
        node.typer, [const(0, "int32"), passing(_extended(node, scores, -math.inf))], goes_on, turn
    )
    return picks, marks


def non_max_suppression(node: Node) -> list[Expr]:
    """The picks, in V5 their scores, and their number. Zeros follow the last."""
    apply = partial(build.apply, node)
    boxes, scores = (node.operand(position, ["float32"]) for position in range(2))
    if (node.rank(boxes), node.rank(scores)) != (2, 1):
        node.refuse(f"the boxes are {node.type_of(boxes)} and the scores {node.type_of(scores)}; give [N, 4] and [N]")
    boxes = node.call("expand_dims", checks.with_length(node, boxes, 1, 4), axis=0)
    boxes = node.call("squeeze", ordered_corners(boxes), axis=[0])
    scores = node.call("ensure_dim", scores, boxes, axis=0, like_axis=0)
    limit = checks.within(node, build.reshape(node, node.operand(2, ["int32"]), []), "max_output_size", 0)
    overlap, least, *sigma = (build.reshape(node, node.operand(n, ["float32"]), []) for n in range(3, len(node.inputs)))
    is_share = apply("logical_and", apply("less_equal", 0, overlap), apply("less_equal", overlap, 1))
    scores = checks.provided(node, scores, is_share, "iou_threshold is {}; it must be from 0 to 1", overlap)
    if sigma and node.value_of(sigma[0]) != 0:
        message = "soft_nms_sigma is {}; it must be at least 0"
        scores = checks.provided(node, scores, apply("less_equal", 0, sigma[0]), message, sigma[0])
        picks, marks = _soft(node, boxes, scores, limit, overlap, least, sigma[0])
    else:
        picks, marks = _hard(node, boxes, scores, limit, overlap, least)
    # A `take` repeats the last element.
    places = build.positions(node, build.reshape(node, build.cast(node, limit, "int64"), [1]))
    picks, marks = (node.call("take", _extended(node, item, -1), places, axis=0) for item in (picks, marks))
    found = apply("less_equal", 0, picks)
    results = [apply("where", found, item, 0) for item in (picks, marks)[: 1 + len(sigma)]]
    return [*results, node.call("sum", build.cast(node, found, "int32"))]
