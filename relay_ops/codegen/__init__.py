"""From a plan to a shared library. Only the modules that generate code import TVM."""
