"""Relay's `image.resize1d`, `resize2d` and `resize3d`, with constant or run-time sizes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.dims import Dim
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType, dtype_name
from relay_ops.operators.builders import as_expr, call_of
from relay_ops.operators.common import NUMBERS, checked_layout, follows_layout
from relay_ops.operators.image import resizing
from relay_ops.operators.nn.windows import spatial_axes
from relay_ops.operators.twins import EMPTY, register_twin, takes
from relay_ops.topi.image.resize_spec import Axis, Convention, Method, Position, Rounding

COORDINATE_MODES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_CROP = "tf_crop_and_resize"
METHODS = {"nearest_neighbor": Method.NEAREST, "linear": Method.LINEAR, "cubic": Method.CUBIC}
_ROUNDINGS = {
    "floor": (Rounding.FLOOR, 1e-5),
    "ceil": (Rounding.CEIL, 1e-5),
    "round": (Rounding.HALF_UP, 0.0),
    "round_prefer_floor": (Rounding.HALF_DOWN, 0.0),
    # Relay's floor(x + 0.5) also rounds up the float just below a half.
    "round_prefer_ceil": (Rounding.HALF_UP, 2.0**-25),
}


def _dim_name(value: object) -> str:
    name = value.name if isinstance(value, Dim) else value
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(name)
    return name


_SIZE = kinds.either(kinds.integer, kinds.Kind("a named dim", _dim_name))


def relay_convention(method: Method, mode: str, rounding_method: str = "", **rest: Any) -> Convention:
    if method is not Method.NEAREST:
        return Convention(method, **rest)
    rounding, tolerance = _ROUNDINGS[rounding_method or ("round" if mode == "align_corners" else "floor")]
    return Convention(method, rounding=rounding, tolerance=tolerance, extrapolation=rest.get("extrapolation"))


def relay_position(mode: str, length: Value, size: Value) -> Position:
    if mode == "align_corners":
        return Position("float32", factors=(resizing.corner_ratio(length, size),))
    step = resizing.ratio(length, size)
    if mode == "pytorch_half_pixel":
        step = scalar.select(size > 1, step, 1)  # which puts a single output at 0
    before = 0 if mode == "asymmetric" else 0.5
    return Position("float32", before, (step,), after=0.5 if mode.endswith("half_pixel") else 0)


def _relation(call: CallSite, *, rank: int) -> TensorType:
    attrs, names, dynamic = call.attrs, spatial_axes(rank), takes(call, "size")
    layout = checked_layout(call, "NC" + names, whole=names)
    data = call.type("data", dtypes=NUMBERS)
    sizes = list(map(call.size, attrs.size))
    roi: Sequence[Value] = attrs.roi
    if dynamic:
        # Relay's importers multiply a shape by float scales, and leave it to the resize to truncate the product.
        sizes = [scalar.cast(size, "int64") for size in call.value("size", shape=(rank,), dtypes=NUMBERS)]
        roi = list(call.value("roi", shape=(2 * rank,), dtypes=FLOATS))
    mode, axes = attrs.coordinate_transformation_mode, []
    for number, (name, index) in enumerate(zip(names, layout.positions(names), strict=True)):
        length = data.shape[index]
        size = resizing.checked_size(call, name, length, sizes[number])
        if mode == _CROP:
            position = resizing.crop_position(call, length, size, roi[number], roi[rank + number])
        else:
            position = relay_position(mode, length, size)
        axes.append(Axis(index, size, position))
    convention = relay_convention(
        METHODS[attrs.method],
        mode,
        attrs.rounding_method,
        cubic_alpha=attrs.cubic_alpha,
        exclude_outside=bool(attrs.cubic_exclude),
        extrapolation=attrs.extrapolation_value if mode == _CROP else None,
    )
    return resizing.resized(call, axes, convention, out_dtype=attrs.out_dtype, dynamic=dynamic)


def _resize(rank: int) -> Callable[..., Call]:
    name, names, no_roi = f"image.resize{rank}d", spatial_axes(rank), (0.0,) * 2 * rank
    resizing.register_resize(
        name,
        relation=partial(_relation, rank=rank),
        attributes={
            "size": kinds.list_of(_SIZE, rank)(),
            "roi": kinds.list_of(kinds.real, 2 * rank)(no_roi),
            "layout": kinds.text("NC" + names),
            "method": kinds.choice(*METHODS)("linear"),
            "coordinate_transformation_mode": kinds.choice(*COORDINATE_MODES, _CROP)("half_pixel"),
            "rounding_method": kinds.choice("", *_ROUNDINGS)("round"),
            "cubic_alpha": kinds.finite(-0.5),
            "cubic_exclude": kinds.integer(0),
            "extrapolation_value": kinds.real(0.0),
            "out_dtype": kinds.choice("", *NUMBERS)(""),
        },
        support_level=5,
        layout_rule=follows_layout("NC" + names, whole=names),
    )
    register_twin(name, ("data", "size", "roi"), size=EMPTY, roi=EMPTY)

    def resize(
        data: Expr,
        size: Sequence[int | Dim] | Expr,
        roi: Sequence[float] | Expr | None = None,
        layout: str = "NC" + names,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Call:
        """Resize the spatial axes of `data` to `size`: a list of integers or named dims, or an integer tensor.

        `roi` (all starts, then all ends, as fractions) and `extrapolation_value` serve the mode
        `tf_crop_and_resize`. An expression for `size` or `roi` gives the `dyn.` form of the operator.

        >>> import relay_ops as relay
        >>> x = relay.var("x", shape=(1, 3, relay.Any(), relay.Any()))
        >>> relay.image.resize2d(x, (224, 224), method="cubic").op
        Op(image.resize2d)
        """
        out_dtype = dtype_name(out_dtype) if out_dtype else ""
        roi = no_roi if roi is None else roi
        if not isinstance(size, Expr):
            size = kinds.checked(
                name, "size", kinds.list_of(kinds.integer if isinstance(roi, Expr) else _SIZE, rank), size
            )
        if isinstance(size, Expr) or isinstance(roi, Expr):
            return call_of(f"dyn.{name}", {**locals(), "size": as_expr(size, "int64"), "roi": as_expr(roi, "float32")})
        return call_of(name, locals())

    resize.__name__ = resize.__qualname__ = f"resize{rank}d"
    return resize


resize1d, resize2d, resize3d = map(_resize, (1, 2, 3))
