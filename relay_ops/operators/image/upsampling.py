"""Relay's `nn.upsampling` and `nn.upsampling3d`, with constant or run-time scales."""

from functools import partial

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import NUMBERS, checked_layout, follows_layout
from relay_ops.operators.image import resizing
from relay_ops.operators.image.relay_resize import COORDINATE_MODES, METHODS, relay_convention, relay_position
from relay_ops.operators.twins import call_twin, register_twin, takes
from relay_ops.topi.image.resize_spec import Axis, Method


def _scale_names(axes: str) -> list[str]:
    return [f"scale_{axis.lower()}" for axis in axes]


def _relation(call: CallSite, *, names: str, methods: dict[str, Method]) -> TensorType:
    attrs, dynamic = call.attrs, takes(call, "scale_h")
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


def _register(name: str, names: str, prefix: str, **coordinates: kinds.Attribute) -> None:
    methods = {**METHODS, f"{prefix}linear": Method.LINEAR, f"{prefix}cubic": Method.CUBIC}
    scales = _scale_names(names)
    resizing.register_resize(
        name,
        relation=partial(_relation, names=names, methods=methods),
        attributes={
            **dict.fromkeys(scales, kinds.real()),
            "layout": kinds.text("NC" + names),
            "method": kinds.choice(*methods)("nearest_neighbor"),
            **coordinates,
            # Not in Relay. `DynamicToStatic` names the scales' dtypes here, and sizes then round as the twin's do.
            "scale_dtypes": kinds.list_of(kinds.choice(*FLOATS), 0, len(names))(()),
        },
        support_level=2,
        layout_rule=follows_layout("NC" + names, whole=names),
    )
    # Relay prints the twin with these attributes zero.
    register_twin(name, ("data", *scales), scale_dtypes=None, **dict.fromkeys(scales, kinds.zero(0)))


_register("nn.upsampling", "HW", "bi", align_corners=kinds.flag(False))
_register("nn.upsampling3d", "DHW", "tri", coordinate_transformation_mode=kinds.choice(*COORDINATE_MODES)("half_pixel"))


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
    attrs = {"scale_h": scale_h, "scale_w": scale_w, "layout": layout, "method": method, "align_corners": align_corners}
    return call_twin("nn.upsampling", [data], attrs, dtype="float64")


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
    scales = {"scale_d": scale_d, "scale_h": scale_h, "scale_w": scale_w}
    attrs = {"layout": layout, "method": method, "coordinate_transformation_mode": coordinate_transformation_mode}
    return call_twin("nn.upsampling3d", [data], {**scales, **attrs}, dtype="float64")
