"""The resize template, which chooses among three forms. None of them writes an intermediate image."""

from tvm import tirx

from relay_ops.schedules.cuda.epilogue import all_narrow
from relay_ops.schedules.cuda.resize import columns, points, tiles
from relay_ops.schedules.cuda.resize.sums import fill_tables, table_entries
from relay_ops.schedules.cuda.resize.view import View
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr
from relay_ops.topi.image.resize import copied_whole, likely_forms
from relay_ops.topi.image.resize_spec import Resize

_THREADS = (256, 128, 512)


def _views(work: Work) -> list[tuple[Expr, View]]:
    """The forms that the resize is likely to take and that have a kernel of their own, each with its condition."""
    views = [(when, View(work, spec)) for when, spec in likely_forms(work.parameters["spec"], len(work.output.shape))]
    if work.epilogue.reduces:
        return views
    return [(when, view) for when, view in views if columns.applies(view) or tiles.applies(view)]


def _knobs(work: Work) -> Knobs | None:
    if not work.parameters["spec"].axes:
        return None
    views = _views(work)
    if work.epilogue.reduces or not views:
        return {"threads": _THREADS}
    return columns.knobs(views[0][1]) if columns.applies(views[0][1]) else tiles.KNOBS


def _emit(builder: Builder, work: Work, config: Config) -> None:
    spec: Resize = work.parameters["spec"]
    data = work.inputs[0]
    copied = copied_whole(spec, data.dtype)
    usual = tirx.all(True, all_narrow(work), True if copied is False else tirx.Not(copied))
    cases: list[tuple[Expr, View | tiles.Tiles | Resize]] = []
    for when, view in _views(work):
        if work.epilogue.reduces:
            cases.append((when, view.spec))
        elif "lanes" in config and columns.applies(view):
            small_tables = not spec.in_byte_passes or all_narrow(work, *table_entries(view.spec, data.shape))
            cases.append((tirx.all(when, usual, small_tables), view))
        elif "tile_rows" in config and tiles.applies(view):
            tiled = tiles.Tiles(builder, view, config)
            small_tables = all_narrow(work, *table_entries(view.spec, data.shape))
            cases.append((tirx.all(when, usual, small_tables, tiled.fit), tiled))
    for form in builder.choose(*cases, (True, spec)):
        if isinstance(form, View):
            columns.emit(builder, form, config)
        elif isinstance(form, tiles.Tiles):
            form.emit(fill_tables(builder, form.view.spec, data.shape, form.sums.dtype))
        else:
            points.emit(builder, work, form, config["threads"])


RESIZE = Template("resize", _knobs, _emit)
