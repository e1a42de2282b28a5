"""Keeping the names of the source's nodes whose calls a rewrite takes away."""

from collections.abc import Callable, Sequence

from relay_ops.graph.nodes import RESHAPE
from relay_ops.ir.expr import Call, Expr, post_order
from relay_ops.ir.operator import Operator
from relay_ops.ir.spans import Span, sources_of


def absorb(
    new: Expr, old: Expr, is_earlier: Callable[[Expr], bool], goes_with: Callable[[Expr], Sequence[Expr]]
) -> None:
    """`new` replaces `old`. Its heaviest new call takes over the sources of the calls that are no longer needed.

    `is_earlier` tells what was there before the rewrite, and `goes_with` the children that only their parent needs.
    """
    kept = post_order(new, children=lambda expr: () if is_earlier(expr) else expr.children)
    made = [expr for expr in kept if isinstance(expr, Call) and expr.span and not is_earlier(expr)]
    if not made:
        return
    heir, staying = max(reversed(made), key=_weight), set(kept)
    gone = post_order(old, children=lambda expr: () if expr in staying else goes_with(expr))
    own = sources_of(heir.span)
    elsewhere = {source for call in made for source in sources_of(call.span)}.difference(own)
    lost = [source for expr in gone if expr is heir or expr not in staying for source in sources_of(expr.span)]
    # Its text stays, so nothing that messages or the cache's keys hold changes.
    heir._set(span=Span.of(str(heir.span), [*(s for s in lost if s not in elsewhere), *own]))


def _weight(call: Call) -> int:
    return call.op.pattern if isinstance(call.op, Operator) and call.op.compute != RESHAPE else -1
