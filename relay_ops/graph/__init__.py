"""The flat, typed form of a module: type inference, shape arithmetic and run-time checks. Needs no TVM."""
