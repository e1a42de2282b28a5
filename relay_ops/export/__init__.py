"""Writing a folder that runs a model with no compiler. `relay_ops.runtime.manifest` reads it."""

from relay_ops.export.contents import export

__all__ = ["export"]
