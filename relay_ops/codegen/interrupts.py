"""The compiled code that lets Ctrl-C stop a call between its kernels."""

from __future__ import annotations

import platform
from collections.abc import Callable
from typing import Any

from tvm import tirx

from relay_ops.codegen import dltensor
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, constant, equal, index

SYMBOL = "poll_signals"
# Asking Python takes the GIL, for which a busy thread may make us wait 5 ms. So quick calls never ask.
_NANOSECONDS_BETWEEN = 100_000_000
_CLOCK_MONOTONIC_COARSE = 6
# The number of the system call, for which glibc has had a function only since 2.30.
_GETTID = 186 if platform.machine() == "x86_64" else 178
# TVM's name for an error that Python already holds.
_RAISED_BY_HANDLER = "EnvErrorAlreadySet"


def poll_function() -> Any:
    """A function of a call's heap, a slot of it and whether the call is starting. The slot says when to ask next."""
    builder, heap = Builder(), tirx.Var("heap", "handle")
    slot, starts = tirx.Var("slot", "int64"), tirx.Var("starts", "int64")
    with builder.block() as body:
        poll(builder, dltensor.data_of(builder, heap, "int64") + slot, starts > 0)
    return tirx.PrimFunc([heap, slot, starts], body[0]).with_attr("global_symbol", SYMBOL)


def poll(builder: Builder, due: Pointer, starts: Expr = False, also: Callable[[], None] = lambda: None) -> None:
    """`also` writes what else is done when it is time to ask."""
    clock, which = builder.stack("int64", 2), constant(_CLOCK_MONOTONIC_COARSE, "int32")
    builder.emit(tirx.call_extern("int32", "clock_gettime", which, clock.address()))
    now = builder.let(clock[0] * index(10**9) + clock[1])
    for asks in builder.choose((starts, False), (now >= due[0], True)):
        due[0] = now + index(_NANOSECONDS_BETWEEN)
        if asks:
            _run_handlers(builder)
            also()
        else:
            due[1] = index(0)  # Where the stack ends is not yet known.


def _run_handlers(builder: Builder) -> None:
    """Only the main thread has any. Outside Python, TVM finds none."""
    thread = builder.let(tirx.call_extern("int64", "syscall", index(_GETTID)))
    with builder.when(equal(thread, index(tirx.call_extern("int32", "getpid")))):
        status = builder.let(tirx.call_extern("int32", "TVMFFIEnvCheckSignals"))
        builder.require(equal(status, 0), _RAISED_BY_HANDLER, "a signal's handler raised an error")
