"""`image.interpolate`: PyTorch's `interpolate`, and ExecuTorch's kernels for it.

`target` has one entry for each spatial axis, in the order D, H, W: integers are sizes and float64s are scales.
"""

from dataclasses import replace

from relay_ops.dtypes import FLOATS, INTEGERS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.operator import Attrs
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import NUMBERS, checked_layout, follows_layout
from relay_ops.operators.image import resizing
from relay_ops.topi.image.resize_spec import Axis, Convention, Method, Neighbours, Position, Summation

# The filter of each mode, and the numbers of spatial axes that it serves.
MODES = {
    "nearest": (Method.NEAREST, (1, 2, 3)),
    "nearest-exact": (Method.NEAREST, (1, 2, 3)),
    "linear": (Method.LINEAR, (1,)),
    "bilinear": (Method.LINEAR, (2,)),
    "bicubic": (Method.CUBIC, (2,)),
    "trilinear": (Method.LINEAR, (3,)),
    "lanczos": (Method.LANCZOS, (2,)),
    "area": (Method.AREA, (1, 2, 3)),
}
_DTYPES = {"pytorch": (*FLOATS, "uint8"), "executorch": (*FLOATS, "uint8", "int8", "int16", "int32", "int64")}


def _spatial_axes(layout: str) -> str:
    return "DHW" if "D" in layout else "HW" if "H" in layout else "W"


def wanted_size(length: Value, target: Value) -> Value:
    """What an entry of `target` asks for, unchecked: a size, or the truncated float64 product with a scale."""
    if scalar.dtype_of(target) != "float64":
        return target
    return scalar.floor(scalar.multiply(scalar.cast(length, "float64"), target))


def _checked_method(call: CallSite, rank: int) -> Method:
    attrs = call.attrs
    method, ranks = MODES[attrs.mode]
    if rank not in ranks:
        fitting = ", ".join(mode for mode, (_, served) in MODES.items() if rank in served)
        call.refuse(f"mode {attrs.mode} needs data of rank {ranks[0] + 2}; for rank {rank + 2} use one of {fitting}")
    if attrs.align_corners is not None and method in (Method.NEAREST, Method.AREA):
        call.refuse(f"align_corners is {attrs.align_corners}; with mode {attrs.mode} it must be None")
    if attrs.antialias and ranks != (2,):
        call.refuse(f"antialias needs mode bilinear, bicubic or lanczos, not {attrs.mode}")
    if method is Method.LANCZOS and (attrs.align_corners or not attrs.antialias):
        call.refuse("mode lanczos needs antialias=True, and cannot align corners")
    if attrs.framework == "executorch" and (rank != 2 or attrs.mode not in ("nearest", "bilinear") or attrs.antialias):
        call.refuse("with framework executorch, it takes data of rank 4, mode nearest or bilinear, and no antialias")
    return method


def _step(attrs: Attrs, length: Value, size: Value, scale: Value, dtype: str) -> Value:
    """The distance in the source from one output to the next."""
    if attrs.align_corners:
        return resizing.corner_ratio(length, size, dtype)
    if scale is None or attrs.recompute_scale_factor:
        if attrs.framework == "pytorch":
            return resizing.ratio(length, size, dtype)
        scale = resizing.ratio(size, length, "float64")
    return scalar.cast(1.0 / scale, dtype)


def _axis(attrs: Attrs, method: Method, index: int, length: Value, size: Value, step: Value) -> Axis:
    dtype = scalar.dtype_of(step)
    unchanged = scalar.equal(length, size)
    if method is Method.AREA:
        return Axis(index, size, Position(dtype), copied=unchanged)
    if method is Method.NEAREST:
        return Axis(index, size, Position(dtype, 0.5 if attrs.mode == "nearest-exact" else 0, (step,)))
    if attrs.antialias:
        # PyTorch centres the window on the half pixel even with aligned corners.
        return Axis(index, size, Position(dtype, 0.5, (step,), after=0.5), scalar.maximum(step, 1), unchanged)
    half = 0 if attrs.align_corners else 0.5
    return Axis(index, size, Position(dtype, half, (step,), after=half), copied=method is Method.LINEAR and unchanged)


def _relation(call: CallSite) -> TensorType:
    attrs = call.attrs
    names, is_pytorch = _spatial_axes(attrs.layout), attrs.framework == "pytorch"
    layout = checked_layout(call, "NC" + names, whole=names)
    method = _checked_method(call, len(names))
    data = call.type("data", dtypes=_DTYPES[attrs.framework])
    targets = call.value("target", shape=(len(names),), dtypes=("float64", *INTEGERS))
    by_scale = call.type("target").dtype == "float64"
    if attrs.recompute_scale_factor and not by_scale:
        call.refuse("recompute_scale_factor needs scales, but sizes are given")
    if is_pytorch:
        call.require(data.shape[layout.axes.index("C")] >= 1, "the data has no channels; only the batch may be empty")

    # PyTorch's two kernels for 2-D nearest differ on float64 data. We follow the float32 one, as ExecuTorch does.
    is_wide = is_pytorch and data.dtype == "float64" and not (method is Method.NEAREST and len(names) == 2)
    is_fixed = is_pytorch and MODES[attrs.mode][1] == (2,) and {data.dtype, attrs.out_dtype or data.dtype} == {"uint8"}
    dtype, axes = "float64" if is_wide or is_fixed else "float32", []
    for name, index, target in zip(names, layout.positions(names), targets, strict=True):
        length = data.shape[index]
        scale = resizing.checked_scale(call, f"the scale of axis {name}", target) if by_scale else None
        size = resizing.checked_size(call, name, length, wanted_size(length, target), scale=scale)
        axis = _axis(attrs, method, index, length, size, _step(attrs, length, size, scale, dtype))
        axes.append(replace(axis, copied=scalar.equal(length, size)) if is_fixed else axis)

    # Wide filters take rows first: they shrink, and the costly pass along a row is then left with fewer of them.
    rows_first = attrs.antialias or method is Method.AREA
    summation = Summation.FIRST_AXIS_FIRST if rows_first else Summation.LAST_AXIS_FIRST
    convention = Convention(
        method,
        # PyTorch picks with floorf, which narrows a float64 position first.
        position_dtype="float32" if method is Method.NEAREST else dtype,
        neighbours=Neighbours.CLAMP_POSITION,
        cubic_alpha=-0.5 if attrs.antialias else -0.75,
        exclude_outside=attrs.antialias,
        summation=Summation.BYTE_PASSES if is_fixed else summation,
        round_integers=is_pytorch,
    )
    return resizing.resized(call, axes, convention, out_dtype=attrs.out_dtype)


def _layout_rule(attrs: Attrs, layout: str) -> Attrs | None:
    names = _spatial_axes(attrs.layout)
    return follows_layout("NC" + names, whole=names)(attrs, layout)


resizing.register_resize(
    "image.interpolate",
    relation=_relation,
    arguments=("data", "target"),
    attributes={
        "layout": kinds.text("NCHW"),
        "mode": kinds.choice(*MODES)("nearest"),
        "align_corners": kinds.optional(kinds.flag)(None),
        "recompute_scale_factor": kinds.flag(False),
        "antialias": kinds.flag(False),
        "framework": kinds.choice(*_DTYPES)("pytorch"),
        "out_dtype": kinds.choice("", *NUMBERS)(""),
    },
    support_level=5,
    layout_rule=_layout_rule,
)
