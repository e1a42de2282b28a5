"""Relay's builders read a constant as a Python value, and so give the static operator, where ours give `dyn`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import relay_ops as relay

_SHAPED = (relay.zeros, relay.ones, relay.full, relay.broadcast_to)
_RESIZES = (relay.image.resize1d, relay.image.resize2d, relay.image.resize3d)
# The parameters that are so read, each with the type of its numbers.
_READ: dict[Callable[..., Any], dict[str, type]] = {
    **{builder: {"shape": int} for builder in _SHAPED},
    **{builder: {"size": int, "roi": float} for builder in _RESIZES},
    relay.reshape: {"newshape": int},
    relay.squeeze: {"axis": int},
    relay.tile: {"reps": int},
    relay.one_hot: {"depth": int},
    relay.topk: {"k": int},
    relay.strided_slice: dict.fromkeys(("begin", "end", "strides"), int),
    relay.nn.pad: {"pad_width": int},
    relay.nn.upsampling: dict.fromkeys(("scale_h", "scale_w"), float),
    relay.nn.upsampling3d: dict.fromkeys(("scale_d", "scale_h", "scale_w"), float),
}
_SINGLE = ("depth", "k", "scale_d", "scale_h", "scale_w")


def _reading_constants(builder: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(builder)

    @functools.wraps(builder)
    def build(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        for name, kind in _READ[builder].items():
            if isinstance(given.get(name), relay.Constant):
                data = given[name].data.astype(kind)
                given[name] = data.item() if name in _SINGLE and data.size == 1 else data.tolist()
        return builder(**given)

    return build


_WRAPPED = {id(builder): _reading_constants(builder) for builder in _READ}


def as_in_relay(value: Any) -> Any:
    """What `classic` shows for one of our public names."""
    return _WRAPPED.get(id(value), value)
