"""Evaluate a module on types, which both infers them and flattens it to a `Graph`."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from relay_ops.dtypes import DTYPES, INTEGERS
from relay_ops.errors import ProgramError
from relay_ops.graph.named_dims import NamedDims
from relay_ops.graph.nodes import (
    MEMORY_LIMIT,
    RESHAPE,
    DataCheck,
    Graph,
    Nested,
    Node,
    Tensor,
    flatten,
    known_values,
    map_nested,
    value_array,
)
from relay_ops.graph.recursion import CallGraph, Recursion, is_alike
from relay_ops.graph.requirements import Requirement, is_settled
from relay_ops.graph.scopes import Scope, evaluation_order, operands
from relay_ops.graph.site import BranchError, CallSite
from relay_ops.graph.values import PENDING, Captured, Closure, Environment, branch_guard, public_type
from relay_ops.ir import scalar
from relay_ops.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    post_order,
)
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Attrs, Operator
from relay_ops.ir.scalar import Value
from relay_ops.ir.spans import Span, sources_of
from relay_ops.ir.types import Any, TensorType, TupleType, Type
from relay_ops.limits import MAX_TENSOR_BYTES, memory_limit

MAX_EXPRESSIONS = 1_000_000  # once function calls are inlined
MAX_NESTING = 64  # of function calls, and of tuples
MAX_LOOP_NESTING = 6  # Each level has its body typed about three times.
# The operators with a value rule whose integers can overflow.
_WRAPPING = ("add", "subtract", "multiply", "negative", "abs", "cast", "sum", "prod")


@dataclass(frozen=True)
class Example:
    """What a specialised module fixes of one input: its shape and, if sizes depend on it, its data."""

    shape: tuple[int, ...]
    data: np.ndarray | None = None

    @property
    def key(self) -> tuple[tuple[int, ...], bytes | None]:
        """Equal for examples that get the same code."""
        return self.shape, None if self.data is None else self.data.tobytes()


def elaborate(module: IRModule, examples: Sequence[Example] | None = None) -> Graph:
    """The graph of `main`: for any inputs, or only for inputs like `examples`."""
    try:
        return _elaborate(module, examples)
    except BranchError:
        if examples is None:
            raise
        # Only the data can tell whether these inputs ever reach that branch, so they get the generic graph.
        return _elaborate(module, None)


def _elaborate(module: IRModule, examples: Sequence[Example] | None) -> Graph:
    elaborator = Elaborator(module)
    main = module["main"]
    names = [param.name_hint for param in main.params]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ProgramError(f"@main has two inputs named {repeated!r}; give each its own name")
    for index, param in enumerate(main.params):
        if isinstance(param.type_annotation, TupleType):
            raise ProgramError(f"input {param.name_hint!r} is a tuple; make each of its tensors an input")
        elaborator.graph.inputs.append(elaborator.declare(param, examples[index] if examples else None))
    elaborator.graph.result = elaborator.call(Closure(main, {}, "@main"), elaborator.graph.inputs, True)
    public_type(elaborator.graph.result)
    return elaborator.graph


class Elaborator:
    """Evaluates expressions to tensors, tuples and closures, and collects the graph as it goes.

    With `typing_only`, both branches of every `if` are evaluated and `dyn` operators keep their `Any`.
    """

    def __init__(self, module: IRModule, *, typing_only: bool = False) -> None:
        self.graph = Graph()
        # What each call of a composite operator was last replaced by.
        self.expansions: dict[Expr, Expr] = {}
        self._module = module
        self._typing_only = typing_only
        self._calling: list[Function] = []
        self._call_graph = CallGraph(module)
        self._recursions: dict[Function, Recursion] = {}
        self._takes_both_branches = typing_only
        self._positions = itertools.count(1)
        self._tuple_depths: dict[int, int] = {}
        self._limited: set[tuple] = set()
        self._extremes: dict[tuple, Tensor] = {}
        self._merged_dims: dict[tuple, Value] = {}
        self._operators: dict[str, Operator] = {}
        self._evaluated = 0
        self.named_dims = NamedDims()

    def checked_type(self, value: Nested) -> Type:
        """As `public_type`, but with a formula for each dim that follows from the inputs' named dims."""
        return self.named_dims.type_of(value, public_type)

    def declare(self, param: Var, example: Example | None = None) -> Nested:
        """An input, with a symbol for each `Any` dim."""
        if param.type_annotation is None:
            raise ProgramError(f"input {param.name_hint!r} has no type; give relay.var a shape and a dtype")
        return self._input(param.name_hint, param.type_annotation, example)

    def _input(self, name: str, declared: Type, example: Example | None) -> Nested:
        if isinstance(declared, TupleType):
            return tuple(self._input(name, item, None) for item in declared.fields)
        if example and not declared.allows(example.shape):
            raise ProgramError(f"input {name!r} has shape {example.shape}, but must be {declared}")
        tensor = Tensor(declared, name=name)
        dims = [
            scalar.leaf("dim", "int64", tensor, axis) if isinstance(dim, Any) else dim
            for axis, dim in enumerate(example.shape if example else declared.shape)
        ]
        site = self._site(f"input {name!r}", True)
        dims = [self.named_dims.declared(site, axis, declared.shape[axis], size) for axis, size in enumerate(dims)]
        tensor.type = TensorType(dims, declared.dtype)
        if example and example.data is not None and tensor.is_small:  # No size can depend on a larger one's data.
            fixed = known_values(example.data)
            for given, expected in zip(tensor.values().flat, fixed.flat, strict=True):
                # A NaN, as in an unused operand, equals nothing.
                either_nan = scalar.negate(scalar.equal(expected, expected))
                condition = scalar.any_of(scalar.equal(given, expected), either_nan)
                site.require(condition, "holds {}, but this module was built for {}", given, expected)
            tensor.derived_values = fixed
        return tensor

    def call(
        self,
        callee: Nested,
        arguments: Sequence[Nested],
        guard: Value,
        environment: Environment | None = None,
    ) -> Nested:
        """`environment`, if given, receives the value of each expression of the body."""
        if not isinstance(callee, Closure):
            raise ProgramError(f"a value of type {public_type(callee)} is called; only functions can be")
        function = callee.function
        if len(arguments) != len(function.params):
            raise ProgramError(f"{callee.name} takes {len(function.params)} arguments, but got {len(arguments)}")
        for param, argument in zip(function.params, arguments, strict=True):
            self._conform(argument, param.type_annotation, f"{callee.name}, argument {param}", guard)
        recursion = self._recursions.get(function)
        if recursion and is_alike(recursion.callee, callee):
            recursion.note_call(arguments)
        elif function in self._calling:
            raise ProgramError(f"{callee.name} calls itself through a function as a value; it must do so by name")
        elif self._call_graph.recurs(callee, without=self._recursions):
            recursion = Recursion(callee, arguments, guard, next(self._positions))
            self._find_routine(recursion, {} if environment is None else environment)
            if recursion.routine.graph.result is PENDING:  # It waits for the type of a function around it.
                return PENDING
        else:
            return self._inline(callee, arguments, guard, Captured(callee.environment, guard), environment)
        return PENDING if recursion.result is PENDING else self._invoke(recursion, arguments, guard)

    def _inline(
        self, callee: Closure, arguments: Sequence[Nested], guard: Value, outer: Environment, local: Environment | None
    ) -> Nested:
        if len(self._calling) >= MAX_NESTING:
            raise ProgramError(f"{callee.name}: function calls are nested more than {MAX_NESTING} deep")
        function, local = callee.function, {} if local is None else local
        local.update(zip(function.params, arguments, strict=True))
        self._calling.append(function)
        try:
            result = self.evaluate(function.body, ChainMap(local, outer), guard)
        finally:
            self._calling.pop()
        self._conform(result, function.ret_type, f"the result of {callee.name}", guard)
        return result

    def _find_routine(self, recursion: Recursion, local: Environment) -> None:
        """Find the graph of a recursive function."""
        callee, takes_both = recursion.callee, self._takes_both_branches
        if len(self._recursions) >= MAX_LOOP_NESTING:
            raise ProgramError(f"{callee.name}: loops are nested more than {MAX_LOOP_NESTING} deep")
        is_waiting = any(outer.result is PENDING for outer in self._recursions.values())
        self._recursions[callee.function] = recursion
        turn = partial(self._turn, recursion, local)
        try:
            recursion.settle(turn)
            if recursion.result is PENDING and not is_waiting:
                # It never ends, but has the type of the branch that would end it.
                self._takes_both_branches = True
                result, declared = turn(), callee.function.ret_type
                self._takes_both_branches = takes_both
                if result is PENDING and declared is None:
                    raise ProgramError(f"{callee.name} calls itself in every branch; one must give a result")
                recursion.admit_result(self.declare(Var("", declared)) if result is PENDING else result, is_real=False)
                recursion.settle(turn)
        except ProgramError as error:
            raise (error if recursion.guard is True else BranchError(*error.args)) from None
        finally:
            self._takes_both_branches = takes_both
            del self._recursions[callee.function]

    def _turn(self, recursion: Recursion, local: Environment) -> Nested:
        """Evaluate the body into a graph of its own."""
        around = self.graph, self._limited, self._extremes, self._merged_dims
        inputs, arguments = recursion.parameters()
        graph = recursion.routine.graph = Graph(inputs, self.graph.constants)
        self.graph, self._limited, self._extremes, self._merged_dims = graph, set(), {}, {}
        local.clear()
        try:
            outer = Captured(recursion.callee.environment, recursion.guard)
            graph.result = self._inline(recursion.callee, arguments, True, outer, local)
        finally:
            self.graph, self._limited, self._extremes, self._merged_dims = around
        return graph.result

    def _invoke(self, recursion: Recursion, arguments: Sequence[Nested], guard: Value) -> Nested:
        """The results of a call of a routine, from within it or from outside."""
        routine = recursion.routine
        node = Node(None, recursion.carried(arguments), {}, routine.name, guard, routine=routine)
        call = self._computed(TensorType((), "bool"), node)
        fields = [
            self._computed(like.type, Node(None, (call,), {"field": number}, routine.name, guard))
            for number, like in enumerate(flatten(recursion.result))
        ]
        recursion.result_dims.shape_tensors(fields)
        remaining = iter(fields)
        return map_nested(lambda _: next(remaining), recursion.result)

    def evaluate(self, root: Expr, environment: Environment, guard: Value = True) -> Nested:
        """The value of `root`. Expressions that `environment` already holds are not evaluated again."""
        order, scopes = evaluation_order(root, environment)
        self._evaluated += len(order)
        if self._evaluated > MAX_EXPRESSIONS:
            raise ProgramError(f"the program has more than {MAX_EXPRESSIONS:,} expressions, with calls inlined")
        guards = {scopes[root]: guard}
        bound = {expr.var: expr.value for expr in order if isinstance(expr, Let)}
        for expr in order:
            if expr in environment:
                continue
            active = self._guard(scopes[expr], guards, environment)
            if active is False:
                continue
            if isinstance(expr, Var):
                if bound.get(expr) not in environment:
                    raise ProgramError(f"variable {expr} is used, but is not an input or bound by a let")
                value = environment[bound[expr]]
                environment[expr] = replace(value, name=str(expr)) if isinstance(bound[expr], Function) else value
                self._conform(environment[expr], expr.type_annotation, f"let {expr}", active)
            elif self._recursions and any(environment.get(operand) is PENDING for operand in operands(expr)):
                environment[expr] = self._past_pending(expr, environment)
            else:
                environment[expr] = self._expression(expr, environment, active)
        return environment[root]

    def _past_pending(self, expr: Expr, environment: Environment) -> Nested:
        """A branch that ends the recursion gives the first type of its result."""
        if isinstance(expr, Let):
            return environment[expr.body]
        if not isinstance(expr, If) or (condition := self._condition(environment[expr.cond])) is PENDING:
            return PENDING
        if scalar.known(condition):
            return environment[expr.true_branch if condition else expr.false_branch]
        return environment[expr.false_branch if environment[expr.true_branch] is PENDING else expr.true_branch]

    def _guard(self, scope: Scope, guards: dict[Scope, Value], environment: Environment) -> Value:
        """The condition under which the expressions of `scope` are evaluated."""
        unknown = []
        while scope not in guards and scope.parent:
            unknown.append(scope)
            scope = scope.parent
        guard = guards[scope]
        for inner in reversed(unknown):
            if guard is not False and inner.owner:
                condition = self._condition(environment[inner.owner.cond])
                guard = False if condition is PENDING else branch_guard(guard, condition, inner.taken_when)
            guards[inner] = guard
        return guard

    def _condition(self, value: Nested) -> Value:
        if value is PENDING:
            return PENDING
        if public_type(value) != TensorType((), "bool"):
            raise ProgramError(f"the condition of an if is {public_type(value)}; it must be a bool of rank 0")
        condition = value.values()[()]
        return scalar.hidden(condition) if self._takes_both_branches else condition

    def _expression(self, expr: Expr, environment: Environment, guard: Value) -> Nested:
        match expr:
            case Constant():
                if expr not in self.graph.constants:
                    self.graph.constants[expr] = Tensor(TensorType(expr.data.shape, expr.data.dtype), data=expr.data)
                return self.graph.constants[expr]
            case GlobalVar():
                return Closure(self._module[expr], {}, str(expr))
            case Function():
                is_global = expr in self._module.functions.values()
                return Closure(expr, {} if is_global else environment, "a local function")
            case Tuple():
                return self._tuple([environment[item] for item in expr.fields])
            case TupleGetItem():
                fields = environment[expr.tuple_value]
                if not isinstance(fields, tuple) or not 0 <= expr.index < len(fields):
                    raise ProgramError(f"{public_type(fields)} has no field {expr.index}")
                return fields[expr.index]
            case Let():
                return environment[expr.body]
            case If():
                condition = self._condition(environment[expr.cond])
                if scalar.known(condition):
                    return environment[expr.true_branch if condition else expr.false_branch]
                return self._merge(condition, environment[expr.true_branch], environment[expr.false_branch], guard)
            case Call(op=Operator() as op):
                return self._operator(expr, op, environment, guard)
            case Call(op=Expr() as callee):
                return self.call(environment[callee], [environment[arg] for arg in expr.args], guard)
        raise ProgramError(f"{type(expr).__name__} is not a kind of expression")

    def _tuple(self, fields: list[Nested]) -> Nested:
        value = tuple(fields)
        depth = 1 + max((self._tuple_depths.get(id(f), 0) for f in fields if isinstance(f, tuple)), default=0)
        self._tuple_depths[id(value)] = depth
        self._evaluated += len(flatten(value)) if depth > 1 else 0
        if depth > MAX_NESTING or self._evaluated > MAX_EXPRESSIONS:
            raise ProgramError(f"tuples are nested over {MAX_NESTING} deep or hold over {MAX_EXPRESSIONS:,} items")
        return value

    def _site(
        self,
        label: str,
        guard: Value,
        arguments: Mapping[str, Nested] | None = None,
        attrs: Attrs | None = None,
    ) -> CallSite:
        return CallSite(
            label,
            arguments or {},
            attrs or Attrs(),
            guard=guard,
            checks=self.graph.checks,
            typing_only=self._typing_only,
            size_named=self.named_dims.size_of,
        )

    def _computed(self, tensor_type: TensorType, node: Node) -> Tensor:
        tensor = Tensor(tensor_type, node=node, position=next(self._positions))
        self.graph.computed.append(tensor)
        return tensor

    def _operator(self, call: Call, op: Operator, environment: Environment, guard: Value) -> Nested:
        arguments = [environment[arg] for arg in call.args]
        label = Span.of(f"{op.name} ({call.span})" if call.span else op.name, sources_of(call.span))
        public_type(tuple(arguments))
        site = self._site(label, guard, dict(zip(op.arguments, arguments, strict=True)), call.attrs)
        if self._operators.setdefault(op.name, op) is not op:
            site.refuse("the program also calls an operator of this name that was replaced; build it again")
        if op.expansion:
            self.expansions[call] = _with_span(op.expansion(site, *call.args), call.args, label)
            return self.evaluate(self.expansions[call], environment, guard)
        with np.errstate(all="ignore"):
            result = op.relation(site)
        if not isinstance(result, TensorType) or any(isinstance(dim, Any) for dim in result.shape):
            site.refuse(f"its relation returned {result!r}; it must return a TensorType with every dim computed")
        # A view of an input takes no memory, so a photo may be larger than the limit.
        is_free = op.compute == RESHAPE and bool(flatten(site._inputs)[0].name)
        if (size := (result.shape, result.dtype, guard, is_free)) not in self._limited:
            self._limit_size(site, result, may_be_cut=bool(op.window_rule) or op.compute == RESHAPE, is_free=is_free)
            self._limited.add(size)
        for requirement in site._requirements:
            self._check_elements(site, requirement, guard)
        node = Node(op, site._inputs, site._parameters, label, guard, site._template or op.template)
        tensor = self._computed(result, node)
        if op.value_rule and tensor.is_small and all(item.is_small for item in flatten(site._inputs)):
            _derive_values(tensor, op, site, flatten(tuple(arguments)))
        return tensor

    def _check_elements(self, site: CallSite, requirement: Requirement, guard: Value) -> None:
        tensor, unless = requirement.tensor, requirement.unless
        if is_settled(tensor):
            self.graph.checks += site._checks_within(requirement.on_values(), unless)
            return
        if (key := (requirement.key, guard)) not in self._extremes:
            self._extremes[key] = requirement.extremes(self._computed, site._label, guard)
        by_kernel = site._checks_within(requirement.on_extremes(self._extremes[key]), unless)
        by_value = site._checks_within(requirement.on_values(), unless) if tensor.is_small else None
        self.graph.data_checks.append(DataCheck(by_kernel, by_value))

    def _limit_size(self, site: CallSite, result: TensorType, *, may_be_cut: bool, is_free: bool) -> None:
        """A result that may be made in bands, or in the caller's array, meets the memory limit only in a call."""
        size = np.float64(DTYPES[result.dtype].bytes)  # a float cannot overflow
        # An empty axis counts as 1, since NumPy cannot describe even an empty array whose other dims are huge.
        size = scalar.product([size, *(scalar.cast(scalar.maximum(dim, 1), "float64") for dim in result.shape)])
        message = "a result of shape {} takes {} bytes, over the memory limit of {} (RELAY_OPS_MEMORY_LIMIT)"
        is_deferred = self._typing_only or is_free or (may_be_cut and result.rank > 1)
        now = [MAX_TENSOR_BYTES if is_deferred else memory_limit()] if scalar.known(size) else []
        for limit in (*now, MAX_TENSOR_BYTES if is_free else MEMORY_LIMIT):
            site.require(scalar.less_equal(size, scalar.cast(limit, "float64")), message, result.shape, size, limit)

    def _merge(self, condition: Value, first: Nested, second: Nested, guard: Value) -> Nested:
        if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
            return self._tuple([self._merge(condition, a, b, guard) for a, b in zip(first, second, strict=True)])
        a, b = public_type(first), public_type(second)
        if isinstance(a, TupleType) or isinstance(b, TupleType) or (a.rank, a.dtype) != (b.rank, b.dtype):
            raise ProgramError(f"the branches of an if give {a} and {b}; they must agree in rank and dtype")
        dims = [scalar.select(condition, *pair) for pair in zip(first.type.shape, second.type.shape, strict=True)]
        node = Node(None, (first, second), {"condition": condition}, "if", guard)
        merged = self._computed(TensorType(dims, a.dtype), node)
        for axis, dim in enumerate(dims):
            # Later checks must not name a loop's result, which only its own branch has.
            if _comes_from_a_loop(dim) and dim is not first.type.shape[axis]:
                own = scalar.leaf("dim", "int64", merged, axis, stage=merged.position)
                dims[axis] = self._merged_dims.setdefault((dim, guard), own)
        merged.type = TensorType(dims, a.dtype)
        return merged

    def _conform(self, value: Nested, declared: Type | None, what: str, guard: Value) -> None:
        """Check a value against the type that the program declares for it."""
        if declared is None or value is PENDING:
            return
        found = public_type(value)
        if isinstance(declared, TupleType) and isinstance(value, tuple) and len(value) == len(declared.fields):
            for item, item_type in zip(value, declared.fields, strict=True):
                self._conform(item, item_type, what, guard)
            return
        site = self._site(what, guard)
        tensors = isinstance(declared, TensorType) and isinstance(found, TensorType)
        if not tensors or (found.rank, found.dtype) != (declared.rank, declared.dtype):  # type: ignore[union-attr]
            site.refuse(f"its type is {found}, but {declared} is declared")
        fixed = [
            scalar.equal(dim, wanted)
            for dim, wanted in zip(value.type.shape, declared.shape, strict=True)  # type: ignore[union-attr]
            if not isinstance(wanted, Any)
        ]
        site.require(scalar.all_of(*fixed), "its shape is {}, but {} is declared", value.type.shape, str(declared))


