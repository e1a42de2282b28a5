"""What a file holds, as plain records."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


class Damage(Exception):
    """The file contradicts itself."""


@dataclass(frozen=True)
class Quantization:
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0  # that has a scale for each index

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1

    def __str__(self) -> str:
        if self.per_channel:
            return "one scale for each channel"
        return f"scale {np.float32(self.scales[0])!s} and zero point {self.zero_points[0]}"


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: str  # which may be one that we lack
    shape: tuple[int, ...]  # -1 where dynamic. Empty for a scalar, and when the file does not know the rank.
    data: np.ndarray | None  # dense, however it is stored
    quantization: Quantization | None
    unsupported: str  # why we cannot use it, if so
    # Whether operators keep state in it from one call to the next.
    is_variable: bool = False


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options_table: str
    options: Mapping[str, object]  # those that differ from their defaults
    custom_options: np.ndarray  # bytes


@dataclass(frozen=True)
class Subgraph:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True)
class Signature:
    """A subgraph that can be called, with its own names for the inputs and its own order of the outputs."""

    graph: Subgraph
    inputs: Mapping[str, Tensor]
    outputs: tuple[Tensor, ...]
    output_names: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]
    # The entries that are text.
    metadata: Mapping[str, str]
