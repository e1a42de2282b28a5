"""The resizes of every framework."""

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import DTYPES, FLOATS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import NUMBERS, signature

RESIZE_WEIGHT = 10


def _resize(*operators, spatial, dtypes=NUMBERS, weight=RESIZE_WEIGHT):
    return signature(*operators, dtypes=dtypes, ranks=(spatial + 2, spatial + 3), weight=weight)


# Relay's resizes

_COORDINATES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_METHODS = ("nearest_neighbor", "linear", "linear", "cubic")
_CROP = "tf_crop_and_resize"


def _roi(draft, count):
    return [draft.uniform(-0.2, 0.5) for _ in range(count)] + [draft.uniform(0.4, 1.2) for _ in range(count)]


@_resize("image.resize1d", "dyn.image.resize1d", spatial=1)
@_resize("image.resize2d", "dyn.image.resize2d", spatial=2)
@_resize("image.resize3d", "dyn.image.resize3d", spatial=3)
def _relay_resize(draft, x, name):
    count = int(name[-2])
    layout, axes = draft.layout(x, "DHW"[-count:])
    attrs = {
        "layout": layout,
        "method": draft.choice(_METHODS),
        "coordinate_transformation_mode": draft.choice((*_COORDINATES, _CROP)),
        "rounding_method": draft.choice(("", "round", *_ROUNDINGS)),
        "cubic_alpha": draft.choice([-0.5, -0.75, -1.0]),
        "cubic_exclude": draft.randint(0, 1),
        "extrapolation_value": draft.choice([0.0, 7.0, -2.5]),
        "out_dtype": draft.choice(["float32", "float16", "uint8", "int32"]) if draft.chance(0.1) else "",
    }
    if not name.startswith("dyn."):
        return [x], {**attrs, "size": draft.sizes(draft.lengths(x, axes)[0]), "roi": _roi(draft, count)}
    roi = draft.operand([_roi(draft, count), _roi(draft, count)], "float32", "roi")
    return [x, draft.size_tensor(x, axes), roi], attrs


@_resize("nn.upsampling", "dyn.nn.upsampling", spatial=2)
@_resize("nn.upsampling3d", "dyn.nn.upsampling3d", spatial=3)
def _upsampling(draft, x, name):
    names = "DHW" if name.endswith("3d") else "HW"
    layout, axes = draft.layout(x, names)
    attrs = {"layout": layout, "method": draft.choice(_METHODS)}
    if names == "HW":
        attrs["align_corners"] = draft.chance(0.3)
    else:
        attrs["coordinate_transformation_mode"] = draft.choice(_COORDINATES)
    if not name.startswith("dyn."):
        keys = [f"scale_{axis.lower()}" for axis in names]
        return [x], {**attrs, **dict(zip(keys, draft.fixed_scales(x, axes), strict=True))}
    dtype, pairs = draft.choice(["float32", "float32", "float64", "int32"]), np.transpose(draft.scale_pair(x, axes))
    return [x, *(draft.operand(np.ceil(pair) if dtype == "int32" else pair, dtype, "scale") for pair in pairs)], attrs


# The other frameworks' resizes