def _comes_from_a_loop(dim: Value) -> bool:
    is_late = not scalar.known(dim) and dim.stage > 0
    return is_late and any(leaf.op == "dim" and leaf.operands[0].node for leaf in scalar.post_order([dim]))


def _derive_values(tensor: Tensor, op: Operator, site: CallSite, operands: Sequence[Tensor]) -> None:
    values = op.value_rule(site) if op.value_rule else None
    if values is None:
        return
    dtype, shape = tensor.type.dtype, tensor.type.shape
    items = [scalar.cast(value, dtype) for value in np.broadcast_to(values, shape).flat]
    # Values are int64s, which cannot stand for the upper half of uint64.
    is_unsigned = any(item.type.dtype == "uint64" for item in (tensor, *operands))
    if is_unsigned and any(scalar.known(item) and item >= 2**63 for item in items):
        return
    tensor.follows_dims = op.name == "shape_of" or not op.built_in or any(item.follows_dims for item in operands)
    on_integers = dtype in ("int32", "int64") and all(item.type.dtype in INTEGERS for item in operands)
    if op.name in _WRAPPING and on_integers and not tensor.follows_dims:
        items = [scalar.wrapped(item, DTYPES[dtype].bits) for item in items]
    tensor.derived_values = value_array(items, shape)


def _with_span(root: Expr, arguments: Sequence[Expr], span: str) -> Expr:
    """An expansion whose calls name, in messages, the call that they stand for."""
    # An expansion may take a tuple apart. Copying its fields would copy the whole program before them.
    given = post_order(*arguments, children=lambda item: item.fields if isinstance(item, Tuple) else ())
    new = {item: item for item in given}
    for expr in post_order(root, children=lambda item: () if item in new else item.children):
        if expr not in new:
            children = [new[child] for child in expr.children]
            if isinstance(expr, Call):
                new[expr] = Call(expr.op, children, expr.attrs, span=span)
            else:
                new[expr] = expr.with_children(children)
    return new[root]
