"""Which version of the operators a model or a function asks for."""

from collections.abc import Iterable

import onnx

from relay_ops.errors import ProgramError

STANDARD_DOMAINS = ("", "ai.onnx")
# The newest opset of each domain that the converters were written for. A later one may change what an operator means.
NEWEST = {**dict.fromkeys(STANDARD_DOMAINS, 29), "com.microsoft": 1}


def standard(entries: Iterable[onnx.OperatorSetIdProto], chosen: int | None = None) -> int | None:
    """The opset of ONNX's own operators: `chosen`, or else the last one listed, as in ONNX Runtime."""
    versions = {"" if entry.domain in STANDARD_DOMAINS else entry.domain: entry.version for entry in entries}
    if chosen is not None:
        versions[""] = chosen
    for domain, version in versions.items():
        if domain in NEWEST and not 1 <= version <= NEWEST[domain]:
            name = domain or "ai.onnx"
            raise ProgramError(
                f"opset {version} of {name} is not known; the newest that is supported is {NEWEST[domain]}"
            )
    return versions.get("")
