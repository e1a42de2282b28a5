"""Kernels of independent items, with a thread for each."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from relay_ops.schedules.cuda.launch import each_item
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.loops.items import bisect, threefry
from relay_ops.schedules.template import Template
from relay_ops.topi.arithmetic import Expr


@contextmanager
def _items(builder: Builder, count: Expr) -> Iterator[Expr]:
    with each_item(builder, count) as (_, item):
        yield item


SEARCH = Template("searchsorted", lambda work: {}, partial(bisect, _items))
THREEFRY = Template("threefry", lambda work: {}, partial(threefry, _items), is_definition=True)
