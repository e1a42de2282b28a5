"""A module after the passes. The cache keeps it, so a later process neither rewrites nor plans it."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from relay_ops.codegen.choices import workload_of
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.module import IRModule, constants_of, digest, expressions_of
from relay_ops.ir.operator import Operator
from relay_ops.plan.interface import interface_of
from relay_ops.plan.steps import Plan, make_plan
from relay_ops.runtime.interface import Interface
from relay_ops.schedules.machine import Machine
from relay_ops.schedules.tuning.versions import code_version
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.store.cache import Cache
from relay_ops.store.listing import Listing, program_key, read_module, write_module
from relay_ops.store.mapping import drop_pages
from relay_ops.store.weights import move_to_cache
from relay_ops.transform.context import PassContext
from relay_ops.transform.pipeline import optimized, skipped_stages


@dataclass(frozen=True)
class Program:
    module: IRModule
    interface: Interface
    # Those of its generic kernels, which decide the tuning records that can apply.
    workloads: Sequence[Workload]
    # Of the module, and of the code of users' operators in it.
    digest: str
    # The generic plan, if this process has had to make it.
    plan: Plan | None = None

    @staticmethod
    def of(module: IRModule, machine: Machine) -> Program:
        """For a module that has been through the passes."""
        plan = make_plan(module)
        workloads = dict.fromkeys(workload_of(kernel, machine) for kernel in plan.kernels)
        interface = interface_of(plan, module["main"])
        return Program(module, interface, list(filter(None, workloads)), _digest(module, plan, machine), plan)


def prepare(source: IRModule, machine: Machine, cache: Cache) -> Program:
    """The program for a module as a user gave it."""
    listing = Listing.of(source)
    hashed = hashlib.sha256(json.dumps(listing.to_json()).encode()).hexdigest()
    key = program_key(source=hashed, target=machine.name, skipped=" ".join(skipped_stages()))
    if source.defaults:  # The model keeps these as they were imported, for a call that overrides one.
        move_to_cache(constants_of(source), cache)
    is_watched = bool(PassContext.current().instruments)  # The passes must then run.
    if listing.is_storable and not is_watched and (found := read_module(cache, key)):
        module, (interface, workloads, hashed) = found
        return Program(module, Interface.from_json(interface), list(map(_workload, workloads)), hashed)
    module = IRModule(optimized(source).functions)
    move_to_cache(constants_of(module), cache)
    for constant in constants_of(source):
        drop_pages(constant.data)
    program = Program.of(module, machine)
    if listing.is_storable:
        notes = program.interface.to_json(), list(map(dataclasses.astuple, program.workloads)), program.digest
        write_module(cache, key, module, notes, f"program {program.digest[:8]}")
    return program


def _workload(record: list) -> Workload:
    *kind, shapes = record
    return Workload(*kind, shapes=tuple(map(tuple, shapes)))  # type: ignore[misc]


def _digest(module: IRModule, plan: Plan, machine: Machine) -> str:
    order = expressions_of(module)
    # Code takes weights by position, so which equal constants are one node matters here.
    places: dict[Expr, int] = {constant: place for place, constant in enumerate(constants_of(module))}
    parts = [digest(module), repr([[places.get(child) for child in expr.children] for expr in order])]
    operators = dict.fromkeys(e.op for e in order if isinstance(e, Call) and isinstance(e.op, Operator))
    if own := [op for op in operators if not op.built_in]:
        from relay_ops.codegen.build import fingerprint

        parts += [code_version(op.relation, op.compute, op.value_rule, int(op.pattern)) for op in own]
        parts += [code_version(op.window_rule, op.statistic_rule) for op in own]
        parts += [fingerprint(kernel, machine) for kernel in plan.kernels]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()
