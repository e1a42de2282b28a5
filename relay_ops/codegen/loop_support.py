"""The compiled functions that only a program with loops calls."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from relay_ops.codegen import dltensor
from relay_ops.runtime.library import ERROR_KIND
from relay_ops.schedules.loops.builder import Builder, pointer_type
from relay_ops.topi.arithmetic import equal, index

# Asking where the stack ends is slow, and so few calls fit any thread's.
_UNCHECKED_DEPTH = 8
# For kernels, and for raising the error.
_SPARE_STACK_BYTES = 256 * 1024
_ATTRIBUTE_WORDS = 16  # at least a pthread_attr_t
_NO_STACK = "recursive calls are nested too deep for this thread's stack; only tail calls take none of it"


def copy_into() -> Any:
    """A function of a buffer, a start and a size in bytes, and the tensor to copy there."""
    builder, buffer, source = Builder(), tirx.Var("buffer", "handle"), tirx.Var("source", "handle")
    start, size = tirx.Var("start", "int64"), tirx.Var("size", "int64")
    with builder.block() as body:
        target, data = (dltensor.data_of(builder, tensor, "uint8") for tensor in (buffer, source))
        builder.emit(tirx.call_extern(pointer_type("uint8"), "memcpy", target.address(start), data.address(), size))
    return tirx.PrimFunc([buffer, start, size, source], body[0])


def check_stack() -> Any:
    """A function of a call's heap, its clock's slot and the depth. The next slot keeps where the stack ends."""
    builder, heap = Builder(), tirx.Var("heap", "handle")
    slot, depth = tirx.Var("slot", "int64"), tirx.Var("depth", "int64")
    with builder.block() as body, builder.when(depth >= _UNCHECKED_DEPTH):
        end, words = dltensor.data_of(builder, heap, "int64") + slot + 1, builder.stack("int64", _ATTRIBUTE_WORDS + 1)
        attributes, size = words.address(), words.address(_ATTRIBUTE_WORDS)
        with builder.when(equal(end[0], 0)):
            thread = builder.let(tirx.call_extern("int64", "pthread_self"))
            status = builder.let(tirx.call_extern("int32", "pthread_getattr_np", thread, attributes))
            with builder.when(equal(status, 0)):
                builder.emit(tirx.call_extern("int32", "pthread_attr_getstack", attributes, end.address(), size))
                builder.emit(tirx.call_extern("int32", "pthread_attr_destroy", attributes))
        left = builder.let(tirx.reinterpret("int64", attributes) - end[0])
        # A fiber's stack lies elsewhere.
        builder.require(tirx.any(left < 0, left > index(_SPARE_STACK_BYTES)), ERROR_KIND, _NO_STACK)
    return tirx.PrimFunc([heap, slot, depth], body[0])
