"""Typing a program while it is being built."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator, Sequence

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.graph.elaborate import Elaborator
from relay_ops.graph.nodes import Nested, Tensor
from relay_ops.graph.recursion import Dims
from relay_ops.graph.values import Closure, Environment, public_type
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, Function, Let, Var, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType


class Typer:
    """Types expressions as an importer builds them, in time linear in their total number."""

    def __init__(self) -> None:
        self._elaborator = Elaborator(IRModule())
        self._environment: Environment = {}
        self._outermost = self._environment

    def evaluate(self, expr: Expr) -> Nested:
        """A `Tensor` with symbolic dims, or a tuple of them."""
        new = post_order(expr, children=lambda item: () if item in self._environment else item.children)
        bound = {item.var for item in new if isinstance(item, Let)}
        bound.update(param for item in new if isinstance(item, Function) for param in item.params)
        for item in new:
            if isinstance(item, Var) and item not in self._environment and item not in bound:
                self._outermost[item] = self._elaborator.declare(item)
        return self._elaborator.evaluate(expr, self._environment)

    def __contains__(self, expr: Expr) -> bool:
        """Whether it has been typed."""
        return expr in self._environment

    @contextlib.contextmanager
    def assuming(self, like: Sequence[Tensor], dims: Dims) -> Iterator[list[Var]]:
        """Variables with these dims, for the state of a loop. All that is typed within is forgotten afterwards."""
        tensors = [Tensor(tensor.type, name="state") for tensor in like]
        dims.shape_tensors(tensors)
        state = [Var("state", public_type(tensor)) for tensor in tensors]
        around = self._environment
        self._environment = ChainMap(dict(zip(state, tensors, strict=True)), around)
        try:
            yield state
        finally:
            self._environment = around

    def function(self, params: Sequence[Var], body: Expr) -> Function:
        """The importer's result, with the types that are found already. The calls in `body` must be its own."""
        function = Function(params, body, public_type(self.evaluate(body)))
        for expr in (order := post_order(body)):
            if expr._type is None and expr in self._environment and not isinstance(self._environment[expr], Closure):
                expr._set(_type=public_type(self._environment[expr]))
        function._set(_is_typed=not any(isinstance(expr, Function) for expr in order))
        return function

    def type_of(self, expr: Expr) -> TensorType:
        found = public_type(self.evaluate(expr))
        if not isinstance(found, TensorType):
            raise ProgramError(f"a tensor is needed, but this is {found}")
        return found

    def value_of(self, expr: Expr) -> np.ndarray | None:
        """The data of a constant, or of a small tensor that can be worked out now; else None."""
        tensor = self.evaluate(expr)
        if tensor.data is None and tensor.is_small and scalar.known(*tensor.values().flat):
            with contextlib.suppress(OverflowError):  # Arithmetic on dims may pass the range of its dtype.
                return tensor.values().astype(tensor.type.dtype)
        return tensor.data
