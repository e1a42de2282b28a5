"""Converters for the nodes that take or give complex tensors. Most apply the real converter to each part."""

import itertools
from collections.abc import Sequence
from functools import partial, reduce

from torch.utils._pytree import tree_map_only

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.complex_tensor import Complex, is_complex
from relay_ops.frontend.pytorch.converters import elementwise, views
from relay_ops.frontend.pytorch.node import CONVERTERS, Node, Operand, converts, converts_complex, is_fixed
from relay_ops.ir.expr import Expr

# The operators that are linear in all of their values together, with the places of those among their arguments.
_LINEAR: dict[tuple[int, ...], Sequence[str]] = {
    (0,): (
        *("view.default", "reshape", "_unsafe_view", "view_copy.default", "flatten.using_ints", "unflatten.int"),
        *("unsqueeze", "squeeze", "permute", "transpose.int", "swapaxes", "swapdims", "mT", "t", "numpy_T"),
        *("movedim", "moveaxis", "expand", "broadcast_to", "repeat", "tile", "flip", "roll", "cat", "concat"),
        *("concatenate", "stack", "slice.Tensor", "slice_copy.Tensor", "narrow.default", "select.int", "unfold"),
        *("select_copy.int", "unbind.int", "split_with_sizes", "split.sizes", "split.Tensor", "chunk", "tril", "triu"),
        *("diagonal.default", "index.Tensor", "index_select", "gather", "take", "masked_select", "as_strided"),
        *("repeat_interleave.self_int", "neg", "sum", "mean", "cumsum", "fft_fftshift", "fft_ifftshift"),
        *("view_as", "reshape_as", "expand_as", "scalar_tensor"),
        *(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)),
    ),
    (0, 1): ("slice_scatter", "select_scatter"),
    (0, 2): ("index_put", "masked_fill", "constant_pad_nd"),
    (0, 3): ("pad", "scatter.src", "scatter_add", "index_copy"),
    (1,): ("full", "full_like", "fill"),
    (2,): ("new_full",),
    (1, 2): ("where.self", "where.ScalarSelf", "where.ScalarOther"),
}
_PRODUCTS = ("mul", "matmul", "mm.default", "bmm.default", "mv", "dot")
_OF_SHAPE = ("sym_size.int", "size.int", "sym_numel", "numel", "_assert_tensor_metadata")
_FILLS = ("zeros", "ones", "empty")


def _real(operand: Operand) -> Operand:
    return tree_map_only((Complex, complex), lambda value: value.real, operand)


def _imag(node: Node, operand: Operand) -> Operand:
    if isinstance(operand, list | tuple):
        return [_imag(node, item) for item in operand]
    if isinstance(operand, Expr):
        return build.full_like(node, node.tensor(operand), 0)
    return None if operand is None else operand.imag


def _linear(name: str, places: Sequence[int], node: Node, *args: Operand, **keywords: Operand) -> Operand:
    imaginary = [_imag(node, item) if place in places else _real(item) for place, item in enumerate(args)]
    real, imag = (CONVERTERS[name](node, *parts, **keywords) for parts in (_real(args), imaginary))
    return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)


def _of_real_part(name: str, node: Node, *args: Operand, **keywords: Operand) -> Operand:
    """For an operator that reads only a shape."""
    result = CONVERTERS[name](node, *_real(args), **keywords)
    return Complex(result, _imag(node, result)) if is_complex(node.example) else result


def _expanded(node: Node, factors: Sequence[Operand], product: partial[Expr]) -> Complex:
    """A product of sums, as the sum of the products of one part of each factor."""
    choices = [enumerate([x.real, x.imag] if isinstance(x, Complex | complex) else [x]) for x in factors]
    totals: dict[int, Expr] = {}
    for choice in itertools.product(*choices):
        sign, part = divmod(sum(power for power, _ in choice) % 4, 2)
        term = product(*(node.tensor(factor) for _, factor in choice))
        totals[part] = node.call("subtract" if sign else "add", totals[part], term) if part in totals else term
    return Complex(totals[0], totals.get(1) or _imag(node, totals[0]))


def _product(name: str, node: Node, lhs: Operand, rhs: Operand) -> Complex:
    return _expanded(node, [lhs, rhs], partial(CONVERTERS[name], node))


multiply = partial(_product, "mul")

for _places, _names in _LINEAR.items():
    for _name in _names:
        converts_complex(_name)(partial(_linear, _name, _places))
for _name in _PRODUCTS:
    converts_complex(_name)(partial(_product, _name))
for _name in (*_OF_SHAPE, "zero", *_FILLS, *(f"{fill}_like" for fill in _FILLS), *(f"new_{fill}" for fill in _FILLS)):
    converts_complex(_name)(partial(_of_real_part, _name))


@converts_complex("einsum")
def _einsum(node: Node, equation: str, operands: Sequence[Operand], path: object) -> Complex:
    return _expanded(node, operands, partial(lambda *parts: CONVERTERS["einsum"](node, equation, parts, path)))


@converts_complex("linear")
def _dense(node: Node, data: Operand, weight: Operand, bias: Operand) -> Complex:
    product = _expanded(node, [data, weight], partial(CONVERTERS["linear"], node, bias=None))
    return product if bias is None else _add(node, product, bias)


