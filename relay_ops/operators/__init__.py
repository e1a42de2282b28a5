"""The built-in operators. Each module holds their relations, registrations and builder functions."""

import importlib
import pkgutil

from relay_ops.ir.operator import close_built_ins


def import_modules(package: str) -> None:
    """Import every module under a package, so that a new one fills its table with no list to be added to."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


import_modules(__name__)
close_built_ins()
