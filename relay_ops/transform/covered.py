"""Relay's passes that only prepared a program for its own code generator. Each returns the typed module."""

from __future__ import annotations

from relay_ops.ir.module import IRModule
from relay_ops.transform.base import Pass
from relay_ops.transform.infer_type import typed


class _Covered(Pass):
    def _run(self, module: IRModule) -> IRModule:
        return typed(module)


class AlterOpLayout(_Covered):
    """Only types the module: a compile chooses layouts itself."""

    _opt_level = 3


class AnnotateSpans(_Covered):
    """Only types the module: an error names its operator, and the line or node that it was read from."""


class CanonicalizeCast(_Covered):
    """Only types the module: a compile decides where casts are fused."""

    _opt_level = 3


class FastMath(_Covered):
    """Only types the module: `exp`, `erf` and `tanh` keep their accuracy."""

    _opt_level = 4


class _CombineParallel(_Covered):
    _opt_level = 4

    def __init__(self, min_num_branches: int = 3, to_batch: bool = True) -> None:
        pass


class CombineParallelConv2D(_CombineParallel):
    """Only types the module: each convolution stays a kernel, with the operators after it fused."""


class CombineParallelDense(_CombineParallel):
    """Only types the module: each dense layer stays a kernel."""


class CombineParallelBatchMatmul(_CombineParallel):
    """Only types the module: each product stays a kernel."""


class BatchingOps(_Covered):
    """Only types the module, as the three `CombineParallel` passes do."""


class LambdaLift(_Covered):
    """Only types the module: a compile takes local functions as they are."""

    _opt_level = 1


class ToBasicBlockNormalForm(_Covered):
    """Only types the module: a node that two branches share is computed before both in any case."""

    _opt_level = 1


class SplitArgs(_Covered):
    """Only types the module: a compile splits long concatenations itself."""

    _opt_level = 1

    def __init__(self, max_function_args: int) -> None:
        pass
