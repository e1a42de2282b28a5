"""The valid calls of each operator: dtypes, ranks, layouts, parameter ranges and constraints.

A signature's `draw(draft, x, name)` gives the arguments and attributes of a call on the tensor `x`, or raises
`Unsuitable`. Scales run from 0.2 to 4, and layouts include packed ones: see `Draft`.
Each module of this package adds a family.
"""

import importlib
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass

from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS
from tests.random_graphs import tolerance

NUMBERS = (*FLOATS, *INTEGERS)


@dataclass(frozen=True)
class Signature:
    operator: str
    draw: Callable
    dtypes: Collection[str]
    ranks: Collection[int]
    weight: float


SIGNATURES = []


def signature(*operators, dtypes=DTYPES, ranks=range(1, 7), weight=1, error=None):
    """Without an `error` rule (see `tolerance`), a call must be exact and is drawn only on exact operands."""

    def add(draw):
        SIGNATURES.extend(Signature(operator, draw, dtypes, ranks, weight) for operator in operators)
        if error:
            tolerance.RULES.update(dict.fromkeys(operators, error))
        return draw

    return add


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
