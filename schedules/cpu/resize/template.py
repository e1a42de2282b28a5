"""The resize template: which resizes it takes, its knobs and the order of its passes.

A *row* is the last resized axis with all the axes after it. The axis before it is *vertical*, and the axes before
that make *planes*. `walk.py` has the loops that the orders share.
"""

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu.lines import AHEAD_BYTES, LINE_BYTES
from relay_ops.schedules.cpu.resize import direct
from relay_ops.schedules.cpu.resize.byte_passes import BytePasses
from relay_ops.schedules.cpu.resize.horizontal_first import HorizontalFirst
from relay_ops.schedules.cpu.resize.vertical_first import VerticalFirst
from relay_ops.schedules.cpu.resize.walk import BEYOND_CACHES, Walk
from relay_ops.schedules.loops.builder import GRAINS, Array, Builder
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, static
from relay_ops.topi.image import resize_taps
from relay_ops.topi.image.resize import copied_whole, likely_forms, whole_lengths
from relay_ops.topi.image.resize_spec import Method, Resize, Summation

_MAX_PLANES = 16
_WALKS: dict[str, type[Walk]] = {
    "horizontal_first": HorizontalFirst,
    "vertical_first": VerticalFirst,
    "direct": direct.Direct,
    "byte_passes": BytePasses,
}


def _fits(spec: Resize) -> bool:
    """Whether rows can follow the convention's arithmetic."""
    if not spec.axes:
        return False
    across_planes = [axis for axis in spec.axes if axis.index < spec.axes[-1].index - 1]
    if not across_planes or spec.convention.method is Method.NEAREST:
        return True
    taps = 4 if spec.convention.method is Method.CUBIC else 2
    wide = any(resize_taps.is_wide(spec.convention, axis) for axis in across_planes)
    return not spec.is_exact and not wide and taps ** len(across_planes) <= _MAX_PLANES


def _likely_forms(work: Work) -> list[tuple[Expr, Resize]]:
    return [form for form in likely_forms(work.parameters["spec"], len(work.output.shape)) if _fits(form[1])]


def _orders(work: Work, spec: Resize) -> list[str]:
    """The orders that can follow the convention's arithmetic."""
    convention, row_axis = spec.convention, spec.axes[-1].index
    if spec.in_byte_passes:
        return ["byte_passes"]
    vertical = [axis for axis in spec.axes if axis.index == row_axis - 1]
    if not vertical or resize_taps.is_wide(convention, vertical[0]):
        return ["vertical_first"]
    if convention.method is Method.NEAREST or not spec.is_exact or convention.summation is Summation.FIXED_POINT:
        in_one_pass = direct.applies(work, spec) and not resize_taps.is_wide(convention, spec.axes[-1])
        return ["horizontal_first", "vertical_first", *["direct"] * in_one_pass]
    return ["vertical_first" if convention.summation is Summation.FIRST_AXIS_FIRST else "horizontal_first"]


def _known_to_fit(limit: int, *arrays: Array) -> bool:
    size = static(sum(array.size * item_bytes(array.dtype) for array in arrays))
    return size is not None and size <= limit


def _order_cases(work: Work, spec: Resize, chosen: str) -> list[tuple[Expr, str]]:
    """The order to use, as conditions that may have to wait for the sizes."""
    orders = _orders(work, spec)
    if chosen in orders:
        return [(True, chosen)]
    cases = [(direct.is_fastest(work, spec), "direct")] if "direct" in orders else []
    if len(orders) > 1 and not spec.is_exact and spec.convention.method is not Method.NEAREST:
        # The horizontal pass costs the more, so it goes where there are fewer rows. Under two taps that gains too
        # little for a generic kernel to hold both orders, and from beyond the caches it loses 20% on Skylake.
        source_height, height = whole_lengths(spec, work.inputs[0].shape, spec.axes[-1].index - 1)
        if spec.convention.method is Method.CUBIC or _known_to_fit(BEYOND_CACHES, work.inputs[0], work.output):
            cases.append((height < source_height, "vertical_first"))
    return [*cases, (True, orders[0])]


def _knobs(work: Work) -> Knobs | None:
    forms = _likely_forms(work)
    if not forms:
        return None
    orders, widest = _orders(work, forms[0][1]), work.isa.vector_bytes
    # A step writes a cache line, unless that takes more sums than registers can hold.
    unroll = max(min(LINE_BYTES // widest, item_bytes(work.output.dtype)), 1)
    # Not asking ahead gains 5 to 10% well within the caches, and loses 20 to 60% near their size and beyond. So a
    # record that says so must not reach larger sizes.
    never = (0,) if _known_to_fit(BEYOND_CACHES // 2, work.inputs[0], work.output) else ()
    knobs: Knobs = {
        "order": ("by_size", *orders) if len(orders) > 1 else ("by_size",),
        "form": ("permute", "gather"),  # of the horizontal pass, for few channels
        "tile": (1024, 512, 2048, 8192, 32768),  # elements of a row, in each of a band's
        "band": (8, 4, 16),  # the rows that share the work on a step's taps
        "vector_bytes": tuple(vectors.bytes for vectors in work.isa.widths),
        "unroll": tuple(dict.fromkeys((unroll, 1, 2, 4))),  # vectors of output in each step of the vertical pass
        "prefetch": (AHEAD_BYTES, *never, AHEAD_BYTES // 2, 2 * AHEAD_BYTES),  # bytes ahead of the output
        "grain": GRAINS,  # the least work for a thread, in bytes moved
    }
    idle = ("form", "unroll") if orders == ["byte_passes"] else ()
    return {name: values[:1] if name in idle else values for name, values in knobs.items()}


def _emit(builder: Builder, work: Work, config: Config) -> None:
    copied = copied_whole(work.parameters["spec"], work.inputs[0].dtype)
    forms = _likely_forms(work)
    if copied is not False:
        forms = [(tirx.all(tirx.Not(copied), when), spec) for when, spec in forms]
    for spec in builder.choose(*forms, (True, None)):
        if spec is None:
            work.plain()
        else:
            for order in builder.choose(*_order_cases(work, spec, config["order"])):
                _WALKS[order](builder, work, spec, config).emit()


RESIZE = Template("resize", _knobs, _emit)
