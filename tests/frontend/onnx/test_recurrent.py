"""LSTM, GRU and RNN against ONNX Runtime, at several sizes from one compile."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.topi.nn.recurrent_spec import GATES
from tests.frontend.onnx.models import (
    compiled,
    compiled_together,
    imported,
    one_node,
    onnx_runtime,
    random_data,
)
from tests.support import assert_matches

FEATURES = 8
SIZES = [(5, 1), (1, 2), (9, 7)]


def layer(op_type, units, *, states=True, peepholes=False, quantised=None, **attrs):
    """`quantised` is the dtype of the weights, and whether each column has a scale."""
    rng, count = np.random.default_rng(units), 1 + (attrs.get("direction") == "bidirectional")
    columns, is_lstm = GATES[op_type.lower()] * units, op_type == "LSTM"
    weights = {"w": (count, columns, FEATURES), "r": (count, columns, units), "b": (count, 2 * columns)}
    weights |= {"p": (count, 3 * units)} if peepholes else {}
    constants = {name: random_data(rng, shape) / np.float32(units**0.5) for name, shape in weights.items()}
    inputs = {"x": ("float32", [None, None, FEATURES])}
    if states:
        inputs |= {"lengths": ("int32", [None])} | dict.fromkeys("hc"[: 1 + is_lstm], ("float32", [count, None, units]))
    names = ["x", "w", "r", "b", "lengths", "h", *["c", "p"] * is_lstm]
    if quantised:
        (dtype, by_column), op_type = quantised, "com.microsoft.DynamicQuantizeLSTM"
        shape = (count, columns) if by_column else (count,)
        for name in "wr":
            # Without VNNI, ONNX Runtime's sums of two products saturate, unless signed weights have 7 bits.
            values = random_data(rng, constants[name].swapaxes(1, 2).shape, dtype)
            constants[name] = values // 2 if dtype == "int8" else values
            constants[f"{name}_scale"] = rng.uniform(0.001, 0.003, shape).astype("float32")
            constants[f"{name}_zero"] = np.full(shape, 0 if dtype == "int8" else 120, dtype)
            names += [f"{name}_scale", f"{name}_zero"]
    model = one_node(op_type, inputs, constants, outputs=2 + is_lstm, hidden_size=units, **attrs)
    model.graph.node[0].input[:] = [name if name in inputs or name in constants else "" for name in names]
    return model


def feeds(model, steps, batch):
    rng, found = np.random.default_rng(steps), {}
    for item in model.graph.input:
        dims = [dim.dim_value or batch for dim in item.type.tensor_type.shape.dim]
        found[item.name] = random_data(rng, (steps, *dims[1:]) if item.name == "x" else dims)
    if "lengths" in found:
        found["lengths"] = np.array([steps - 1, steps, 0, *rng.integers(0, steps + 1, batch)][:batch], "int32")
    return found


BOTH = {"direction": "bidirectional"}
LAYERS = {
    "in one kernel": [
        layer("LSTM", 32, states=False, **BOTH),
        layer("LSTM", 21, peepholes=True, clip=0.5, input_forget=1, direction="reverse"),
        layer("GRU", 19, **BOTH),
        layer("GRU", 19, linear_before_reset=1, clip=0.4),
        layer("RNN", 3, activations=["Relu", "Tanh"], **BOTH),
    ],
    "in a loop": [
        layer("LSTM", 5, peepholes=True, activations=["HardSigmoid", "Softsign", "Elu"], direction="reverse"),
        layer("GRU", 4, activations=["Sigmoid", "ScaledTanh"], activation_alpha=[0.5], activation_beta=[2.0]),
    ],
    "quantised": [
        layer("LSTM", 21, quantised=("int8", True), **BOTH),
        layer("LSTM", 16, quantised=("uint8", False), states=False),
    ],
}


@pytest.mark.parametrize("group", LAYERS)
def test_layers_match_onnx_runtime(group):
    models = LAYERS[group]
    run = compiled_together(models)
    for size in SIZES:
        inputs = [feeds(model, *size) for model in models]
        for model, given, outputs in zip(models, inputs, run([list(each.values()) for each in inputs]), strict=True):
            for ours, theirs in zip(outputs, onnx_runtime(model, every_output=True)(given), strict=True):
                assert_matches(ours, theirs, atol=2e-6)  # Each library approximates tanh, and the states are below 3.


def test_sums_of_bytes_do_not_saturate_without_vnni():
    """The weights fill their range."""
    model = layer("LSTM", 18, quantised=("uint8", True), states=False)
    given = feeds(model, 6, 3)
    ours = relay.compile(imported(model), "x86-avx2", specialize=False).run(given)
    assert_matches(ours[0], onnx_runtime(model)(given), atol=2e-6)


def test_no_steps_and_lengths_out_of_range():
    model = layer("GRU", 19, **BOTH)
    run, given = compiled(model).run, feeds(model, 4, 2)
    outputs, hidden = run({**given, "x": given["x"][:0], "lengths": np.zeros(2, "int32")})
    assert outputs.shape == (0, 2, 2, 19) and not hidden.any()
    with pytest.raises(relay.Error, match="the length of a sequence is 5; it must be from 0 to 4"):
        run({**given, "lengths": np.array([1, 5], "int32")})
    with pytest.raises(relay.Error, match=r"\(it\)"):
        run({**given, "h": given["h"][:, :1]})


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"activations": ["Tanh"]}, "activations has 1 names; it must have 3"),
        ({"activations": ["Tanh", "Swish", "Tanh"]}, "an activation is 'swish'; it must be one of"),
        ({"clip": -1.0}, "clip is -1.0; it must be above 0"),
    ],
)
def test_refusals(attrs, message):
    with pytest.raises(relay.Error, match=message):
        imported(layer("LSTM", 4, **attrs))
