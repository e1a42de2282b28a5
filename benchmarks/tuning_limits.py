"""How far each kind of a model's kernels is from its limit, which bounds what tuning could gain."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks import timing
from relay_ops.codegen.choices import Choices
from relay_ops.plan.kernel import Kernel
from relay_ops.tuning.calls import Run
from relay_ops.tuning.profile import TimedKernel, profile_kernels
from relay_ops.tuning.roofline import demands_of
from relay_ops.tuning.timing import Arguments

_WINOGRAD, _PRODUCTS, _OTHERS = "3x3 that suit Winograd", "Other products", "The rest"
_KINDS = {"conv2d": _PRODUCTS, "matmul": _PRODUCTS, "depthwise": "Depthwise", "attention": "Attention"}
_COLUMNS = [*dict.fromkeys(_KINDS.values()), _WINOGRAD, _OTHERS]
# The limit is of a core at its best, so a kernel's best counts too.
_PASSES = 5


def _kind(kernel: Kernel, arguments: Arguments) -> str:
    if len(demands_of(kernel, arguments)) > 1:
        return _WINOGRAD
    return _KINDS.get(str(kernel.anchor and kernel.anchor.template), _OTHERS)


def _of_limit(kernels: list[TimedKernel]) -> str:
    return f"{sum(k.limit.seconds for k in kernels if k.limit) / sum(k.seconds for k in kernels):.0%}"


def _rows(runs: Mapping[str, Run], choices: Choices) -> Iterator[list[Any]]:
    for name, run in runs.items():
        steps, kinds = run.specialised_steps(choices.machine), defaultdict(list)
        passes = [profile_kernels(steps, choices) for _ in range(_PASSES)]
        timed = [min(tries, key=lambda kernel: kernel.seconds) for tries in zip(*passes, strict=True)]
        for (step, arguments), kernel in zip(steps, timed, strict=True):
            kinds[_kind(step.kernel, arguments)].append(kernel)
        total = sum(kernel.seconds for kernel in timed)
        cells = {k: f"{_of_limit(own)} ({sum(each.seconds for each in own) / total:.0%})" for k, own in kinds.items()}
        yield [name, _of_limit(timed), *map(cells.get, _COLUMNS)]


def report(runs: Mapping[str, Run], choices: Choices) -> None:
    print("\nThe untuned kernels' limit over their time, and in brackets their share of all the kernels' time.\n")
    timing.print_table(["Model", "All", *_COLUMNS], _rows(runs, choices))
