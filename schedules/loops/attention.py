"""What the attention templates of all targets share: the sizes of a call, and where each head's matrices lie."""

from collections.abc import Sequence
from dataclasses import dataclass

from relay_ops.schedules.loops.builder import Array, Builder, Pointer, unravel
from relay_ops.schedules.template import Work
from relay_ops.topi import views
from relay_ops.topi.arithmetic import Expr, index, product
from relay_ops.topi.nn.attention import capped, mask_value, masked
from relay_ops.topi.view_spec import View


@dataclass(frozen=True)
class Matrix:
    pointer: Pointer
    dtype: str
    row_stride: Expr
    # 1, but for a mask, where it may be 0.
    column_stride: Expr

    def row(self, number: Expr) -> Pointer:
        return self.pointer + number * self.row_stride

    def element(self, row: Expr, column: Expr) -> Expr:
        return self.pointer[row * self.row_stride + column * self.column_stride]


@dataclass(frozen=True)
class Head:
    """One item of the leading axes."""

    query: Matrix
    key: Matrix
    value: Matrix
    result: Matrix
    # Each with its fill.
    masks: Sequence[tuple[Matrix, float]]
    query_scale: Expr
    scale: Expr


class Attention:
    """`depth` is the length of a query and of a key, and `width` that of a value."""

    def __init__(self, builder: Builder, work: Work) -> None:
        self._builder, self._work, given = builder, work, work.parameters
        *self._leading, self.queries, self.width = map(index, given["shape"])
        self.heads, self.keys, self.depth = (
            builder.let(product(self._leading)),
            *map(index, (given["keys"], given["depth"])),
        )
        self.cap, self.zeros = given["cap"], given["zeros"]

    def head(self, number: Expr) -> Head:
        let, given = self._builder.let, self._work.parameters
        at = [*map(let, unravel(index(number), self._leading)), index(0), index(0)]

        def matrix(array: Array, view: View) -> Matrix:
            across = let(views.stride(view, -1)) if view.may_repeat else index(1)
            return Matrix(array.pointer + views.offset(view, at), array.dtype, let(views.stride(view, -2)), across)

        *operands, masks, query_scale, scale = self._work.inputs
        query, key, value, *rest = map(matrix, [*operands, *masks], given["views"])  # type: ignore[misc]
        filled = list(zip(rest, given["fills"], strict=True))
        scales = let(query_scale.pointer[0]), let(scale.pointer[0])
        return Head(query, key, value, matrix(self._work.output, given["result"]), filled, *scales)

    def score(self, head: Head, dot_product: Expr, query: Expr, key: Expr) -> Expr:
        let = self._builder.let
        score = let(capped(let(dot_product * head.scale), self.cap))
        for mask, fill in head.masks:
            score = let(masked(score, mask_value(mask.element(query, key), key), mask.dtype, fill))
        return score
