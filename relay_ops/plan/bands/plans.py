"""The two plans of a model that has chains: one for whole tensors and one for bands, with the same kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from relay_ops.graph.nodes import MEMORY_LIMIT, Check, Tensor, flatten
from relay_ops.graph.substitute import substituted
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.limits import MAX_TENSOR_BYTES
from relay_ops.plan.bands.chains import Settings, section_of
from relay_ops.plan.bands.frames import cut_steps
from relay_ops.plan.bands.pieces import Piece
from relay_ops.plan.bands.settings import FITTING_BYTES, Banding, low_limit
from relay_ops.plan.fusion import base_of, is_view
from relay_ops.plan.kernel import Kernel
from relay_ops.plan.memory import bytes_of, plan_memory
from relay_ops.plan.steps import Plan, Step

# Feature maps that take more than this at once are quicker in bands. A kernel reads its weights for each band, so more
# weights want higher bands, which gain less. But no call holds more than the last figure for speed.
_CACHED_BYTES, _BYTES_FOR_A_WEIGHT_BYTE, _MOST_WHOLE_BYTES = 32 * 2**20, 24, 256 * 2**20
# Under a limit below this, a call that fits whole runs whole, as its rings might not fit.
_AMPLE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Plans:
    whole: Plan
    banded: Plan | None = None
    # Whether every call runs in bands, and else the size of the arena past which one is quicker so, if any.
    always: bool = False
    quickest_whole: int | None = None
    # By the repr of each kernel that makes parts, the one that it replaces.
    origins: dict[str, Kernel] = field(default_factory=dict)

    def prefers_bands(self, arena_size: Value) -> Value:
        """Whether a call runs in bands even if it fits the memory limit."""
        if self.always or self.quickest_whole is None:
            return self.always
        return scalar.all_of(arena_size > self.quickest_whole, MEMORY_LIMIT >= _AMPLE_BYTES)


def plans_for(plan: Plan, settings: Banding, *, gpu: bool, of_chain: Settings | None = None) -> Plans:
    """`of_chain` gives the settings of each chain, where they are not those of the model."""
    if not settings.enabled:
        return Plans(plan)
    sizes = [bytes_of(step.output) for step in plan.steps if step.kernel]
    chosen = settings.whole_megabytes * 2**20
    is_fixed = scalar.known(*sizes) and not settings.is_forced
    is_tight = is_fixed and 2 * sum(sizes) > low_limit()
    if is_fixed and not is_tight and sum(sizes) <= (chosen or _CACHED_BYTES):
        return Plans(plan)
    items = cut_steps(plan.steps, even_small=settings.is_forced or (is_tight and low_limit() < _AMPLE_BYTES))
    if not (pieces := [item for item in items if isinstance(item, Piece)]):
        return Plans(plan)
    weights = sum(piece.weight_bytes for piece in pieces)
    quickest_whole = chosen or min(_CACHED_BYTES + _BYTES_FOR_A_WEIGHT_BYTE * weights, _MOST_WHOLE_BYTES)
    if is_fixed:  # Its own kernels, which know their sizes, are quicker.
        size, results = plan_memory(plan).size, sum(map(bytes_of, flatten(plan.result)))
        is_small = scalar.known(size, results) and size <= (FITTING_BYTES if gpu else quickest_whole)
        if is_small and 2 * (size + results) <= low_limit():
            return Plans(plan)
    # Sizes that kernels decide come too late to choose a plan by.
    always = settings.is_forced or any(plan.stage(bytes_of(piece.frame.tensor)) for piece in pieces)
    steps = [item.on_whole_tensors() if isinstance(item, Piece) else item for item in items]
    whole = replace(with_any_sizes(plan), steps=steps)
    sections = _Sections(whole, of_chain or (lambda _: settings)).arrange(items)
    # The whole plan is always tried first, and so makes the checks that need no kernel.
    checks = [check for check in whole.checks if any(map(plan.stage, check.scalars))]
    origins = {repr(piece.kernel): piece.step.kernel for piece in reversed(pieces) if piece.step.kernel}
    return Plans(whole, replace(plan, steps=sections, checks=checks), always, None if gpu else quickest_whole, origins)


def with_any_sizes(plan: Plan) -> Plan:
    """A tensor that is never held whole may be larger than the memory limit."""

    def relaxed(check: Check) -> Check:
        if not any(value is MEMORY_LIMIT for value in check.values):
            return check
        limit = {MEMORY_LIMIT: scalar.maximum(MEMORY_LIMIT, MAX_TENSOR_BYTES)}
        return replace(check, condition=substituted([check.condition], limit)[0])

    return replace(plan, checks=list(map(relaxed, plan.checks)))


def _step_of(item: Step | Piece) -> Step:
    return item.step if isinstance(item, Piece) else item


class _Sections:
    """Gathers pieces, and the steps between them, into as few sections as sizes and control flow allow."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self._plan, self._settings = plan, settings
        self._steps: list[Step] = []
        self._open: dict[Tensor, Step | Piece] = {}

    def arrange(self, items: Sequence[Step | Piece]) -> list[Step]:
        for item in items:
            step = _step_of(item)
            may_join = (step.kernel or is_view(step.output)) and step.output not in self._plan.read_by_value
            if not (may_join and isinstance(item, Piece)) and self._open.keys().isdisjoint(step.inputs):
                self._steps.append(item.on_whole_tensors() if isinstance(item, Piece) else item)
                continue
            if not may_join or any(not scalar.same(step.guard, _step_of(o).guard) for o in self._open.values()):
                self._close()
            if may_join and (self._open or isinstance(item, Piece)):
                self._open[step.output] = item
            else:
                self._steps.append(item.on_whole_tensors() if isinstance(item, Piece) else item)
        self._close()
        return self._steps

    def _close(self) -> None:
        """What no piece needs runs after the section, as do the views that later steps read."""
        needed: set[Tensor] = set()
        for tensor, item in reversed(self._open.items()):
            if isinstance(item, Piece) or tensor in needed:
                needed |= {tensor, *_step_of(item).inputs}
        inside = {tensor: item for tensor, item in self._open.items() if tensor in needed}
        wanted = {*self._plan.outliving, *(t for s in self._plan.steps if s.output not in inside for t in s.inputs)}
        for tensor, item in reversed(inside.items()):
            if is_view(tensor) and tensor in wanted:
                wanted.update(_step_of(item).inputs)
        kernels = [item for tensor, item in inside.items() if not is_view(tensor)]
        if pieces := [item if isinstance(item, Piece) else Piece.whole(item) for item in kernels]:
            guard, escaping = pieces[0].step.guard, [p.step.output for p in pieces if p.step.output in wanted]
            read = (operand.tensor for piece in pieces for operand in piece.operands)
            inputs = [tensor for tensor in dict.fromkeys(read) if base_of(tensor) not in inside]
            self._steps += [Step(tensor, [], guard, is_reserved=True) for tensor in escaping]
            section = section_of(pieces, escaping, self._settings)
            nothing = Tensor(TensorType((), "uint8"), position=-1)
            self._steps.append(Step(nothing, [*inputs, *escaping], guard, section=section))
        later = (t for t in self._open if t not in inside or (is_view(t) and t in wanted))
        self._steps += [_step_of(self._open[tensor]) for tensor in later]
        self._open = {}
