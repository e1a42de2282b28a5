"""Reads Relay's text format."""

from relay_ops.errors import ProgramError
from relay_ops.frontend.relay.parser import Parser
from relay_ops.frontend.relay.saved_json import is_json, read_json
from relay_ops.ir.module import IRModule
from relay_ops.transform.infer_type import InferType

__all__ = ["parse", "read"]


def parse(text: str) -> IRModule:
    """The typed module that `text` describes. It reads what `IRModule.astext` and Relay 0.19 print or save.

    >>> parse("def @main(%x: Tensor[(2, ?), float32]) { nn.relu(%x) }")["main"].ret_type
    Tensor[(2, ?), float32]
    """
    if not isinstance(text, str):
        raise ProgramError(f"parse takes a string, not a {type(text).__name__}; relay.load reads a file")
    return InferType()(read(text))


def read(text: str) -> IRModule:
    """The module in Relay's text format or in its JSON, not yet typed."""
    return read_json(text) if is_json(text) else Parser(text).module()
