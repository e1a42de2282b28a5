"""Reads a model's source, to show that it has no branch on a size. Whatever cannot be followed counts as one."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from functools import reduce
from typing import Any

import torch
from torch.export import ExportedProgram

from relay_ops.frontend.pytorch.walk import nodes_of

_SIZE_READERS = {"shape", "size", "numel", "nelement", "nbytes", "stride", "is_same_size", "len", "getattr"}
# These compare their arguments, or may.
_COMPARERS = {"min", "max", "bool", "any", "all", "sorted", "filter", "index", "count", "is_same_size"}
# Stands for the module of a node that PyTorch added afterwards.
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"
_TRUSTED_PACKAGES = ("torch", "builtins", "math", "itertools", "collections", "typing")


def has_no_branch_on_a_size(program: ExportedProgram) -> bool:
    """Whether the code of the model's classes, and all that it calls, reads no size or else tests no variable."""
    classes: dict[str, str] = {}
    for node in nodes_of(program):
        classes.update((node.meta.get("nn_module_stack") or {}).values())
    classes.pop(_NO_MODULE, None)
    paths = [entry.fqn for entry in program.module_call_graph]
    inputs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    used = [*classes, *(spec.target for node, spec in inputs if node.users and spec.target)]
    # The program does not name the class of a submodule that left nothing in it.
    with_parents = {name.rsplit(".", depth)[0] for name in used for depth in range(name.count(".") + 1)}
    if "" not in classes or not set(paths) <= with_parents:
        return False
    targets = [spec.target or "" for spec in program.graph_signature.input_specs]
    members = [name.rpartition(".") for name in (*paths, *targets)]
    reading = _Reading()
    try:
        for path, name in classes.items():
            own = {last for parent, _, last in members if parent == path}
            owner = _named(name)
            reading.follow(owner.forward, owner, frozenset(own))
    except (LookupError, AttributeError, OSError, SyntaxError, TypeError):
        return False
    return not (reading.reads_size and reading.tests_variable)


def _named(name: str) -> Any:
    """A class, from a module that is already imported."""
    module, _, last = name.rpartition(".")
    return getattr(sys.modules[module], last)


class _Reading:
    """What has been seen in the functions so far. A call that cannot be followed raises `LookupError`."""

    def __init__(self) -> None:
        self.reads_size = self.tests_variable = False
        self._seen: set[object] = set()

    def follow(self, function: Any, owner: type, members: frozenset[str]) -> None:
        """`self` is of class `owner`, and has the submodules and tensors that `members` names."""
        if _is_trusted(function) or (function, owner, members) in self._seen:
            return
        self._seen.add((function, owner, members))
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))))
        self.reads_size |= any(_word(node) in _SIZE_READERS for node in nodes)
        self.tests_variable |= any(map(_is_variable, _tests(nodes)))
        fields = {_word(node) for node in nodes if isinstance(node, ast.Attribute) and _word(node.value) == "self"}
        methods = [inspect.getattr_static(owner, field, None) for field in fields - members]
        for method in filter(_is_code, methods):
            self.follow(getattr(method, "fget", getattr(method, "__func__", method)), owner, members)
        scope = {**function.__builtins__, **function.__globals__, **inspect.getclosurevars(function).nonlocals}
        scope = {name: value for name, value in scope.items() if name not in function.__code__.co_varnames}
        for path in (ast.unparse(node.func).split(".") for node in nodes if isinstance(node, ast.Call)):
            if path[0] in scope:
                self.follow(reduce(getattr, path[1:], scope[path[0]]), owner, members)
            elif path[0] == "super()":
                for base in owner.__mro__[1:]:
                    self.follow(getattr(base, path[1], len), owner, members)
            elif len(path) == 1 or (path[0] == "self" and len(path) == 2):
                # Such as a loop's variable, which is a submodule if `self` gave this function nothing else.
                called = {path[1].partition("[")[0]} if len(path) == 2 else fields
                if not called or any(name not in members and not _is_code(getattr(owner, name)) for name in called):
                    raise LookupError(path)
            elif not any(hasattr(kind, path[-1]) for kind in (torch.Tensor, list, dict)):
                raise LookupError(path)


def _is_trusted(function: object) -> bool:
    """PyTorch's own layers give the same result by either side of their branches on a size of 1."""
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    is_native = inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)
    return is_native or (package in _TRUSTED_PACKAGES and not isinstance(function, torch.nn.Module))


def _is_code(attribute: object) -> bool:
    return inspect.isfunction(attribute) or isinstance(attribute, property | staticmethod | classmethod)


def _word(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _tests(nodes: list[ast.AST]) -> Iterator[ast.AST]:
    """The expressions that are compared, or taken as true or false."""
    for node in nodes:
        match node:
            case ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test) | ast.Assert(test=test):
                yield test
            case ast.comprehension(ifs=tests) | ast.BoolOp(values=tests):
                yield from tests
            case ast.Compare() | ast.Match() | ast.Try() | ast.UnaryOp(op=ast.Not()):
                yield node
            case ast.Call(func=function) if _word(function) in _COMPARERS:
                yield node
            case ast.Assign(targets=[ast.Attribute()], value=value):
                yield value  # A test of `self` could read it back.


def _is_variable(test: ast.AST) -> bool:
    """Whether it could depend on a size, as `self.training` and `mask is None` cannot."""
    match test:
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
            return False
        case ast.Name(id=name):
            return name != "self"
    return any(map(_is_variable, ast.iter_child_nodes(test)))
