"""Pooling the features under boxes, and dropping the boxes that overlap."""

import itertools

import numpy as np


def _weights(low, high, bins, size, attrs):
    """Along one axis: for each bin and sample, the weight of each pixel."""
    length = (high - low if attrs.aligned else max(high - low, 1)) / bins
    samples = attrs.sample_ratio if attrs.sample_ratio > 0 else max(int(np.ceil(length)), 0)
    at = low + (np.arange(bins)[:, None, None] + (np.arange(samples)[:, None] + 0.5) / samples) * length
    return np.maximum(1 - np.abs(np.clip(at, 0, size - 1) - np.arange(size)), 0) * ((at >= -1) & (at <= size))


def _roi_align(attrs, data, rois):
    images = np.einsum(f"{attrs.layout}->NCHW", data).astype("float64")
    result = np.zeros((len(rois), images.shape[1], *attrs.pooled_size))
    for pooled, (number, *edges) in zip(result, rois.astype("float64"), strict=True):
        left, top, right, bottom = np.array(edges) * attrs.spatial_scale - attrs.aligned / 2
        rows = _weights(top, bottom, attrs.pooled_size[0], images.shape[2], attrs)
        columns = _weights(left, right, attrs.pooled_size[1], images.shape[3], attrs)
        assert attrs.mode != "max_term", "ONNX Runtime is the reference for that"
        samples = np.einsum("chw,ysh,xtw->cyxst", images[int(number)], rows, columns, optimize=True)
        if samples.size:
            pooled[...] = (np.mean if attrs.mode == "avg" else np.max)(samples, axis=(3, 4))
    return np.einsum(f"NCHW->{attrs.layout}", result).astype(data.dtype)


def _overlap(a, b):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def _pick_boxes(attrs, boxes, scores, limit, iou_threshold, score_threshold):
    result = np.full((*scores.shape[:2], np.clip(limit.item(), 0, scores.shape[2])), -1, "int32")
    for image, kind in itertools.product(*map(range, scores.shape[:2])):
        marks, picked = scores[image, kind], []
        for number in np.argsort(-marks, kind="stable"):
            counts = marks[number] > score_threshold if attrs.thresholded else not np.isnan(marks[number])
            own = boxes[image, number]
            rivals = [box for box in boxes[image, picked] if not attrs.grouped or box[5] == own[4]]
            if counts and not any(_overlap(own[:4], box[:4]) > iou_threshold for box in rivals):
                picked.append(number)
        result[image, kind, : len(picked)] = picked[: result.shape[2]]
    return result