def _sum(op: str, node: Node, lhs: Operand, rhs: Operand, alpha: Operand = 1) -> Complex:
    rhs = rhs if alpha == 1 else multiply(node, rhs, alpha)
    return Complex(node.apply(op, *_real([lhs, rhs])), node.apply(op, *_imag(node, [lhs, rhs])))


_add = converts_complex("add")(partial(_sum, "add"))
_subtract = converts_complex("sub")(partial(_sum, "subtract"))


@converts_complex("rsub")
def _subtract_from(node: Node, lhs: Operand, rhs: Operand, alpha: Operand = 1) -> Complex:
    return _subtract(node, rhs, lhs, alpha)


@converts_complex("div.Tensor", "div.Scalar", "true_divide")
def _divide(node: Node, lhs: Operand, rhs: Operand) -> Complex:
    """The divisor is first brought to a magnitude of 1, as its square may overflow."""
    if isinstance(rhs, Complex | complex):
        size = _magnitude(node, rhs)
        lhs, rhs = multiply(node, lhs, _conjugate(node, _divide(node, rhs, size))), size
    return Complex(node.apply("divide", _real(lhs), rhs), node.apply("divide", _imag(node, lhs), rhs))


@converts_complex("reciprocal")
def _reciprocal(node: Node, data: Complex) -> Complex:
    return _divide(node, 1, data)


@converts_complex("to", "_to_copy", "type_as", "clone", "contiguous", "alias", "detach", "lift_fresh_copy")
@converts_complex("lift_fresh", "resolve_conj", "resolve_neg")
def _converted(node: Node, data: Operand, *placement: object) -> Operand:
    """A real dtype keeps the real part."""
    if is_complex(node.example):
        return data if isinstance(data, Complex) else Complex(node.tensor(data), _imag(node, data))
    if node.dtype == "bool":
        return node.apply("logical_or", data.real, _imag(node, data))
    return build.wrapping_cast(node, _real(data), node.dtype)


@converts_complex("copy")
def _copy(node: Node, like: Operand, source: Operand, non_blocking: bool) -> Operand:
    converted = _converted(node, source)
    if is_complex(node.example):
        return _linear("copy", [1], node, like, converted, non_blocking)
    return CONVERTERS["copy"](node, like, converted, non_blocking)


@converts_complex("complex")
def _from_parts(node: Node, real: Expr, imag: Expr) -> Complex:
    sizes = node.sizes(node.call("add", real, imag))
    return Complex(views.expand(node, real, sizes), views.expand(node, imag, sizes))


@converts_complex("polar")
def _polar(node: Node, size: Operand, angle: Operand) -> Complex:
    return Complex(*(node.apply("multiply", size, node.apply(op, angle)) for op in ("cos", "sin")))


converts_complex("view_as_complex", "view_as_complex_copy")(Complex.unpacked)


@converts_complex("view_as_real", "view_as_real_copy")
def _pairs(node: Node, data: Complex) -> Expr:
    return data.packed(node)


@converts("real")
@converts_complex("real")
def _real_part(node: Node, data: Operand) -> Expr:
    return _real(data)


converts_complex("imag")(_imag)


@converts("conj", "_conj", "conj_physical", "_conj_physical")
@converts_complex("conj", "_conj", "conj_physical", "_conj_physical")
def _conjugate(node: Node, data: Operand) -> Operand:
    return Complex(data.real, node.call("negative", data.imag)) if isinstance(data, Complex) else data


@converts("mH", "adjoint")
@converts_complex("mH", "adjoint")
def _adjoint(node: Node, data: Operand) -> Operand:
    return _conjugate(
        node, _linear("mT", [0], node, data) if is_complex(node.example) else CONVERTERS["mT"](node, data)
    )


@converts_complex("abs")
def _magnitude(node: Node, data: Complex | complex) -> Expr:
    return elementwise.hypot(node, data.real, data.imag)


@converts_complex("angle")
def _angle(node: Node, data: Complex) -> Expr:
    return elementwise.atan2(node, data.imag, data.real)


@converts_complex("sgn")
def _direction(node: Node, data: Complex) -> Complex:
    size = _magnitude(node, data)
    return _divide(node, data, elementwise.where(node, node.apply("equal", size, 0), 1, size))


@converts_complex("exp")
def _exp(node: Node, data: Complex) -> Complex:
    return _polar(node, node.call("exp", data.real), data.imag)


@converts_complex("log")
def _log(node: Node, data: Complex) -> Complex:
    return Complex(node.call("log", _magnitude(node, data)), _angle(node, data))


@converts_complex("pow.Tensor_Scalar", "pow.Tensor_Tensor")
def _power(node: Node, base: Operand, exponent: Operand) -> Complex:
    if not isinstance(base, Complex) or isinstance(exponent, Complex | complex):
        raise ProgramError("the exponent is complex; it must be real")
    if is_fixed(exponent) and exponent in (1, 2, 3):
        return reduce(partial(multiply, node), [base] * int(exponent))
    size = node.apply("power", _magnitude(node, base), exponent)
    return _polar(node, size, node.apply("multiply", _angle(node, base), exponent))


converts_complex("square")(partial(_power, exponent=2))
converts_complex("sqrt")(partial(_power, exponent=0.5))


@converts_complex("linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim")
def _norm(node: Node, data: Complex, *settings: Operand) -> Expr:
    return CONVERTERS["linalg_vector_norm"](node, _magnitude(node, data), *settings)
