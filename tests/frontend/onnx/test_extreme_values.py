"""Every converter that is stated through other operators, on large, tiny, negative, empty and non-finite values.

Each element must be ONNX Runtime's or, where that itself overflows or approximates, the definition's in float64.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.extremes import KINDS, extreme_data, strays
from tests.frontend.onnx.models import compiled_together, one_node, onnx_runtime

SHAPE = (3, 4, 6)
ROW, CHANNELS = [0.5, -1.5, 2, 0, -0.25, 3], [0.5, 1, 1.5, 2]
EPSILON = float(np.float32(1e-5))
# For where the source's own squares overflow, so that it gives nothing to compare with.
SQUARES_FIT = tuple(kind for kind in KINDS if kind not in ("large", "wide"))
i64 = np.int64


class Case(NamedTuple):
    op_type: str
    inputs: int
    constants: tuple
    attrs: dict
    terms: object
    definition: object
    kinds: tuple

    def model(self, dtype):
        """A constant that is no NumPy value takes the data's dtype."""
        values = [x if hasattr(x, "dtype") else np.array(x, dtype) for x in self.constants]
        inputs = {f"x{number}": (dtype, (None, *SHAPE[1:])) for number in range(self.inputs)}
        return one_node(self.op_type, inputs, {f"c{number}": x for number, x in enumerate(values)}, **self.attrs)


def case(op_type, *constants, inputs=1, terms=lambda x: 0, definition=None, kinds=KINDS, opset=21, **attrs):
    """`terms` gives, from the greatest magnitudes in each image, the size of the terms that cancel in its results.

    `definition` stands in for `onnx`'s where that works in float32 or loses a NaN.
    """
    return Case(op_type, inputs, constants, {**attrs, "opset": opset}, terms, definition, kinds)


def one(x):
    return 1


def data(x):
    return x


def standardized(x, axes, epsilon=EPSILON):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def group_norm(x):
    return (standardized(x.reshape(len(x), 2, -1), -1).reshape(x.shape) + 1) * np.array(CHANNELS)[:, None]


def gelu(gate):
    return lambda x: x / 2 * (1 + gate(x))


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def integer_mean(x):
    total = x.astype(object).sum(-1, keepdims=True)
    return (abs(total) // x.shape[-1] * np.sign(total)).astype(x.dtype)


def reductions(names, **options):
    return [case(f"Reduce{name}", i64([-1]), **options) for name in names.split()]


FLOATS = [
    *map(case, ("Elu", "Selu", "Softplus", "Softsign", "Mish", "Sign", "Reciprocal", "ThresholdedRelu")),
    case("Celu", alpha=2.0),
    case("HardSigmoid", terms=one),
    case("HardSwish", terms=one, definition=lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    case("Gelu", terms=one, definition=gelu(np.vectorize(lambda x: math.erf(x / math.sqrt(2))))),
    case(
        "Gelu",
        approximate="tanh",
        terms=one,
        definition=gelu(lambda x: np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    ),
    case("Swish", opset=24),
    case("LeakyRelu", alpha=0.3),
    case("Shrink", bias=1.5),
    case("PRelu", inputs=2),
    case("IsInf", detect_negative=0),
    case("Clip", -1, 2),
    case("Clip", -1),
    case("Clip", np.nan, 2),
    case("Mean", inputs=3, terms=data),
    case("Sum", inputs=3, terms=data),
    case("Max", inputs=3),
    case("Mod", inputs=2, fmod=1),
    case("Pow", 3),
    case("Pow", 0.5),
    case("Pow", i64(2**24 + 1)),
    *reductions("L1 L2 SumSquare Prod Max"),
    *reductions("Sum Mean LogSumExp", terms=data),
    case("CumSum", i64(-1), reverse=1, terms=data),
    case("Softmax", axis=1, opset=11, terms=one),
    case("LogSoftmax", terms=one, definition=log_softmax),
    case("LpNormalization"),
    case("LpNormalization", p=1),
    case("LpPool", kernel_shape=[2], definition=lambda x: np.sqrt(x[..., 1:] ** 2 + x[..., :-1] ** 2)),
    case(
        "GlobalLpPool",
        p=3,
        definition=lambda x: np.cbrt((abs(x) ** 3).sum(-1, keepdims=True)),
        kinds=("ordinary", "negative", "not finite", "zero"),
    ),
    case("GlobalAveragePool", terms=data),
    case("MeanVarianceNormalization", axes=[1, 2], terms=one, kinds=SQUARES_FIT),
    case("BatchNormalization", *[CHANNELS] * 4, terms=lambda x: x + 1),
    case("InstanceNormalization", CHANNELS, CHANNELS, terms=one),
    case("GroupNormalization", CHANNELS, CHANNELS, num_groups=2, terms=one, definition=group_norm, kinds=SQUARES_FIT),
    case("LayerNormalization", ROW, ROW, terms=lambda x: 16),
    case("RMSNormalization", ROW, opset=23),
    case("Conv", np.full((2, 4, 1), 90).tolist(), [-60000, 60000], terms=lambda x: 360 * x + 60000),
    case("Einsum", np.full((6, 2), 300).tolist(), [1e-3, 1e-3], equation="ncw,wk,k->nc", terms=lambda x: 4 * x[..., 0]),
]
INTEGERS = [
    *reductions("L1 SumSquare Sum Prod LogSumExp"),
    # Beyond 2**53 a norm depends on the order of its sum.
    *reductions("L2", kinds=[kind for kind in KINDS if kind != "wide"]),
    *reductions("Mean", definition=integer_mean),
    case("Sign"),
    case("Clip", -5, 70),
    case("Pow", np.float32(0)),
    *(case(op_type, [7, -7, 2, -1, 1, 99991]) for op_type in ("Div", "Mod")),
]


def oracles(item, dtype, inputs):
    found, names = [], [f"x{number}" for number in range(item.inputs)]
    with contextlib.suppress(Exception):  # It lacks many operators in float64, and refuses some empty data.
        found.append(onnx_runtime(item.model(dtype))(dict(zip(names, inputs, strict=True))))
    wide = "float64" if "float" in dtype else dtype
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        values = {name: x.astype(wide) for name, x in zip(names, inputs, strict=True)}
        define = item.definition or (lambda *_: ReferenceEvaluator(item.model(wide)).run(None, values)[0])
        found.append(define(*values.values()))
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int32", "int64"])
def test_converters(dtype):
    cases, faults = FLOATS if "float" in dtype else INTEGERS, []
    run = compiled_together([item.model(dtype) for item in cases])
    operands = [np.concatenate([extreme_data(kind, SHAPE, dtype, seed) for kind in KINDS]) for seed in range(3)]
    sizes = np.nan_to_num(np.abs(np.float64(operands)), posinf=0).max((0, 2, 3))[:, None, None]
    inputs = [operands[: item.inputs] for item in cases]
    empties = run([[x[:0] for x in each] for each in inputs])
    for item, each, [found], [empty] in zip(cases, inputs, run(inputs), empties, strict=True):
        assert empty.shape == (0, *found.shape[1:])
        expected = oracles(item, dtype, each)
        wrong = strays(found, expected, 1 if dtype == "float16" else 8, item.terms(sizes))
        wrong[~np.isin(KINDS, item.kinds).repeat(SHAPE[0])] = False
        if wrong.any():
            kinds = {KINDS[row // SHAPE[0]] for row in np.nonzero(wrong)[0]}
            faults.append(f"{item.op_type} {kinds}: {found[wrong][:3]}, not {[x[wrong][:3] for x in expected]}")
    assert not faults, "\n".join(faults)
