"""Traces a module along the paths that the sizes of its inputs can take.

Most branches are joined where they stand (`forks.py`). Each side of any other is a path, which is traced at sizes
that take it. A path keeps all of its checks, so one that is missed here costs a refusal, and never a wrong value.
"""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from relay_ops.errors import ProgramError
from relay_ops.frontend.pytorch.exporting import RECIPE, exported
from relay_ops.frontend.pytorch.forks import Forks, UnjoinableError
from relay_ops.frontend.pytorch.formulas import UNREADABLE, formula_value, text_of
from relay_ops.frontend.pytorch.rewriting import RewrittenFile, running
from relay_ops.frontend.pytorch.samples import Samples, Sizes
from relay_ops.graph.nodes import Tensor
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value

MAX_PATHS = 16
# Of traces at sizes that the model itself refuses.
_MAX_FAILURES = 8
# The sizes at which free dims are traced, by their distance from the last axis. Every usual stride divides them. They
# differ at first, so that the trace does not assume a square; then a model that needs one gets its turn.
_TRIED_SIZES = ((384, 256, 128), (224, 224, 224))
_BATCH = 2


@dataclass
class Path:
    """One trace, which gave a `program` or an `error`."""

    sizes: Sizes
    program: ExportedProgram = None
    error: Exception | None = None
    # What the model's own code decided by, and all that PyTorch assumed.
    decisions: list[Value] = field(default_factory=list)
    guards: list[Value] = field(default_factory=list)
    landmarks: set[int] = field(default_factory=set)

    @property
    def taken(self) -> Value:
        return scalar.all_of(*dict.fromkeys(self.decisions))

    @property
    def region(self) -> list[Value]:
        """The conditions on the sizes at which another trace would come to the same."""
        if self.program:
            return self.decisions
        return [*self.decisions, *self.guards] or [scalar.equal(*pair) for pair in self.sizes.items()]


def traced_paths(
    model: torch.nn.Module, inputs: Sequence[Tensor], examples: Sequence[Sequence[int]] | None
) -> list[Path]:
    tracer = _Tracer(model, inputs)
    usual, first = tracer.first(examples)
    traces = [first]
    while first.decisions and sum(bool(trace.program) for trace in traces) < MAX_PATHS:
        samples = Samples(usual, set().union(*(trace.landmarks for trace in traces)))
        unseen = samples.of(True)
        for trace in traces:
            is_same = samples.meet(scalar.equal(*pair) for pair in trace.sizes.items())
            unseen &= ~(samples.meet(trace.region) | is_same)
        # What PyTorch's kernels assumed on the first path, they most likely need on the next.
        sizes = samples.best(unseen, [guard for guard in first.guards if guard not in set(first.decisions)])
        if sizes is None or sum(not trace.program for trace in traces) >= _MAX_FAILURES:
            break
        traces.append(tracer.joining(tracer.trace(sizes), [sizes]))
    return [trace for trace in traces if trace.program]


