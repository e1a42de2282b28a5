"""Random numbers that are new on each call of a model, though its program is a pure function."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.node import Node
from relay_ops.ir.expr import Constant, Expr, Tuple, TupleGetItem, Var
from relay_ops.operators.tensor.random import threefry_key
from relay_ops.runtime.random_state import RANDOM_STATE, STATE_TYPE

# The word of a key that is free for the turns of loops, and an odd factor whose powers keep nested ones apart.
_TURN_WORD, _GOLDEN = 3, 0x9E3779B97F4A7C15


class Draws:
    """Gives out the keys of one model. `inputs` go after the model's own."""

    def __init__(self) -> None:
        self.inputs: list[Var] = []
        self._count = 0
        self._turns: list[Expr] = []

    @contextlib.contextmanager
    def in_turn(self, number: Expr) -> Iterator[None]:
        """Within a loop's body, a key also depends on the number of the turn."""
        self._turns.append(number)
        try:
            yield
        finally:
            self._turns.pop()

    def key(self, node: Node, seed: int | None) -> Expr:
        """With a seed, what is drawn depends on that and on the number of the call alone."""
        self.inputs = self.inputs or [Var(RANDOM_STATE, STATE_TYPE)]
        self._count += 1
        [state] = self.inputs
        if seed is None:
            words = [state, Constant(threefry_key(self._count).data[[0, *range(3, 10)]])]
        else:
            words = [build.item(node, state, 0), Constant(np.append(np.uint64(seed), threefry_key(0).data[2:]))]
        key = node.call("concatenate", Tuple(words), axis=0)
        for depth, number in enumerate(self._turns, 1):
            step = np.zeros(10, "uint64")
            step[_TURN_WORD] = pow(_GOLDEN, depth, 2**64)
            key = node.call("add", key, build.cast(node, number, "uint64") * Constant(step))
        return key


def drawn(node: Node, op: str, key: Expr, shape: Sequence[build.Dim], dtype: str, *parameters: float) -> Expr:
    """By `random.uniform` or `random.normal`."""
    wide = "float64" if dtype == "float64" else "float32"
    constants = (Constant(np.array(parameter, wide)) for parameter in parameters)
    return build.cast(
        node, TupleGetItem(build.call_twin(node, op, key, *constants, out_shape=shape, out_dtype=wide), 1), dtype
    )
