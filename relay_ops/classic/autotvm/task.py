"""Finding the kernels of a program that have knobs to tune."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_ops.classic._paths import sharing
from relay_ops.dtypes import FLOATS
from relay_ops.errors import InputError
from relay_ops.executors.target import Target, machines_for, resolved
from relay_ops.ir.expr import Function
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator, resolve
from relay_ops.plan.interface import interface_of
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.space import Space
from relay_ops.transform.bind import bound_module
from relay_ops.tuning import building, tasks

__getattr__ = sharing(__name__)


class ConfigSpace(Space):
    def __len__(self) -> int:
        return self.size

    def get(self, index: int) -> Config:
        return self.config(range(self.size)[index])


@dataclass(eq=False, repr=False)
class Task:
    """One kernel, and its candidates."""

    _task: tasks.Task
    config_space: ConfigSpace
    target: Target

    @property
    def name(self) -> str:
        return self._task.kernel.name

    @property
    def args(self) -> tuple[tuple[str, tuple[int, ...], str], ...]:
        return tuple(("TENSOR", slot.shape, slot.dtype) for slot in self._task.kernel.inputs)

    @property
    def workload(self) -> tuple[Any, ...]:
        return (self.name, *self.args)

    def __repr__(self) -> str:
        return f"Task({self._task.workload}, {len(self.config_space)} candidates)"


def _family(op: Operator | str) -> str:
    """The passes turn the forms of an operator into one another."""
    name = (op.name if isinstance(op, Operator) else resolve(op).name).rpartition(".")[2]
    return "matmul" if name in ("dense", "batch_matmul") else name


def _example(module: IRModule) -> dict[str, np.ndarray]:
    inputs = interface_of(make_plan(module)).inputs
    for name, declared in inputs.items():
        if not all(isinstance(dim, int) for dim in declared.shape):
            raise InputError(f"input {name!r} is {declared}; fix its shape, or give relay.tune example inputs")
    return {
        name: np.full(declared.shape, declared.dtype in FLOATS, declared.dtype) for name, declared in inputs.items()
    }


def extract_from_program(
    mod: IRModule | Function,
    params: Mapping[str, Any] | None,
    target: Any,
    target_host: Any = None,
    ops: Iterable[Operator] | None = None,
) -> list[Task]:
    """The distinct kernels that `relay.build` would make of `mod`, or only those of the operators in `ops`."""
    return extract_from_multiple_program([mod], [params], target, target_host, ops)


def extract_from_multiple_program(
    mods: Sequence[IRModule | Function],
    params: Sequence[Mapping[str, Any] | None],
    target: Any,
    target_host: Any = None,
    ops: Iterable[Operator] | None = None,
) -> list[Task]:
    target = resolved(target, target_host)
    machine, families = machines_for(target)[0], None if ops is None else set(map(_family, ops))
    if len(mods) != len(params):
        raise InputError(f"there are {len(mods)} modules and {len(params)} sets of params; give one for each")
    modules = [bound_module("extract_from_program", *pair) for pair in zip(mods, params, strict=True)]
    distinct = {
        task.workload: task
        for module in modules
        for task in tasks.extract_tasks(module, [_example(module)], machine)
        if families is None or any(_family(step.op) in families for step in task.kernel.operations)
    }
    found = (
        Task(task, ConfigSpace(building.knobs_of(task.kernel, machine) or {}), target) for task in distinct.values()
    )
    return [task for task in found if task.config_space.size > 1]