class _Tracer:
    def __init__(self, model: torch.nn.Module, inputs: Sequence[Tensor]) -> None:
        self._model, self._shapes = model, [tensor.type.shape for tensor in inputs]
        self._inputs, self._forks = inputs, Forks()
        self._files: dict[str, RewrittenFile] = {}
        self._rewritten: dict[str, RewrittenFile] = {}

    def first(self, examples: Sequence[Sequence[int]] | None) -> tuple[Sizes, Path]:
        """The usual sizes that the model takes, and a path at or near them."""
        failures = []
        for sizes in [self._sizes_of(examples)] if examples else map(self._usual_sizes, _TRIED_SIZES):
            path = self.trace(sizes)
            # Odd sizes need the padding or the resize that a branch guards, and so show it in general.
            path = self.joining(path, [{dim: size - (size > _BATCH) for dim, size in sizes.items()}, sizes])
            if path.program:
                return sizes, path
            failures.append(path)
            if not sizes:
                break
        cause, shapes = failures[0].error, self._shapes_at(failures[0].sizes)
        reason = next(iter(str(cause).strip().splitlines()), "")
        raise ProgramError(
            f"torch.export failed on inputs of shape {', '.join(map(str, shapes))}, with {type(cause).__name__}: "
            f"{reason}\nTo choose the example inputs, give from_pytorch the result of {RECIPE}"
        ) from cause

    def joining(self, path: Path, choices: Sequence[Sizes]) -> Path:
        """The last trace made again, at the first of these sizes that works, with the files rewritten that need it."""
        while True:
            for file in ({file for file, _ in self._forks.places} | self._forks.comparing) - self._files.keys():
                self._files[file] = RewrittenFile(file, self._forks)
            needed = {file: self._files[file] for file, line in self._forks.places if line in self._files[file].lines}
            if needed or self._rewritten:  # Any function may ask whether a joined tensor is one that it has.
                needed |= {file: source for file, source in self._files.items() if source.compares_identity}
            if needed.keys() <= self._rewritten.keys():
                return path
            before, self._rewritten = self._rewritten, self._rewritten | needed
            again = self._first_working(choices)
            if not again:
                self._rewritten = before
                return path
            path = again

    def _first_working(self, choices: Sequence[Sizes]) -> Path | None:
        found = next((trace for trace in map(self.trace, choices) if trace.program), None)
        if found or self._forks.postponed <= self._forks.unjoinable:
            return found
        self._forks.unjoinable |= self._forks.postponed
        return self._first_working(choices)

    def trace(self, sizes: Sizes) -> Path:
        while True:
            count = len(self._forks.unjoinable)
            with contextlib.suppress(UnjoinableError):
                path = self._trace_once(sizes)
            if len(self._forks.unjoinable) == count:
                return path

    def _trace_once(self, sizes: Sizes) -> Path:
        path, samples = Path(sizes), functools.cache(lambda: Samples(sizes))
        symbols: dict[str, Value] = {}
        environments: list[Any] = []
        depth = 0

        def begin(model: torch.nn.Module, given: Sequence[torch.Tensor]) -> None:
            nonlocal depth
            if (depth := depth + 1) > 1:
                return
            for shape, example in zip(self._shapes, given, strict=True):
                for dim, traced in zip(shape, example.shape, strict=True):
                    if isinstance(traced, torch.SymInt):
                        symbols[str(traced.node._expr)] = dim
                        environments.append(traced.node.shape_env)
                    elif not scalar.known(dim):
                        path.decisions.append(scalar.equal(dim, traced))

        def values(exprs: Iterable[sympy.Basic]) -> list[Value]:
            """Of those that follow from the inputs' dims."""
            found = []
            for expr in dict.fromkeys(exprs):
                with contextlib.suppress(*UNREADABLE):
                    found.append(formula_value(text_of(expr), symbols.__getitem__, dict[str, Tensor]().__getitem__))
            return found

        def seems_true(expr: sympy.Basic) -> bool:
            return any(samples().of(value).all() for value in values([expr]))

        free_axes = [[axis for axis, dim in enumerate(shape) if not scalar.known(dim)] for shape in self._shapes]
        with (
            self._model.register_forward_pre_hook(begin, prepend=True),
            self._model.register_forward_hook(lambda *_: self._forks.finish()),
            self._forks.tracing(seems_true),
            running(self._rewritten),
        ):
            try:
                path.program = exported(self._model, self._examples(sizes), free_axes)
            except Exception as error:  # The model's own code runs here, and may raise anything.
                path.error = error
        path.decisions += [value for value in values(self._forks.decisions) if value is not True]
        if path.decisions or path.error:
            path.guards = values(guard.expr for environment in environments[:1] for guard in environment.guards)
        path.landmarks = {abs(int(number)) for expr in self._forks.decisions for number in expr.atoms(sympy.Integer)}
        return path

    def _usual_sizes(self, tried: Sequence[int]) -> Sizes:
        sizes = {}
        for shape in self._shapes:
            free = [axis for axis, dim in enumerate(shape) if not scalar.known(dim)]
            # Counted without the channels, if they come last.
            for later, axis in enumerate(reversed(free)):
                sizes[shape[axis]] = _BATCH if axis == 0 and len(shape) > 2 else tried[min(later, len(tried) - 1)]
        return sizes

    def _sizes_of(self, examples: Sequence[Sequence[int]]) -> Sizes:
        pairs = (pair for shapes in zip(self._shapes, examples, strict=True) for pair in zip(*shapes, strict=True))
        return {dim: size for dim, size in pairs if not scalar.known(dim)}

    def _shapes_at(self, sizes: Sizes) -> list[tuple[int, ...]]:
        return [tuple(dim if scalar.known(dim) else sizes[dim] for dim in shape) for shape in self._shapes]

    def _examples(self, sizes: Sizes) -> list[torch.Tensor]:
        """Tracing reads no element, so none is set."""
        device = next((tensor.device for tensor in self._model.parameters()), "cpu")
        pairs = zip(self._inputs, self._shapes_at(sizes), strict=True)
        return [torch.empty(shape, dtype=getattr(torch, tensor.type.dtype), device=device) for tensor, shape in pairs]
