"""The Relax VM program that runs a plan, so that a whole model is one native call.

Exported folders hold these functions, so a change to them needs a new format in `runtime.manifest`:

- `main(weights, threads, memory_limit, *inputs)` returns one tensor, or an array of them.
- `variant`, with the same arguments, returns the number of the specialised function that `main` would
  hand them to, or 0 for the generic one. Only a library with specialised functions has it.
- `variant0`, `variant1` and so on, with the same arguments, are those functions.
- `release()` makes the VM let go of its last result.

`main_into`, which is not part of the format, takes the output as a last argument, where the one result
comes straight from a kernel.

A program for a GPU runs on the host too, and calls `cuda_support.c` for its memory. Its weights and results are on
the GPU, and each input may be on either side.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import ir, relax

from relay_ops.codegen import interrupts
from relay_ops.codegen.shape_function import variant_function
from relay_ops.codegen.sizes import Sizes
from relay_ops.codegen.vm_function import FIRST_INPUT, FROM_HEAP, Function, GpuFunction, Linkage
from relay_ops.graph.elaborate import Example
from relay_ops.plan.steps import Plan


class Variant(NamedTuple):
    """The plan for inputs like `examples`."""

    examples: Sequence[Example]
    plan: Plan


def assemble(
    plan: Plan, linkage: Linkage, variants: Sequence[Variant] = (), *, gpu: bool = False
) -> tuple[Any, dict[Any, Any]]:
    """The VM's program, and the TIR functions that it calls besides the kernels."""
    program, functions, function = relax.ExecBuilder(), {}, GpuFunction if gpu else Function
    functions[ir.GlobalVar(interrupts.SYMBOL)] = interrupts.poll_function()
    names = [f"variant{number}" for number in range(len(variants) + 1)] if variants else ["main"]
    for name, each in zip(names, [plan, *(variant.plan for variant in variants)], strict=True):
        sizes = Sizes(each, name, gpu)
        functions.update(sizes.functions)
        function(program, each, sizes, linkage, functions).emit_main(name, into=False)
    if variants:
        examples = [variant.examples for variant in variants]
        functions[ir.GlobalVar("find_variant")] = variant_function("find_variant", plan.inputs, examples, gpu=gpu)
        fetched = [FIRST_INPUT + n for n, tensor in enumerate(plan.inputs) if gpu and tensor in plan.read_by_value]
        _emit_dispatch(program, names, FIRST_INPUT + len(plan.inputs), fetched)
    elif any(step.kernel and step.output is plan.result for step in plan.steps):
        function(program, plan, sizes, linkage, functions).emit_main("main_into", into=True)
    with program.function("release", num_inputs=0):
        program.emit_call("vm.builtin.null_value", [], 0)
        program.emit_ret(0)
    return program, functions


def _emit_dispatch(program: Any, names: Sequence[str], count: int, fetched: Sequence[int]) -> None:
    """`variant`, and a `main` that hands its `count` arguments to one of the functions in `names`.

    The arguments in `fetched` are read by value, and may have to come from the GPU first.
    """
    arguments, first, second = range(count), count, count + 1
    with program.function("variant", num_inputs=count):
        for register in fetched:
            program.emit_call("cuda_on_host", [register], register)
        program.emit_call("vm.builtin.alloc_shape_heap", [program.vm_state(), program.imm(1)], first)
        program.emit_call("find_variant", [first, *arguments[FIRST_INPUT:]])
        program.emit_call("vm.builtin.make_prim_value", [first, program.imm(FROM_HEAP), program.imm(0)], second)
        program.emit_ret(second)
    with program.function("main", num_inputs=count):
        program.emit_call("variant", list(arguments), first)
        program.emit_call("vm.builtin.make_tuple", list(map(program.f, names)), second)
        program.emit_call("vm.builtin.tuple_getitem", [second, first], second)
        program.emit_call("vm.builtin.invoke_closure", [program.vm_state(), second, *arguments], first)
        program.emit_ret(first)
