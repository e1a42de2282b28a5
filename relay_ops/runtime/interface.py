"""What a model takes and gives."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from relay_ops.ir import types
from relay_ops.ir.types import TensorType, Type

# What picks a specialised module: each input's shape, then the bytes of those that sizes depend on.
Signature: TypeAlias = tuple
_shape_of = operator.attrgetter("shape")


@dataclass(frozen=True)
class Interface:
    inputs: Mapping[str, TensorType]
    result: Type
    # The positions of the inputs whose values, such as scales, decide sizes.
    by_value: tuple[int, ...]
    # As the model's file has them, so they may repeat or be empty. They count only if there is one for each result.
    output_names: Sequence[str] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def outputs(self) -> dict[str, TensorType]:
        """A result with no name is `output_N` after its position. One with that of an earlier one gains `_N`."""
        results, outputs = types.tensor_types(self.result), dict[str, TensorType]()
        given = self.output_names if len(self.output_names) == len(results) else [""] * len(results)
        for position, (own, result) in enumerate(zip(given, results, strict=True)):
            name = own
            while not name or name in outputs or (name != own and name in given):
                name = f"{name or 'output'}_{position}"
            outputs[name] = result
        return outputs

    @property
    def is_static(self) -> bool:
        """Whether the generic module is already as specialised as can be."""
        return not self.by_value and all(types.Any() not in declared.shape for declared in self.inputs.values())

    def signature(self, arrays: Sequence[np.ndarray]) -> Signature:
        signature = (arrays[0].shape,) if len(arrays) == 1 else tuple(map(_shape_of, arrays))
        for position in self.by_value:
            signature += (arrays[position].tobytes(),)
        return signature

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": [{"name": name, **types.type_to_json(declared)} for name, declared in self.inputs.items()],
            "outputs": types.type_to_json(self.result),
            "by_value": self.by_value,
            "output_names": list(self.outputs),
            "metadata": self.metadata,
        }

    @staticmethod
    def from_json(record: Mapping[str, Any]) -> Interface:
        inputs = {item["name"]: types.type_from_json(item) for item in record["inputs"]}
        labels = record.get("output_names", ()), record.get("metadata", {})
        return Interface(inputs, types.type_from_json(record["outputs"]), tuple(record["by_value"]), *labels)
