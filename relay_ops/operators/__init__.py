"""The built-in operators. Each module holds their relations, registrations and builder functions."""

import importlib
import pkgutil

from relay_ops.ir.operator import close_built_ins

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
close_built_ins()
