"""Random numbers from a counter and a cipher, so that any element can be computed alone.

A key is ten uint64s: the cipher's key in four, the path of its splits in two, a count of its draws in two, and in
the last two a single bit that marks the next place on the path.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES
from relay_ops.errors import ProgramError
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Tuple, const
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.types import TensorType, dtype_name
from relay_ops.operators.builders import as_expr
from relay_ops.operators.common import NUMBERS, require_sizes
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.indexing import concatenate, stack
from relay_ops.operators.tensor.reduction import cumsum, prod
from relay_ops.operators.tensor.reshape import dim_of
from relay_ops.operators.tensor.searching import searchsorted
from relay_ops.operators.twins import EMPTY, call_twin, integers_of

_KEY_WORDS, _SEED_WORDS = 10, 4
_FIRST_MARK = 1 << 63
_word = partial(const, dtype="uint64")
_register = partial(register_composite, support_level=3)


def _require_key(call: CallSite) -> None:
    (length,) = call.type("key", rank=1, dtypes=["uint64"]).shape
    call.require(scalar.equal(length, _KEY_WORDS), "key has {} elements; it must have {}", length, _KEY_WORDS)


def _bits_relation(call: CallSite) -> TensorType:
    """Not in Relay: the words of `threefry_generate`, with no next key."""
    _require_key(call)
    shape = tuple(integers_of(call, "shape"))
    require_sizes(call, "shape", shape)
    call.compute_with("key", shape=shape)
    return TensorType(shape, "uint64")


def _words(key: Expr) -> list[Expr]:
    return [take(key, const(n)) for n in range(_KEY_WORDS)]


def _generate(call: CallSite, key: Expr, shape: Expr) -> tuple[Expr, Expr]:
    """The count of draws moves on by whole blocks of four."""
    words, drawn = _words(key), prod(concatenate([shape, const([1], "int64")], 0)).astype("uint64")
    words[6:8] = _word(0), words[7] + each.bitwise_and(drawn + _word(3), _word(2**64 - 4))
    return stack(words, 0), Call("random.bits", [key, shape])


def _split(call: CallSite, key: Expr) -> Expr:
    """The right key sets the marked bit of the path. Once its first word is used up, both get a new cipher key."""
    _require_key(call)
    *kept, mark, later_mark = _words(key)
    moved = [each.right_shift(mark, _word(1)), each.where(each.equal(mark, _word(1)), _word(_FIRST_MARK), _word(0))]
    path = [each.bitwise_or(kept[4], mark), each.bitwise_or(kept[5], later_mark)]
    renewed = Call("random.bits", [key, const([_SEED_WORDS], "int64")])
    return Tuple(
        each.where(
            each.equal(mark, _word(0)),
            concatenate([renewed, _word([start, 0, 0, 0, _FIRST_MARK >> 1, 0])], 0),
            stack([*words, *moved], 0),
        )
        for start, words in ((0, kept), (_FIRST_MARK, [*kept[:4], *path, *kept[6:]]))
    )


def _fractions(call: CallSite, key: Expr, shape: Expr, dtype: str) -> tuple[Expr, Expr]:
    """From 0 up to 1, in steps of the dtype's epsilon."""
    key, bits = _generate(call, key, shape)
    limits, unsigned = np.finfo(dtype), f"uint{DTYPES[dtype].bits}"
    steps = each.right_shift(bits.astype(unsigned), const(limits.bits - limits.nmant, unsigned))
    return key, steps.astype(unsigned[1:]).astype(dtype) * const(limits.eps, dtype)


def _uniform(call: CallSite, key: Expr, low: Expr, high: Expr, shape: Expr) -> tuple[Expr, Expr]:
    key, fractions = _fractions(call, key, shape, call.attrs.out_dtype)
    return key, fractions * (high - low) + low


def _normal(call: CallSite, key: Expr, mean: Expr, scale: Expr, shape: Expr) -> tuple[Expr, Expr]:
    """Box and Muller's transform."""
    number = partial(const, dtype=call.attrs.out_dtype)
    key, pairs = _fractions(call, key, concatenate([const([2], "int64"), shape], 0), call.attrs.out_dtype)
    radius = each.sqrt(number(-2) * each.log(number(1) - take(pairs, const(0), 0)))
    return key, radius * each.sin(number(2 * math.pi) * take(pairs, const(1), 0)) * scale + mean


