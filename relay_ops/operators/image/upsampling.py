"""Relay's `nn.upsampling` and `nn.upsampling3d`, with constant or run-time scales."""

from __future__ import annotations

from functools import partial
from typing import Any

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import NUMBERS, as_expr, checked_layout, follows_layout
from relay_ops.operators.image import resizing
from relay_ops.operators.image.relay_resize import COORDINATE_MODES, relay_convention, relay_position
from relay_ops.topi.image.resize_spec import Axis, Method

_METHODS = {"nearest_neighbor": Method.NEAREST, "linear": Method.LINEAR, "cubic": Method.CUBIC}


def _methods(prefix: str) -> dict[str, Method]:
    return {**_METHODS, f"{prefix}linear": Method.LINEAR, f"{prefix}cubic": Method.CUBIC}


def _scale_names(axes: str) -> list[str]:
    return [f"scale_{axis.lower()}" for axis in axes]


def _relation(call: CallSite, *, names: str, methods: dict[str, Method], dynamic: bool) -> TensorType:
    attrs = call.attrs
    layout = checked_layout(call, "NC" + names, whole=names)
    data = call.type("data", dtypes=NUMBERS)
    mode = attrs.get("coordinate_transformation_mode") or ("align_corners" if attrs.align_corners else "asymmetric")
    dtypes = attrs.get("scale_dtypes") or ["float64"] * len(names)
    as_dynamic = dynamic or attrs.scale_dtypes
    axes = []
    for name, scale_name, index, dtype in zip(names, _scale_names(names), layout.positions(names), dtypes, strict=True):
        scale: Value = call.value(scale_name, shape=(), dtypes=NUMBERS)[()] if dynamic else attrs[scale_name]
        if not dynamic or scalar.dtype_of(scale) == "int64":
            scale = scalar.cast(scale, dtype)
        resizing.checked_scale(call, scale_name, scale)
        length = data.shape[index]
        exact = scalar.cast(length, scalar.dtype_of(scale)) * scale
        # Relay's two forms break ties differently, and the dynamic one keeps its rule when specialised.
        rounded = scalar.round_half_up(exact) if as_dynamic else scalar.round_half_even(exact)
        size = resizing.checked_size(call, name, length, rounded, scale=scale)
        if not as_dynamic and scale.is_integer():
            size = length * int(scale)  # the same number, in a form that can be proved equal to other dims
        axes.append(Axis(index, size, relay_position(mode, length, size)))
    return resizing.resized(call, axes, relay_convention(methods[attrs.method], mode), dynamic=dynamic)


def _register(name: str, names: str, prefix: str, coordinates: dict[str, kinds.Attribute]) -> None:
    methods, scales = _methods(prefix), _scale_names(names)
    # Not in Relay. `DynamicToStatic` names the scales' dtypes here, and sizes then round as the dynamic form's do.
    static = {"scale_dtypes": kinds.list_of(kinds.choice(*FLOATS), 0, len(names))(())}
    for dynamic in (False, True):
        resizing.register_resize(
            f"dyn.{name}" if dynamic else name,
            partial(_relation, names=names, methods=methods, dynamic=dynamic),
            ("data", *scales) if dynamic else ("data",),
            {
                # Relay prints the dynamic forms with these attributes zero.
                **dict.fromkeys(scales, kinds.zero(0) if dynamic else kinds.real()),
                "layout": kinds.text("NC" + names),
                "method": kinds.choice(*methods)("nearest_neighbor"),
                **coordinates,
                **({} if dynamic else static),
            },
            support_level=2,
            layout_rule=follows_layout("NC" + names, whole=names),
        )


_register("nn.upsampling", "HW", "bi", {"align_corners": kinds.flag(False)})
_register(
    "nn.upsampling3d",
    "DHW",
    "tri",
    {"coordinate_transformation_mode": kinds.choice(*COORDINATE_MODES)("half_pixel")},
)


def _call(name: str, data: Expr, scales: dict[str, Any], **attrs: Any) -> Call:
    if any(isinstance(scale, Expr) for scale in scales.values()):
        return Call(f"dyn.{name}", [data, *(as_expr(scale, "float64") for scale in scales.values())], attrs)
    return Call(name, [data], {**scales, **attrs})


def upsampling(
    data: Expr,
    scale_h: float | Expr = 1,
    scale_w: float | Expr = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Call:
    """Scale the height and width of `data` by `nearest_neighbor`, `bilinear` or `bicubic` interpolation.

    A scale that is an expression, of rank 0, gives `dyn.nn.upsampling`.

    >>> import relay_ops as relay
    >>> x, s = relay.var("x", shape=(1, 3, 8, 8)), relay.var("s", shape=())
    >>> relay.nn.upsampling(x, s, 2).op
    Op(dyn.nn.upsampling)
    """
    scales = {"scale_h": scale_h, "scale_w": scale_w}
    return _call("nn.upsampling", data, scales, layout=layout, method=method, align_corners=align_corners)


def upsampling3d(
    data: Expr,
    scale_d: float | Expr = 1,
    scale_h: float | Expr = 1,
    scale_w: float | Expr = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Call:
    """Scale the depth, height and width of `data` by `nearest_neighbor` or `trilinear` interpolation.

    A scale that is an expression, of rank 0, gives `dyn.nn.upsampling3d`.
    """
    return _call(
        "nn.upsampling3d",
        data,
        {"scale_d": scale_d, "scale_h": scale_h, "scale_w": scale_w},
        layout=layout,
        method=method,
        coordinate_transformation_mode=coordinate_transformation_mode,
    )
