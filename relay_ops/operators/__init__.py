"""The built-in operators. Each module holds their relations, registrations and builder functions."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
