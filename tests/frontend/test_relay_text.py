import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relay_ops as relay
from relay_ops.frontend.relay.lexer import MAX_NESTING
from relay_ops.ir.expr import post_order
from tests.support import assert_matches

PROGRAM = """#[version = "0.0.5"]
def @main(%x: Tensor[(1, 3, ?, ?), float32], %s: float32) {
  %0 = nn.relu(%x);
  dyn.nn.upsampling(%0, %s, %s, method="bilinear")
}
"""
X = "%x: Tensor[(2, ?), float32]"


def body_of(text, params=X):
    return relay.parse(f"def @main({params}) {{ {text} }}")["main"].body


def typed(expr):
    return relay.transform.InferType()(relay.IRModule.from_expr(expr))


def with_constant():
    return relay.IRModule.from_expr(-relay.const(np.arange(3, dtype="float32"))).astext()


def test_gives_the_module_that_the_builder_gives():
    x, s = relay.var("x", shape=(1, 3, relay.Any(), relay.Any())), relay.var("s", shape=())
    module = relay.parse(PROGRAM)
    assert module == typed(relay.nn.upsampling(relay.nn.relu(x), s, s, method="bilinear"))
    assert module["main"].ret_type.shape == (1, 3, relay.Any(), relay.Any())
    assert [e.span for e in post_order(module["main"]) if isinstance(e, relay.Call)] == ["line 3", "line 4"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PROGRAM,
        PROGRAM.replace("\n", "\r\n"),
        PROGRAM.replace("\n", "\r"),
        PROGRAM.replace(" ", "\u00a0\t"),
        PROGRAM.split("\n", 1)[1].strip(),
        PROGRAM.replace("\n", " // a note /* \n"),
        PROGRAM.replace(";", " /* ty=a;b /* nested */ #[metadata] é */;"),
        PROGRAM.replace("def @main", "fn "),
        PROGRAM.replace("float32) {", 'float32, Primitive=1, output_tensor_names=["y"]) {'),
        PROGRAM.replace("(1, 3, ?, ?)", "(1i64, 3, meta[tir.Any][0], ?,)"),
        "free_var %x: Tensor[(1, 3, ?, ?), float32]; free_var %s: float32;" + re.split("[{}]", PROGRAM)[1],
    ],
)
def test_spellings_of_one_program(text):
    assert relay.parse(text) == relay.parse(PROGRAM)


@pytest.mark.parametrize(
    ("text", "value", "dtype"),
    [
        ("2f", 2, "float32"),
        ("1.5", 1.5, "float32"),
        ("1e-05f", 1e-5, "float32"),
        ("-0f", -0.0, "float32"),
        ("0.1f64", 0.1, "float64"),
        ("3f16", 3, "float16"),
        ("-inff", -np.inf, "float32"),
        ("inff64", np.inf, "float64"),
        ("inf", np.inf, "float32"),
        ("nanf", np.nan, "float32"),
        ("-2147483648", -(2**31), "int32"),
        ("2147483648", 2**31, "int64"),
        ("9007199254740993i64", 2**53 + 1, "int64"),
        ("7i16", 7, "int16"),
        ("True", True, "bool"),
    ],
)
def test_literals(text, value, dtype):
    assert_matches(body_of(text).data, np.array(value, dtype))


def test_a_float_attribute_keeps_double_precision():
    assert body_of("clip(%x, a_min=-inff, a_max=1.7f)").attrs == {"a_min": -np.inf, "a_max": 1.7}


@pytest.mark.parametrize(
    ("spelled", "name"),
    [
        *[(name, name) for name in ("conv1.weight", "input.1", "a/b_1/c", "input:0", "onnx::Conv_5", "größe", "7")],
        ('"input:0"', "input:0"),
        (r'"é中 \"\\\n\u00e9"', 'é中 "\\\né'),
    ],
)
def test_names(spelled, name):
    main = relay.parse(f"def @main(%{spelled}:float32) {{ %{spelled} }}")["main"]
    assert main.body is main.params[0]
    assert main.body.name_hint == name


