"""The graph IR: types, expressions, modules and operator records. Needs no TVM."""
