"""From a PyTorch model to a module: its inputs, its weights and its checks."""

import contextlib
import os
import reprlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError, errors_about
from relay_ops.frontend.common.draws import Draws
from relay_ops.frontend.common.node import joined
from relay_ops.frontend.files import checked_shapes
from relay_ops.frontend.pytorch.assumptions import Assumptions
from relay_ops.frontend.pytorch.exporting import RECIPE
from relay_ops.frontend.pytorch.formulas import formula_expr
from relay_ops.frontend.pytorch.node import Node, Operand, dtype_of
from relay_ops.frontend.pytorch.output_names import output_names
from relay_ops.frontend.pytorch.paths import traced_paths
from relay_ops.frontend.pytorch.preparing import prepared
from relay_ops.frontend.pytorch.walk import Walk
from relay_ops.graph.nodes import Check
from relay_ops.graph.typer import Typer
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Function, If, Let, Var, post_order
from relay_ops.ir.labels import labelled
from relay_ops.ir.module import IRModule
from relay_ops.ir.scalar import Value
from relay_ops.ir.scalar_text import Table
from relay_ops.ir.types import Any as AnyDim
from relay_ops.ir.types import TensorType
from relay_ops.operators.control.ensure_sizes import ensure_sizes

# By input name, the dims and perhaps the dtype.
Infos = Mapping[str, tuple[Sequence[int | AnyDim], str | None]]


def imported(
    model: object, input_infos: Sequence[object] | None, examples: Sequence[Sequence[int]] | None = None
) -> tuple[IRModule, dict[str, np.ndarray]]:
    """`examples` are the shapes at which to trace a module first."""
    infos = None if input_infos is None else _infos(input_infos)
    if isinstance(model, ExportedProgram):
        importer = _Importer(_inputs(_inputs_of(model), infos))
        return importer.module(importer.outputs(model, is_ours=False)[0], output_names(model))
    importer = _Importer([Var(name, found) for name, found in _input_types(model, infos).items()])
    paths = traced_paths(model, [importer.typer.evaluate(item) for item in importer.inputs], examples)
    _refuse_fixed_dims([path.program for path in paths], importer.inputs)
    first, *others = paths
    # A size that takes no path falls to the first, whose checks name the branch.
    body, kinds = importer.outputs(first.program, is_ours=True)
    for path in reversed(others):
        # The sizes of a path that cannot be imported, or whose results are of another kind, stay refused.
        with contextlib.suppress(ProgramError):
            other, other_kinds = importer.outputs(path.program, is_ours=True)
            if other_kinds == kinds:
                body = If(importer.expr_of(scalar.all_of(scalar.negate(first.taken), path.taken)), other, body)
    return importer.module(body, output_names(first.program))