@pytest.mark.parametrize(
    "name", ["conv1-1_w", "input image", "a/Relu;a/Conv2D", "w:0_quantized", "v/a//b", "x[0]", "b@0"]
)
def test_names_that_relay_prints_but_cannot_parse(name):
    main = relay.parse(f"""def @main(%{name}: Tensor[(2), float32] /* ty=? */, %{name}1: float32, %a: float32) {{
        add(%{name}, %{name}1) - %a
    }}""")["main"]
    assert [param.name_hint for param in main.params] == [name, f"{name}1", "a"]
    assert main.body.args[0].args == main.params[:2]


def test_an_attribute_that_is_left_out_has_the_default_of_relays_printer_not_of_its_builder():
    params = "%a: Tensor[(1, 2, 3), float32], %b: Tensor[(1, 3, 4), float32]"
    assert body_of("nn.batch_matmul(%a, %b)", params).checked_type.shape == (1, 2, 4)
    assert body_of("nn.leaky_relu(%x)").attrs.alpha == 0.25


def test_the_data_types_of_relays_prelude_are_passed_over():
    prelude = "type List[A] {\n Cons(A, List[A]),\n Nil,\n}\ntype Storage {\n}\n"
    assert relay.parse(PROGRAM.replace("def", prelude + "def")) == relay.parse(PROGRAM)


def test_a_dot_is_a_projection_unless_a_variable_has_that_name():
    params = "%t: (int32, (bool, float16)), %t.0: float64"
    fields = body_of("(%t.0, (%t).0, %t.1.1, (%t,), (%t.0), ())", params).checked_type
    assert str(fields) == "(float64, int32, float16, ((int32, (bool, float16)),), float64, ())"


def test_infix_precedence():
    x = relay.var("x", shape=())
    two = relay.const(2.0)
    expected = relay.less(x - two - x * relay.const(-1.0) / two, x + two)
    assert relay.parse("def @main(%x: float32) { %x -2f - %x * -1f / 2f < %x + 2f }") == typed(expected)


def test_let_shadows_only_within_its_body():
    found = body_of('let %y = (let %x = cast(%x, dtype="int8"); %x); (%y, %x)').checked_type
    assert [field.dtype for field in found.fields] == ["int8", "float32"]


def test_functions_and_branches():
    module = relay.parse("""
        def @main(%x: float32) {
          let %double: fn (float32) -> float32 = fn (%y) { add(%y, %y) };
          if (%x < 0f) { @later(%x) } else if (%x < 1f) { %0 = %double(%x); %0 } else { negative(%0) }
        }
        def @later(%x: float32) -> float32 { fn () { abs(%x) }() }
    """)
    inner = module["main"].body.body.false_branch
    assert inner.false_branch.args[0] is inner.true_branch
    assert module["main"].ret_type == module["later"].ret_type == relay.TensorType(())


@pytest.mark.parametrize("binding", ["%{next} = negative(%{last});", "let %{next} = negative(%{last});"])
def test_long_chains_need_no_recursion(binding):
    chain = "\n".join(binding.format(last=index, next=index + 1) for index in range(3000))
    calls = [e for e in post_order(body_of(f"{chain} %3000", "%0: float32")) if isinstance(e, relay.Call)]
    assert len(calls) == 3000


