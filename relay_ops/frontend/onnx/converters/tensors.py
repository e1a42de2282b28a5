"""Converters for constants, shape arithmetic and the operators that rearrange a tensor."""

from functools import partial

import numpy as np

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks, selections
from relay_ops.frontend.onnx import axes as axis_lists
from relay_ops.frontend.onnx.node import OPTIONAL_INTEGER, OPTIONAL_LIST, Node, converts
from relay_ops.frontend.onnx.reading import read_dtype
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr, Tuple


def _tensor(value: object) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise ValueError("a tensor")
    return value


_TENSOR = kinds.Kind("a tensor", _tensor)
_CONSTANT_FORMS = {
    "value": (_TENSOR, None),
    "value_float": (kinds.real, "float32"),
    "value_floats": (kinds.list_of(kinds.real), "float32"),
    "value_int": (kinds.integer, "int64"),
    "value_ints": (kinds.integers, "int64"),
}


@converts("Constant", **{name: kinds.optional(kind)(None) for name, (kind, _) in _CONSTANT_FORMS.items()})
def _constant(node: Node) -> Expr:
    given = [name for name, value in node.attrs.items() if value is not None]
    if len(given) != 1:
        raise ProgramError(f"it has {len(given)} of the attributes {', '.join(_CONSTANT_FORMS)}; it needs one")
    return Constant(np.asarray(node.attrs[given[0]], _CONSTANT_FORMS[given[0]][1]))


@converts("Shape", start=kinds.integer(0), end=OPTIONAL_INTEGER)
def _shape(node: Node, data: Expr) -> Expr:
    shape, rank = node.call("shape_of", data, dtype="int64"), node.rank(data)
    start, end, _ = slice(node.attrs.start, node.attrs.end).indices(rank)
    return shape if (start, end) == (0, rank) else node.call("strided_slice", shape, begin=[start], end=[end])


@converts("Reshape", 5, allowzero=kinds.flag(False))
def _reshape(node: Node, data: Expr, shape: Expr) -> Expr:
    dims = node.value_of(shape)
    # Relay's static form gives a meaning to -2 and below, which ONNX forbids and the dynamic form refuses.
    if dims is None or dims.ndim != 1 or (dims < -1).any():
        return node.call("dyn.reshape", data, shape, allowzero=node.attrs.allowzero, merges=False)
    return node.call("reshape", data, newshape=dims, allowzero=node.attrs.allowzero)


@converts("Size")
def _size(node: Node, data: Expr) -> Expr:
    return build.reshape(node, build.shape_tensor(node, [build.product(node, build.dims(node, data))]), [])


@converts("Flatten", axis=kinds.integer(1))
def _flatten(node: Node, data: Expr) -> Expr:
    rank = node.rank(data)
    axis = rank if node.attrs.axis == rank else node.axis(node.attrs.axis, rank)
    return build.flatten(node, data, axis)


@converts("Squeeze", axes=OPTIONAL_LIST)
def _squeeze(node: Node, data: Expr, axes: Expr | None = None) -> Expr:
    given = node.integers("axes", axes)
    return axis_lists.squeeze(node, data, given) if given else selections.squeeze_ones(node, data)


@converts("Unsqueeze", axes=OPTIONAL_LIST)
def _unsqueeze(node: Node, data: Expr, axes: Expr | None = None) -> Expr:
    given = node.integers("axes", axes)
    if given is None:
        raise ProgramError("axes is missing")
    return axis_lists.unsqueeze(node, data, given)


@converts("Transpose", perm=OPTIONAL_LIST)
def _transpose(node: Node, data: Expr) -> Expr:
    return node.call("transpose", data, axes=node.attrs.perm)


@converts("Concat", axis=kinds.integer())
def _concat(node: Node, data: Expr, *others: Expr) -> Expr:
    return node.call("concatenate", Tuple([data, *others]), axis=node.attrs.axis)


@converts("Expand", 8)
def _expand(node: Node, data: Expr, shape: Expr) -> Expr:
    return build.call_twin(node, "broadcast_to", data, shape=node.integers("shape", shape), bidirectional=True)


@converts("Tile", 6)
def _tile(node: Node, data: Expr, repeats: Expr) -> Expr:
    counts, rank = node.integers("repeats", repeats) or (), node.rank(data)
    if node.length(counts) != rank:
        raise ProgramError(f"repeats has {node.length(counts)} items; it must have {rank}")
    return build.call_twin(node, "tile", data, reps=counts) if rank else data


@converts("ConstantOfShape", value=_TENSOR(np.zeros(1, "float32")))
def _constant_of_shape(node: Node, shape: Expr) -> Expr:
    if node.attrs.value.size != 1:
        raise ProgramError(f"value has {node.attrs.value.size} elements; it must have 1")
    value = Constant(node.attrs.value.reshape(()))
    return build.call_twin(node, "full", value, shape=node.integers("the shape", shape), dtype=value.data.dtype.name)


# As in ONNX Runtime, floats are counted in float64, whatever `stash_type` says.
@converts("Range", stash_type=kinds.integer(1))
def _range(node: Node, start: Expr, limit: Expr, delta: Expr) -> Expr:
    dtype = node.dtype_of(start)
    wide = "float64" if dtype in FLOATS else dtype
    bounds = (build.cast(node, build.reshape(node, bound, []), wide) for bound in (start, limit, delta))
    return node.call("arange", *bounds, dtype=dtype)


@converts("OneHot", axis=kinds.integer(-1))
def _one_hot(node: Node, indices: Expr, depth: Expr, values: Expr) -> Expr:
    apply, rank = partial(build.apply, node), node.rank(indices) + 1
    axis, count = node.axis(node.attrs.axis, rank), build.reshape(node, build.cast(node, depth, "int64"), [1])
    count = checks.within(node, count, "depth", 1)
    picks = node.call("expand_dims", build.cast(node, indices, "int64"), axis=axis)
    picks = apply("where", apply("less", picks, 0), apply("add", picks, count), picks)
    off, on = (build.item(node, build.reshape(node, values, [2]), number) for number in range(2))
    return apply("where", apply("equal", picks, build.along(node, build.positions(node, count), axis, rank)), on, off)


@converts("Trilu", upper=kinds.flag(True))
def _trilu(node: Node, data: Expr, k: Expr | None = None) -> Expr:
    return node.call("trilu", data, k or Constant(np.array(0, "int64")), upper=node.attrs.upper)


@converts("EyeLike", dtype=OPTIONAL_INTEGER, k=kinds.integer(0))
def _eye_like(node: Node, data: Expr) -> Expr:
    found = node.type_of(node.of_rank(data, "the data", 2))
    rows, columns = (build.positions(node, dim) for dim in build.dims(node, data))
    diagonals = node.call("subtract", columns, node.call("expand_dims", rows, axis=1))
    dtype = read_dtype(node.attrs.dtype, "attribute dtype") if node.attrs.dtype else found.dtype
    return build.cast(node, build.apply(node, "equal", diagonals, node.attrs.k), dtype)
