"""`tvm.ir.diagnostics`: a script's own function may be shown each error of type inference, before it is raised."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from relay_ops.ir.module import IRModule
from relay_ops.transform import infer_type


@dataclass(frozen=True)
class Diagnostic:
    message: str


@dataclass(frozen=True)
class DiagnosticContext:
    module: IRModule
    diagnostics: list[Diagnostic]


@dataclass(frozen=True)
class DiagnosticRenderer:
    render: Callable[[DiagnosticContext], None]

    def __call__(self, module: IRModule, error: Exception) -> None:
        self.render(DiagnosticContext(module, [Diagnostic(str(error))]))


def _print(context: DiagnosticContext) -> None:
    sys.stderr.writelines(f"error: {item.message}\n" for item in context.diagnostics)


def get_renderer() -> Callable[[IRModule, Exception], None]:
    """The renderer that was set, or else one that prints."""
    return infer_type.error_observer.get() or DiagnosticRenderer(_print)


def override_renderer(render_func: Callable[[DiagnosticContext], None] | None) -> None:
    """With None, errors are only raised."""
    infer_type.error_observer.set(render_func and DiagnosticRenderer(render_func))
