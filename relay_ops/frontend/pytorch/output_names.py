"""The names of a model's results: the keys and fields of the containers that it returns them in."""

from collections.abc import Iterator, Sequence

from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.utils._pytree import TreeSpec


def output_names(program: ExportedProgram) -> list[str]:
    """Such as `logits` or `hidden_states.1`. A result that only tuples and lists hold has an empty one."""
    given = [spec.arg for spec in program.graph_signature.output_specs if spec.kind is OutputKind.USER_OUTPUT]
    paths = _paths(program.call_spec.out_spec) if program.call_spec.out_spec else ()
    return [
        ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else ""
        for path, result in zip(paths, given, strict=False)
        if not isinstance(result, ConstantArgument) or isinstance(result.value, int | float)
    ]


def _paths(spec: TreeSpec) -> Iterator[tuple[object, ...]]:
    if spec.is_leaf():
        yield ()
    for number, key in enumerate(_keys(spec)):
        child = spec.child(number) if hasattr(spec, "child") else spec.children_specs[number]
        yield from ((key, *path) for path in _paths(child))


def _keys(spec: TreeSpec) -> Sequence[object]:
    """A named tuple's context is its class, a mapping's its keys, and a dataclass's two lists of its fields."""
    keys = getattr(spec.context, "_fields", spec.context)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]
    is_keyed = isinstance(keys, list | tuple) and len(keys) == spec.num_children
    return list(map(str, keys)) if is_keyed else range(spec.num_children)
