"""The valid calls of each operator: dtypes, ranks, layouts, parameter ranges and constraints.

A signature's `draw(draft, x, name)` gives the arguments and attributes of a call on the tensor `x`, or raises
`Unsuitable`. Scales run from 0.2 to 4, and layouts include packed ones: see `Draft`.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

import relay_ops as relay
from relay_ops.ir.types import DTYPES, FLOATS, INTEGERS
from tests.random_graphs.draft import require

NUMBERS = (*FLOATS, *INTEGERS)
RESIZE_WEIGHT, BLOCK_WEIGHT = 10, 16


@dataclass(frozen=True)
class Signature:
    operator: str
    draw: Callable
    dtypes: Collection[str]
    ranks: Collection[int]
    weight: float


SIGNATURES = []


def signature(*operators, dtypes=DTYPES, ranks=range(1, 7), weight=1):
    def add(draw):
        SIGNATURES.extend(Signature(operator, draw, dtypes, ranks, weight) for operator in operators)
        return draw

    return add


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


# Block operators


def _block_that_divides(draft, lengths, power=1):
    common = math.gcd(*lengths)
    blocks = [block for block in range(2, 5) if common % block**power == 0]
    require(blocks or draft.chance(0.05))
    return draft.choice(blocks or [1])


@signature("nn.space_to_depth", "nn.depth_to_space", ranks=[4], weight=2 * BLOCK_WEIGHT)
def _depth(draft, x, name):
    layout, axes = draft.layout(x, "HW", packs=False)
    axes, power = (axes, 1) if name == "nn.space_to_depth" else ([layout.index("C")], 2)
    block = _block_that_divides(draft, np.ravel(draft.lengths(x, axes)), power)
    return [x], {"block_size": block, "layout": layout, "mode": draft.choice(["DCR", "CRD"])}


def _paddings(draft, shapes, count):
    """Blocks, and paddings that make them divide each of `shapes`."""
    blocks, paddings = [], []
    for axis in range(1, count + 1):
        lengths = [shape[axis] for shape in shapes]
        blocks.append(draft.choice([b for b in (1, 2, 2, 3, 4) if (lengths[0] - lengths[-1]) % b == 0]))
        before = draft.randint(0, 3)
        paddings.append([before, -(lengths[0] + before) % blocks[-1] + draft.choice([0, 0, blocks[-1]])])
    return blocks, paddings


def _crops(draft, shapes, count):
    """Blocks whose product divides the batch of each of `shapes`, and crops that leave something."""
    batch, blocks, crops = math.gcd(*(shape[0] for shape in shapes)), [], []
    require(batch > 1 or draft.chance(0.1))
    for axis in range(1, count + 1):
        blocks.append(draft.choice([b for b in (1, 2, 2, 2, 3, 3, 4) if batch % b == 0]))
        batch //= blocks[-1]
        spare = min(shape[axis] for shape in shapes) * blocks[-1] - 1
        before = draft.randint(0, min(spare, 3))
        crops.append([before, draft.randint(0, min(spare - before, 3))])
    return blocks, crops


@signature("nn.space_to_batch_nd", "dyn.nn.space_to_batch_nd", ranks=range(2, 7), weight=BLOCK_WEIGHT / 2)
@signature("nn.batch_to_space_nd", "dyn.nn.batch_to_space_nd", ranks=range(2, 7), weight=BLOCK_WEIGHT)
def _batch(draft, x, name):
    key, margins = ("paddings", _paddings) if "space_to_batch" in name else ("crops", _crops)
    attrs = {"pad_value": draft.choice([0, 1 if draft.dtype(x) == "bool" else 7])} if key == "paddings" else {}
    count = min(draft.choice([1, 2, 2, 2, 3]), draft.rank(x) - 1)
    if not name.startswith("dyn."):
        return [x], {**attrs, **dict(zip(("block_shape", key), margins(draft, draft.shapes(x), count), strict=True))}
    blocks, sides = zip(*(margins(draft, [shape], count) for shape in draft.shapes(x)), strict=True)
    dtype = draft.choice(["int32", "int64"])
    return [x, draft.operand(blocks, dtype, "block"), draft.operand(sides, dtype, key)], attrs


# Elementwise operators and convolution


@signature("copy")
@signature("negative", "abs", "nn.relu", dtypes=NUMBERS)
@signature("floor", "ceil", "tanh", "sigmoid", dtypes=FLOATS)
def _unary(draft, x, name):
    return [x], {}


def _partner(draft, x):
    """A tensor that broadcasts with `x`: an earlier one, a constant, or an input whose free dims may be 1."""
    shapes, dtype = draft.shapes(x), draft.dtype(x)
    earlier = [y for y in draft.chain if y is not x and (draft.shapes(y), draft.dtype(y)) == (shapes, dtype)]
    if earlier and draft.chance(0.7):
        return draft.choice(earlier)
    if draft.chance():
        shape = [a if a == b and draft.chance(0.3) else 1 for a, b in zip(*shapes, strict=True)]
        return draft.constant(shape[draft.randint(0, len(shape)) :], dtype)
    return draft.input([draft.data([1 if draft.chance(0.2) else n for n in shape], dtype) for shape in shapes], "y")


@signature("add", "subtract", "multiply", dtypes=NUMBERS, weight=4)
@signature("maximum", "minimum", dtypes=NUMBERS)
@signature("greater", "less", dtypes=NUMBERS)
@signature("equal")
def _binary(draft, x, name):
    return draft.sample([x, _partner(draft, x)], 2), {}


@signature("divide", "floor_divide", "floor_mod", dtypes=NUMBERS)
def _division(draft, x, name):
    divisors = [2, 3, 7] if draft.dtype(x).startswith("uint") else [2, 3, 7, -2, -5]
    pair = [draft.choice(divisors)] * 2 if draft.chance() else draft.sample(divisors, 2)
    return [x, draft.operand(pair, draft.dtype(x), "divisor")], {}


@signature("nn.leaky_relu", dtypes=FLOATS)
def _leaky_relu(draft, x, name):
    return [x], {"alpha": draft.choice([0.01, 0.2, 0.5])}


@signature("clip", dtypes=NUMBERS, weight=2)
def _clip(draft, x, name):
    return [x], {"a_min": draft.choice([-300, -1, 0]), "a_max": draft.choice([6, 100, 300])}


@signature("cast", weight=5)
def _cast(draft, x, name):
    return [x], {"dtype": draft.choice([*DTYPES, *["float32", "uint8"] * 4])}


@signature("nn.bias_add", dtypes=NUMBERS, weight=2)
def _bias_add(draft, x, name):
    axis = draft.randrange(-draft.rank(x), draft.rank(x))
    return [x, draft.constant([draft.steady(x, axis)], draft.dtype(x))], {"axis": axis}


@signature("nn.conv2d", dtypes=FLOATS, ranks=[4], weight=16)
def _conv2d(draft, x, name):
    layout, axes = draft.layout(x, "HW", packs=False)
    channels = draft.steady(x, layout.index("C"))
    require(channels <= 64)
    groups = draft.choice([count for count in (1, 1, 1, 2, channels) if channels % count == 0])
    kernel = {"O": groups * draft.choice([1, 2, 3, 4, 16, 20] if groups == 1 else [1, 2]), "I": channels // groups}
    kernel |= {axis: draft.choice([1, 2, 3, 3, 5]) for axis in "HW"}
    attrs = {key: [draft.choice([1, 1, 1, 2]) for _ in "HW"] for key in ("strides", "dilation")}
    if draft.chance(0.3):
        attrs["auto_pad"] = draft.choice(["SAME_UPPER", "SAME_LOWER"])
    else:
        padding = attrs["padding"] = [draft.randint(0, 2) for _ in range(4)]
        for number, length in enumerate(map(min, *draft.lengths(x, axes))):
            require(length + sum(padding[number::2]) > (kernel["HW"[number]] - 1) * attrs["dilation"][number])
    kernel_layout = draft.choice(["OIHW", "HWIO", "OHWI"])
    weight = draft.data([kernel[axis] for axis in kernel_layout], draft.dtype(x))
    weight = relay.const(weight / np.abs(weight).max())
    return [x, weight], {**attrs, "groups": groups, "data_layout": layout, "kernel_layout": kernel_layout}


# Reshaping and indexing


@signature("reshape", ranks=range(2, 7), weight=3)
def _reshape(draft, x, name):
    kept = [0] * draft.randint(0, draft.rank(x) - 2)
    factor = draft.choice([n for n in (1, 2, 3, 4) if all(shape[len(kept)] % n == 0 for shape in draft.shapes(x))])
    rest = draft.choice([[-1], [-3, -2], [-4, factor, -1, -2], [-4, -1, factor, -2], [factor, -1]])
    return [x], {"newshape": kept + rest}


@signature("dyn.reshape", ranks=range(2, 7), weight=3)
def _dynamic_reshape(draft, x, name):
    order = draft.sample(range(draft.rank(x)), draft.rank(x))
    if draft.chance():
        return [x, draft.operand([[-1, *dims[1:]] for dims in draft.lengths(x, order)], "int64", "shape")], {}
    dims = relay.take(relay.shape_of(x, "int64"), relay.const(order[1:], "int32"))
    return [x, relay.concatenate([dims, relay.const([-1], "int64")], 0)], {}


@signature("squeeze", ranks=range(3, 7), weight=10)
def _squeeze(draft, x, name):
    axis = draft.randrange(-draft.rank(x), draft.rank(x))
    require(draft.steady(x, axis) == 1)
    return [x], {"axis": [axis]}


@signature("ensure_shape")
def _ensure_shape(draft, x, name):
    return [x], {"shape": [a if a == b and draft.chance() else -1 for a, b in zip(*draft.shapes(x), strict=True)]}


@signature("expand_dims", ranks=range(1, 5), weight=2)
def _expand_dims(draft, x, name):
    return [x], {"axis": draft.randint(-draft.rank(x) - 1, draft.rank(x)), "num_newaxis": draft.randint(1, 2)}


@signature("shape_of", weight=0.2)
def _shape_of(draft, x, name):
    return [x], {"dtype": draft.choice(["int32", "int64"])}


@signature("transpose", weight=3)
def _transpose(draft, x, name):
    return [x], {"axes": draft.sample(range(draft.rank(x)), draft.rank(x)) if draft.chance(0.9) else None}


@signature("concatenate", weight=3)
def _concatenate(draft, x, name):
    axis, dtype = draft.randrange(draft.rank(x)), draft.dtype(x)
    shapes = [(*shape[:axis], draft.randint(1, 5), *shape[axis + 1 :]) for shape in draft.shapes(x)]
    parts = [x, draft.input([draft.data(shape, dtype) for shape in shapes], "y"), x][: draft.randint(2, 3)]
    return [relay.Tuple(draft.sample(parts, len(parts)))], {"axis": axis - draft.choice([0, draft.rank(x)])}


@signature("strided_slice", weight=5)
def _strided_slice(draft, x, name):
    axes = draft.sample(range(draft.rank(x)), min(draft.randint(1, 2), draft.rank(x)))
    if draft.chance(0.2):
        begin, end = zip(*((draft.randint(0, 2), draft.choice([-1, 1, 6, 40])) for _ in axes), strict=True)
        return [x], {"begin": begin, "end": end, "axes": axes, "slice_mode": "size"}
    bounds = []
    for _ in axes:
        low, high = draft.choice([0, 0, 1, 2, -12]), draft.choice([-1, -2, 12, 36, 2**31 - 1])
        step = draft.choice([1, 1, 1, 2, 3, -1, -2])
        bounds.append((low, high, step) if step > 0 else (high, draft.choice([low, -(2**31)]), step))
    return [x], {**dict(zip(("begin", "end", "strides"), zip(*bounds, strict=True), strict=True)), "axes": axes}


@signature("take", ranks=range(2, 7))
def _take(draft, x, name):
    count = draft.randint(1, 6)
    indices = draft.operand([draft.choices(range(-5, 20), k=count) for _ in draft.runs], "int32", "indices")
    return [x, indices], {"axis": draft.randrange(-1, draft.rank(x)), "mode": draft.choice(["clip", "wrap"])}
