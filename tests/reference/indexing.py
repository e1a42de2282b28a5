"""Operators that reshape, select, pad and create."""

import re

import numpy as np

from tests.reference.ordinary import cast


def _reshape(attrs, data, newshape):
    codes, shape, read = iter(np.asarray(newshape).tolist()), [], 0
    for code in codes:
        if code == -2:
            shape += data.shape[read:]
            read = data.ndim
        elif code == -3:
            shape.append(data.shape[read] * data.shape[read + 1])
            read += 1
        elif code == -4:
            shape += np.empty(data.shape[read]).reshape(next(codes), next(codes)).shape
        else:
            shape.append(data.shape[read] if code == 0 and not attrs.allowzero else code)
        read += 1
    return data.reshape(shape)


def _reshape_like(attrs, data, like):
    shape = list(data.shape)
    shape[attrs.lhs_begin : attrs.lhs_end] = like.shape[attrs.rhs_begin : attrs.rhs_end]
    return data.reshape(shape)


def _expand_dims(attrs, data, axis):
    return np.expand_dims(data, [int(np.ravel(axis)[0]) % (data.ndim + 1) + n for n in range(attrs.num_newaxis)])


def _strided_slice(attrs, data, begins, ends, strides):
    slices = [slice(None)] * data.ndim
    for number, (begin, end) in enumerate(zip(map(int, begins), map(int, ends), strict=True)):
        axis = number if attrs.axes is None else attrs.axes[number]
        if attrs.slice_mode == "size":
            first = slice(begin, None).indices(data.shape[axis])[0]
            slices[axis] = slice(first, None if end < 0 else first + end)
        else:
            slices[axis] = slice(begin, end, strides[number] if len(strides) else 1)
    return data[*slices]


def _slice_like(attrs, data, like):
    axes = range(like.ndim) if attrs.axes is None else [axis % data.ndim for axis in attrs.axes]
    return data[*(slice(like.shape[axis] if axis in axes else None) for axis in range(data.ndim))]


def _batched(function, data, indices, count):
    """`function` of each item of the first `count` axes."""
    return (
        np.stack([_batched(function, *pair, count - 1) for pair in zip(data, indices, strict=True)])
        if count
        else function(data, indices)
    )


def _take(attrs, data, indices):
    axis = None if attrs.axis is None else attrs.axis % data.ndim - attrs.batch_dims
    mode = attrs.mode if attrs.mode in ("wrap", "clip") else "raise"
    return _batched(
        lambda x, picks: np.take(x, picks.astype("int64"), axis, mode=mode), data, indices, attrs.batch_dims
    )


def within(indices, length):
    return np.clip(indices.astype("int64"), -length, length - 1)


def _gather(attrs, data, indices):
    at = list(np.indices(indices.shape))
    at[attrs.axis] = within(indices, data.shape[attrs.axis])
    return data[*at]


def _gather_nd(attrs, data, indices):
    def pick(x, rows):
        return x[*map(within, np.moveaxis(rows, -1, 0), x.shape)]

    return _batched(pick, data, np.moveaxis(indices, 0, -1), attrs.batch_dims)