@signature("image.onnx_resize", dtypes=DTYPES, ranks=range(2, 6), weight=3 * RESIZE_WEIGHT)
def _onnx(draft, x, name):
    rank = draft.rank(x)
    if rank > 2 and draft.chance(0.8):
        moved = draft.layout(x, "DHW"[5 - rank :])[1]
    else:
        moved = draft.sample(range(rank), draft.randint(1, 2))
    mode = "nearest" if draft.dtype(x) == "bool" else draft.choice(["nearest", "linear", "linear", "cubic"])
    antialias = mode != "nearest" and draft.chance(0.3)
    attrs = {
        "mode": mode,
        "coordinate_transformation_mode": draft.choice((*_COORDINATES, "half_pixel_symmetric", _CROP)),
        "nearest_mode": draft.choice((*_ROUNDINGS, "floor_unless_shrinking")),
        "cubic_coeff_a": draft.choice([-0.5, -0.75]),
        "antialias": antialias,
        "exclude_outside": (antialias or mode == "cubic") and draft.chance(),
        "extrapolation_value": draft.choice([0.0, 7.0]),
        "axes": [axis - draft.choice([0, rank]) for axis in moved],
    }
    roi = scales = relay.const([], "float32")
    sizes = relay.const([], "int64")
    if draft.chance(0.4):
        sizes = draft.size_tensor(x, moved)
        attrs["keep_aspect_ratio_policy"] = draft.choice(["stretch", "stretch", "not_larger", "not_smaller"])
        for lengths, wanted in zip(draft.lengths(x, moved), draft.values(sizes), strict=True):
            ratios = wanted / lengths
            require(
                attrs["keep_aspect_ratio_policy"] == "stretch" or 1 / min(lengths) <= min(ratios) <= max(ratios) <= 8
            )
    else:
        attrs["enlarge_only"] = draft.chance(0.2)
        pair = np.ones((2, rank))
        pair[:, moved] = draft.scale_pair(x, moved, low=attrs["enlarge_only"])
        if draft.chance():  # As exporters write it: a scale for every axis, most of them 1.
            attrs["axes"], moved = (), range(rank)
        scales = draft.operand(pair[:, moved], "float32", "scales")
    if attrs["coordinate_transformation_mode"] == _CROP:
        roi = draft.operand([_roi(draft, len(moved))] * 2, "float32", "roi")
    return [x, roi, scales, sizes], attrs


def _sizes_or_scales(draft, x, axes, scale_dtype):
    if draft.chance():
        return draft.size_tensor(x, axes)
    return draft.operand(draft.scale_pair(x, axes), scale_dtype, "scales")


@signature("image.interpolate", dtypes=(*FLOATS, "uint8"), ranks=range(3, 7), weight=3 * RESIZE_WEIGHT)
def _pytorch(draft, x, name):
    count = draft.rank(x) - 2 - (draft.usual_layout == "packed")
    require(1 <= count <= 3)
    layout, axes = draft.layout(x, "DHW"[-count:])
    filters = {1: ["linear"] * 2, 2: ["bilinear", "bicubic"] * 2, 3: ["trilinear"] * 2}[count]
    others = ["nearest", "nearest-exact", "area", *(["lanczos"] if count == 2 else [])]
    mode, target = draft.choice([*others, *filters]), _sizes_or_scales(draft, x, axes, "f8")
    return [x, target], {
        "layout": layout,
        "mode": mode,
        "align_corners": draft.choice([None, False, True]) if mode in filters else None,
        "antialias": mode == "lanczos" or (mode in ("bilinear", "bicubic") and draft.chance()),
        "recompute_scale_factor": draft.dtype(target) == "float64" and draft.chance(0.3),
    }


@_resize("image.interpolate", spatial=2, dtypes=(*FLOATS, "uint8", "int8", "int16", "int32", "int64"), weight=5)
def _executorch(draft, x, name):
    layout, axes = draft.layout(x, "HW")
    attrs = {"mode": "nearest"} if draft.chance(0.3) else {"mode": "bilinear", "align_corners": draft.chance()}
    return [x, _sizes_or_scales(draft, x, axes, "float64")], {**attrs, "layout": layout, "framework": "executorch"}


@_resize("image.tflite_resize", spatial=2, dtypes=DTYPES, weight=2 * RESIZE_WEIGHT)
def _tflite(draft, x, name):
    layout, axes = draft.layout(x, "HW")
    linear = draft.dtype(x) in ("float16", "float32", "uint8", "int8") and draft.chance(0.7)
    attrs = {flag: draft.chance() for flag in ("align_corners", "half_pixel_centers", "truncate_uint8")}
    require(not (linear and attrs["align_corners"] and attrs["half_pixel_centers"]))
    size = _sizes_or_scales(draft, x, axes, draft.choice(["float32", "float16"]))
    return [x, size], {**attrs, "layout": layout, "method": "linear" if linear else "nearest_neighbor"}
