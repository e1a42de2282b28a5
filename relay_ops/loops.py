"""Loops, as in Relay."""

from collections.abc import Callable, Sequence

from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Expr, Function, If, Let, Tuple, Var

__all__ = ["while_loop"]


def while_loop(
    cond: Callable[..., Expr], loop_vars: Sequence[Expr], loop_bodies: Callable[..., Sequence[Expr]]
) -> Expr:
    """A function that replaces its arguments by `loop_bodies` of them while `cond` holds, and gives them as a tuple.

    `loop_vars` lend the arguments their names and types. A dim that is `Any` there may change from turn to turn.
    """
    if not isinstance(loop_vars, Sequence) or not all(isinstance(item, Expr) for item in loop_vars):
        raise ProgramError(f"while_loop: loop_vars is {loop_vars!r}; it must be a list of variables")
    name = Var("while_loop")
    state = [
        Var(item.name_hint, item.type_annotation) if isinstance(item, Var) else Var(f"arg{number}")
        for number, item in enumerate(loop_vars)
    ]
    condition, following = cond(*state), loop_bodies(*state)
    if not isinstance(following, Sequence | Tuple) or len(following) != len(state):
        raise ProgramError(f"while_loop: the body gave {following!r}; it must give a list of {len(state)} expressions")
    return Let(name, Function(state, If(condition, name(*following), Tuple(state))), name)
