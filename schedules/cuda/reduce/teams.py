"""A team is the threads that share a row: a part of a warp, or a whole block."""

from collections.abc import Callable

from relay_ops.schedules.cuda.launch import WARP, Thread
from relay_ops.topi.arithmetic import Expr, element_dtype, equal


def across_team(gpu: Thread, value: Expr, combine: Callable[[Expr, Expr], Expr], team: int) -> Expr:
    value = gpu.across_warp(value, combine, min(team, WARP))
    if team <= WARP:
        return value
    (warp, lane), warps = gpu.divide(gpu.number, WARP), gpu.shared(element_dtype(value), team // WARP)
    with gpu.builder.when(equal(lane, 0)):
        warps[warp] = value
    gpu.barrier()
    return gpu.across_warp(warps[lane & (team // WARP - 1)], combine, team // WARP)
