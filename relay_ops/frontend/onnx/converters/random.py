"""Converters for the operators that draw random numbers."""

from functools import partial

import numpy as np
from onnx import TensorProto

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.common.draws import drawn
from relay_ops.frontend.onnx.node import OPTIONAL_INTEGER, Node, converts
from relay_ops.frontend.onnx.reading import read_dtype
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr, TupleGetItem

_SEED = kinds.optional(kinds.real)(None)
_DISTRIBUTIONS = {"Normal": {"mean": 0.0, "scale": 1.0}, "Uniform": {"low": 0.0, "high": 1.0}}


def _key(node: Node) -> Expr:
    seed = node.attrs.seed
    return node.draws.key(node, None if seed is None else int(np.float64(seed).view("uint64")))


def _dtype(node: Node, like: Expr | None = None) -> str:
    if like and node.attrs.dtype is None:
        return node.dtype_of(like)
    return read_dtype(node.attrs.dtype, "attribute dtype")


def _random_like(distribution: str, node: Node, like: Expr | None) -> Expr:
    if (dtype := _dtype(node, like)) not in FLOATS:
        raise ProgramError(f"the result would have dtype {dtype}; it must be {' or '.join(FLOATS)}")
    shape = build.dims(node, like) if like else node.attrs.shape
    parameters = (node.attrs[name] for name in _DISTRIBUTIONS[distribution])
    return drawn(node, f"random.{distribution.lower()}", _key(node), shape, dtype, *parameters)


def _random(distribution: str, node: Node) -> Expr:
    return _random_like(distribution, node, None)


for _name, _defaults in _DISTRIBUTIONS.items():
    _attributes = {"seed": _SEED, **{name: kinds.real(default) for name, default in _defaults.items()}}
    converts(f"Random{_name}Like", **_attributes, dtype=OPTIONAL_INTEGER)(partial(_random_like, _name))
    _attributes |= {"dtype": kinds.integer(TensorProto.FLOAT), "shape": kinds.integers()}
    converts(f"Random{_name}", **_attributes)(partial(_random, _name))


def _happens(node: Node, chances: Expr, like: Expr) -> Expr:
    dtype = "float64" if node.dtype_of(chances) == "float64" else "float32"
    fractions = drawn(node, "random.uniform", _key(node), build.dims(node, like), dtype, 0, 1)
    return node.call("less", fractions, build.cast(node, chances, dtype))


@converts("Bernoulli", 15, seed=_SEED, dtype=OPTIONAL_INTEGER)
def _bernoulli(node: Node, chances: Expr) -> Expr:
    return build.cast(node, _happens(node, chances, chances), _dtype(node, chances))


@converts(
    "Multinomial", 7, seed=_SEED, dtype=kinds.integer(TensorProto.INT32), sample_size=kinds.integer_in(1, 2**31)(1)
)
def _multinomial(node: Node, logits: Expr) -> Expr:
    if (dtype := _dtype(node)) not in ("int32", "int64"):
        raise ProgramError(f"dtype is {dtype}; it must be int32 or int64")
    chances = node.call("nn.softmax", build.cast(node, node.of_rank(logits, "the input", 2), "float64"), axis=1)
    both = node.call("random.multinomial", _key(node), chances, num_samples=node.attrs.sample_size)
    return build.cast(node, TupleGetItem(both, 1), dtype)


@converts("Dropout", 7, ratio=kinds.real(0.5), seed=OPTIONAL_INTEGER)
def _dropout(node: Node, data: Expr, ratio: Expr | None = None, training_mode: Expr | None = None) -> list[Expr]:
    if training_mode is None or node.scalar(training_mode) is False:
        return [data, build.broadcast_to(node, Constant(np.array(True)), build.dims(node, data))]
    apply, ratio = (
        partial(build.apply, node),
        build.reshape(node, ratio, []) if ratio else Constant(np.array(0.5, "float32")),
    )
    fits = apply("logical_and", apply("less_equal", 0, ratio), apply("less", ratio, 1))
    ratio = checks.provided(node, ratio, fits, "ratio is {}; it must be at least 0 and less than 1", ratio)
    share = apply("where", build.reshape(node, training_mode, []), apply("subtract", 1, ratio), 1)
    is_kept = _happens(node, share, data)
    return [apply("where", is_kept, apply("divide", data, build.cast(node, share, node.dtype_of(data))), 0), is_kept]
