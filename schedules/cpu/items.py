"""Kernels of independent items, with a thread for each share of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.loops.items import bisect, threefry
from relay_ops.schedules.template import Template
from relay_ops.topi.arithmetic import Expr

# An item takes about as long as moving this many bytes.
_ITEM_COST = 128


@contextmanager
def _items(builder: Builder, count: Expr) -> Iterator[Expr]:
    with builder.parallel(count, cost=count * _ITEM_COST) as (start, stop), builder.loop(start, stop) as item:
        yield item


SEARCH = Template("searchsorted", lambda work: {}, partial(bisect, _items))
THREEFRY = Template("threefry", lambda work: {}, partial(threefry, _items), is_definition=True)
