"""Running compiled modules. This package never imports the compiler."""

from relay_ops.runtime import no_torch  # noqa: F401
from relay_ops.runtime.deployed import load

__all__ = ["load"]