class _Importer:
    """Converts programs that have the same inputs, and gives them one copy of each weight."""

    def __init__(self, inputs: Sequence[Var]) -> None:
        self.inputs, self.typer, self._draws = inputs, Typer(), Draws()
        self._weights: dict[Var, np.ndarray] = {}
        self._by_name: dict[str, list[tuple[Expr, np.ndarray]]] = defaultdict(list)

    def outputs(self, traced: ExportedProgram, *, is_ours: bool) -> tuple[Expr, object]:
        """The program's results after its checks; and what must be the same of another path's."""
        program, typer = prepared(traced), self.typer
        specs = dict(zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True))
        inputs = dict(zip(_inputs_of(program), self.inputs, strict=True))
        values = _with_shared_dims(inputs)
        # Preparing keeps the order of the inputs, but not what the graph knew of the model's branches.
        tensors = dict(zip(_inputs_of(traced), map(typer.evaluate, self.inputs), strict=True))
        early, late = Assumptions(traced, tensors, is_ours=is_ours).checks()
        for node, spec in specs.items():
            if spec.kind is InputKind.USER_INPUT:
                # An argument that is not a tensor keeps the value that it was traced with.
                values.setdefault(node, getattr(spec.arg, "value", None))
            elif node.users and spec.kind in (InputKind.CONSTANT_TENSOR, InputKind.PARAMETER, InputKind.BUFFER):
                values[node] = self._weight(node, spec, _array(program, spec.target))

        walk = Walk(typer, self._draws)
        outputs = walk.outputs(program.graph_module, [values.get(node) for node in specs])
        body = joined(outputs)
        if late:
            result = Var("result")
            body = Let(result, body, _checked(result, typer, inputs, late, ()))
        kinds = program.call_spec.out_spec, [(found.rank, found.dtype) for found in map(typer.type_of, outputs)]
        return _checked(body, typer, inputs, early, walk.conditions), kinds

    def expr_of(self, value: Value) -> Expr:
        """A formula of the inputs' dims."""
        sources = {self.typer.evaluate(item): item for item in self.inputs}
        return formula_expr(Node("the choice of a path", self.typer, []), value, sources.__getitem__)

    def module(self, body: Expr, names: Sequence[str]) -> tuple[IRModule, dict[str, np.ndarray]]:
        used = set(post_order(body))
        weights = {item: data for item, data in self._weights.items() if item in used}
        main = Function([*self.inputs, *weights, *(item for item in self._draws.inputs if item in used)], body)
        return IRModule.from_expr(labelled(main, names, {})), {item.name_hint: data for item, data in weights.items()}

    def _weight(self, node: torch.fx.Node, spec: InputSpec, data: np.ndarray) -> Expr:
        namesakes = self._by_name[spec.target]
        for expr, other in namesakes:
            if (other.shape, other.dtype) == (data.shape, data.dtype) and other.tobytes() == data.tobytes():
                return expr
        if namesakes or spec.kind is InputKind.CONSTANT_TENSOR:
            expr = Constant(data)
        else:
            is_taken = any(item.name_hint == spec.target for item in self.inputs)
            expr = Var(node.name if is_taken else spec.target, TensorType(data.shape, data.dtype))
            self._weights[expr] = data
        namesakes.append((expr, data))
        return expr


def _input_types(model: object, infos: Infos | None) -> dict[str, TensorType]:
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise ProgramError(
            f"TorchScript is not supported; give from_pytorch the nn.Module that it came from, or {RECIPE}"
        )
    if isinstance(model, str | bytes | os.PathLike) or hasattr(model, "read"):
        raise ProgramError(
            "PyTorch files are pickles, which can run any code when they are read, so they are never opened; build the "
            f"model in Python, and give from_pytorch that or {RECIPE}"
        )
    if not isinstance(model, torch.nn.Module):
        raise ProgramError(f"from_pytorch takes an ExportedProgram or an nn.Module, not a {type(model).__name__}")
    if infos is None:
        raise ProgramError("an nn.Module needs input_infos, such as [('image', (1, 3, None, None))]")
    # As in Relay, inputs have the dtype of the weights unless they say otherwise.
    dtypes = (str(tensor.dtype).removeprefix("torch.") for tensor in model.parameters())
    usual = next((dtype for dtype in dtypes if dtype in FLOATS), "float32")
    return {name: TensorType(shape, dtype or usual) for name, (shape, dtype) in infos.items()}


def _infos(given: object) -> Infos:
    infos = {}
    listed = list(given.items()) if isinstance(given, Mapping) else given
    for item in listed if isinstance(listed, list | tuple) else [None]:
        if not (isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)):
            raise ProgramError(
                f"input_infos is {reprlib.repr(given)}; it must be a list of (name, shape) or (name, (shape, dtype))"
            )
        name, shape = item
        if name in infos:
            raise ProgramError(f"input_infos names {name!r} twice")
        has_dtype = isinstance(shape, list | tuple) and len(shape) == 2 and isinstance(shape[0], list | tuple)
        shape, dtype = shape if has_dtype else (shape, None)
        if dtype is not None:
            dtype = TensorType((), str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype).dtype
        infos[name] = (checked_shapes({name: shape})[name], dtype)
    return infos


def _inputs_of(program: ExportedProgram) -> list[torch.fx.Node]:
    """The placeholders that a call gives."""
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    given = (node for node, spec in pairs if spec.kind is InputKind.USER_INPUT)
    return [node for node in given if isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)]


