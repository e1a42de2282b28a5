"""Recompiles a model's functions for the time of a trace, so that they ask `forks.Forks` where Python would decide.

An `if` whose sides only assign variables, or return, becomes

    fork = forks.fork(site, lambda: test, assigned, needed, updated)
    if fork.enters(True):
        with fork:
            ...
        if "x" in fork.values:
            x = fork.values["x"]

and the same for the other side. `int(x)` becomes `forks.symbolic(int)(x)`, and `x is y` becomes `forks.same(x, y)`.
"""

import ast
import contextlib
import dis
import gc
import linecache
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

# The constant that stands for the `Forks` until the code is compiled.
_FORKS = "relay_ops.forks"
_RESULT = "_forked_result"
_CONVERSIONS = {"int", "float", "isinstance", "sqrt", "type"}
# These act on the function around them.
_SCOPED = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


class RewrittenFile:
    """`lines` are those of the tests and conversions. A file whose source cannot be read has none."""

    def __init__(self, file: str, forks: object) -> None:
        self.lines: set[int] = set()
        self.compares_identity = False
        self._file = file
        self._codes: dict[tuple[str, int], tuple[CodeType, CodeType]] = {}
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            tree = ast.parse("".join(linecache.getlines(file)))
            old = _by_place(compile(tree, file, "exec", dont_inherit=True))
            tree = ast.fix_missing_locations((rewriter := _Rewriter(file)).visit(tree))
            new = _by_place(_bound(compile(tree, file, "exec", dont_inherit=True), forks))
            self._codes = {place: (old[place], new[place]) for place in old.keys() & new.keys()}
            self.lines, self.compares_identity = rewriter.lines, rewriter.compares_identity

    def replacement(self, code: CodeType) -> CodeType | None:
        """None unless the source is what that code was compiled from."""
        old, new = self._codes.get((code.co_qualname, code.co_firstlineno), (None, None))
        is_same = old and new and new.co_freevars == code.co_freevars and (old == code or _steps(old) == _steps(code))
        return new if is_same else None


@contextlib.contextmanager
def running(files: dict[str, RewrittenFile]) -> Iterator[None]:
    """Within it, the functions of these files run their rewritten code."""
    functions = [item for item in gc.get_objects() if type(item) is FunctionType] if files else []
    originals = {function: function.__code__ for function in functions if function.__code__.co_filename in files}
    try:
        for function, code in originals.items():
            function.__code__ = files[code.co_filename].replacement(code) or code
        yield
    finally:
        for function, code in originals.items():
            function.__code__ = code


def _by_place(module: CodeType) -> dict[tuple[str, int], CodeType]:
    codes = [module]
    for code in codes:
        codes += [item for item in code.co_consts if isinstance(item, CodeType)]
    counts = Counter(places := [(code.co_qualname, code.co_firstlineno) for code in codes])
    return {place: code for place, code in zip(places, codes, strict=True) if counts[place] == 1}


def _bound(code: CodeType, forks: object) -> CodeType:
    def constant(item: object) -> object:
        return _bound(item, forks) if isinstance(item, CodeType) else forks if item == _FORKS else item

    return code.replace(co_consts=tuple(map(constant, code.co_consts)))


