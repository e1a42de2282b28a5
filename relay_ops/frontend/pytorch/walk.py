"""The walk over an exported graph, which gathers every refusal before it raises one."""

import inspect
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch.fx.node import Target, map_arg
from torch.utils._pytree import tree_leaves

from relay_ops.errors import ProgramError, abridged
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.common.draws import Draws
from relay_ops.frontend.common.node import reason_of, refusal
from relay_ops.frontend.pytorch import converters  # noqa: F401 (it fills the table)
from relay_ops.frontend.pytorch.complex_tensor import Complex, is_complex
from relay_ops.frontend.pytorch.node import (
    COMPLEX_CONVERTERS,
    CONVERTERS,
    Node,
    Operand,
    dtype_of,
    find_converter,
    name_of,
)
from relay_ops.graph.typer import Typer
from relay_ops.ir.expr import Expr

# What `torch.no_grad` and `torch.autocast` become, and the place of the graph among their arguments.
REGIONS = {"higher_order::wrap_with_set_grad_enabled": 1, "higher_order::wrap_with_autocast": 4}
# These say where and how a result is stored. Its dtype comes from the trace.
_PLACEMENT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "copy")
# The result of a node that was refused, or that follows one.
_REFUSED = object()
_NODES_SHOWN = 3
_UNLISTED = ("python::", "relay_ops::")


def is_supported(target: Target) -> bool:
    has_converter = find_converter(target) or find_converter(target, COMPLEX_CONVERTERS)
    return target is operator.getitem or name_of(target) in REGIONS or has_converter is not None


def supported_operators() -> list[str]:
    """Those with a converter. PyTorch decomposes many more into these."""
    names = (name.partition(".")[0] for name in CONVERTERS | COMPLEX_CONVERTERS if not name.startswith(_UNLISTED))
    return sorted({name.replace("::", ".") for name in names})


def nodes_of(program: torch.export.ExportedProgram) -> Iterator[torch.fx.Node]:
    """Those of its regions too."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from module.graph.nodes


def label_of(node: torch.fx.Node) -> str:
    """The node's name, and the submodule that made it."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    path = stack[-1][0] if stack else ""
    return f"{node.name} in {path}" if path else str(node.name)


def arguments_of(node: torch.fx.Node) -> tuple[list[Operand], dict[str, Operand]]:
    """Every argument of the schema, with its default if it is not given: by position, and those only by keyword."""
    if not hasattr(node.target, "_schema"):
        return list(node.args), dict(node.kwargs)
    positional, keywords = [], {}
    for place, argument in enumerate(node.target._schema.arguments):
        value = node.args[place] if place < len(node.args) else node.kwargs.get(argument.name, argument.default_value)
        if not argument.kwarg_only:
            positional.append(value)
        elif argument.name not in _PLACEMENT:
            keywords[argument.name] = value
    return positional, keywords


