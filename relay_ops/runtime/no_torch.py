"""Keeps TVM from importing PyTorch, which it does if it can, at a cost of seconds and hundreds of megabytes.

Only an import of TVM that this package makes is affected, and only if the program has not imported PyTorch itself.
Other threads and later imports find PyTorch as usual, and its tensors reach us by DLPack either way.
"""

import inspect
import sys
import traceback

_OUR_PACKAGE = __name__.partition(".")[0]


class _Finder:
    """Python asks it about each module that is not yet imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch" and _we_are_importing_tvm():
            raise ModuleNotFoundError(f"TVM is imported without {name}", name=name)


def _we_are_importing_tvm() -> bool:
    """TVM is imported wherever it is first needed, so the stack is the one place that knows."""
    within_tvm = False
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = getattr(frame.f_globals.get("__spec__"), "name", "")
        if module in ("tvm", "tvm_ffi"):
            within_tvm = True
        elif within_tvm and module.partition(".")[0] == _OUR_PACKAGE:
            return True
    return False


sys.meta_path.insert(0, _Finder())
