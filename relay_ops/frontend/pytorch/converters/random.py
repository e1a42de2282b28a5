"""Converters for random numbers. They have PyTorch's distributions, but not its sequence."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common.draws import drawn
from relay_ops.frontend.pytorch.converters import indexing
from relay_ops.frontend.pytorch.node import Node, Operand, converts
from relay_ops.frontend.pytorch.precision import computes
from relay_ops.ir.expr import Expr

Sizes = Sequence[Operand]


def _draw(op: str, node: Node, sizes: Sizes, generator: object = None) -> Expr:
    """From 0 up to 1, or of mean 0 and deviation 1."""
    if generator is not None:
        raise ProgramError("it has a generator of its own, which a compiled model cannot keep")
    if node.draws is None:
        raise ProgramError("it draws random numbers in a loop; draw them for all turns before it")
    return drawn(node, op, node.draws.key(node, None), node.dims(sizes), node.dtype, 0, 1)


@converts("rand")
def _fractions(node: Node, sizes: Sizes, generator: object = None) -> Expr:
    if node.dtype != "float16":
        return _draw("random.uniform", node, sizes, generator)
    # Rounding to the nearest could give 1.
    wide, steps = node.working_in("float32"), 1 / np.finfo("float16").epsneg
    return wide.apply(
        "divide", wide.apply("floor", wide.apply("multiply", _fractions(wide, sizes, generator), steps)), steps
    )


def _fine(node: Node, sizes: Sizes, generator: object) -> Expr:
    return _fractions(node.working_in("float64"), sizes, generator)


_gaussian = converts("randn")(partial(_draw, "random.normal"))


@converts("rand_like")
def _fractions_like(node: Node, like: Expr, generator: object = None) -> Expr:
    return _fractions(node, node.sizes(like), generator)


@converts("randn_like")
def _gaussian_like(node: Node, like: Expr, generator: object = None) -> Expr:
    return _gaussian(node, node.sizes(like), generator)


@computes("uniform")
def _uniform(node: Node, like: Expr, low: float, high: float, generator: object) -> Expr:
    return node.apply("add", node.apply("multiply", _fractions_like(node, like, generator), high - low), low)


@computes("normal.float_float")
def _normal_of_size(node: Node, mean: Operand, deviation: Operand, sizes: Sizes, generator: object) -> Expr:
    is_spread = node.call("all", node.apply("greater_equal", deviation, 0))
    node.require(is_spread, "the standard deviation must not be negative")
    return node.apply("add", node.apply("multiply", _gaussian(node, sizes, generator), deviation), mean)


@computes("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def _normal(node: Node, mean: Operand, deviation: Operand, generator: object) -> Expr:
    return _normal_of_size(node, mean, deviation, node.sizes(node.apply("add", mean, deviation)), generator)


@computes("normal_.default", "normal_functional")
def _normal_like(node: Node, like: Expr, mean: float, deviation: float, generator: object) -> Expr:
    return _normal_of_size(node, mean, deviation, node.sizes(like), generator)


@converts("exponential")
def _exponential(node: Node, like: Expr, rate: float, generator: object) -> Expr:
    wide = partial(node.apply, dtype="float64")
    return wide("divide", wide("log1p", wide("negative", _fine(node, node.sizes(like), generator))), -rate)


@converts("bernoulli")
def _bernoulli(node: Node, like: Expr, chance: Operand = None, generator: object = None) -> Expr:
    wide, chance = partial(node.apply, dtype="float64"), like if chance is None else chance
    is_chance = node.call("logical_and", wide("less_equal", 0, chance), wide("less_equal", chance, 1))
    node.require(node.call("all", is_chance), "a probability must be from 0 to 1")
    return wide("less", _fine(node, node.sizes(like), generator), chance)


@converts("randint")
def _integers(node: Node, *given: Operand, generator: object = None) -> Expr:
    *_, low, high, sizes = 0, *given
    whole, span = partial(node.apply, dtype="int64"), node.count("subtract", high, low)
    node.require(node.count("less", low, high), "its range is empty")
    node.require(node.count("less_equal", span, 2**52), "its range has more than 2**52 integers")
    return whole("add", node.apply("multiply", _fine(node, sizes, generator), span, dtype="float64"), low)


@converts("randint_like")
def _integers_like(node: Node, like: Expr, *bounds: Operand, generator: object = None) -> Expr:
    return _integers(node, *bounds, node.sizes(like), generator=generator)


@converts("randperm")
def _permutation(node: Node, length: Operand, generator: object = None) -> Expr:
    return node.call("argsort", _fine(node, [length], generator), dtype="int64")


@converts("multinomial")
def _multinomial(node: Node, weights: Expr, count: Operand, replacement: bool, generator: object) -> Expr:
    """Without replacement, each class waits a time whose rate is its weight, and the first to come are taken."""
    wide = node.working_in("float64")
    is_weight = node.call("logical_and", wide.apply("less_equal", 0, weights), wide.apply("less", weights, math.inf))
    node.require(node.call("all", is_weight), "a weight is negative or not finite")
    totals = node.call("cumsum", wide.tensor(weights), axis=-1)
    total = indexing.sliced(node, totals, -1, -1, None)
    node.require(node.call("all", wide.apply("less", 0, total)), "the weights of a row are all 0")
    if replacement:
        picks = _fine(node, [*node.sizes(weights)[:-1], count], generator)
        return node.call("searchsorted", node.call("divide", totals, total), picks, right=True, dtype="int64")
    node.require(node.count("less_equal", count, node.size(weights, -1)), "there are fewer classes than samples")
    waits = wide.apply("divide", _exponential(node, weights, 1, generator), weights)
    return indexing.sliced(node, node.call("argsort", waits, axis=-1, dtype="int64"), -1, 0, count)
