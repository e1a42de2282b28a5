"""Stands where `tvm` 0.19 stood: `import relay_ops.classic as tvm`. It imports no TVM, and its parts on first use."""

from relay_ops import IRModule as IRModule
from relay_ops.classic._paths import sharing as _sharing
from relay_ops.errors import Error
from relay_ops.executors.devices import cpu as cpu
from relay_ops.executors.devices import cuda as cuda
from relay_ops.executors.devices import device as device

# The release whose interface this is. Scripts compare it.
__version__ = "0.19.0"
__getattr__ = _sharing(__name__)

TVMError, gpu = Error, cuda


def get_global_func(name: str, allow_missing: bool = False) -> None:
    """Scripts ask this whether TVM was built with a library, such as cuDNN. None is here."""
    if not allow_missing:
        raise Error(f"there is no global function {name!r}: TVM's registry is left out of relay-ops")