class Walk:
    """Converts a program's nodes. `conditions` collects what they need checked at run time."""

    def __init__(self, typer: Typer, draws: Draws | None) -> None:
        self.conditions: list[tuple[Expr, str]] = []
        self._typer, self._draws = typer, draws
        self._refusals: dict[tuple[str, str], list[str]] = defaultdict(list)

    def outputs(self, module: torch.fx.GraphModule, inputs: Sequence[Operand]) -> list[Expr]:
        results = self._results(module, inputs)
        if any(isinstance(result, Complex) for result in results):
            raise ProgramError("the model returns a complex tensor; return torch.view_as_real of it")
        return results

    def _results(self, module: torch.fx.GraphModule, inputs: Sequence[Operand]) -> list[Operand]:
        results = self._graph(module, inputs)
        if self._refusals:
            refused = self._refusals.items()
            lines = [f"{kind} ({abridged(labels, _NODES_SHOWN)}): {reason}" for (kind, reason), labels in refused]
            raise refusal(sum(map(len, self._refusals.values())), lines)
        node = Node("output", self._typer, self.conditions)
        kept = [result for result in results if isinstance(result, Expr | Complex | int | float)]
        if not kept:
            raise ProgramError("the model returns no tensor")
        return [node.tensor(result, dtype_of(result)) if isinstance(result, int | float) else result for result in kept]

    def _subgraph(self, node: Node, module: torch.fx.GraphModule, *inputs: Operand, repeats: bool = True) -> list[Expr]:
        """A branch, or the body of a loop. Its conditions are checked only when it runs."""
        walk = Walk(self._typer, None if repeats else self._draws)
        results = [item.packed(node) if isinstance(item, Complex) else item for item in walk._results(module, inputs)]
        for condition, message in walk.conditions:
            results = [checks.provided(node, item, condition, message, condition) for item in results]
        return results

    def _graph(self, module: torch.fx.GraphModule, inputs: Sequence[Operand]) -> list[Operand]:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            if node.op == "placeholder" and is_complex(node.meta.get("val")) and isinstance(values[node], Expr):
                values[node] = Complex.unpacked(Node(node.name, self._typer, self.conditions), values[node])
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                try:
                    values[node] = self._call(node, values)
                except ProgramError as error:
                    self._refusals[_kind(node.target), reason_of(error, label_of(node))].append(label_of(node))
                    values[node] = _REFUSED
        return tree_leaves(map_arg(module.graph.output_node().args[0], values.__getitem__))

    def _call(self, traced: torch.fx.Node, values: dict[torch.fx.Node, Operand]) -> Operand:
        if not is_supported(traced.target):
            raise ProgramError("this operator is not supported")
        given = arguments_of(traced)
        args, keywords = map_arg(given, values.__getitem__)
        if place := REGIONS.get(name_of(traced.target)):
            if name_of(traced.target).endswith("autocast") and args[2]:
                raise ProgramError("autocast is enabled; export without it, or convert the model with .half()")
            return self._graph(args[place], args[place + 1 :])
        if any(values[source] is _REFUSED for source in traced.all_input_nodes):
            return _REFUSED
        examples = map_arg(given[0], lambda source: source.meta.get("val"))
        node = Node(label_of(traced), self._typer, self.conditions, traced.meta.get("val"), examples, draws=self._draws)
        if traced.target is operator.getitem:
            return self._field(node, *args) if traced.users else None
        has_complex = any(map(is_complex, tree_leaves([node.example, examples])))
        convert = find_converter(traced.target, COMPLEX_CONVERTERS if has_complex else CONVERTERS)
        if convert is None:
            raise ProgramError(f"this operator is not supported for {'complex' if has_complex else 'real'} tensors")
        args = [partial(self._subgraph, node, x) if isinstance(x, torch.fx.GraphModule) else x for x in args]
        try:
            inspect.signature(convert).bind(node, *args, **keywords)
        except TypeError:
            raise ProgramError("this overload is not supported") from None
        result = convert(node, *args, **keywords)
        is_first_of_several = isinstance(result, Expr) and isinstance(node.example, tuple | list)
        return [result] if is_first_of_several else self._conformed(node, result)

    def _field(self, node: Node, results: Sequence[Operand], index: int) -> Operand:
        if index >= len(results):
            raise ProgramError(f"result {index} of its operator is used, and is not supported")
        # Some results cost work to build, and so are left as functions until they are used.
        return self._conformed(node, results[index]() if inspect.isfunction(results[index]) else results[index])

    def _conformed(self, node: Node, result: Operand) -> Operand:
        """A result in the dtype that it had when traced."""
        if isinstance(result, Expr) and is_complex(node.example):
            result = Complex.unpacked(node, result)
        if isinstance(result, Complex):
            parts = [self._conformed_part(node, part) for part in (result.real, result.imag)]
            return result if parts == [result.real, result.imag] else Complex(*parts)
        return self._conformed_part(node, result) if isinstance(result, Expr) else result

    def _conformed_part(self, node: Node, result: Expr) -> Expr:
        found, traced = node.type_of(result), tuple(getattr(node.example, "shape", ()))
        pairs = zip(found.shape, traced, strict=False)
        if found.rank != len(traced) or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
            raise ProgramError(f"it gives {found}, but had shape {traced} in the export")
        return build.cast(node, result, node.dtype)


def _kind(target: Target) -> str:
    name = name_of(target)
    return name.replace("::", ".") if "::" in name else f"aten.{name}"
