"""Windows, diagonals, masks, crops, bit patterns and the Fourier transform."""

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import NUMBERS, signature
from tests.random_graphs.tolerance import epsilon, peak, selecting, stored


def _least(draft, x):
    return [min(lengths) for lengths in zip(*draft.shapes(x), strict=True)]


@signature("sliding_window", ranks=range(1, 5), weight=0.1, error=selecting)
def _sliding_window(draft, x, name):
    count = draft.randint(1, min(2, draft.rank(x)))
    window = [draft.randint(1, min(3, length)) for length in _least(draft, x)[-count:]]
    axis = draft.choice([-count, draft.rank(x) - count])
    return [x], {"axis": axis, "window_shape": window, "strides": [draft.randint(1, 3) for _ in window]}


@signature("contrib_reverse_reshape", ranks=range(2, 7), weight=0.1, error=selecting)
def _reverse_reshape(draft, x, name):
    return [x], {"newshape": draft.choice([(-1, 0), (-2, -3), (1, -2, 0)])}


@signature("strided_set", weight=0.1, error=selecting)
def _strided_set(draft, x, name):
    count = draft.randint(1, draft.rank(x))
    choices = [(0, 99, 1), (1, -1, 2), (-1, -99, -2), (2, 0, -1), (1, 1, 1)]
    runs = [[draft.choice(choices) for _ in range(count)] for _ in draft.runs]
    parts = [value[*(slice(*row) for row in run)] for value, run in zip(draft.values(x), runs, strict=True)]
    v = draft.input([draft.data(part.shape, draft.dtype(x)) for part in parts], "v")
    return [x, v, *(draft.operand([np.array(run)[:, n] for run in runs], "int32", "bound") for n in range(3))], {}


@signature("sequence_mask", dtypes=NUMBERS, ranks=range(2, 7), weight=0.1, error=selecting)
def _sequence_mask(draft, x, name):
    axis, dtype = draft.randrange(2), draft.choice(["int32", "int64", "float32"])
    runs = [[draft.uniform(-1, shape[axis] + 1) for _ in range(shape[1 - axis])] for shape in draft.shapes(x)]
    lengths = draft.input([np.array(run).astype(dtype) for run in runs], "lengths")
    return [x, lengths], {"axis": axis, "mask_value": draft.choice([0, 7])}


@signature("matrix_set_diag", ranks=range(2, 6), weight=0.1, error=selecting)
def _matrix_set_diag(draft, x, name):
    rows, columns = _least(draft, x)[-2:]
    low, high = sorted(draft.randint(1 - rows, columns - 1) for _ in range(2))
    band = [high - low + 1] if high > low else []
    shapes = [(*s[:-2], *band, min(s[-2] + min(high, 0), s[-1] - max(low, 0))) for s in draft.shapes(x)]
    diagonal = draft.input([draft.data(shape, draft.dtype(x)) for shape in shapes], "diagonal")
    attrs = {"super_diag_right_align": draft.chance(), "sub_diag_right_align": draft.chance()}
    return [x, diagonal], {"k1": low, "k2": high, **attrs}


@signature("unravel_index", dtypes=INTEGERS, weight=0.1)
def _unravel_index(draft, x, name):
    dtype, rank = draft.dtype(x), draft.randint(2, 4)
    shape = draft.operand([[draft.randint(4, 9) for _ in range(rank)] for _ in draft.runs], dtype, "shape")
    return [relay.bitwise_and(x, relay.const(15, dtype)), shape], {}


@signature("reinterpret", dtypes=NUMBERS, weight=0.1)
def _reinterpret(draft, x, name):
    """To integers, as other bits may be NaN. The sign of a zero or a NaN that was computed is not defined."""
    require(isinstance(x, relay.Var) or draft.dtype(x) in INTEGERS)
    return [x], {"dtype": f"{draft.choice(['int', 'uint'])}{DTYPES[draft.dtype(x)].bits}"}


@signature("fixed_point_multiply", dtypes=NUMBERS, ranks=range(1, 5), weight=0.1)
def _fixed_point_multiply(draft, x, name):
    return [x.astype("int32")], {"multiplier": draft.randint(2**30, 2**31 - 1), "shift": draft.randint(-12, 3)}


def _dft_error(attrs, operands, errors, result):
    terms = 2 * operands[0].shape[-1]
    error = terms * (max(errors) + 4 * terms * epsilon("float64") * max(map(peak, operands)))
    return max(stored(error, part) for part in result)


@signature("dft", dtypes=FLOATS, weight=0.1, error=_dft_error)
def _dft(draft, x, name):
    imaginary = draft.input([draft.data(shape, draft.dtype(x)) for shape in draft.shapes(x)], "imaginary")
    return [x, imaginary], {"inverse": draft.chance()}


def _crop_error(attrs, operands, errors, result):
    if attrs.method == "nearest_neighbor":
        return errors[0]
    return stored(errors[0] + 16 * epsilon(operands[0].dtype) * peak(operands[0]), result)


@signature("image.crop_and_resize", dtypes=NUMBERS, ranks=[4, 5], weight=0.3, error=_crop_error)
def _crop_and_resize(draft, x, name):
    layout, _ = draft.layout(x, "HW")
    require("n" not in layout)
    counts, batches = [draft.randint(1, 3) for _ in draft.runs], draft.lengths(x, [layout.index("N")])
    boxes = [np.float32([[draft.uniform(-0.2, 1.2) for _ in range(4)] for _ in range(count)]) for count in counts]
    indices = [np.int32(draft.choices(range(n), k=count)) for (n,), count in zip(batches, counts, strict=True)]
    attrs = {"crop_size": [draft.randint(1, 9), draft.randint(1, 9)], "extrapolation_value": draft.choice([0, 5])}
    method = draft.choice(["bilinear", "nearest_neighbor"])
    return [x, draft.input(boxes, "boxes"), draft.input(indices, "indices")], {
        **attrs,
        "layout": layout,
        "method": method,
    }
