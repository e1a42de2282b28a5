"""Which steps of a specialised plan give the same in every call, and so can be run when it is built."""

from relay_ops.graph.nodes import Tensor, flatten
from relay_ops.ir import scalar
from relay_ops.plan.fusion import is_view
from relay_ops.plan.memory import bytes_of
from relay_ops.plan.steps import Plan, Step
from relay_ops.schedules.machine import Machine

# Of the results that one module keeps.
MAX_FOLDED_BYTES = 8 * 2**20


def fixed_tensors(plan: Plan, machine: Machine) -> set[Tensor]:
    """A user's operator may vary. A GPU has none, as the code's constants lie on the host."""
    if machine.cuda_arch:
        return set()
    fixed = set(plan.weights)
    for step in plan.steps:
        is_pure = all(each.op.built_in for each in step.kernel.operations) if step.kernel else is_view(step.output)
        if is_pure and scalar.known(step.guard, *step.scalars, *step.output.type.shape) and step.guard:
            fixed.update([step.output] if fixed.issuperset(step.inputs) else [])
    return fixed


def remaining(plan: Plan, fixed: set[Tensor]) -> tuple[list[Step], list[Tensor]]:
    """The steps that a call still needs, and the outputs of those among them that can be constants."""
    owned = set(flatten(plan.result))  # The caller may change these.
    needed, room = owned | plan.read_by_value, MAX_FOLDED_BYTES
    steps, folded = [], []
    for step in reversed(plan.steps):
        output = step.output
        if output in fixed and output not in needed:
            continue
        steps.append(step)
        # TVM cannot load a constant of no bytes.
        if step.kernel and output in fixed and output not in owned and 0 < bytes_of(output) <= room:
            room -= bytes_of(output)
            folded.append(output)
            continue
        needed.update(step.inputs)
        if output in owned and not step.kernel:
            owned.update(step.inputs)
    return steps[::-1], folded


def run_when_built(plan: Plan, machine: Machine) -> set[Tensor]:
    """The outputs of the steps that no call runs."""
    steps, folded = remaining(plan, fixed_tensors(plan, machine))
    return {step.output for step in plan.steps}.difference(step.output for step in steps).union(folded)
