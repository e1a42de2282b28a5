"""The kernel calls that a module makes for one example of its inputs."""

import dataclasses
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.dtypes import FLOATS
from relay_ops.errors import InputError, ProgramError
from relay_ops.graph.nodes import MEMORY_LIMIT, Tensor
from relay_ops.graph.substitute import numbers_of
from relay_ops.ir.module import IRModule, constants_of
from relay_ops.ir.scalar import Scalar, Value, known, post_order
from relay_ops.ir.scalar_text import LEAVES
from relay_ops.plan.fixed import run_when_built
from relay_ops.plan.interface import examples_of, interface_of
from relay_ops.plan.kernel import Kernel, map_leaves
from relay_ops.plan.steps import Plan, Step, make_plan
from relay_ops.runtime.arrays import Input
from relay_ops.runtime.library import Library
from relay_ops.runtime.random_state import RANDOM_STATE, without_state
from relay_ops.runtime.runner import Runner, Stats
from relay_ops.schedules.machine import Machine
from relay_ops.tuning.timing import Arguments


class Run:
    """One example of a module's inputs, which is checked against it."""

    def __init__(self, module: IRModule, generic: Plan, inputs: Mapping[str, Any]) -> None:
        interface = interface_of(generic)
        names = list(without_state(interface.inputs))
        if not isinstance(inputs, Mapping) or set(inputs) != set(names):
            given = f"names {list(inputs)}" if isinstance(inputs, Mapping) else f"is a {type(inputs).__name__}"
            raise InputError(f"an example {given}; it must map each of {names} to a value")
        self.module, self.generic, self.inputs = module, generic, inputs
        inputs = {**inputs, RANDOM_STATE: [0, 0]}
        self._arrays = [Input(name, declared).prepare(inputs[name]) for name, declared in interface.inputs.items()]
        self.examples = examples_of(interface, interface.signature(self._arrays))
        try:
            self.specialised = make_plan(module, self.examples)
        except ProgramError as error:
            raise InputError(*error.args) from None

    def calls(self, plan: Plan) -> list[tuple[Kernel, Arguments]]:
        """Those of the generic plan or of the specialised one, in order. Branches that are not taken make none.

        A loop's kernel is listed once, with the sizes of the first turn, and not at all if it takes running to tell.
        """
        return [(step.kernel, arguments) for step, arguments in self.steps(plan) if step.kernel]

    def steps(self, plan: Plan) -> list[tuple[Step, Arguments]]:
        """The steps that make those calls."""
        found = [(around, step) for around, step in plan.all_steps() if step.kernel]
        needs = [(_conditions(around, step), step.scalars) for around, step in found]
        values = self._evaluate(plan, [value for pair in needs for part in pair for value in part])
        calls = []
        for (_, step), (conditions, scalars) in zip(found, needs, strict=True):
            numbers = [values.get(value, value) for value in scalars]
            if step.kernel and known(*numbers) and all(values.get(each, each) is True for each in conditions):
                calls.append((step, _arguments(step.kernel, numbers)))
        return calls

    def specialised_steps(self, machine: Machine) -> list[tuple[Step, Arguments]]:
        """Without those that the module's build runs."""
        early = run_when_built(self.specialised, machine)
        return [(step, arguments) for step, arguments in self.steps(self.specialised) if step.output not in early]

    def numbers(self, values: Sequence[Value]) -> list[Value]:
        """What values of the generic plan come to."""
        found = self._evaluate(self.generic, values)
        return [found.get(value, value) for value in values]

    def _evaluate(self, plan: Plan, roots: Sequence[Value]) -> dict[Scalar, Value]:
        """What depends on a loop's own steps stays a symbol."""
        first = _in_first_turns(plan, roots)
        data = dict(zip(plan.inputs, self._arrays, strict=True))
        outside = {step.output for step in plan.steps}
        read = {value.operands[0] for value in post_order(first) if value.op in LEAVES}
        if computed := [tensor for tensor in read if tensor in outside]:
            data |= self._compute(plan, computed)

        def leaf(node: Scalar) -> Value:
            tensor, place = node.operands
            if tensor not in data:
                return 0 if tensor in outside else node
            return int(data[tensor].shape[place]) if node.op == "dim" else data[tensor].flat[place]

        numbers = numbers_of(first, leaf)
        return {root: numbers.get(value, value) for root, value in zip(roots, first, strict=True) if not known(root)}

    def _compute(self, plan: Plan, tensors: Sequence[Tensor]) -> dict[Tensor, np.ndarray]:
        """Sizes that depend on what kernels compute are known only once the model has run."""
        from relay_ops.codegen.build import build
        from relay_ops.codegen.packing import weights_for
        from relay_ops.codegen.target import machine_for
        from relay_ops.store.cache import Cache

        ordered = tuple(sorted(tensors, key=lambda tensor: tensor.position))
        partial = dataclasses.replace(plan, result=ordered)
        built = build(partial, Choices(machine_for("cpu")), Cache())
        weights = weights_for(built, constants_of(self.module), Cache())
        runner = Runner(interface_of(partial), weights, Library(built.code), Stats())
        results = runner._execute(self._arrays)
        return {t: np.from_dlpack(result) for t, result in zip(ordered, results, strict=True) if result is not None}


def _conditions(around: Sequence[Step], step: Step) -> list[Value]:
    """Under which a kernel is called, and with scalars that it accepts."""
    if not around or not step.scalars:
        return [(*around, step)[0].guard]
    checks = [check for call in around if call.body for check in call.body.checks]
    earlier = (c for c in checks if MEMORY_LIMIT not in c.scalars and c.scalars[0].stage < step.output.position)
    return [*(each.guard for each in (*around, step)), *(check.condition for check in earlier)]


def _in_first_turns(plan: Plan, roots: Sequence[Value]) -> list[Value]:
    """With what each loop is first given in place of what it carries."""
    loops = [step for _, step in plan.all_steps() if step.body]
    given = {old: new for step in loops if step.body for old, new in zip(step.body.inputs, step.inputs, strict=False)}

    def leaf(node: Scalar) -> Value:
        tensor, place = node.operands
        if tensor not in given:
            return node
        return given[tensor].type.shape[place] if node.op == "dim" else given[tensor].values().flat[place]

    values = list(roots)
    for _ in range(max((len(around) for around, _ in plan.all_steps()), default=0)):
        numbers = numbers_of(values, leaf)
        values = [numbers[value] if isinstance(value, Scalar) else value for value in values]
    return values


def _arguments(kernel: Kernel, values: Sequence[Value]) -> Arguments:
    slots = map_leaves(lambda parameter: values[parameter.index], (*kernel.inputs, kernel.operations[-1].result))
    packed = (
        struct.unpack("q", struct.pack("d", value))[0] if parameter.dtype in FLOATS else int(value)
        for parameter, value in zip(kernel.scalars, values, strict=True)
    )
    return Arguments(slots, tuple(packed))
