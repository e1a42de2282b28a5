"""Sizes that a model takes, found from its own checks: multiples, tied dims, and dims that are sums of others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from relay_ops.errors import InputError
from relay_ops.graph.nodes import MEMORY_LIMIT, Check, Graph, Tensor
from relay_ops.graph.substitute import numbers_of
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.scalar_text import LEAVES

Shape = tuple[int, ...]
# The size of each free dim, by its input and axis.
_Sizes = dict[tuple[Tensor, int], int]

# Networks halve their images several times, and patches of 7 and 14 pixels are common.
_MULTIPLES = (2, 4, 8, 16, 32, 64, 128, 256, 3, 5, 7, 14, 28, 56, 224)
_GROWTH = (2, 4, 16, 64, 256)
_MAX_SIZE = 2**16


def shape_near(dims: Sequence[object], batch: int, lengths: Sequence[int]) -> Shape:
    """The last free dims take the last `lengths`, such as a height and a width. The first of several is the batch."""
    free = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    given = {0: batch} | dict(zip((a for a in reversed(free) if a or len(dims) == 1), reversed(lengths), strict=False))
    return tuple(dim if isinstance(dim, int) else given.get(axis, 1) for axis, dim in enumerate(dims))


def accepted_shapes(graph: Graph, batch: int, lengths: Sequence[int]) -> list[Shape]:
    """For each input, near `shape_near`. Each step mends the first check that fails, and breaks none before it."""
    shapes = {tensor: shape_near(tensor.type.shape, batch, lengths) for tensor in graph.inputs}
    free = [(tensor, axis) for tensor in shapes for axis, dim in enumerate(tensor.type.shape) if not scalar.known(dim)]
    sizes = {(tensor, axis): shapes[tensor][axis] for tensor, axis in free}
    checks = list({check.condition: check for check in graph.checks if _is_on_inputs(check)}.values())
    while (place := _first_failure(checks, sizes)) is not None:
        tried = (sizes | change for change in _changes(checks[place], sizes))
        mending = (each for each in tried if _first_failure([checks[place]], each) is None)
        if (mended := next((each for each in mending if _first_failure(checks[:place], each) is None), None)) is None:
            raise InputError(f"no sizes were found that the model takes; the nearest fail at {checks[place].parts[0]}")
        sizes = mended
    return [tuple(sizes.get((tensor, axis), dim) for axis, dim in enumerate(shapes[tensor])) for tensor in shapes]


def _is_on_inputs(check: Check) -> bool:
    """And not on memory, or on what kernels compute."""
    return MEMORY_LIMIT not in check.scalars and not any(value.stage for value in check.scalars)


def _numbers(values: Sequence[Value], sizes: _Sizes) -> list[Value]:
    """What depends on data stays a symbol."""
    numbers = numbers_of(values, lambda leaf: sizes.get(leaf.operands, leaf) if leaf.op == "dim" else leaf)
    return [numbers[value] if isinstance(value, Scalar) else value for value in values]


def _first_failure(checks: Sequence[Check], sizes: _Sizes) -> int | None:
    holds = _numbers([check.condition for check in checks], sizes)
    return next((place for place, value in enumerate(holds) if scalar.known(value) and not value), None)


def _changes(check: Check, sizes: _Sizes) -> Iterator[_Sizes]:
    """The likeliest first. Dims that are equal move together where they can, as they may be tied."""
    read = {value.operands for value in scalar.post_order([check.condition]) if value.op == "dim"}
    dims = [dim for dim in reversed(list(sizes)) if dim in read]
    lengths = [dim for dim, size in sizes.items() if size > 2 and size in map(sizes.get, dims)]
    for multiple in _MULTIPLES:
        yield {dim: max(round(sizes[dim] / multiple), 1) * multiple for dim in lengths}
    own = [sizes[dim] for dim in dims]
    operands = [
        operand
        for value in scalar.post_order([check.condition])
        if value.op not in LEAVES
        for operand in value.operands
    ]
    named = [int(n) for n in _numbers([*check.values, *operands], sizes) if scalar.known(n) and 1 < n <= _MAX_SIZE]
    sums = [sum(pair) for pair in itertools.combinations(own, 2)]
    for size, dim in itertools.product(dict.fromkeys([*own, *sums, *sorted(named, reverse=True), 3, 2, 1]), dims):
        yield {dim: size}
        yield {other: size for other in sizes if sizes[other] == sizes[dim]}
    for factor in _GROWTH:
        if factor * max(own, default=0) <= _MAX_SIZE:
            yield {dim: factor * sizes[dim] for dim in lengths}
