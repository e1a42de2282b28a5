"""The compiled code that adds a turn's rows to a tensor that grows in place."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from relay_ops.codegen import dltensor
from relay_ops.schedules.loops.builder import Builder, pointer_type

SYMBOL = "copy_into"


def copy_function() -> Any:
    """A function of a buffer, a start and a size in bytes, and the tensor to copy there."""
    builder, buffer, source = Builder(), tirx.Var("buffer", "handle"), tirx.Var("source", "handle")
    start, size = tirx.Var("start", "int64"), tirx.Var("size", "int64")
    with builder.block() as body:
        target, data = (dltensor.data_of(builder, tensor, "uint8") for tensor in (buffer, source))
        builder.emit(tirx.call_extern(pointer_type("uint8"), "memcpy", target.address(start), data.address(), size))
    return tirx.PrimFunc([buffer, start, size, source], body[0]).with_attr("global_symbol", SYMBOL)
