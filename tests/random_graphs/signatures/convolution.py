"""Convolution, transposed convolution and matrix products."""

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import FLOATS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import signature
from tests.random_graphs.tolerance import epsilon, peak, stored

BYTES = ("int8", "uint8")
_SHORT_INTEGERS = (*BYTES, "int16")


def _sum_error(weight, axis, operands, errors, result):
    """Of sums of products with a constant `weight`, which has one row of terms for each index along `axis`."""
    if result.dtype.kind != "f":
        return np.inf if any(errors) else 0
    rows = np.moveaxis(np.abs(weight.astype("float64")), axis, 0)
    gain = rows.reshape(len(rows), -1).sum(1).max()
    return stored(gain * (errors[0] + rows[0].size * epsilon(result.dtype) * peak(operands[0])), result)


def _convolution_error(attrs, operands, errors, result):
    return _sum_error(operands[1], attrs.kernel_layout.index("O"), operands, errors, result)


def _product_error(attrs, operands, errors, result):
    return _sum_error(operands[1], -2 if attrs.get("transpose_b", True) else -1, operands, errors, result)


def zero_point(draft, dtype, shape=()):
    return relay.const(draft.data(shape, dtype), "int32")


def _operands(draft, x, name, shape, filters):
    """The data and a constant weight; then, if they are quantised, their zero points and scales."""
    if "qnn." not in name and draft.dtype(x) not in FLOATS:
        return [x, draft.constant(shape, draft.choice(_SHORT_INTEGERS))]
    if "qnn." not in name:
        weight = draft.data(shape, draft.dtype(x))
        return [x, relay.const(weight / np.abs(weight).max())]
    dtype, scale = draft.choice(BYTES), relay.const(0.5)
    zeros = (
        zero_point(draft, draft.dtype(x)),
        zero_point(draft, dtype, (filters,) if filters and draft.chance(0.3) else ()),
    )
    return [x, draft.constant(shape, dtype), *zeros, scale, scale]


