"""What a model's file says of itself: the names of its results, and its key-value pairs.

They are attributes of `main`, so that saved programs keep them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from relay_ops.ir.expr import Function
from relay_ops.ir.module import MODEL_METADATA, IRModule

_OUTPUT_NAMES = "output_tensor_names"  # as in Relay
LABELS = _OUTPUT_NAMES, MODEL_METADATA


def labelled(main: Function, output_names: Iterable[str], metadata: Mapping[str, str]) -> Function:
    """A result that has no name has an empty one."""
    names, pairs = list(output_names), [text for pair in metadata.items() for text in pair]
    return main.with_attrs(
        {key: texts for key, texts in ((_OUTPUT_NAMES, names), (MODEL_METADATA, pairs)) if any(texts)}
    )


def labelled_like(source: IRModule, module: IRModule) -> IRModule:
    """`module`, which was rewritten from `source`, with any of that one's labels that it has lost."""
    if "main" not in source or "main" not in module:
        return module
    before, main = source["main"].attrs, module["main"]
    if not (lost := {key: before[key] for key in LABELS if key in before and key not in main.attrs}):
        return module
    return IRModule({**module.functions, "main": main.with_attrs(lost)}, module.defaults, module.attrs)


def output_names_of(main: Function) -> list[str]:
    return _texts(main.attrs.get(_OUTPUT_NAMES))


def metadata_of(main: Function) -> dict[str, str]:
    texts = _texts(main.attrs.get(MODEL_METADATA))
    return dict(zip(texts[::2], texts[1::2], strict=False))


def _texts(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, tuple) else []
