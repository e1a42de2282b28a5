"""The Relax VM program that runs a plan, so that a whole model is one native call.

Exported folders hold these functions, so a change to them needs a new format in `runtime.manifest`:

- `main(weights, threads, memory_limit, *inputs)` returns one tensor, or an array of them.
- `variant`, with the same arguments, returns the number of the specialised function that `main` would
  hand them to, or 0 for the generic one. Only a library with specialised functions has it.
- `variant0`, `variant1` and so on, with the same arguments, are those functions.
- `release()` makes the VM let go of its last result.
- `main_out`, `variant0_out` and so on go on to take an array for each result, and then for each a 1 if that array is
  lacking, or else a 0. They write to the arrays, which they do not check.
- `shapes`, with the arguments of `main`, returns the shapes of the results, with -1 for a dim that kernels decide.

A program for a GPU runs on the host too, and calls `cuda_support.c` for its memory. Its weights and results are on
the GPU, and each input may be on either side.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import ir, relax

from relay_ops.codegen import interrupts, stretches
from relay_ops.codegen.shape_function import variant_function
from relay_ops.codegen.sizes import Sizes
from relay_ops.codegen.vm_function import FIRST_INPUT, FROM_HEAP, Function, GpuFunction, Linkage
from relay_ops.graph.elaborate import Example
from relay_ops.graph.nodes import flatten
from relay_ops.plan.bands.plans import Plans, with_any_sizes
from relay_ops.plan.steps import Plan

# A plan so short is written out twice, as a call of one function by another would show in its time.
_FEW_STEPS = 8


class Variant(NamedTuple):
    """The plan for inputs like `examples`."""

    examples: Sequence[Example]
    plan: Plan


def assemble(
    plans: Sequence[Plans], linkage: Linkage, examples: Sequence[Sequence[Example]] = (), *, gpu: bool = False
) -> tuple[Any, dict[Any, Any]]:
    """The VM's program, and the TIR functions that it calls besides the kernels.

    The first of `plans` are for any inputs, and the others for inputs like `examples`.
    """
    program, functions, function = relax.ExecBuilder(), {}, GpuFunction if gpu else Function
    functions[ir.GlobalVar(interrupts.SYMBOL)] = interrupts.poll_function()
    names = [f"variant{number}" for number in range(len(plans))] if examples else ["main"]
    plan = plans[0].whole
    count, results = FIRST_INPUT + len(plan.inputs), len(flatten(plan.result))
    for name, each in zip(names, plans, strict=True):
        whole, other = each.whole, ""
        if each.banded:
            sizes, other = Sizes(each.banded, f"{name}_bands", gpu), f"{name}_bands"
            functions.update(sizes.functions)
            function(program, each.banded, sizes, linkage, functions).emit_main(other)
        elif plans[0].banded:  # Its own sizes are too small to need bands, but for a low memory limit.
            whole, other = with_any_sizes(whole), f"{names[0]}_out"
        sizes = Sizes(whole, name, gpu, prefers_other=each.prefers_bands if other else None)
        functions.update(sizes.functions)
        function(program, whole, sizes, linkage, functions).emit_main(f"{name}_out", other)
        if len(whole.steps) <= _FEW_STEPS and not any(step.routine for step in whole.steps):
            function(program, whole, sizes, linkage, functions).emit_main(name, other, takes_out=False)
        else:
            _emit_without_out(program, name, count, results)
        if each is plans[0]:
            function(program, whole, sizes, linkage, functions).emit_shapes("shapes")
    if examples:
        functions[ir.GlobalVar("find_variant")] = variant_function("find_variant", plan.inputs, examples, gpu=gpu)
        fetched = [FIRST_INPUT + n for n, tensor in enumerate(plan.inputs) if gpu and tensor in plan.read_by_value]
        _emit_variant(program, count, fetched)
        _emit_dispatch(program, [f"{name}_out" for name in names], count, results)
        _emit_without_out(program, "main", count, results)
    if linkage.numbers:
        functions[ir.GlobalVar(stretches.SYMBOL)] = stretches.stretch_function(
            list(linkage.numbers), linkage.most_arguments
        )
    with program.function("release", num_inputs=0):
        program.emit_call("vm.builtin.null_value", [], 0)
        program.emit_ret(0)
    return program, functions


def _emit_without_out(program: Any, name: str, count: int, results: int) -> None:
    with program.function(name, num_inputs=count):
        program.emit_call(f"{name}_out", [*range(count), *[program.imm(1)] * (2 * results)], count)
        program.emit_ret(count)


def _emit_variant(program: Any, count: int, fetched: Sequence[int]) -> None:
    """Of its `count` arguments, those in `fetched` are read by value, and may have to come from the GPU first."""
    arguments, first, second = range(count), count, count + 1
    with program.function("variant", num_inputs=count):
        for register in fetched:
            program.emit_call("cuda_on_host", [register], register)
        program.emit_call("vm.builtin.alloc_shape_heap", [program.vm_state(), program.imm(1)], first)
        program.emit_call("find_variant", [first, *arguments[FIRST_INPUT:]])
        program.emit_call("vm.builtin.make_prim_value", [first, program.imm(FROM_HEAP), program.imm(0)], second)
        program.emit_ret(second)


def _emit_dispatch(program: Any, names: Sequence[str], count: int, results: int) -> None:
    """A `main_out` that hands its arguments to one of the functions in `names`."""
    arguments = range(count + 2 * results)
    first, second = len(arguments), len(arguments) + 1
    with program.function("main_out", num_inputs=len(arguments)):
        program.emit_call("variant", list(arguments[:count]), first)
        program.emit_call("vm.builtin.make_tuple", list(map(program.f, names)), second)
        program.emit_call("vm.builtin.tuple_getitem", [second, first], second)
        program.emit_call("vm.builtin.invoke_closure", [program.vm_state(), second, *arguments], first)
        program.emit_ret(first)