def _multinomial(call: CallSite, key: Expr, probs: Expr) -> Expr:
    _require_key(call)
    found = call.type("probs", dtypes=NUMBERS)
    call.require(
        found.rank > 0 and found.shape[-1] >= 1, "probs has shape {}; its last axis needs a class", found.shape
    )
    axis = found.rank - 1
    dims = [*(dim_of(probs, n) for n in range(axis)), const([call.attrs.num_samples], "int64")]
    key, fractions = _fractions(call, key, concatenate(dims, 0), "float32")
    totals = cumsum(each.maximum(probs.astype("float64"), const(0, "float64")), axis)
    shares = totals / take(totals, const([-1]), axis, mode="wrap")
    return Tuple([key, searchsorted(shares, fractions.astype("float64"), right=True)])


def _register_draw(name: str, draw: Callable[..., tuple[Expr, Expr]], *parameters: str) -> None:
    """An operator whose shape is an attribute, and its twin. `parameters` are single values of the result's dtype."""

    def expansion(call: CallSite, key: Expr, *others: Expr) -> Expr:
        _require_key(call)
        require_sizes(call, "shape", integers_of(call, "out_shape"))
        for parameter in parameters:
            call.type(parameter, rank=0, dtypes=[call.attrs.out_dtype])
        shape = others[-1].astype("int64") if len(others) > len(parameters) else const(call.attrs.out_shape, "int64")
        return Tuple(draw(call, key, *others[: len(parameters)], shape))

    dtype: dict[str, Any] = {"out_dtype": kinds.choice("float32", "float64")("float32")} if parameters else {}
    arguments = ("key", *parameters)
    _register(name, arguments=arguments, attributes={"out_shape": kinds.integers(), **dtype}, expansion=expansion)
    attributes = {"out_shape": EMPTY, **dtype}
    _register(f"dyn.{name}", arguments=(*arguments, "out_shape"), attributes=attributes, expansion=expansion)


register(
    "random.bits",
    arguments=("key", "shape"),
    relation=_bits_relation,
    compute="relay_ops.topi.tensor.random:bits",
    template="threefry",
    pattern=Pattern.OPAQUE,
)
_register_draw("random.threefry_generate", _generate)
_register_draw("random.uniform", _uniform, "low", "high")
_register_draw("random.normal", _normal, "mean", "scale")
_register("random.threefry_split", arguments=("key",), expansion=_split)
_register(
    "random.multinomial",
    arguments=("key", "probs"),
    attributes={"num_samples": kinds.integer_in(0, scalar.MAX_DIM)(1)},
    expansion=_multinomial,
)

Shape = Sequence[int] | Expr


def threefry_key(seed: int) -> Constant:
    """A key, from a seed of up to 256 bits. Use a key once: each draw and split gives the next."""
    if not isinstance(seed, int | np.integer) or not 0 <= int(seed) < 2**256:
        raise ProgramError(f"threefry_key: seed is {seed!r}; it must be an integer from 0 to 2**256 - 1")
    return _word([*(int(seed) >> 64 * n & 2**64 - 1 for n in range(_SEED_WORDS)), 0, 0, 0, 0, _FIRST_MARK, 0])


def threefry_split(key: Expr) -> Call:
    """A tuple of two keys, whose numbers are independent."""
    return Call("random.threefry_split", [key])


def threefry_generate(key: Expr, shape: Shape) -> Call:
    """A tuple of the next key and random uint64s."""
    return call_twin("random.threefry_generate", [key], {"out_shape": shape})


def _draw(name: str, key: Expr, shape: Shape, dtype: str, *parameters: float | Expr) -> Call:
    arguments = [key, *(as_expr(parameter, dtype) for parameter in parameters)]
    return call_twin(name, arguments, {"out_shape": shape, "out_dtype": dtype_name(dtype)})


def uniform(key: Expr, shape: Shape, dtype: str = "float32", low: float | Expr = 0.0, high: float | Expr = 1.0) -> Call:
    """A tuple of the next key and numbers spread evenly from `low` up to `high`."""
    return _draw("random.uniform", key, shape, dtype, low, high)


def normal(
    key: Expr, shape: Shape, dtype: str = "float32", mean: float | Expr = 0.0, scale: float | Expr = 1.0
) -> Call:
    """A tuple of the next key and normally distributed numbers, whose standard deviation is `scale`."""
    return _draw("random.normal", key, shape, dtype, mean, scale)


def multinomial(key: Expr, probs: Expr, num_samples: int) -> Call:
    """A tuple of the next key and int32 classes, drawn with replacement by the weights along the last axis."""
    return Call("random.multinomial", [key, probs], {"num_samples": num_samples})
