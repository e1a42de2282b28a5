"""Einstein summation, as transposes and matrix products."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, const
from relay_ops.ir.operator import register_composite
from relay_ops.operators.builders import as_tuple
from relay_ops.operators.common import NUMBERS, fields_of
from relay_ops.operators.nn.matmul import matmul
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.coordinates import positions
from relay_ops.operators.tensor.indexing import concatenate, transpose
from relay_ops.operators.tensor.reduction import reduce_sum
from relay_ops.operators.tensor.reshape import dim_of, expand_dims, reshape

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Labelled(NamedTuple):
    """The axes under an ellipsis are numbered from its end, so that they line up as they broadcast."""

    data: Expr
    labels: list[str]

    def arranged(self, order: list[str]) -> Expr:
        return self.data if order == self.labels else transpose(self.data, list(map(self.labels.index, order)))

    def dims(self, labels: list[str]) -> list[Expr]:
        return [dim_of(self.data, self.labels.index(label)) for label in labels]


def _labels(call: CallSite, term: str, rank: int) -> list[str]:
    [(before, ellipsis, after), *_] = _TERM.findall(term)
    count = rank - len(before + after)
    if count < 0 or (count and not ellipsis):
        call.refuse(f"the equation has {term!r} for an operand of rank {rank}")
    return [*before, *map(str, range(count, 0, -1)), *after]


def _summed(operand: _Labelled, needed: set[str], dtype: str) -> _Labelled:
    """Take the diagonal of repeated labels, and sum over those that are not needed."""
    data, labels = operand
    repeats = [axis for axis, label in enumerate(labels) if labels.index(label) != axis]
    for axis in repeats:
        pair = (positions(data, n, len(labels)) for n in (labels.index(labels[axis]), axis))
        data = each.where(each.equal(*pair), data, const(0, dtype))
    dropped = [axis for axis, label in enumerate(labels) if axis in repeats or label not in needed]
    kept = [label for axis, label in enumerate(labels) if axis not in dropped]
    return _Labelled(reduce_sum(data, dropped) if dropped else data, kept)


def _reshaped(data: Expr, dims: list[Expr]) -> Expr:
    return reshape(data, concatenate(dims, 0) if dims else [], allowzero=True)


def _contracted(lhs: _Labelled, rhs: _Labelled, needed: set[str], dtype: str) -> _Labelled:
    batch = [label for label in lhs.labels if label in rhs.labels and label in needed]
    inner = [label for label in lhs.labels if label in rhs.labels and label not in needed]
    rows = [label for label in lhs.labels if label not in rhs.labels]
    columns = [label for label in rhs.labels if label not in lhs.labels]
    matrices = []
    for side, first, second in ((lhs, rows, inner), (rhs, inner, columns)):
        lengths = [reduce(each.multiply, side.dims(part) or [const([1], "int64")]) for part in (first, second)]
        matrices.append(_reshaped(side.arranged(batch + first + second), side.dims(batch) + lengths))
    a, b = matrices
    product = matmul(a, b) if dtype in FLOATS else reduce_sum(expand_dims(a, -1) * expand_dims(b, -3), -2)
    dims = [dim_of(product, axis) for axis in range(len(batch))] + lhs.dims(rows) + rhs.dims(columns)
    return _Labelled(_reshaped(product, dims), batch + rows + columns)


def _expansion(call: CallSite, data: Expr) -> Expr:
    equation, types = call.attrs.equation.replace(" ", ""), call.field_types("data")
    inputs, arrow, output = equation.partition("->")
    terms = inputs.split(",")
    if len(terms) != len(types) or not all(map(_TERM.fullmatch, (*terms, output))):
        call.refuse(f"equation is {equation[:80]!r}; it must have a term for each of {len(types)} inputs")
    dtype = types[0].dtype
    if dtype not in NUMBERS or any(found.dtype != dtype for found in types):
        call.refuse(f"its operands are {types}; they must be numbers of one dtype")
    labelled = [_labels(call, term, found.rank) for term, found in zip(terms, types, strict=True)]
    for labels, found in zip(labelled, types, strict=True):
        for label, dim in zip(labels, found.shape, strict=True):
            first = found.shape[labels.index(label)]
            call.require(scalar.equal(first, dim), "the axes named {} have {} and {} elements", label, first, dim)
    uses = Counter(label for labels in labelled for label in labels)
    if not arrow:
        output = "..." + "".join(sorted(label for label, count in uses.items() if count == 1 and label.isalpha()))
    spread = sum(label.isdigit() for label in uses) if "..." in output else 0
    wanted = _labels(call, output, len(output.replace("...", "")) + spread)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(uses):
        call.refuse(f"the equation's result is {output!r}; it may name each letter of the inputs once")
    # Only a single sum or product is rounded once. With more, what lies between them may not fit float16.
    owners = Counter(label for labels in labelled for label in set(labels))
    sums_first = any(count == 1 and label not in wanted for label, count in owners.items())
    wide = DTYPES[dtype].accumulator if len(terms) + sums_first > 2 else dtype
    operands = [item if wide == dtype else item.astype(wide) for item in fields_of(call, "data", data)]
    result = _Labelled(data, [])
    for number, operand in enumerate(map(_Labelled, operands, labelled)):
        uses -= Counter(operand.labels)
        needed = {*wanted, *uses}
        term = _summed(operand, needed | set(result.labels), wide)
        result = _contracted(result, term, needed, wide) if number else term
    return result.arranged(wanted) if wide == dtype else result.arranged(wanted).astype(dtype)


register_composite("einsum", attributes={"equation": kinds.text()}, expansion=_expansion, support_level=11)


def einsum(data: Sequence[Expr] | Expr, equation: str) -> Call:
    """As `numpy.einsum`."""
    return Call("einsum", [as_tuple(data)], {"equation": equation})
