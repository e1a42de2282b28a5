"""Sampling at the points of a grid, and the grid of an affine map."""

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import FLOATS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import signature
from tests.random_graphs.tolerance import epsilon, peak, stored

# A cubic's weights add up to under 2 in size over two axes, and each carries about 8 roundings.
_GAIN, _ROUNDINGS = 2, 32


def _sample_error(attrs, operands, errors, result):
    """The points are 64ths, so every position is exact."""
    return stored(_GAIN * (errors[0] + _ROUNDINGS * epsilon(result.dtype) * peak(operands[0])), result)


@signature("image.grid_sample", dtypes=FLOATS, ranks=[4, 5], error=_sample_error)
def _grid_sample(draft, x, name):
    spatial = "DHW"[2 - draft.rank(x) :]
    layout, _ = draft.layout(x, spatial, packs=False)
    shapes = [
        (shape[layout.index("N")], len(spatial), *(draft.randint(1, 9) for _ in spatial)) for shape in draft.shapes(x)
    ]
    generator = np.random.default_rng(draft.getrandbits(64))
    grid = draft.input([(generator.integers(-100, 100, shape) / 64).astype(draft.dtype(x)) for shape in shapes], "grid")
    method = draft.choice(["bilinear", "nearest", "bicubic"][: 5 - len(spatial)])
    attrs = {"padding_mode": draft.choice(["zeros", "border", "reflection"]), "align_corners": draft.chance()}
    return [x, grid], {**attrs, "method": method, "layout": layout}


def _affine_error(attrs, operands, errors, result):
    terms = operands[0].shape[-1]
    return stored(terms * (errors[0] + terms * epsilon(result.dtype) * peak(operands[0])), result)


@signature("image.affine_grid", "dyn.image.affine_grid", dtypes=FLOATS, weight=0.3, error=_affine_error)
def _affine_grid(draft, x, name):
    """The matrices are the first elements of the data."""
    rank = draft.choice([2, 2, 3])
    require(min(value.size for value in draft.values(x)) >= rank * (rank + 1))
    matrices = relay.reshape(relay.strided_slice(relay.reshape(x, [-1]), [0], [rank * (rank + 1)]), [1, rank, rank + 1])
    sizes, attrs = [[draft.randint(1, 9) for _ in range(rank)] for _ in draft.runs], {"align_corners": draft.chance()}
    if name.startswith("dyn."):
        return [matrices, draft.operand(sizes, "int64", "size")], attrs
    return [matrices], {**attrs, "target_shape": sizes[0]}
