"""Sampling an image at the points of a grid, and the grid of an affine map."""

from collections.abc import Sequence

from relay_ops.dtypes import FLOATS
from relay_ops.graph.cut import Cut
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Attrs, Pattern, register
from relay_ops.ir.types import TensorType
from relay_ops.operators.builders import call_of
from relay_ops.operators.common import checked_layout, same_dims
from relay_ops.operators.nn.windows import spatial_axes
from relay_ops.operators.twins import integers_of, register_twin, takes
from relay_ops.operators.window_rules import Changes, following_first


def _sample_relation(call: CallSite) -> TensorType:
    attrs, data = call.attrs, call.type("data", dtypes=FLOATS)
    spatial = spatial_axes(3 if "D" in attrs.layout else 2)
    layout = checked_layout(call, "NC" + spatial, whole="NC" + spatial)
    batch, coordinates, *points = call.type("grid", rank=data.rank, dtypes=FLOATS).shape
    image = dict(zip(layout.axes, data.shape, strict=True))
    found, wanted = (batch, coordinates), (image["N"], len(spatial))
    call.require(same_dims(found, wanted), "the grid's shape starts with {}; it must start with {}", found, wanted)
    sizes = [image[name] for name in spatial]
    call.require(scalar.all_of(*(size >= 1 for size in sizes)), "the image has {} pixels; it cannot be empty", sizes)
    if attrs.method == "bicubic" and len(spatial) == 3:
        call.refuse("method is 'bicubic'; for a volume it must be 'bilinear' or 'nearest'")
    image.update(zip(spatial, points, strict=True))
    shape = tuple(image.values())
    call.compute_with("data", "grid", shape=shape, **attrs)
    return TensorType(shape, data.dtype)


def _sample_window_rule(cut: Cut) -> Changes:
    """A point may lie anywhere, so only the batch of the image is cut."""
    name = cut.parameters["layout"][cut.axis]
    if name == "C":
        return None
    cut.follow(1, 0 if name == "N" else 2 + spatial_axes(cut.result.rank - 2).index(name))
    return following_first(cut) if name == "N" else {}


def _any_order(attrs: Attrs, layout: str) -> Attrs | None:
    """The grid keeps its own order in every layout."""
    return Attrs({**attrs, "layout": layout}) if sorted(layout) == sorted(attrs.layout) else None


def _affine_relation(call: CallSite) -> TensorType:
    theta = call.type("data", rank=3, dtypes=FLOATS)
    sizes = list(map(call.dynamic, integers_of(call, "size"))) if takes(call, "size") else call.attrs.target_shape
    valid = scalar.all_of(len(sizes) in (2, 3), *(size >= 1 for size in sizes))
    call.require(valid, "the size is {}; it must be 2 or 3 numbers of at least 1", sizes)
    matrix = (len(sizes), len(sizes) + 1)
    fits = same_dims(theta.shape[1:], matrix)
    call.require(fits, "each matrix has shape {}; for this size it must have shape {}", theta.shape[1:], matrix)
    call.compute_with("data", sizes=tuple(sizes), align_corners=call.attrs.align_corners)
    return TensorType((theta.shape[0], len(sizes), *sizes), theta.dtype)


register(
    "image.grid_sample",
    arguments=("data", "grid"),
    attributes={
        "method": kinds.choice("bilinear", "nearest", "bicubic")("bilinear"),
        "layout": kinds.text("NCHW"),
        "padding_mode": kinds.choice("zeros", "border", "reflection")("zeros"),
        "align_corners": kinds.flag(True),
    },
    relation=_sample_relation,
    compute="relay_ops.topi.image.grid:grid_sample",
    pattern=Pattern.OPAQUE,
    support_level=5,
    layout_rule=_any_order,
    window_rule=_sample_window_rule,
)
register(
    "image.affine_grid",
    # Relay always aligns the corners.
    attributes={"target_shape": kinds.integers(), "align_corners": kinds.flag(True)},
    relation=_affine_relation,
    compute="relay_ops.topi.image.grid:affine_grid",
    pattern=Pattern.INJECTIVE,
    support_level=5,
)
register_twin("image.affine_grid", ("data", "size"), target_shape=None)


def grid_sample(
    data: Expr,
    grid: Expr,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Call:
    """Sample an image at a grid [N, 2, H, W] of x and y from -1 to 1, or a volume at a grid [N, 3, D, H, W]."""
    return call_of("image.grid_sample", locals())


def affine_grid(data: Expr, target_shape: Sequence[int] | Expr, *, align_corners: bool = True) -> Call:
    """The grid for `grid_sample` that applies matrices [N, 2, 3] or [N, 3, 4], at a size (H, W) or (D, H, W)."""
    if isinstance(target_shape, Expr):
        return Call("dyn.image.affine_grid", [data, target_shape], {"align_corners": align_corners})
    return Call("image.affine_grid", [data], {"target_shape": target_shape, "align_corners": align_corners})