@pytest.mark.parametrize(
    ("opening", "closing"), [("negative(", ")"), ("(", ")"), ("if (True) { %x } else {", "}"), ("let %y = {", "}; %y")]
)
def test_nesting_limit(opening, closing):
    assert body_of(opening * (MAX_NESTING - 1) + "%x" + closing * (MAX_NESTING - 1)).checked_type.rank == 2
    with pytest.raises(relay.Error, match=f"nested more than {MAX_NESTING} deep"):
        body_of(opening * MAX_NESTING + "%x" + closing * MAX_NESTING)


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("negative(%x", 1, "line 3, column 1: expected ',' or ')', but found '}'"),
        ("negative(%y)", 10, "variable %y is not defined"),
        ("%0 = %x %0", 9, "expected ';'"),
        ("nn.relo(%x)", 1, "operator nn.relo is not supported; did you mean nn.relu?"),
        ("add(%x)", 1, "add takes 2 arguments"),
        ("clip(%x, a_min=0f)", 1, "clip needs the attribute a_max"),
        ('clip(%x, a_min=0f, a_max="1")', 20, "clip: a_max is '1'; it must be a number"),
        ("clip(%x, a_min=0f, top=1f)", 20, "clip has no attribute 'top'"),
        ("clip(%x, a_min=0f, a_min=1f)", 20, "clip is given the attribute a_min twice"),
        ("clip(%x, a_min=" + "[" * 5000, 115, "the program is nested"),
        ("let %y: " + "(" * 5000, 109, "the program is nested"),
        ("let %y: bfloat16 = %x; %y", 9, "dtype 'bfloat16' is not supported"),
        ("let %y: Tensor[(-1), int8] = %x; %y", 17, "expected a dim"),
        ("fn (%a, %a) { %a }", 9, "two parameters are named %a"),
        ('fn (Compiler="x") { %x }', 5, "the function attribute Compiler is not supported"),
        ("@other(%x)", 1, "@other is not defined"),
        ("match (%x) {}", 1, "match expressions are not supported"),
        ("meta[relay.Constant][0]", 1, "meta[relay.Constant][0] is used, but there is no #[metadata] section"),
        ("1e39f", 1, "1e39f does not fit in float32"),
        ("128i8", 1, "128i8 does not fit in int8"),
        ("9" * 5000, 1, "this integer does not fit"),
        ("1.5i32", 1, "1.5i32 is not a number"),
        ("%x $", 4, "unexpected character '$'"),
        ('cast(%x, dtype="int8)', 16, "this string is not closed"),
        ("%x /* ty=", 4, "this comment is never closed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_gives_line_and_column(line, column, message):
    with pytest.raises(relay.Error) as caught:
        relay.parse(f"def @main({X}) {{\r\n{line}\r\n}}")
    assert str(caught.value).startswith(message if "column" in message else f"line 2, column {column}: {message}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: expected 'def'"),
        (b"def", "parse takes a string"),
        (PROGRAM.replace("0.0.5", "0.0.4"), "only 0.0.5 is supported"),
        (PROGRAM + "def @main() { 1 }", "line 6, column 5: @main is defined twice"),
        ("type List[A] { Nil }\ndef @main(%x: List[int32]) { %x }", "dtype 'List' is not supported"),
        (PROGRAM.replace("%s: float32", "%s: Tensor[(1), float32]"), r"dyn.nn.upsampling \(line 4\): scale_h"),
        ('{\n "root": 1}', "Relay JSON"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(relay.Error, match=message):
        relay.parse(text)


def test_every_missing_operator_is_listed_before_other_faults():
    with pytest.raises(relay.Error, match=r"supported: my.a \(line 2, column 1\), my.b \(line 3, column 1\)$"):
        body_of("add(negative(%x, bad=1),\nmy.a(%x, k=?)) +\nmy.b(my.a(%x))")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"root": 1,', '"root": 1', "line 9, column 3: the #.metadata. section is not valid JSON"),
        ('"root": 1', '"root": -1', "not a table of constants"),
        ('"data": "0"', '"data": "3"', "not a table of constants"),
        ("P6G0", "AAAA", "a constant of the #.metadata. section: the data is damaged"),
        ("Constant][0]", "Constant][1]", "section holds 1 constants"),
    ],
)
def test_damaged_metadata(old, new, message):
    with pytest.raises(relay.Error, match=message):
        relay.parse(with_constant().replace(old, new))


@given(st.sampled_from([PROGRAM, with_constant()]), st.data())
def test_any_edit_gives_a_module_or_an_error(text, data):
    start = data.draw(st.integers(0, len(text)))
    edited = text[:start] + data.draw(st.text('%@"\\(){}[],;:.-=?019fé ', max_size=3)) + text[start + 2 :]
    try:
        module = relay.parse(edited)
    except relay.Error:
        return
    assert relay.parse(module.astext()) == module


def test_programs_that_relay_printed(shared):
    for path in (shared / "models" / "relay").glob("*.relay"):
        module = relay.parse(path.read_text())
        assert relay.parse(module.astext()) == module


def test_constants_that_relay_saved_have_the_printed_types(shared):
    text = (shared / "models" / "relay" / "yunet_n.relay").read_text()
    printed = dict(re.findall(r"(meta\[relay.Constant\]\[\d+\]) /\* ty=(Tensor\[[^?]*?\])", text))
    main = relay.parse(f"({', '.join(printed)})" + text[text.index("#[metadata]") :])["main"]
    assert len(printed) > 100
    assert list(map(str, main.ret_type.fields)) == list(printed.values())
