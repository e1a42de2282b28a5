"""Many sizes of a model's inputs, on all of which a formula is worked out at once.

They only guide the search for paths. What a call may run is decided by the checks that each trace recorded.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value

# A number for each free dim.
Sizes = Mapping[Scalar, int]

_COUNT = 8192
_LONGEST = 8192
_STRIDES = (1, 1, 1, 2, 4, 7, 8, 14, 16, 32, 64)
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "floor_divide", "floor", "ceil")},
    **{"less": np.less, "less_equal": np.less_equal, "equal": np.equal, "select": np.where, "round_half_even": np.rint},
    "sum": lambda constant, *terms: constant + sum(map(operator.mul, terms[::2], terms[1::2])),
    "product": lambda *factors: reduce(operator.mul, factors),
    "cast": np.asarray,
    "sqrt": np.sqrt,
}


class Samples:
    """Drawn around the `usual` sizes and the `landmarks`, the numbers that a model compares its sizes with."""

    def __init__(self, usual: Sizes, landmarks: Iterable[int] = ()) -> None:
        usual = {dim: max(size, 1) for dim, size in usual.items()}
        random = np.random.default_rng(0)
        near = sorted({size + step for size in (2, *landmarks) for step in (-1, 0, 1) if 0 < size + step < 2**20})

        def drawn(size: int) -> np.ndarray:
            stride = random.choice(_STRIDES, _COUNT)
            wide = np.exp(random.uniform(0, np.log(_LONGEST), _COUNT)).astype("int64")
            close = random.integers(1, 3 * size, _COUNT)
            strided = (-(-length // stride) * stride for length in (wide, close))
            kinds = [np.full(_COUNT, size), random.choice(near, _COUNT), *strided]
            return np.choose(random.integers(0, len(kinds), _COUNT), kinds)

        # Dims that are usually equal, as the heights of two frames are, mostly stay so. Some images are square.
        shared = {size: drawn(size) for size in usual.values()}
        is_tied, is_square = random.random(_COUNT) < 0.8, random.random(_COUNT) < 0.25
        longest = max(shared, default=0)
        shared |= {size: np.where(is_square, shared[longest], shared[size]) for size in shared if 2 * size > longest}
        self._values = {dim: np.where(is_tied, shared[size], drawn(size)) for dim, size in usual.items()}
        self._usual = usual

    def of(self, value: Value) -> np.ndarray:
        for item in scalar.post_order([value]):
            if item not in self._values:
                operands = [self._values[each] if isinstance(each, Scalar) else each for each in item.operands]
                with np.errstate(all="ignore"):
                    self._values[item] = _FUNCTIONS[item.op](*operands).astype(item.dtype)
        return self._values[value] if isinstance(value, Scalar) else np.full(_COUNT, value)

    def meet(self, conditions: Iterable[Value]) -> np.ndarray:
        return reduce(operator.and_, map(self.of, conditions), self.of(True))

    def best(self, allowed: np.ndarray, wishes: Sequence[Value]) -> Sizes | None:
        """Of those allowed, the one that meets the most wishes, and then is nearest to the usual sizes."""
        if not allowed.any():
            return None
        unmet = sum((~self.of(wish) for wish in wishes), self.of(0))
        distance = sum((abs(np.log(self._values[dim] / size)) for dim, size in self._usual.items()), self.of(0))
        place = np.lexsort((distance, unmet, ~allowed))[0]
        return {dim: int(self._values[dim][place]) for dim in self._usual}