def _convolution(draft, x, name):
    spatial, transposed = "DHW"[2 - draft.rank(x) :], name.endswith("_transpose")
    layout, axes = draft.layout(x, spatial, packs=False)
    channels, lengths = draft.steady(x, layout.index("C")), draft.lengths(x, axes)
    require(channels <= 64)
    groups = draft.choice([count for count in (1, 1, 1, 2, channels) if channels % count == 0])
    each = draft.choice([1, 2, 3, 4, 16, 20] if groups == 1 else [1, 2])
    kernel = {"O": each, "I": channels} if transposed else {"O": groups * each, "I": channels // groups}
    kernel |= {axis: draft.choice([1, 2, 3, 3, 5] if len(spatial) < 3 else [1, 2, 3]) for axis in spatial}
    attrs = {key: [draft.choice([1, 1, 1, 2]) for _ in spatial] for key in ("strides", "dilation")}
    spans = (np.array([kernel[axis] for axis in spatial]) - 1) * attrs["dilation"] + 1
    padding, more = np.array([draft.randint(0, 2) for _ in spatial * 2]), []
    margins = padding.reshape(2, -1).sum(0)
    if name.startswith("dyn.") and transposed:
        attrs["auto_pad"] = draft.choice(["SAME_UPPER", "SAME_LOWER"])
        more = [draft.operand(np.multiply(lengths, attrs["strides"]), "int32", "size")]
    elif not name.startswith("dyn.") and draft.chance(0.3):
        attrs["auto_pad"] = draft.choice(["SAME_UPPER", "SAME_LOWER"])
    elif transposed:
        require(((np.min(lengths, 0) - 1) * attrs["strides"] + spans > margins).all())
        attrs |= {"padding": padding.tolist(), "output_padding": [draft.randrange(s) for s in attrs["strides"]]}
    else:
        require((np.min(lengths, 0) + margins >= spans).all())
        if name.startswith("dyn."):
            more = [draft.operand([padding, padding + draft.randint(0, 1)], "int64", "padding")]
        else:
            attrs["padding"] = padding.tolist()
    kernel_layout = draft.choice([f"OI{spatial}", f"{spatial}IO", f"O{spatial}I"])
    operands = _operands(draft, x, name, [kernel[axis] for axis in kernel_layout], groups * each)
    return [*operands, *more], {**attrs, "groups": groups, "data_layout": layout, "kernel_layout": kernel_layout}


def _of_integers(draw):
    def drawn(draft, x, name):
        operands, attrs = draw(draft, x, name)
        return operands, {**attrs, "out_dtype": draft.choice(["", "int32", "int32", "int32", "int64"])}

    return drawn


_OF_FLOATS = {"dtypes": FLOATS, "error": _convolution_error}
signature("nn.conv2d", ranks=[4], weight=16, **_OF_FLOATS)(_convolution)
signature("nn.conv2d_transpose", ranks=[4], weight=3, **_OF_FLOATS)(_convolution)
signature("dyn.nn.conv2d", "dyn.nn.conv2d_transpose", ranks=[4], **_OF_FLOATS)(_convolution)
signature("nn.conv1d", "nn.conv1d_transpose", ranks=[3], weight=3, **_OF_FLOATS)(_convolution)
signature("nn.conv3d", "nn.conv3d_transpose", ranks=[5], weight=2, **_OF_FLOATS)(_convolution)
signature("qnn.conv2d", "qnn.conv2d_transpose", "dyn.qnn.conv2d_transpose", dtypes=BYTES, ranks=[4], weight=2)(
    _convolution
)


def _product(draft, x, name):
    is_batched, attrs = "batch" in name, {}
    if "matmul" in name:
        attrs = {"transpose_a": draft.rank(x) > 1 and draft.chance(0.3), "transpose_b": draft.chance()}
    depth, units = draft.steady(x, -2 if attrs.get("transpose_a") else -1), draft.choice([1, 2, 7, 16, 35])
    batch = [draft.steady(x, 0) if draft.chance() else 1] if is_batched else []
    shape = [units, depth] if attrs.get("transpose_b", True) else [depth, units]
    return _operands(draft, x, name, [*batch, *shape], 0 if is_batched else units), attrs


signature("nn.dense", "nn.matmul", dtypes=FLOATS, ranks=range(2, 6), weight=2, error=_product_error)(_product)
signature("nn.batch_matmul", dtypes=FLOATS, ranks=[3], weight=3, error=_product_error)(_product)
signature("qnn.dense", dtypes=BYTES, ranks=range(2, 6), weight=2)(_product)
signature("qnn.batch_matmul", dtypes=BYTES, ranks=[3], weight=6)(_product)
signature("nn.conv2d", "nn.conv2d_transpose", dtypes=_SHORT_INTEGERS, ranks=[4])(_of_integers(_convolution))
signature("nn.conv3d", dtypes=_SHORT_INTEGERS, ranks=[5])(_of_integers(_convolution))
signature("nn.dense", "nn.batch_matmul", dtypes=_SHORT_INTEGERS, ranks=[3])(_of_integers(_product))


def _block_error(attrs, operands, errors, result):
    data, _, scale, _ = operands
    bound = np.repeat(scale * (2**attrs.bits - 1), data.shape[-1] // scale.shape[1], axis=1)
    return _sum_error(bound, 0, operands, errors, result)


@signature("qnn.block_dense", dtypes=["float32"], ranks=range(1, 5), weight=0.5, error=_block_error)
def _block_dense(draft, x, name):
    depth, units = draft.steady(x, -1), draft.choice([1, 7, 35])
    require(depth > 0)
    bits = draft.choice([bits for bits in (2, 4, 8) if depth * bits % 8 == 0])
    size = draft.choice([size for size in (1, 4, depth * bits // 8) if depth * bits // 8 % size == 0])
    random, shape = np.random.default_rng(draft.randrange(2**32)), (units, depth * bits // 8 // size)
    codes, zeros = random.integers(0, 256, (*shape, size), "uint8"), random.integers(0, 2**bits, shape, "uint8")
    return [x, *map(relay.const, (codes, np.float32(random.random(shape) / 2**bits), zeros))], {"bits": bits}