def _steps(code: CodeType) -> list[object]:
    """Without what differs when a notebook compiles a cell statement by statement: how a method is loaded."""
    return [
        _steps(step.argval)
        if isinstance(step.argval, CodeType)
        else (step.opname.replace("METHOD", "ATTR"), step.positions if step.opcode in dis.hasjrel else step.argval)
        for step in dis.get_instructions(code)
        if step.opname not in ("PUSH_NULL", "EXTENDED_ARG")
    ]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self.lines: set[int] = set()
        self.compares_identity = False
        self._file = file
        # How often the function at hand mentions each name.
        self._mentions: Counter[str] = Counter()

    def visit_Call(self, call: ast.Call) -> ast.Call:
        self.generic_visit(call)
        if getattr(call.func, "id", getattr(call.func, "attr", "")) in _CONVERSIONS:
            self._note(call)
            call.func = ast.copy_location(_ask("symbolic", call.func), call)
        return call

    def visit_Compare(self, test: ast.Compare) -> ast.expr:
        self.generic_visit(test)
        match test:
            case ast.Compare(comparators=[ast.Constant(value=None)]):
                pass
            case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as kind], comparators=[right]):
                self.compares_identity = True
                same = _at(test, _ask("same", left, right))
                return same if isinstance(kind, ast.Is) else _at(test, ast.UnaryOp(ast.Not(), same))
        return test

    def visit_FunctionDef(self, function: ast.FunctionDef) -> ast.FunctionDef:
        self.generic_visit(function)
        if not any(isinstance(node, ast.Global | ast.Nonlocal) for node in ast.walk(function)):
            function.body = _with_one_return(function.body)
            self._mentions = _mentions([function])
            function.body = self._block(function.body)
        return function

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [new for statement in statements for new in self._statement(statement)]

    def _statement(self, statement: ast.stmt) -> list[ast.stmt]:
        match statement:
            case ast.Assign(targets=[ast.Name()] as targets, value=ast.IfExp() as choice) if _only_assigns([statement]):
                self._mentions += _mentions(targets)
                sides = ([_at(statement, ast.Assign(targets, value))] for value in (choice.body, choice.orelse))
                return self._statement(_at(choice, ast.If(choice.test, *sides)))
            case ast.Assign(value=ast.BoolOp(values=parts) as test) if _is_movable(test):
                if any(isinstance(part, ast.Compare) for part in parts):
                    statement.value = _at(test, _ask("truth", *self._question(test)))
            case ast.If() if _only_assigns([statement]):
                return self._fork(statement)
            case ast.If() | ast.For() | ast.While():
                statement.body, statement.orelse = self._block(statement.body), self._block(statement.orelse)
            case ast.With():
                statement.body = self._block(statement.body)
        return [statement]

    def _fork(self, branch: ast.If) -> list[ast.stmt]:
        assigned = sorted({node.id for node in ast.walk(branch) if _is_store(node)})  # type: ignore[attr-defined]
        inside = _mentions([branch])
        needed = [name for name in assigned if self._mentions[name] > inside[name] or _may_read(branch, name)]
        updated = sorted(_mentions(node.target for node in ast.walk(branch) if isinstance(node, ast.AugAssign)))
        fork = f"_fork_{branch.test.lineno}_{branch.test.col_offset}"
        names = (ast.Constant(tuple(listed)) for listed in (assigned, needed, updated))  # type: ignore[arg-type]
        start = ast.Assign([ast.Name(fork, ast.Store())], _ask("fork", *self._question(branch.test), *names))
        statements = [_at(branch.test, start)]
        updates = "".join(f"\n if {name!r} in {fork}.values: {name} = {fork}.values[{name!r}]" for name in assigned)
        for answer, side in ((True, branch.body), (False, branch.orelse)):
            [entered] = ast.parse(f"if {fork}.enters({answer}):\n with {fork}: pass{updates}").body
            for node in ast.walk(entered):
                ast.copy_location(node, branch.test)
            entered.body[0].body += self._block(side)  # type: ignore[attr-defined]
            statements.append(entered)
        return statements

    def _question(self, test: ast.expr) -> tuple[ast.expr, ast.expr]:
        self._note(test)
        site = ast.Constant(f"{self._file}:{test.lineno}:{test.col_offset}")
        return site, _at(test, ast.Lambda(ast.arguments([], [], None, [], [], None, []), test))

    def _note(self, expr: ast.expr) -> None:
        self.lines.update(range(expr.lineno, (expr.end_lineno or expr.lineno) + 1))


def _at(place: ast.AST, node: Any) -> Any:
    return ast.copy_location(node, place)


def _ask(method: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Constant(_FORKS), method, ast.Load()), list(arguments), [])


def _mentions(trees: Iterable[ast.AST]) -> Counter[str]:
    names = (getattr(node, "id", None) or getattr(node, "arg", None) for tree in trees for node in ast.walk(tree))
    return Counter(filter(None, names))


def _is_store(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _may_read(branch: ast.If, name: str) -> bool:
    """Whether it may read what an earlier turn of a loop assigned."""

    def reads(side: Sequence[ast.stmt]) -> bool:
        first = next((statement for statement in side if _mentions([statement])[name]), None)
        return first is not None and not (isinstance(first, ast.Assign) and not _mentions([first.value])[name])

    return bool(_mentions([branch.test])[name]) or reads(branch.body) or reads(branch.orelse)


def _is_movable(tree: ast.AST) -> bool:
    """Whether it means the same inside a lambda."""
    is_scoped = any(isinstance(node, _SCOPED) for node in ast.walk(tree))
    return not is_scoped and _mentions([tree]).keys().isdisjoint({"super", "locals", "vars", "eval", "exec"})


def _only_assigns(statements: Sequence[ast.stmt]) -> bool:
    def is_variable(target: ast.expr) -> bool:
        return isinstance(target, ast.Name) or (isinstance(target, ast.Tuple) and all(map(is_variable, target.elts)))

    def is_plain(statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets=targets):
                return all(map(is_variable, targets))
            case ast.AugAssign(target=target):
                return is_variable(target)
            case ast.If(body=body, orelse=orelse):
                return all(map(is_plain, [*body, *orelse]))
        return isinstance(statement, ast.Pass)

    return all(is_plain(statement) and _is_movable(statement) for statement in statements)


def _with_one_return(body: list[ast.stmt]) -> list[ast.stmt]:
    """A function's body, in which the last branches assign the result where they returned it."""

    def assigning(statements: Sequence[ast.stmt]) -> list[ast.stmt] | None:
        for place, statement in enumerate(statements):
            before = list(statements[:place])
            if isinstance(statement, ast.Return) and statement.value and _is_movable(statement):
                return [*before, _at(statement, ast.Assign([ast.Name(_RESULT, ast.Store())], statement.value))]
            if not _only_assigns([statement]):
                if not isinstance(statement, ast.If) or not _is_movable(statement.test):
                    return None
                first, second = assigning(statement.body), assigning([*statement.orelse, *statements[place + 1 :]])
                return [*before, _at(statement, ast.If(statement.test, first, second))] if first and second else None
        return None

    for start in range(len(body)):
        if isinstance(body[start], ast.If | ast.Return) and (tail := assigning(body[start:])):
            return [*body[:start], *tail, _at(body[-1], ast.Return(ast.Name(_RESULT, ast.Load())))]
    return body