def _scatter(data, places, updates, mode):
    result, joins = data.copy(), {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
    if mode == "update":
        result[*places] = updates
    else:
        joins[mode].at(result, tuple(places), updates)
    return result


def _scatter_elements(attrs, data, indices, updates):
    at = list(np.indices(indices.shape))
    at[attrs.axis] = within(indices, data.shape[attrs.axis])
    return _scatter(data, at, updates, attrs.reduction)


def _reverse_sequence(attrs, data, lengths):
    result = data.copy()
    for sequence, length in zip(np.moveaxis(result, (attrs.batch_axis, attrs.seq_axis), (0, 1)), lengths, strict=True):
        sequence[: max(length, 0)] = sequence[: max(length, 0)][::-1]
    return result


def _pad(data, widths, mode, value=None):
    """Crops come last, except that only what they leave wraps."""
    widths = np.reshape(widths, (-1, 2)).astype("int64")

    def cropped(x):
        return x[*(slice(a, n - b) for n, (a, b) in zip(x.shape, np.maximum(-widths, 0), strict=True))]

    if mode == "wrap":
        return np.pad(cropped(data), np.maximum(widths, 0), mode)
    options = {"constant_values": cast(value, data.dtype).reshape(())} if mode == "constant" else {}
    return cropped(np.pad(data, np.maximum(widths, 0), mode, **options))


def _layout_transform(attrs, data):
    """Each element goes where its coordinates in the whole axes say."""
    source, target = (re.findall(r"(\d*)([A-Za-z])", name) for name in (attrs.src_layout, attrs.dst_layout))
    factors = [{axis.upper(): int(factor) for factor, axis in layout if factor} for layout in (source, target)]
    whole = {}
    for (factor, axis), at in zip(source, np.indices(data.shape), strict=True):
        whole[axis.upper()] = whole.get(axis.upper(), 0) + at * (1 if factor else factors[0].get(axis, 1))
    places = [whole[axis.upper()] % int(f) if f else whole[axis] // factors[1].get(axis, 1) for f, axis in target]
    result = np.empty([at.max() + 1 for at in places], data.dtype)
    result[*places] = data
    return result


def _broadcast_to(attrs, data, shape):
    shape = tuple(shape)
    return np.broadcast_to(data, np.broadcast_shapes(data.shape, shape) if attrs.bidirectional else shape)


def _full(attrs, value, shape):
    return np.full(tuple(shape), cast(value, attrs.dtype or value.dtype).reshape(()))


def _arange(attrs, start, stop, step):
    first, last, gap = (bound.item() for bound in (start, stop, step))
    narrow = all(bound.dtype in ("float16", "float32") for bound in (start, stop, step))
    count = len(np.arange(*map(np.float32, (first, last, gap))) if narrow else np.arange(first, last, gap))
    return cast(first + gap * np.arange(count), attrs.dtype or start.dtype)


def _one_hot(attrs, indices, on, off, depth):
    hits = np.moveaxis(cast(indices, "int64")[..., None] == np.arange(int(np.ravel(depth)[0])), -1, attrs.axis)
    return np.where(hits, *(cast(value, attrs.dtype or on.dtype).reshape(()) for value in (on, off)))


def _twins(name, function, *attributes):
    """A `dyn` operator has arguments, last, in place of these attributes."""
    return {
        f"dyn.{name}": function,
        name: lambda attrs, *arguments: function(attrs, *arguments, *(attrs[key] for key in attributes)),
    }


OPERATORS = {
    **_twins("reshape", _reshape, "newshape"),
    **_twins("squeeze", lambda attrs, data, axis: np.squeeze(data, None if axis is None else tuple(axis)), "axis"),
    **_twins("expand_dims", _expand_dims, "axis"),
    **_twins("strided_slice", _strided_slice, "begin", "end", "strides"),
    **_twins("tile", lambda attrs, data, reps: np.tile(data, reps), "reps"),
    **_twins("broadcast_to", _broadcast_to, "shape"),
    **_twins("zeros", lambda attrs, shape: np.zeros(shape, attrs.dtype), "shape"),
    **_twins("ones", lambda attrs, shape: np.ones(shape, attrs.dtype), "shape"),
    **_twins("full", _full, "shape"),
    **_twins("one_hot", _one_hot, "depth"),
    "ensure_shape": lambda attrs, data: data,
    "contrib_reverse_reshape": lambda attrs, data: data.reshape(_reshape(attrs, data.T, attrs.newshape[::-1]).T.shape),
    "reshape_like": _reshape_like,
    "nn.batch_flatten": lambda attrs, data: data.reshape(len(data), np.prod(data.shape[1:], dtype=int)),
    "shape_of": lambda attrs, data: np.array(data.shape, attrs.dtype),
    "ndarray_size": lambda attrs, data: np.array(data.size, attrs.dtype),
    "transpose": lambda attrs, data: np.transpose(data, attrs.axes or None),
    "layout_transform": _layout_transform,
    "concatenate": lambda attrs, parts: np.concatenate(parts, attrs.axis),
    "stack": lambda attrs, parts: np.stack(parts, attrs.axis),
    "split": lambda attrs, data: tuple(np.split(data, attrs.indices_or_sections, attrs.axis)),
    "repeat": lambda attrs, data: np.repeat(data, attrs.repeats, attrs.axis),
    "reverse": lambda attrs, data: np.flip(data, attrs.axis),
    "slice_like": _slice_like,
    "take": _take,
    "gather": _gather,
    "gather_nd": _gather_nd,
    "scatter_elements": _scatter_elements,
    "scatter_nd": lambda attrs, data, at, new: _scatter(data, list(map(within, at, data.shape)), new, attrs.mode),
    "adv_index": lambda attrs, inputs: inputs[0][*map(within, inputs[1:], inputs[0].shape)],
    "meshgrid": lambda attrs, vectors: tuple(np.meshgrid(*vectors, indexing=attrs.indexing)),
    "trilu": lambda attrs, data, k: (np.triu if attrs.upper else np.tril)(data, k.item()),
    "reverse_sequence": _reverse_sequence,
    "argwhere": lambda attrs, data: np.argwhere(data).astype("int32"),
    "nn.pad": lambda attrs, data, value: _pad(data, attrs.pad_width, attrs.pad_mode, value),
    "dyn.nn.pad": lambda attrs, data, widths, value: _pad(data, widths, attrs.pad_mode, value),
    "nn.mirror_pad": lambda attrs, data: _pad(data, attrs.pad_width, attrs.mode.lower()),
    "zeros_like": lambda attrs, data: np.zeros_like(data),
    "ones_like": lambda attrs, data: np.ones_like(data),
    "full_like": lambda attrs, data, value: np.full_like(data, cast(value, data.dtype).reshape(())),
    "broadcast_to_like": lambda attrs, data, like: np.broadcast_to(data, like.shape),
    "arange": _arange,
}
