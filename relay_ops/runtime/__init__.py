"""Running compiled modules. This package never imports the compiler."""

from relay_ops.runtime.deployed import load

__all__ = ["load"]
