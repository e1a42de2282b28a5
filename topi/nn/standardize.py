"""The heart of a layer, instance or RMS norm. Templates share its steps."""

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, constant, convert, product
from relay_ops.topi.tensor.reduction import reduce


def inverse_deviation(variance: Expr, epsilon: float) -> Expr:
    return constant(1, "float32") / tirx.sqrt(convert(variance, "float32") + constant(epsilon, "float32"))


def moments(origin: Expr, total: Expr, squares: Expr, shape: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The mean in float32 and the variance about that, from float64 sums of the distances from `origin`.

    With one of the elements as the origin, few digits cancel, however large the mean is.
    """
    share = constant(1, "float64") / convert(product(shape), "float64")
    shift, spread = total * share, squares * share
    mean = convert(origin + shift, "float32")
    rounding = convert(mean, "float64") - origin - shift
    return mean, spread - shift * shift + rounding * rounding


def standardize(data: te.Tensor, *, axis: int, epsilon: float, centred: bool) -> te.Tensor:
    """Over the axes from `axis` on."""
    axes = range(axis, len(data.shape))

    def of_row(statistic: te.Tensor, at: Sequence[Expr]) -> Expr:
        return statistic(*at[:axis], *[0] * (len(at) - axis))

    mean = reduce(data, function="mean", axes=axes, keepdims=True)
    mean = mean if centred else te.compute(mean.shape, lambda *_: constant(0, "float32"), name="zeros")
    variance = reduce(data, mean, function="variance", axes=axes, keepdims=True)

    def element(*at: Expr) -> Expr:
        return (data(*at) - of_row(mean, at)) * inverse_deviation(of_row(variance, at), epsilon)

    return te.compute(data.shape, element, name="standardize")
