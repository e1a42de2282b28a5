"""From TIR functions to an LLVM module."""

from collections.abc import Mapping
from pathlib import Path

import tvm
import tvm_ffi
from tvm import ir, tirx
from tvm.tirx.build import codegen_build

from relay_ops.dtypes import DTYPES
from relay_ops.schedules.loops.evaluator import call_name
from relay_ops.schedules.machine import Machine
from relay_ops.topi.arithmetic import FENCE, Expr, constant, lanes_of


def llvm_target(machine: Machine, *, optimise: bool = True) -> tvm.target.Target:
    isa = machine.isa
    options = {"mcpu": isa.llvm_cpu, "mattr": list(isa.llvm_features)} if isa.llvm_cpu else {}
    # Not level 0, at which TVM takes the module for a system library.
    target = tvm.target.Target({"kind": "llvm", "opt-level": 3 if optimise else 1, **options})
    return target.with_host(target)


def _lower_fence(call: ir.Call) -> Expr:
    if call_name(call) != "tirx.call_pure_extern" or call.args[0].value != FENCE:
        return call
    value, dtype = call.args[1], str(call.ty.dtype)
    if lanes_of(value) > 1:
        return tirx.call_llvm_pure_intrin(dtype, "llvm.arithmetic.fence", value)
    # LLVM does not vectorise a loop that holds a fence. A fenced zero is hoisted out of it, and hides as well.
    # The zero is made from a fenced one, since LLVM folds the fence of a literal zero away.
    bits, one = f"int{DTYPES[dtype].bits}", constant(1, dtype)
    fenced = tirx.call_llvm_pure_intrin(dtype, "llvm.arithmetic.fence", one)
    zero = tirx.reinterpret(bits, fenced) ^ tirx.reinterpret(bits, one)
    return tirx.reinterpret(dtype, tirx.reinterpret(bits, value) | zero)


def _importing_assembly(function: tirx.PrimFunc) -> tirx.PrimFunc:
    source = ir.StringImm(Path(__file__).with_name("assembly.ll").read_text())
    return function.with_body(tirx.AttrStmt(0, "pragma_import_llvm", source, function.body))


def generate(
    functions: Mapping[ir.GlobalVar, tirx.PrimFunc], machine: Machine, *, optimise: bool = True
) -> tvm_ffi.Module:
    """Compile functions that a `Builder` wrote. They are already flat, so few passes are needed."""
    target = llvm_target(machine, optimise=optimise)
    called: set[str] = set()

    def lower(call: ir.Call) -> Expr:
        if call_name(call) == "tirx.call_extern":
            called.add(call.args[0].value)
        return _lower_fence(call)

    lowered = {name: tvm_ffi.structural_map(f, (ir.Call, lower)) for name, f in functions.items()}
    if called & {machine.isa.vectors.has_vnni, machine.isa.vectors.settle, machine.isa.vectors.vacate}:
        first = next(iter(lowered))
        lowered[first] = _importing_assembly(lowered[first])
    module = tvm.IRModule(lowered)
    passes = tirx.transform
    for step in (passes.BindTarget(target), passes.MakePackedAPI(), passes.LowerTVMBuiltin(), passes.LowerIntrin()):
        module = step(module)
    return codegen_build(module, target)
