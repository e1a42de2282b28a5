"""Random numbers, under Relay's names. A key gives the same bits on every target, and the same as in Relay."""

from relay_ops.operators.tensor.random import (
    multinomial,
    normal,
    threefry_generate,
    threefry_key,
    threefry_split,
    uniform,
)

__all__ = ["multinomial", "normal", "threefry_generate", "threefry_key", "threefry_split", "uniform"]
