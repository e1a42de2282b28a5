"""`tvm.te`, as far as Relay's programs use it."""
