"""Values for a network's parameters, chosen by how their names end."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.executors.nd import NDArray
from relay_ops.ir.expr import Expr
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType
from relay_ops.testing.parts import chosen
from relay_ops.transform import InferType

Workload = tuple[IRModule, dict[str, NDArray]]

_NEUTRAL = {"bias": 0, "gamma": 1, "beta": 0, "mean": 0, "var": 1}


class Initializer:
    """Fills an array in place. Biases and statistics change nothing, and a subclass's `_init_weight` does the rest."""

    def __call__(self, desc: str, arr: np.ndarray) -> None:
        ending = next((ending for ending in ("weight", *_NEUTRAL) if desc.endswith(ending)), "default")
        if method := getattr(self, f"_init_{ending}", None):
            method(desc, arr)
        elif ending in _NEUTRAL:
            arr[...] = _NEUTRAL[ending]
        else:
            raise ProgramError(f"parameter {desc!r} cannot be filled; a name must end in weight, {', '.join(_NEUTRAL)}")


class Xavier(Initializer):
    """Glorot and Bengio's uniform weights. Their variance is `magnitude / 3`, over the fan `in`, `out` or `avg`."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        chosen("rnd_type", {"uniform": None}, rnd_type)
        self._share_of_inputs = chosen("factor_type", {"avg": 0.5, "in": 1, "out": 0}, factor_type)
        self.magnitude = magnitude

    def _init_weight(self, name: str, arr: np.ndarray) -> None:
        if arr.ndim < 2:
            raise ProgramError(f"weight {name!r} has shape {arr.shape}; Xavier needs a rank of at least 2")
        outputs, inputs, *window = arr.shape
        channels = 1 if "depthwise" in name else outputs + (inputs - outputs) * self._share_of_inputs
        bound = math.sqrt(self.magnitude / (channels * math.prod(window)))
        arr[...] = np.random.uniform(-bound, bound, arr.shape)


class Constant(Initializer):
    """Equal weights that add up to 1."""

    def _init_weight(self, name: str, arr: np.ndarray) -> None:
        arr[...] = 1 / arr.size


def create_workload(net: Expr, initializer: Callable[[str, np.ndarray], None] | None = None, seed: int = 0) -> Workload:
    """A typed module, and a value for each of its inputs but `data`.

    It seeds NumPy's global generator, which initializers draw from, so a seed gives the weights that it did in Relay.
    """
    module = InferType()(IRModule.from_expr(net))
    np.random.seed(seed)
    fill, params = initializer or Xavier(), {}
    for name, declared in {p.name_hint: cast(TensorType, p.checked_type) for p in module["main"].params}.items():
        if name != "data":
            array = np.zeros(declared.concrete_shape, declared.dtype)
            fill(name, array)
            params[name] = NDArray(array)
    return module, params
