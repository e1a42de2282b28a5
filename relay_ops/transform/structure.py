"""Relay's passes that change how a program is written, and leave its operators as they are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir.dataflow_pattern import DFPattern
from relay_ops.ir.expr import Expr, Function, GlobalVar, Var, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType
from relay_ops.transform.base import Pass
from relay_ops.transform.infer_type import EachFunctionPass, typed, untyped
from relay_ops.transform.matching import Subject, partitioned
from relay_ops.transform.normal_forms import inlined, with_lets, without_lets


class MergeComposite(Pass):
    """Make each match of a pattern the call of a local function, whose attribute `Composite` is the pattern's name.

    `pattern_table` lists `(name, pattern)` or `(name, pattern, check)`, the preferred first. `check` takes the typed
    root of a match. A compile inlines these functions again, so they cost nothing.
    """

    def __init__(self, pattern_table: Sequence[Sequence[Any]]) -> None:
        self._table: list[Any] = [(*row, None)[:3] if isinstance(row, list | tuple) else () for row in pattern_table]
        for row in self._table:
            if len(row) < 3 or not isinstance(row[0], str) or not isinstance(row[1], DFPattern):
                raise ProgramError("MergeComposite takes a list of (name, pattern) or (name, pattern, check)")

    def _run(self, module: IRModule) -> IRModule:
        module = typed(module)
        for name, pattern, check in self._table:
            subjects = {key: Subject(function, module) for key, function in module.functions.items()}
            merged = {key: partitioned(pattern, item, {"Composite": name}, check) for key, item in subjects.items()}
            module = typed(IRModule(merged))
        return module


class DefuseOps(EachFunctionPass):
    """Inline each local function that is called where it is written, as those of `FuseOps` and `MergeComposite` are."""

    _opt_level = 3

    def _transform(self, function: Function, module: IRModule) -> Expr:
        return inlined(function, lambda callee: callee if isinstance(callee, Function) else None)


class Inline(Pass):
    """Inline and drop each global function that has the attribute `Inline`, unless it calls itself."""

    _opt_level = 1

    def _run(self, module: IRModule) -> IRModule:
        def callees(name: Expr) -> list[Expr]:
            return [expr for expr in post_order(module[name]) if isinstance(expr, GlobalVar)]  # type: ignore[index]

        functions: dict[Any, Expr] = {}
        marked: dict[Expr, Function] = {}
        for name in post_order(*module.get_global_vars(), children=callees):
            function = functions[name] = inlined(module[name], marked.get)  # type: ignore[index]
            is_marked = isinstance(function, Function) and function.attrs.get("Inline")
            if is_marked and name not in post_order(*callees(name), children=callees):
                marked[name] = function  # type: ignore[assignment]
        gone = set(post_order(*module.functions.values())).difference(post_order(*functions.values()))
        kept = [name for name in module.get_global_vars() if name not in gone or name.name_hint == "main"]
        return IRModule({name: functions[name] for name in kept})


class ToANormalForm(EachFunctionPass):
    """Name every node with a let, so that each call takes only variables."""

    _opt_level = 1

    def _transform(self, function: Function, module: IRModule) -> Expr:
        return with_lets(function)


def ToANormalFormExpr(e: Expr) -> Expr:
    """The same, for one expression."""
    return with_lets(e)


class ToGraphNormalForm(EachFunctionPass):
    """Replace the variable of each let by its value, so that patterns can see through it."""

    _opt_level = 1

    def _transform(self, function: Function, module: IRModule) -> Expr:
        return without_lets(function)


class ChangeBatch(Pass):
    """Give inputs another batch size. `data` maps each variable to the axis of its batch."""

    _opt_level = 1

    def __init__(self, data: Mapping[Var, int], batch_size: int = 16) -> None:
        self._inputs: dict[Expr, Expr] = {}
        for variable, axis in data.items():
            declared = getattr(variable, "type_annotation", None)
            if not isinstance(declared, TensorType) or axis not in range(-declared.rank, declared.rank):
                raise ProgramError(f"ChangeBatch: data maps {variable!r} to {axis!r}; map an input to one of its axes")
            shape = list(declared.shape)
            shape[axis] = batch_size
            self._inputs[variable] = Var(variable.name_hint, TensorType(shape, declared.dtype))

    def _run(self, module: IRModule) -> IRModule:
        return typed(IRModule({name: untyped(function, self._inputs) for name, function in module.functions.items()}))
