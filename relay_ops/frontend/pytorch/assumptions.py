"""What an export assumed of the sizes of its inputs, as checks that are made before any kernel runs.

A trace follows one path through the model's Python, and may write a size as a formula that holds only on that path.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from traceback import FrameSummary

import sympy
import torch
from torch.fx.node import map_arg

from relay_ops.errors import ProgramError
from relay_ops.frontend.pytorch.branches import decisions, is_as_traced
from relay_ops.frontend.pytorch.formulas import UNREADABLE, formula_value, text_of
from relay_ops.frontend.pytorch.source import has_no_branch_on_a_size
from relay_ops.frontend.pytorch.tracing import is_about_storage, is_in_pytorch, is_more_than_one
from relay_ops.frontend.pytorch.walk import arguments_of, nodes_of
from relay_ops.graph.nodes import Check, Tensor
from relay_ops.graph.site import CallSite
from relay_ops.ir import scalar
from relay_ops.ir.operator import Attrs
from relay_ops.ir.scalar import Value
from relay_ops.operators.tensor.slicing import axis_slice

# PyTorch starts every range at 2, whatever the user asked for.
_USUAL_LEAST = 2
_RANGE_ADVICE = (
    ". That is the dim's range in the export. PyTorch may have narrowed it more than the model needs: give "
    "from_pytorch the nn.Module itself, or export it with a wider Dim"
)
_UNKNOWN_ADVICE = (
    ". PyTorch assumes that of every dynamic dim, and this program no longer shows whether the model branches on it: "
    "give from_pytorch the nn.Module itself, or the program as torch.export.export returned it"
)
_EMPTY_ADVICE = ". PyTorch assumes that of every dynamic dim, and the model may branch on it"

# Comparisons of sizes, each with the stack that made it.
_Decisions = list[tuple[sympy.Basic, str]]


class Assumptions:
    """`inputs` holds our tensor for each placeholder that the user gives.

    If the trace `is_ours`, it has a guard for each branch but those on a size of 0.
    """

    def __init__(
        self, program: torch.export.ExportedProgram, inputs: Mapping[torch.fx.Node, Tensor], *, is_ours: bool
    ) -> None:
        self._program, self._inputs = program, inputs
        self._is_ours, self._is_as_traced = is_ours, is_as_traced(program)
        self._checks: dict[Value, Check] = {}
        # Each dynamic size of an input: as traced, as we know it, and its name in messages.
        self._sizes = [
            (traced.node, value, name)
            for node, tensor in inputs.items()
            for traced, value, name in _sizes(node.meta["val"], tensor)
            if isinstance(traced, torch.SymInt)
        ]
        self._symbols: dict[str, tuple[Value, str]] = {}
        for traced, value, name in self._sizes:
            self._define(traced.expr, value, name)

    def checks(self) -> tuple[list[Check], list[Check]]:
        """Those to make before the checks of our own operators, and those to make after.

        A size that takes another branch makes nonsense of the rest. But most of what PyTorch's kernels assumed, our
        operators check too, and they name the node.
        """
        for node, tensor in self._inputs.items():
            for traced, value, name in _sizes(node.meta["val"], tensor):
                if isinstance(traced, int):  # One path of several may have fixed it.
                    self._require(scalar.equal(value, traced), f"{name} == {traced}")
        for traced, value, name in self._sizes:
            self._require(scalar.equal(value, self._value(text_of(traced.expr))), f"{name} == {text_of(traced.expr)}")
        guards = list(self._guards())
        decided = self._decisions() if self._sizes and not self._is_ours else []
        kept = [(expr, origin) for expr, origin in guards if not self._is_harmless(expr, origin, decided)]
        for expr, origin in kept:
            if isinstance(origin, FrameSummary) and not is_in_pytorch(origin.filename):
                self._assume(text_of(expr), _advice(f"{Path(origin.filename).name}:{origin.lineno}", origin.line))
        self._check_decisions(decided)
        early = len(self._checks)
        for expr, _ in kept:
            self._assume(text_of(expr))
        harmless = {self._value(text_of(expr)) for expr, origin in guards if (expr, origin) not in kept}
        self._check_slices()
        for expr, bounds in self._program.range_constraints.items():
            if expr.free_symbols and self._is_of_inputs(expr):
                if bounds.lower > _USUAL_LEAST:
                    self._assume(f"{text_of(expr)} >= {bounds.lower}", _RANGE_ADVICE)
                if bounds.upper.is_Integer and bounds.upper < scalar.MAX_DIM:
                    self._assume(f"{text_of(expr)} <= {bounds.upper}", _RANGE_ADVICE)
        for text in getattr(self._program, "_guards_code", ()) if self._sizes else ():
            if self._value(text) not in harmless:
                self._assume(text)
        made = list(self._checks.values())
        return made[:early], made[early:]

    def _decisions(self) -> _Decisions | None:
        """The model's comparisons of sizes, or None if they cannot be known."""
        found = list(decisions(self._program)) if self._is_as_traced else None
        return [] if found != [] and has_no_branch_on_a_size(self._program) else found

    def _is_harmless(self, expr: sympy.Basic, origin: FrameSummary | str, decided: _Decisions | None) -> bool:
        """A guard that a kernel made also answers a later branch, so it is dropped only where those are known."""
        file = getattr(origin, "filename", "")
        if self._is_as_traced:
            # A method such as `contiguous` asks from the frame of its caller.
            return is_about_storage(expr, file) or (not self._is_ours and is_more_than_one(expr))
        # The branches of a decomposition are in the graph.
        return decided is not None and is_about_storage(expr, file) and Path(file).parent.name != "_decomp"

    def _check_decisions(self, decided: _Decisions | None) -> None:
        for expr, stack in decided or ():
            if expr.free_symbols and self._is_of_inputs(expr):
                self._assume(text_of(expr), _advice(*_last_frame(stack)))
        if self._is_ours:
            decided = self._decisions()
        # Every trace takes sizes to be positive, and keeps only the answer to a question that this settles.
        takes_zero = decided is not None and all(expr.free_symbols for expr, _ in decided)
        for traced, value, name in self._sizes:
            # A decomposition may branch on the other dims.
            is_known = decided is not None and (self._is_as_traced or name.endswith(".shape[0]"))
            lowest = traced.shape_env.bound_sympy(traced.expr).lower
            if lowest >= _USUAL_LEAST and not is_known:
                self._require(scalar.less_equal(_USUAL_LEAST, value), f"{name} >= {_USUAL_LEAST}", _UNKNOWN_ADVICE)
            elif not takes_zero:
                self._require(scalar.less_equal(1, value), f"{name} >= 1", _EMPTY_ADVICE)

    def _check_slices(self) -> None:
        """With no guard, the trace takes `x[:2]` to have 2 rows, and the model may have used that number."""
        for node in nodes_of(self._program):
            if node.target is not torch.ops.aten.slice.Tensor:
                continue
            (data, dim, *bounds), _ = map_arg(arguments_of(node), lambda source: source.meta["val"])
            sizes = (data.shape[dim], node.meta["val"].shape[dim], *bounds)
            exprs = [size.node.expr if isinstance(size, torch.SymInt) else size for size in sizes]
            if all(not isinstance(expr, sympy.Basic) or self._is_of_inputs(expr) for expr in exprs):
                length, traced, *given = (None if expr is None else self._value(text_of(expr)) for expr in exprs)
                text = f"{node.name}.shape[{dim}] == {text_of(exprs[1])}"
                _, _, count = axis_slice(length, *given, by_size=False)
                self._require(scalar.equal(count, traced), text)

    def _is_of_inputs(self, expr: sympy.Basic) -> bool:
        return all(str(symbol) in self._symbols for symbol in expr.free_symbols)

    def _define(self, expr: sympy.Expr, value: Value, name: str) -> None:
        """A dim that is `a * symbol + b` gives the symbol its value."""
        offset, term = expr.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol and offset.is_Integer and factor.is_Integer and str(symbol) not in self._symbols:
            name = f"({name} - {offset})".replace("- -", "+ ") if offset else name
            whole_name = name if factor == 1 else f"({name} // {factor})"
            self._symbols[str(symbol)] = (value - int(offset)) // int(factor), whole_name
            if factor != 1:
                self._require(scalar.equal((value - int(offset)) % int(factor), 0), f"{name} is a multiple of {factor}")

    def _guards(self) -> Iterator[tuple[sympy.Basic, FrameSummary | str]]:
        """Each with the frame that it came from. Only a program that was traced in this process has these."""
        if not self._sizes:
            return
        environment = self._sizes[0][0].shape_env
        for guard in environment.guards:
            expr = environment.replace(guard.expr)
            if self._is_of_inputs(expr):
                yield expr, guard.sloc.framework_loc

    def _assume(self, text: str, advice: str = "") -> None:
        self._require(self._value(text), text, advice)

    def _require(self, condition: Value, text: str, advice: str = "") -> None:
        if condition is True or condition in self._checks:
            return
        text = re.sub(r"\bs\d+\b", lambda match: self._symbols.get(match[0], (0, match[0]))[1], text)
        text = re.sub(r"L(?:\[[^]]*\])+(?=\.size\(\))", lambda match: str(self._input(match[0]).name), text)
        free = [tensor for tensor in self._inputs.values() if tensor.type.rank]
        made: list[Check] = []
        site = CallSite("the export's assumption", {}, Attrs(), guard=True, checks=made, typing_only=False)
        shapes = [piece for tensor in free for piece in (tensor.name, tensor.type.shape)]
        message = "{} does not hold, as " + " and ".join(["{} has shape {}"] * len(free)) + "{}"
        site.require(condition, message, text.replace(".size()", ".shape"), *shapes, advice)
        self._checks.update((condition, check) for check in made)

    def _value(self, text: str) -> Value:
        try:
            return formula_value(text, lambda name: self._symbols[name][0], self._input)
        except UNREADABLE:
            raise ProgramError(
                f"the export assumed {text[:200]}, which cannot be checked; export with those dims fixed"
            ) from None

    def _input(self, source: str) -> Tensor:
        """The input that PyTorch calls `L['images'][0]`, and whose placeholder is `images_0`."""
        path = re.findall(r"[a-z0-9]+", source[1:].lower())
        for node, tensor in self._inputs.items():
            words = re.findall(r"[a-z0-9]+", node.name)
            if words in (path, [*path, "1"]):
                return tensor
        if path[:-1] in (["flat", "args"], ["args"]):
            name = self._program.graph_signature.user_inputs[int(path[-1])]
            return {node.name: tensor for node, tensor in self._inputs.items()}[name]
        raise LookupError(source)


def _sizes(example: torch.Tensor | torch.SymInt, tensor: Tensor) -> Iterator[tuple[int | torch.SymInt, Value, str]]:
    if isinstance(example, torch.SymInt):
        yield example, tensor.values()[()], str(tensor.name)
    else:
        for axis, (traced, value) in enumerate(zip(example.shape, tensor.type.shape, strict=True)):
            yield traced, value, f"{tensor.name}.shape[{axis}]"


def _last_frame(stack: str) -> tuple[str, str]:
    """The place and the line of code. A node's stack has only the frames of `forward` methods."""
    frames = re.findall(r'File "(?:.*/)?(.*)", line (\d+).*\n(.*)', stack)
    return (f"{frames[-1][0]}:{frames[-1][1]}", frames[-1][2].strip()) if frames else ("a size", "")


def _advice(place: str, line: str | None) -> str:
    """For a branch in the model's own code."""
    code = f", `{line[:120]}`" if line else ""
    return (
        f". A trace keeps one side of the branch at {place}{code}. Write that step with no branch on sizes, or export "
        "the model with an example that takes the other side"
    )
