"""From a module to a shared library. Only the modules that generate code import TVM."""
