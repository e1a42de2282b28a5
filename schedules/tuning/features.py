"""What the cost model knows of a candidate: its task's shape, its knobs, and the loop nest that they make.

All come from what a record holds, so that any log teaches any task, and none takes lowering the kernel.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from relay_ops.dtypes import DTYPES
from relay_ops.schedules.cpu.isa import ISAS
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.records import Device
from relay_ops.schedules.tuning.workload import Shape, Workload

# What a row lacks is unknown, which XGBoost takes as a value of its own.
Row: TypeAlias = dict[str, float]


class _Product(NamedTuple):
    """A convolution or a matrix product, as `rows` by `depth` times `depth` by `columns`. NaN is a free size."""

    rows: float
    width: float  # of the lines that the rows form
    depth: float
    columns: float


class Features:
    """Of the candidates of one task on one device."""

    def __init__(self, workload: Workload, device: Device) -> None:
        isa, dtype = ISAS.get(device.target), DTYPES.get(workload.family.partition(" ")[0])
        self._lanes, self._item_bytes = isa.lanes("float32") if isa else math.nan, dtype.bytes if dtype else math.nan
        self._product = _as_product(workload)
        first, output = workload.shapes[0], workload.shapes[-1]
        sizes = {"input": _size(first), "output": _size(output), "growth": _size(output) / _size(first)}
        sizes |= {f"input {-n}": _size([dim]) for n, dim in enumerate(first[::-1], 1)}
        sizes |= {f"output {-n}": _size([dim]) for n, dim in enumerate(output[::-1], 1)}
        if product := self._product:
            sizes |= product._asdict() | {"weights": product.depth * product.columns}
        words = [workload.template, *workload.family.split(), *(w for w in workload.form.split() if "weight" not in w)]
        self._shape = {name: math.log2(size) for name, size in sizes.items()} | dict.fromkeys(words, 1.0)
        self._shape |= {
            "generic": workload.generic,
            "lanes": self._lanes,
            "threads": math.log2(min(max(device.threads, 1), 2**16)),
        }

    def row(self, knobs: Config, changes: Mapping[str, Any]) -> Row:
        """`changes` are as in a record. A cost is a ratio to the default's, so the nest is also given as such."""
        own = self._nest(knobs)
        default = self._nest({**knobs, **{name: value for name, (value, _) in changes.items()}}) if changes else own
        row = self._shape | own | {f"{name} change": own[name] - default[name] for name in own if name in default}
        # Templates offer first what they estimate to be the best.
        row |= {f"{name} place": changes[name][1] if name in changes else 0 for name in knobs}
        return row | {"changes": len(changes)}

    def _nest(self, knobs: Config) -> Row:
        row = {name: number for knob, value in knobs.items() for name, number in _numbers(knob, value)}
        tile, product = knobs.get("tile"), self._product
        if product and isinstance(tile, tuple | list) and len(tile) == 3 and all(map(_is_count, tile)):
            row |= {name: math.log2(value) for name, value in self._tiling(product, knobs).items()}
        return row

    def _tiling(self, product: _Product, knobs: Config) -> Row:
        pixels, vectors, depth = knobs["tile"]
        side = knobs["winograd"] if _is_count(knobs.get("winograd")) else 0
        rows, width, summed, columns = product
        points = (side + 2) ** 2 if side else 1
        if side:
            rows = width = rows / side**2 * _padding(product.width, side) ** 2
            summed /= 9
        filters = vectors * self._lanes / depth
        waste = _padding(width, pixels) * _padding(columns, filters)
        weights = points * summed * columns * self._item_bytes
        nest = {
            "sums": pixels * vectors,
            "loads a product": (pixels + vectors) / (pixels * vectors),
            "steps": summed / depth,
            "tiles a line": width / pixels,
            "line padding": _padding(width, pixels),
            "column padding": _padding(columns, filters),
            "products": points * summed * waste * (_padding(product.width, side) / side if side else 1) ** 2,
            "panel bytes": summed * filters * self._item_bytes,
            "window bytes": summed * pixels * self._item_bytes,
            "weight bytes": weights,
            "uses of a weight": rows / pixels,
        }
        if _is_count(knobs.get("cache")):
            nest["passes"] = max(weights / (1024 * knobs["cache"]), 1)
        return nest


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 < value < 2**32


def _numbers(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float) and abs(value) < 2**63:
        yield name, math.asinh(value)
    elif isinstance(value, tuple | list) and all(isinstance(item, int | float) for item in value):
        for place, item in enumerate(value):
            yield from _numbers(f"{name} {place}", item)
    else:
        yield f"{name}={json.dumps(value)}", 1.0


def _size(dims: Shape | list[int | None]) -> float:
    return math.prod(math.nan if dim is None else min(max(dim, 1), 2.0**40) for dim in dims[:8])


def _padding(length: float, step: float) -> float:
    """The work of whole steps over that of the length."""
    return math.nan if math.isnan(length + step) else math.ceil(length / step) * step / length


def _as_product(workload: Workload) -> _Product | None:
    first, *others, output = workload.shapes if len(workload.shapes) > 2 else ((), ())
    if workload.template == "matmul" and len(output) > 1 and len(first) > 1:
        rows, depth = _size(output[:-1]), _size([first[-2 if "transpose_a=true" in workload.form else -1]])
        return _Product(rows, rows, depth, _size(output[-1:]))
    if not (others and (workload.template.startswith("conv") or workload.template == "depthwise")):
        return None
    layouts = [re.sub(r"\d", "", word).upper() for word in ["", "", *workload.family.split()][-2:]]

    def along(shape: Shape, layout: str, axis: str) -> float:
        return _size([dim for dim, name in zip(shape, layout, strict=False) if name == axis])

    columns = along(others[0], layouts[1], "O")
    return _Product(_size(output) / columns, along(output, layouts[0], "W"), _size(others[0]) / columns, columns)
