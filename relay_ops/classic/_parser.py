"""`tvm.relay.parser`: Relay's other name for reading its text."""

from relay_ops.frontend.relay.text import parse, read
from relay_ops.ir.module import IRModule


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    """The same as `parse`."""
    return parse(source)


def load_json(json_str: str) -> IRModule:
    """A module that TVM's `save_json` wrote."""
    return read(json_str)
