import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relay_ops as relay
from relay_ops.dtypes import DTYPES
from relay_ops.ir.expr import post_order
from tests.stored import FORMATS

STORED = FORMATS / "text-0.0.5.relay"
ANY_TEXT = st.text(st.characters()) | st.sampled_from(["x", "x_1", "0", "1", "x.0", "x.y", "", "*/", "#[metadata]"])


def typed(expr, functions=None):
    return relay.transform.InferType()(relay.IRModule.from_expr(expr, functions))


def computed(module):
    return [e for e in post_order(*module.functions.values()) if not isinstance(e, relay.Constant | relay.GlobalVar)]


def assert_round_trip(module):
    text = module.astext()
    parsed = relay.parse(text.encode().decode())
    assert parsed == module
    assert len(computed(parsed)) == len(computed(module))  # Equality does not count sharing.


def sample():
    y = relay.var("y", shape=(1, 2, relay.Any(), relay.Any()))
    k = relay.var("k", shape=())
    x, s = relay.var("input:0", y.type_annotation), relay.var("s", shape=())
    pair = relay.var("pair")
    shared = relay.nn.bias_add(relay.TupleGetItem(pair, 0), relay.const(np.array([0.5, -0.0], "float32")))
    branch = relay.If(
        relay.greater(s, relay.const(1.25)),
        relay.GlobalVar("grow")(shared, s),
        relay.clip(shared + relay.TupleGetItem(pair, 1), 0, np.inf),
    )
    main = relay.Function([x, s], relay.Let(pair, relay.Tuple([relay.nn.relu(x), -x]), branch))
    return typed(main, {"grow": relay.Function([y, k], relay.nn.upsampling(y, k, k, method="bilinear"))})


def test_the_stored_format_is_read_and_written():
    assert relay.parse(STORED.read_text()) == sample()
    assert sample().astext() == STORED.read_text()


def test_str_leaves_out_the_metadata():
    assert str(sample()) == sample().astext(show_meta_data=False)
    assert "meta[relay.Constant][0]" in str(sample())
    assert "b64ndarrays" not in str(sample())


def test_an_untyped_module_prints_no_types_and_no_defaults():
    x = relay.var("x", shape=(1, 4, 2, 2))
    module = relay.IRModule.from_expr(relay.nn.depth_to_space(x * relay.const(2.0), 2, layout="NCHW", mode="CRD"))
    assert module.astext() == (
        '#[version = "0.0.5"]\n'
        "def @main(%x: Tensor[(1, 4, 2, 2), float32]) {\n"
        "  %0 = multiply(%x, 2f);\n"
        '  nn.depth_to_space(%0, block_size=2, mode="CRD")\n'
        "}\n"
    )
    assert relay.parse(module.astext()) == relay.transform.InferType()(module)


@given(st.sampled_from(list(DTYPES)), st.sampled_from([(), (), (), (1,), (0, 2), (2, 3)]), st.binary(min_size=48))
def test_constants_keep_every_bit(dtype, shape, bits):
    values = np.frombuffer(bits[:48], "uint8") > 127 if dtype == "bool" else np.frombuffer(bits[:48], dtype)
    assert_round_trip(typed(relay.const(values[: int(np.prod(shape))].reshape(shape))))


@pytest.mark.parametrize("dtype", DTYPES)
def test_extreme_scalars(dtype):
    if "float" in dtype:
        info = np.finfo(dtype)
        values = [np.nan, -np.nan, np.inf, -np.inf, -0.0, info.max, info.min, info.smallest_subnormal, 0.1]
    else:
        values = [False, True] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0]
    assert_round_trip(typed(relay.Tuple([relay.const(np.array(value, dtype)) for value in values])))


def test_a_float32_whose_shortest_digits_round_twice():
    assert_round_trip(typed(relay.const(np.array(0x15AE43FD, "uint32").view("float32"))))


@given(st.floats() | st.sampled_from([np.nan, np.inf, -np.inf, -0.0, 1e300]))
def test_float_attributes(value):
    x = relay.var("x", shape=(1, 2, 2, 1))
    assert_round_trip(typed(relay.nn.space_to_batch_nd(x, [2, 2], [[0, 0], [1, 1]], pad_value=value)))


@given(st.lists(ANY_TEXT, min_size=2, max_size=4, unique=True))
def test_names_stay_text(names):
    inputs = [relay.var(name, shape=()) for name in names]
    local = relay.var(names[0])
    helper = relay.Function([local], -local)
    body = relay.GlobalVar(names[1] + "!")(-sum(inputs[1:], inputs[0]))
    assert_round_trip(typed(relay.Function(inputs, body), {names[1] + "!": helper}))


def test_a_projection_is_not_mistaken_for_a_variable():
    pair, lookalike = relay.var("x", relay.TupleType([relay.TensorType(())])), relay.var("x.0", shape=())
    assert_round_trip(typed(relay.TupleGetItem(pair, 0) - lookalike))


def draw_expr(draw, visible, budget):
    """A float32 scalar. It may reuse anything in `visible`, to which it adds what stays valid outside it."""

    def part(*extra):
        return draw_expr(draw, [*visible, *extra] if extra else visible, budget)

    kind = draw(st.sampled_from(["reuse", "add", "add", "if", "let", "call", "tuple"])) if next(budget, 0) else "reuse"
    if kind == "reuse":
        return draw(st.sampled_from(visible))
    variable = relay.var(draw(st.sampled_from(["x", "y", "0", "x_1"])), draw(st.sampled_from([None, "float32"])))
    if kind == "add":
        expr = part() + part()
    elif kind == "if":
        expr = relay.If(relay.less(part(), part()), part(), part())
    elif kind == "let":
        expr = relay.Let(variable, part(), part(variable))
    elif kind == "call":
        function = relay.Function([variable], part(variable))
        expr = function(part()) * function(part())
    else:
        expr = relay.TupleGetItem(relay.Tuple([part() for _ in range(draw(st.integers(1, 2)))]), 0)
    visible.append(expr)
    return expr


@given(st.data())
def test_any_structure(data):
    x = relay.var("x", shape=())
    body = draw_expr(data.draw, [x, relay.const(1.0)], itertools.repeat(1, 25))
    assert_round_trip(typed(relay.Function([x], body)))


def test_a_node_used_in_both_branches_is_printed_before_them():
    x, c = relay.var("x", shape=()), relay.var("c", "bool")
    shared = relay.tanh(x)
    text = relay.IRModule.from_expr(relay.If(c, -relay.abs(shared), shared)).astext()
    assert "  %0 = tanh(%x);\n  if (%c) {\n    %1 = abs(%0);\n    negative(%1)\n  } else {\n    %0\n  }" in text


def test_long_chains_of_lets_print_flat():
    x = relay.var("x", shape=())
    shared = -x
    variables = [x, *(relay.var("v") for _ in range(3000))]
    body = variables[-1]
    for last, variable in reversed(list(itertools.pairwise(variables))):
        body = relay.Let(variable, last + shared, body)
    module = typed(relay.Function([x], body))
    assert "\n    " not in module.astext()
    assert_round_trip(module)


def test_deep_nesting_prints_without_recursion():
    body, c = relay.var("x", shape=()), relay.var("c", "bool")
    for _ in range(2000):
        body = relay.If(c, body, relay.const(0.0))
    assert str(relay.IRModule.from_expr(body)).count("if (%c)") == 2000