def _inputs(nodes: Sequence[torch.fx.Node], infos: Infos | None) -> list[Var]:
    if infos is None:
        return [Var(node.name, _traced_type(node)) for node in nodes]
    if len(infos) != len(nodes):
        names = ", ".join(node.name for node in nodes)
        raise ProgramError(f"input_infos has {len(infos)} items, but the model takes {len(nodes)}: {names}")
    inputs = []
    for node, (name, (shape, dtype)) in zip(nodes, infos.items(), strict=True):
        traced = _traced_type(node)
        wanted = TensorType(shape, dtype or traced.dtype)
        if (wanted.rank, wanted.dtype) != (traced.rank, traced.dtype):
            raise ProgramError(f"input {name!r} is given as {wanted}, but was exported as {traced}")
        inputs.append(Var(name, wanted))
        _refuse_other_dims(inputs[-1], [traced])
    return inputs


def _refuse_fixed_dims(programs: Sequence[ExportedProgram], inputs: Sequence[Var]) -> None:
    for item, *nodes in zip(inputs, *map(_inputs_of, programs), strict=True):
        _refuse_other_dims(item, list(map(_traced_type, nodes)))


def _refuse_other_dims(item: Var, traced: Sequence[TensorType]) -> None:
    """`traced` has the input's type on each path."""
    wanted = item.type_annotation
    assert isinstance(wanted, TensorType)
    for axis, (dim, *sizes) in enumerate(zip(*(found.shape for found in (wanted, *traced)), strict=True)):
        if all(isinstance(size, int) and dim != size for size in sizes):
            raise ProgramError(
                f"axis {axis} of input {item.name_hint!r} cannot be {'freed' if isinstance(dim, AnyDim) else dim}: it "
                f"is {sizes[0]} in the export, as it was not marked dynamic or as the model depends on that size"
            )


def _traced_type(node: torch.fx.Node) -> TensorType:
    example = node.meta["val"]
    is_free = [isinstance(dim, torch.SymInt) and not dim.node.expr.is_number for dim in getattr(example, "shape", ())]
    with errors_about(f"input {node.name!r}"):
        dims = [AnyDim() if free else int(example.shape[axis]) for axis, free in enumerate(is_free)]
        return TensorType(dims, dtype_of(example))


def _with_shared_dims(inputs: Mapping[torch.fx.Node, Var]) -> dict[torch.fx.Node, Operand]:
    """The inputs, in which dims that the export took as equal are one symbol."""
    values: dict[torch.fx.Node, Operand] = dict(inputs)
    first: dict[object, tuple[Var, int]] = {}
    for node, item in inputs.items():
        for axis, dim in enumerate(getattr(node.meta["val"], "shape", ())):
            if isinstance(dim, torch.SymInt):
                source, like_axis = first.setdefault(dim.node.expr, (item, axis))
                if source is not item:
                    span = f"inputs {item.name_hint!r} and {source.name_hint!r}"
                    attrs = {"axis": axis, "like_axis": like_axis}
                    values[node] = Call("ensure_dim", [values[node], source], attrs, span=span)
    return values


def _array(program: ExportedProgram, name: str) -> np.ndarray:
    tensor = program.state_dict[name] if name in program.state_dict else program.constants[name]
    if tensor.is_meta:
        raise ProgramError(f"weight {name!r} is on the meta device, and has no values; load the weights first")
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    try:
        dtype_of(tensor)
    except ProgramError as error:
        raise ProgramError(f"weight {name!r}: {error}; convert the model with .float()") from None
    return np.array(tensor.detach().to_dense().numpy(force=True), order="C")


def _checked(
    body: Expr,
    typer: Typer,
    inputs: Mapping[torch.fx.Node, Var],
    checks: list[Check],
    conditions: Sequence[tuple[Expr, str]],
) -> Expr:
    """`body`, after these checks of the export and these conditions of its nodes."""
    sources = post_order(*inputs.values(), *(condition for condition, _ in conditions))
    exprs = {typer.evaluate(expr): expr for expr in sources}
    checks, apart = list(checks), []
    for condition, message in conditions:
        value = typer.evaluate(condition).values()[()]
        if all(tensor in exprs for tensors in Table([value]).sources.values() for tensor in tensors):
            checks.append(Check(value, (message,), ()))
        else:  # It reads a tensor within an operator, such as the count that `argwhere` makes.
            name, _, text = message.partition(": ")
            apart.append(Call("ensure_that", [condition] * 3, {"message": text}, span=name))
    for call in reversed(apart):
        body = Let(Var("checked"), call, body)
    return Let(Var("checked"), ensure_sizes(checks, exprs.__getitem__), body) if checks else body
