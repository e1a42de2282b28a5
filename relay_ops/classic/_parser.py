"""`tvm.relay.parser`: Relay's other name for reading its text."""

from relay_ops.frontend.relay.text import parse
from relay_ops.ir.module import IRModule


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    """The same as `parse`."""
    return parse(source)
