"""Running passes one after another."""

from collections.abc import Callable, Iterable

from relay_ops.ir.module import IRModule

Pass = Callable[[IRModule], IRModule]


class Sequential:
    """A pass that runs `passes` in order."""

    def __init__(self, passes: Iterable[Pass] = ()) -> None:
        self.passes = tuple(passes)

    def __call__(self, module: IRModule) -> IRModule:
        for step in self.passes:
            module = step(module)
        return module
