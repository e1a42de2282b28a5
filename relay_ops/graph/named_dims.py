"""The named dims of a function's inputs: which symbol each name is, and which formula each symbol."""

from __future__ import annotations

from collections.abc import Callable

from relay_ops.graph.nodes import Nested, Tensor
from relay_ops.graph.site import CallSite
from relay_ops.ir import scalar, scalar_text
from relay_ops.ir.dims import FORMULA_OPS, Any, Dim, is_modest
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.types import TensorType, TupleType, Type


class NamedDims:
    """A name takes its size from the first input that has it as a dim. All its other uses are checked."""

    def __init__(self) -> None:
        self._sizes: dict[Scalar, Value | None] = {}
        self._formulas: dict[Scalar, Value | None] = {}
        # Uses of formulas, of which some name has no size yet.
        self._waiting: list[tuple[CallSite, int, Dim, Value]] = []

    def declared(self, site: CallSite, axis: int, dim: Value, size: Value) -> Value:
        """What stands for the `size` of an input's axis, which is declared as `dim`."""
        if not isinstance(dim, Dim):
            return size
        if isinstance(size, Scalar):
            self._formulas[size] = dim.formula
        if dim.formula.op == "dim":
            self._sizes.setdefault(dim.formula, size)
        uses, self._waiting = [*self._waiting, (site, axis, dim, size)], []
        for use in uses:
            wanted = self._checked(*use)
        return size if wanted is None else wanted

    def _checked(self, site: CallSite, axis: int, dim: Dim, size: Value) -> Value | None:
        wanted = _translated(dim.formula, dict(self._sizes))
        if wanted is None:
            self._waiting.append((site, axis, dim, size))
        else:
            message = "axis {} has {} elements, but is declared as {}, which is {}"
            site.require(scalar.equal(size, wanted), message, axis, size, str(dim), wanted)
        return wanted

    def size_of(self, name: str, or_unknown: bool) -> Value | None:
        """That of a name. One that no input has gives None, or with `or_unknown` a symbol that serves only in types."""
        leaf = Dim(name).formula
        if leaf not in self._sizes and or_unknown:
            return self._formulas.setdefault(leaf, leaf)
        return self._sizes.get(leaf)

    def shown(self, dim: Value) -> Value:
        """A dim as users see it: a number, a formula of names where it is one, or else `Any`."""
        if scalar.known(dim):
            return dim
        formula = _translated(dim, self._formulas) if self._formulas else None
        return Dim.of(formula) if formula is not None and is_modest(formula) else Any()

    def type_of(self, value: Nested, otherwise: Callable[[Nested], Type]) -> Type:
        """The `checked_type` of a tensor, or of a tuple. `otherwise` types any other value."""
        if isinstance(value, tuple):
            return TupleType(self.type_of(item, otherwise) for item in value)
        if not isinstance(value, Tensor):
            return otherwise(value)
        return TensorType(map(self.shown, value.type.shape), value.type.dtype)._for_programs()


def _translated(value: Scalar, table: dict[Scalar, Value | None]) -> Value | None:
    """`value` with its leaves replaced as in `table`, which keeps each step. None if it is no formula of those."""
    if value not in table:
        for step in scalar.post_order([value]):
            if step in table or step.op not in FORMULA_OPS:
                continue
            operands = [table.get(item) if isinstance(item, Scalar) else item for item in step.operands]
            is_formula = all(item is not None for item in operands)
            table[step] = scalar_text.rebuilt(step.op, step.dtype, operands) if is_formula else None
    return table.get(value)
