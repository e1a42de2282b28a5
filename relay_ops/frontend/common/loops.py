"""Building a loop whose body needs the types of what it carries, as an importer's does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.graph.nodes import Tensor
from relay_ops.graph.recursion import Dims, is_alike
from relay_ops.graph.typer import Typer
from relay_ops.graph.values import public_type
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Function, If, Let, Tuple, TupleGetItem, Var, const, post_order
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import Any, TensorType
from relay_ops.transform.regions import evaluated_before

Body = Callable[..., Sequence[Expr]]


def loop(typer: Typer, initial: Sequence[Expr], condition: Callable[..., Expr], body: Body) -> list[Expr]:
    """The state once `condition(*state)` fails, and then each scan output, with the turns along a new first axis.

    `body(*state)` gives the next state and then the turn's scan outputs. Both may ask `typer` about what they build.
    They are called again, with looser types, for as long as a dim of the state is found to change.
    """
    first = [_tensor(typer, expr) for expr in initial]
    dims, refusal = Dims([tensor.type.shape for tensor in first]), None
    while True:
        with typer.assuming(first, dims) as state:
            try:
                test, given = condition(*state), list(body(*state))
                typer.evaluate(test)
                found = [_tensor(typer, expr) for expr in given]
            except ProgramError as error:
                # The first turn's sizes, such as those of an empty cache, may never meet the call that refuses them.
                refusal = refusal or error
                if dims.admit([[object() for _ in tensor.type.shape] for tensor in first]):
                    continue
                raise refusal from None
        following, rows = found[: len(first)], found[len(first) :]
        if not is_alike(tuple(first), tuple(following)):
            types = f"{public_type(tuple(first))} at first, and {public_type(tuple(following))} after a turn"
            raise ProgramError(f"a loop's state is {types}; its dims may change, but not its ranks or dtypes")
        if not dims.admit([tensor.type.shape for tensor in following]):
            break

    order = post_order(test, *given, children=lambda expr: () if expr in typer else expr.children)
    outer = [expr for expr in order if expr in typer and not isinstance(expr, Constant)]
    stacks = [Var("stack", TensorType([Any(), *public_type(row).shape], row.type.dtype)) for row in rows]  # type: ignore[union-attr]
    empty = [_no_rows(typer, row.type, [*initial, *outer]) for row in rows]
    grown = map(_appended, stacks, given[len(first) :])
    name, params = Var("loop"), [*state, *stacks]
    function = Function(params, If(test, name(*given[: len(first)], *grown), Tuple(params)))
    captured = [expr for expr in outer if not isinstance(expr, Var)]
    results = evaluated_before(captured, Let(name, function, name(*initial, *empty)))
    return [TupleGetItem(results, number) for number in range(len(params))]


def counted_loop(typer: Typer, count: Expr, initial: Sequence[Expr], body: Body) -> list[Expr]:
    """As `loop`, for `count` turns, which is then the first dim of each scan output.

    `body` takes the number of the turn, an int64 from 0, before the state.
    """
    count = Call("maximum", [Call("reshape", [count.astype("int64")], {"newshape": []}), const(0, "int64")])
    known = typer.value_of(count)

    def turn(number: Expr, *state: Expr) -> list[Expr]:
        return [number + const(1, "int64"), *body(number, *state)]

    _, *results = loop(typer, [const(0, "int64"), *initial], lambda number, *_: Call("less", [number, count]), turn)

    def counted(stack: Expr) -> Expr:
        if known is not None:
            return Call("ensure_shape", [stack], {"shape": [int(known)] + [-1] * (typer.type_of(stack).rank - 1)})
        turns = _zeros([Call("reshape", [count], {"newshape": [1]})], "bool")
        return Call("ensure_dim", [stack, turns], {"axis": 0, "like_axis": 0})

    return [*results[: len(initial)], *map(counted, results[len(initial) :])]


def _tensor(typer: Typer, expr: Expr) -> Tensor:
    typer.type_of(expr)  # which refuses a tuple
    return typer.evaluate(expr)


def _appended(stack: Expr, row: Expr) -> Expr:
    """The plan writes such a concatenation in place."""
    parts = [Call("ensure_rows", [stack, row]), Call("expand_dims", [row], {"axis": 0})]
    return Call("concatenate", [Tuple(parts)], {"axis": 0})


def _no_rows(typer: Typer, row: TensorType, around: Sequence[Expr]) -> Expr:
    """An empty stack. A dim of its rows that is neither a number nor a dim of a tensor `around` the loop is 0."""
    places: dict[Value, tuple[Expr, int]] = {
        dim: (expr, axis)
        for expr in around
        if isinstance(tensor := typer.evaluate(expr), Tensor)
        for axis, dim in enumerate(tensor.type.shape)
        if not scalar.known(dim)
    }
    numbers = [dim if scalar.known(dim) else 0 for dim in (0, *row.shape)]
    if places.keys().isdisjoint(row.shape):
        return Constant(np.zeros(numbers, row.dtype))
    dims: list[Expr] = [const([number], "int64") for number in numbers]
    for place, dim in enumerate(row.shape, 1):
        if dim in places:
            shape = Call("shape_of", [places[dim][0]], {"dtype": "int64"})
            dims[place] = Call("take", [shape, const([places[dim][1]], "int64")], {"axis": 0})
    return _zeros(dims, row.dtype)


def _zeros(dims: Sequence[Expr], dtype: str) -> Expr:
    return Call("dyn.zeros", [Call("concatenate", [Tuple(dims)], {"axis": 0})], {"dtype": dtype})
