"""What a converter sees of one node, and the table of converters."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from relay_ops.dtypes import INTEGERS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders
from relay_ops.frontend.common import node as common
from relay_ops.frontend.common.draws import Draws
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr
from relay_ops.ir.operator import Attrs

OPTIONAL_LIST = kinds.optional(kinds.integers)(None)
OPTIONAL_INTEGER = kinds.optional(kinds.integer)(None)

# A list of integers, or the vector that will hold it at run time.
Integers: TypeAlias = tuple[int, ...] | Expr


@dataclass(frozen=True)
class Node(common.Node):
    """With its checked attributes, and its number of outputs. `four_bit` are the inputs that were widened to bytes."""

    attrs: Attrs
    outputs: int = 1
    four_bit: frozenset[Expr] = frozenset()
    draws: Draws = field(default_factory=Draws)

    def scalar(self, operand: Expr) -> Any:
        """The only element of an operand, if it is known now."""
        values = self.value_of(operand)
        return values.item() if values is not None and values.size == 1 else None

    def integers(self, name: str, operand: Expr | None) -> Integers | None:
        """A list that early opsets give as an attribute and later ones as an input."""
        if operand is None:
            return self.attrs.get(name)
        if self.attrs.get(name) is not None:
            raise ProgramError(f"{name} is both an attribute and an input; give one")
        found, values = self.type_of(operand), self.value_of(operand)
        if values is not None:
            return kinds.checked("an input", name, kinds.integers, np.atleast_1d(values))
        if found.rank > 1 or found.dtype not in INTEGERS or not all(isinstance(dim, int) for dim in found.shape):
            raise ProgramError(f"{name} is {found}; it must be a list of integers, of a fixed length")
        return builders.cast(self, operand if found.rank else self.call("expand_dims", operand, axis=0), "int64")

    def unless_empty(self, operand: Expr | None) -> Expr | None:
        """Some exporters write an input that is left out as an empty tensor."""
        return None if operand is None or 0 in self.type_of(operand).shape else operand

    def of_rank(self, operand: Expr, name: str, *ranks: int) -> Expr:
        """The operand, which must have one of these ranks."""
        if self.rank(operand) not in ranks:
            raise ProgramError(f"{name} is {self.type_of(operand)}; it must have rank {' or '.join(map(str, ranks))}")
        return operand

    def length(self, items: Integers) -> int:
        return self.type_of(items).shape[0] if isinstance(items, Expr) else len(items)

    def axis(self, axis: int, rank: int) -> int:
        """An axis that may count from the end, as one that counts from the start."""
        if not -rank <= axis < rank:
            raise ProgramError(f"an axis is {axis}; for rank {rank} it must be from {-rank} to {rank - 1}")
        return axis % rank


@dataclass(frozen=True)
class Converter:
    """`build` takes the `Node` and then its inputs, with None for one that is left out, and gives its output.

    Several outputs are a list. A `Tuple` is one output: a sequence of tensors.
    """

    build: Callable[..., Any]
    since: int
    attributes: Mapping[str, kinds.Attribute]

    def bind(self, given: Mapping[str, object]) -> Attrs:
        """Check a node's attributes, and fill in the defaults. The error names every one that is refused."""
        accepted = ", ".join(self.attributes) or "none"
        faults = [
            f"attribute {name} is not supported (it takes {accepted})" for name in given if name not in self.attributes
        ]
        attrs = Attrs()
        for name, attribute in self.attributes.items():
            # ONNX's float attributes are float32, and so are their defaults, which shows in float64 results.
            default = float(np.float32(attribute.default)) if type(attribute.default) is float else attribute.default
            value = given.get(name, default)
            if value is kinds.REQUIRED:
                faults.append(f"attribute {name} is missing")
                continue
            try:
                attrs[name] = kinds.checked("an attribute", name, attribute.kind, value)
            except ProgramError as error:
                faults.append(str(error).removeprefix("an attribute: "))
        if faults:
            raise ProgramError("; ".join(faults))
        return attrs

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.build).parameters.values())[1:]

    @property
    def most_inputs(self) -> float:
        is_variadic = any(item.kind is inspect.Parameter.VAR_POSITIONAL for item in self._parameters)
        return math.inf if is_variadic else len(self._parameters)

    def check_inputs(self, present: Sequence[bool], after: int = 0) -> None:
        """The signature of `build` says how many inputs there are, and which may be left out, `after` its others."""
        parameters = self._parameters[after:]
        if parameters and parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            parameters[-1:] = parameters[-1:] * (len(present) - len(parameters) + 1)
        if len(present) > len(parameters):
            raise ProgramError(f"it has {len(present)} inputs; it takes at most {len(parameters)}")
        for number, (parameter, given) in enumerate(itertools.zip_longest(parameters, present)):
            if not given and parameter.default is not None and not _may_be_none(parameter):
                raise ProgramError(f"input {number} ({parameter.name}) is missing")


def _may_be_none(parameter: inspect.Parameter) -> bool:
    return parameter.kind is inspect.Parameter.VAR_POSITIONAL and parameter.annotation == Expr | None


CONVERTERS: dict[str, list[Converter]] = {}


def converts(op_type: str, since: int = 1, /, **attributes: kinds.Attribute) -> Callable[[common.Entry], common.Entry]:
    """Enter a function in the table, for opsets from `since` on. Attributes not listed here are refused.

    An operator of another domain than ONNX's own is called `domain.Name`.
    """

    def enter(build: common.Entry) -> common.Entry:
        CONVERTERS.setdefault(op_type, []).append(Converter(build, since, attributes))
        return build

    return enter


def find_converter(op_type: str, opset: int) -> Converter:
    if op_type not in CONVERTERS:
        raise ProgramError("this operator is not supported")
    usable = [converter for converter in CONVERTERS[op_type] if converter.since <= opset]
    if not usable:
        first = min(converter.since for converter in CONVERTERS[op_type])
        raise ProgramError(f"this operator is supported from opset {first}, but the model has opset {opset}")
    return max(usable, key=lambda converter: converter.since)
