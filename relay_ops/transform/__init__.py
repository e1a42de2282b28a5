"""Passes. Each takes a module and returns a new one."""

from relay_ops.transform.base import Pass
from relay_ops.transform.context import PassContext, PassInfo
from relay_ops.transform.custom import FunctionPass, ModulePass, PrintIR, function_pass, module_pass
from relay_ops.transform.infer_type import InferType, InferTypeLocal
from relay_ops.transform.instrument import PassInstrument, PassTimingInstrument, pass_instrument
from relay_ops.transform.passes import (
    ConvertLayout,
    DeadCodeElimination,
    DynamicToStatic,
    EliminateCommonSubexpr,
    FlattenAtrousConv,
    FoldConstant,
    FoldExplicitPadding,
    FoldScaleAxis,
    FuseOps,
    RemoveUnusedFunctions,
    SimplifyExpr,
    SimplifyInference,
)
from relay_ops.transform.sequential import Sequential

__all__ = [
    "ConvertLayout",
    "DeadCodeElimination",
    "DynamicToStatic",
    "EliminateCommonSubexpr",
    "FlattenAtrousConv",
    "FoldConstant",
    "FoldExplicitPadding",
    "FoldScaleAxis",
    "FunctionPass",
    "FuseOps",
    "InferType",
    "InferTypeLocal",
    "ModulePass",
    "Pass",
    "PassContext",
    "PassInfo",
    "PassInstrument",
    "PassTimingInstrument",
    "PrintIR",
    "RemoveUnusedFunctions",
    "Sequential",
    "SimplifyExpr",
    "SimplifyInference",
    "function_pass",
    "module_pass",
    "pass_instrument",
]