def _roi_pool(attrs, data, rois):
    images = np.einsum(f"{attrs.layout}->NCHW", data)
    result = np.zeros((len(rois), images.shape[1], *attrs.pooled_size), data.dtype)
    for pooled, roi in zip(result, rois, strict=True):
        edges = (roi[1:] * roi.dtype.type(attrs.spatial_scale)).astype("float64")
        left, top, right, bottom = map(int, np.trunc(edges + np.copysign(0.5, edges)))
        for at in np.ndindex(attrs.pooled_size):
            spans = []
            for n, bins, low, high in zip(at, attrs.pooled_size, (top, left), (bottom, right), strict=True):
                length = max(high - low + 1, 1)
                spans.append(slice(max(low + n * length // bins, 0), max(low - (-(n + 1) * length // bins), 0)))
            if (pixels := images[int(roi[0]), :, *spans]).size:
                pooled[:, *at] = pixels.max((1, 2))
    return np.einsum(f"NCHW->{attrs.layout}", result)


def _yolo_reorg(attrs, data):
    (n, c, h, w), s = data.shape, attrs.stride
    return data.reshape(n, c // s**2, h, s, w, s).transpose(0, 3, 5, 1, 2, 4).reshape(n, c * s * s, h // s, w // s)


def _filled(lists, shape, filler, dtype):
    result = np.full((len(lists), *shape), filler, dtype)
    for row, items in zip(result, lists, strict=True):
        if len(items):
            row[: len(items)] = items
    return result


def _counts(lists, dtype):
    return np.array(list(map(len, lists)), dtype)


def _ordered(box):
    return np.concatenate([np.minimum(box[:2], box[2:4]), np.maximum(box[:2], box[2:4])])


def _greedy(scores, is_candidate, drops):
    picked = []
    for number in np.argsort(-scores, kind="stable"):
        if is_candidate[number] and not any(drops(better, number) for better in picked):
            picked.append(number)
    return picked


def _get_valid_counts(attrs, data, threshold):
    is_valid = (data[..., attrs.score_index] > threshold) & ((attrs.id_index < 0) or data[..., attrs.id_index] >= 0)
    numbers = [np.flatnonzero(row) for row in is_valid]
    rows = _filled([boxes[row] for boxes, row in zip(data, numbers, strict=True)], data.shape[1:], -1, data.dtype)
    return _counts(numbers, "int32"), rows, _filled(numbers, data.shape[1:2], -1, "int32")


def _suppressed(attrs, rows, limit, threshold):
    """For each place, the number of the row that stays there, or -1."""
    if threshold <= 0:
        return list(range(len(rows)))
    scores, corners = rows[:, attrs.score_index], [_ordered(row[attrs.coord_start :]) for row in rows]
    ids = rows[:, attrs.id_index] if attrs.id_index >= 0 else np.zeros(len(rows))
    places, picked = [], []
    for n in np.argsort(-scores, kind="stable")[: attrs.top_k if attrs.top_k > 0 else None]:
        rivals = [k for k in picked if ids[k] >= 0 and (attrs.force_suppress or ids[k] == ids[n])]
        is_covered = scores[n] > 0 and any(_overlap(corners[k], corners[n]) >= threshold for k in rivals)
        places.append(-1 if is_covered or len(picked) == limit else n)
        picked += [n] if places[-1] >= 0 and scores[n] > 0 else []
    return places


def _non_max_suppression(attrs, data, counts, indices, limit, threshold):
    places = [_suppressed(attrs, rows[:count], limit, threshold) for rows, count in zip(data, counts, strict=True)]
    if attrs.return_indices:
        kept = [[row[n] for n in own if n >= 0 and row[n] >= 0] for row, own in zip(indices, places, strict=True)]
        return _filled(kept, data.shape[1:2], -1, "int32"), _counts(kept, "int32")[:, None]
    blank = np.full(data.shape[2], -1)
    kept = [[rows[n] if n >= 0 else blank for n in own] for rows, own in zip(data, places, strict=True)]
    kept = [[row for row in rows if row[0] >= 0 or not attrs.invalid_to_bottom] for rows in kept]
    return _filled(kept, data.shape[1:], -1, data.dtype)


def _all_classes(attrs, boxes, scores, limit, threshold, least):
    def picks(image, marks):
        corners = list(map(_ordered, boxes[image]))
        found = _greedy(marks, marks > least, lambda a, b: _overlap(corners[a], corners[b]) >= threshold)
        return found[: int(limit) if limit > 0 else None] if threshold > 0 else []

    found = [[(c, n) for c, marks in enumerate(own) for n in picks(image, marks)] for image, own in enumerate(scores)]
    if attrs.output_format == "onnx":
        rows = [[(image, *pick) for image, own in enumerate(found) for pick in own]]
        return _filled(rows, (scores.size, 3), 0, "int64")[0], _counts(rows, "int64")
    room = scores.shape[1] * scores.shape[2]
    marks = [[scores[image][pick] for pick in own] for image, own in enumerate(found)]
    return _filled(found, (room, 2), 0, "int64"), _filled(marks, (room,), 0, "float32"), _counts(found, "int64")


def _regular(attrs, boxes, scores):
    def best(corners, table):
        found = []
        for label, marks in enumerate(table.T[-attrs.num_classes :]):
            is_candidate = marks >= attrs.score_threshold
            picks = _greedy(marks, is_candidate, lambda a, b: _overlap(corners[a], corners[b]) > attrs.iou_threshold)
            found += [(*corners[n], label, marks[n]) for n in picks[: attrs.max_detections_per_class]]
        return sorted(found, key=lambda row: -row[5])[: attrs.max_detections]

    found = list(map(best, boxes, scores))
    rows = _filled(found, (attrs.max_detections, 6), 0, "float32")
    return rows[..., :4], rows[..., 4], rows[..., 5], _counts(found, "int32")


def _multibox_prior(attrs, data):
    (height, width), boxes = data.shape[2:], []
    shapes = [(size, 1) for size in attrs.sizes] + [(attrs.sizes[0], ratio) for ratio in attrs.ratios[1:]]
    for row, column, (size, ratio) in itertools.product(range(height), range(width), shapes):
        y = (row + attrs.offsets[0]) * (attrs.steps[0] if attrs.steps[0] > 0 else 1 / height)
        x = (column + attrs.offsets[1]) * (attrs.steps[1] if attrs.steps[1] > 0 else 1 / width)
        w, h = size * height / width * ratio**0.5 / 2, size / ratio**0.5 / 2
        boxes.append((x - w, y - h, x + w, y + h))
    return (np.clip(boxes, 0, 1) if attrs.clip else np.array(boxes)).reshape(1, -1, 4).astype(data.dtype)


def _multibox_transform_loc(attrs, probabilities, moves, anchors):
    def rows(table, own):
        for marks, move, anchor in zip(table.T, own.reshape(-1, 4) * attrs.variances, anchors[0], strict=True):
            marks = marks[0 if attrs.keep_background else 1 :]
            sizes = anchor[2:].astype("float64") - anchor[:2]
            centre, half = anchor[:2] + sizes * (move[:2] + 0.5), np.exp(move[2:]) * sizes / 2
            box, is_found = np.concatenate([centre - half, centre + half]), marks.max() >= attrs.threshold
            if is_found or attrs.keep_background:
                yield marks.argmax() * is_found, marks.max(), *(box.clip(0, 1) if attrs.clip else box)

    found = [list(rows(*image)) for image in zip(probabilities, moves, strict=True)]
    return _filled(found, (anchors.shape[1], 6), -1, probabilities.dtype), _counts(found, "int32")


def _proposal(attrs, probabilities, moves, infos):
    stride, shapes = attrs.feature_stride, list(itertools.product(attrs.ratios, attrs.scales))

    def proposed(image, row, column, k):
        (ratio, scale), move = shapes[k], moves[image, 4 * k : 4 * k + 4, row, column].astype("float64")
        width = int(int(stride * stride / ratio) ** 0.5 + 0.5)
        sizes, cell = np.array([width, int(width * ratio + 0.5)]) * scale, np.array([column, row])
        centre, limits, least = (
            cell * stride + (stride - 1) / 2,
            infos[image, 1::-1],
            infos[image, 2] * attrs.rpn_min_size,
        )
        if not attrs.iou_loss:
            centre, sizes = centre + move[:2] * sizes, sizes * np.exp(move[2:])
        box = np.concatenate([centre - (sizes - 1) / 2, centre + (sizes - 1) / 2]) + move * attrs.iou_loss
        box = np.maximum(np.minimum(box, np.tile(limits - 1, 2)), 0)
        if (box[2:] - box[:2] + 1 < least).any():
            return *(box + np.array([-1, -1, 1, 1]) * least / 2), -1
        return *box, -1 if (cell >= limits // stride).any() else probabilities[image, len(shapes) + k, row, column]

    def regions(image):
        rows = np.array([proposed(image, *at) for at in np.ndindex(*moves.shape[2:], len(shapes))]).reshape(-1, 5)
        rows = rows[np.argsort(-rows[:, 4], kind="stable")[: max(attrs.rpn_pre_nms_top_n, 0) or None]]
        areas = np.add(rows[:, :4], [0, 0, 1, 1])
        picks = _greedy(rows[:, 4], [True] * len(rows), lambda a, b: _overlap(areas[a], areas[b]) > attrs.threshold)
        return [(image, *box) for box in np.resize(rows[picks, :4], (attrs.rpn_post_nms_top_n, 4))]

    return np.array([regions(image) for image in range(len(infos))], "float32").reshape(-1, 5)


OPERATORS = {
    "vision.roi_align": _roi_align,
    "vision.roi_pool": _roi_pool,
    "vision.yolo_reorg": _yolo_reorg,
    "vision.pick_boxes": _pick_boxes,
    "vision.get_valid_counts": _get_valid_counts,
    "vision.non_max_suppression": _non_max_suppression,
    "vision.all_class_non_max_suppression": _all_classes,
    "vision.regular_non_max_suppression": _regular,
    "vision.multibox_prior": _multibox_prior,
    "vision.multibox_transform_loc": _multibox_transform_loc,
    "vision.proposal": _proposal,
}
