"""The kernel calls that a module makes for one example of its inputs."""

import dataclasses
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.dtypes import FLOATS
from relay_ops.errors import InputError, ProgramError
from relay_ops.graph.nodes import Tensor
from relay_ops.graph.substitute import numbers_of
from relay_ops.ir.module import IRModule, constants_of
from relay_ops.ir.scalar import Scalar, Value, post_order
from relay_ops.plan.interface import examples_of, interface_of
from relay_ops.plan.kernel import Kernel, map_leaves
from relay_ops.plan.steps import Plan, make_plan
from relay_ops.runtime.arrays import Input
from relay_ops.runtime.library import Library
from relay_ops.runtime.runner import Runner, Stats
from relay_ops.tuning.timing import Arguments


class Run:
    """One example of a module's inputs, which is checked against it."""

    def __init__(self, module: IRModule, generic: Plan, inputs: Mapping[str, Any]) -> None:
        interface = interface_of(generic)
        names = list(interface.inputs)
        if not isinstance(inputs, Mapping) or set(inputs) != set(names):
            given = f"names {list(inputs)}" if isinstance(inputs, Mapping) else f"is a {type(inputs).__name__}"
            raise InputError(f"an example {given}; it must map each of {names} to a value")
        self._module = module
        self._arrays = [Input(name, declared).prepare(inputs[name]) for name, declared in interface.inputs.items()]
        self.examples = examples_of(interface, interface.signature(self._arrays))
        try:
            self.specialised = make_plan(module, self.examples)
        except ProgramError as error:
            raise InputError(*error.args) from None

    def calls(self, plan: Plan) -> list[tuple[Kernel, Arguments]]:
        """Those of the generic plan or of the specialised one, in order. Branches that are not taken make none."""
        steps = [step for step in plan.steps if step.kernel]
        values = self._evaluate(plan, [value for step in steps for value in (step.guard, *step.scalars)])
        return [
            (step.kernel, _arguments(step.kernel, [values.get(value, value) for value in step.scalars]))
            for step in steps
            if step.kernel and values.get(step.guard, step.guard)
        ]

    def _evaluate(self, plan: Plan, roots: Sequence[Value]) -> dict[Scalar, Value]:
        data = dict(zip(plan.inputs, self._arrays, strict=True))
        read = {value.operands[0] for value in post_order(roots) if value.op == "element"}
        if computed := [tensor for tensor in read if tensor not in data]:
            data |= self._compute(plan, computed)

        def leaf(node: Scalar) -> Value:
            tensor, place = node.operands
            if node.op == "dim":
                return int(data[tensor].shape[place])
            return data[tensor].flat[place] if tensor in data else 0

        return numbers_of(roots, leaf)

    def _compute(self, plan: Plan, tensors: Sequence[Tensor]) -> dict[Tensor, np.ndarray]:
        """Sizes that depend on what kernels compute are known only once the model has run."""
        from relay_ops.codegen.build import build
        from relay_ops.codegen.packing import weights_for
        from relay_ops.codegen.target import machine_for
        from relay_ops.store.cache import Cache

        ordered = tuple(sorted(tensors, key=lambda tensor: tensor.position))
        partial = dataclasses.replace(plan, result=ordered)
        built = build(partial, Choices(machine_for("cpu")), Cache())
        weights = weights_for(built, constants_of(self._module), Cache())
        runner = Runner(interface_of(partial), weights, Library(built.code), Stats())
        results = runner._execute("main", self._arrays)
        return {t: np.from_dlpack(result) for t, result in zip(ordered, results, strict=True) if result is not None}


def _arguments(kernel: Kernel, values: Sequence[Value]) -> Arguments:
    slots = map_leaves(lambda parameter: values[parameter.index], (*kernel.inputs, kernel.operations[-1].result))
    packed = (
        struct.unpack("q", struct.pack("d", value))[0] if parameter.dtype in FLOATS else int(value)
        for parameter, value in zip(kernel.scalars, values, strict=True)
    )
    return Arguments(slots, tuple(packed))
