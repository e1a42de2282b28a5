import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relay_ops as relay
from relay_ops.ir.expr import post_order
from relay_ops.ir.ndarray import encode_array


class Document:
    """Spells objects as `tvm.ir.save_json` does. Each method returns the position of the node that it adds."""

    def __init__(self):
        self.nodes, self.arrays = [{"type_key": ""}], []

    def add(self, kind, **content):
        self.nodes.append({"type_key": kind, **content})
        return len(self.nodes) - 1

    def object(self, kind, **fields):
        return self.add(kind, attrs={name: str(value) for name, value in fields.items()})

    def array(self, *items):
        return self.add("Array", data=list(items))

    def string(self, text):
        return self.add("runtime.String", repr_str=text)

    def integer(self, value):
        return self.object("tir.Any") if value is None else self.object("IntImm", dtype="int32", value=value)

    def var(self, name, shape=None, dtype="float32"):
        dims = None if shape is None else self.array(*map(self.integer, shape))
        annotation = self.object("relay.TensorType", shape=dims, dtype=dtype) if dims else 0
        identity = self.object("relay.Id", name_hint=self.string(name))
        return self.object("relay.Var", vid=identity, type_annotation=annotation)

    def constant(self, array):
        self.arrays.append(base64.b64encode(encode_array(np.asarray(array))).decode())
        return self.object("relay.Constant", data=len(self.arrays) - 1)

    def call(self, op, *arguments, attrs=0):
        callee = self.add("Op", repr_str=op) if isinstance(op, str) else op
        return self.object("relay.Call", op=callee, args=self.array(*arguments), attrs=attrs, span=0)

    def function(self, params, body):
        return self.object("relay.Function", params=self.array(*params), body=body, ret_type=0, attrs=0)

    def name(self, name):
        return self.object("GlobalVar", name_hint=self.string(name))

    def module(self, **functions):
        entries = [item for name, function in functions.items() for item in (self.name(name), function)]
        return self.object("IRModule", functions=self.add("Map", data=entries))

    def text(self, root):
        return json.dumps({"root": root, "nodes": self.nodes, "b64ndarrays": self.arrays}, indent=1)


TEXT = """
def @halves(%y: Tensor[(2, ?), float32]) { split(%y, indices_or_sections=2) }
def @main(%x: Tensor[(2, ?), float32], %c: bool) {
  let %pair = @halves(clip(%x, a_min=-inff, a_max=6f));
  if (%c) {
    (%pair.1, topk(%x, k=1, axis=0, dtype="int64").1)
  } else {
    (take(%x, 1, axis=0) + %pair.0, argsort(%x, dtype="int64"))
  }
}
"""


def program():
    """`TEXT`, with a function that nothing calls and that we could not read."""
    d = Document()

    def attrs(kind, **fields):
        return d.object(f"relay.attrs.{kind}Attrs", **fields)

    def field(value, index):
        return d.object("relay.TupleGetItem", tuple_value=value, index=index)

    x, y, c, pair = d.var("x", (2, None)), d.var("y", (2, None)), d.var("c", (), "bool"), d.var("pair")
    halves = d.call("split", y, attrs=attrs("Split", indices_or_sections=d.add("runtime.BoxInt", repr_str="2"), axis=0))
    clipped = d.call("clip", x, attrs=attrs("Clip", a_min="-inf", a_max="6"))
    top = d.call("topk", x, attrs=attrs("Topk", k=d.integer(1), axis=0, ret_type="both", is_ascend=0, dtype="int64"))
    along = attrs("Take", axis=d.integer(0), batch_dims=d.integer(0), mode=d.string("clip"))
    total = d.call("add", d.call("take", x, d.constant(np.int32(1)), attrs=along), field(pair, 0))
    order = d.call("argsort", x, attrs=attrs("Argsort", axis=-1, is_ascend=1, dtype="int64"))
    first, second = (
        d.object("relay.Tuple", fields=d.array(*f)) for f in ((field(pair, 1), field(top, 1)), (total, order))
    )
    branch = d.object("relay.If", cond=c, true_branch=first, false_branch=second)
    body = d.object("relay.Let", var=pair, value=d.call(d.name("halves"), clipped), body=branch)
    unused = d.function([], d.object("relay.Match"))
    return d.text(d.module(halves=d.function([y], halves), main=d.function([x, c], body), prelude=unused))


def of_one_input(body):
    d = Document()
    x = d.var("x", (2, 3))
    return d.text(d.function([x], body(d, x)))


def test_it_reads_as_the_text_does(tmp_path):
    (tmp_path / "MODEL.JSON").write_text(program(), encoding="utf-8-sig", newline="\r\n")
    assert relay.load(tmp_path / "MODEL.JSON") == relay.parse(program()) == relay.parse(TEXT)
    main = relay.load(tmp_path / "MODEL.JSON", shapes={"x": (2, 5)})["main"]
    assert main.ret_type.fields[0].shape == (1, 5)


def test_a_number_is_not_mistaken_for_a_position():
    def body(d, x):
        lengths = d.constant(np.int32([1, 2, 2]))
        axes = d.object("relay.attrs.ReverseSequenceAttrs", seq_axis=d.integer(0), batch_axis=d.integer(1))
        sorting = d.object("relay.attrs.ArgsortAttrs", axis=1, is_ascend=0, dtype="")
        return d.call("sort", d.call("reverse_sequence", x, lengths, attrs=axes), attrs=sorting)

    outer = relay.parse(of_one_input(body))["main"].body
    assert (outer.attrs.axis, outer.args[0].attrs) == (1, {"seq_axis": 0, "batch_axis": 1, "strict": False})


def test_ten_thousand_nodes_need_no_recursion():
    def chain(d, x):
        for _ in range(10_000):
            x = d.call("negative", x)
        return x

    assert len(post_order(relay.parse(of_one_input(chain))["main"].body)) == 10_001


def shared_lists(d, x):
    items = d.integer(1)
    for _ in range(50):
        items = d.array(items, items)
    return d.call("reshape", x, attrs=d.object("relay.attrs.ReshapeAttrs", newshape=items))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda d, x: d.call("my.b", d.call("my.a", x)), r"supported: my.a \(node \d+\), my.b \(node \d+\)$"),
        (lambda d, x: d.call("negative", x, attrs=d.object("A", bad=1)), "negative has no attribute 'bad'"),
        (lambda d, x: d.object("relay.RefCreate", value=x), "relay.RefCreate; that is not supported"),
        (lambda d, x: d.object("relay.TupleGetItem", tuple_value=len(d.nodes), index=0), "is part of itself"),
        (lambda d, x: d.call(d.name("other"), x), "@other is not defined"),
        (lambda d, x: d.call("negative", 999), "not Relay JSON.*entry 999"),
        (lambda d, x: d.object("relay.Constant"), "not Relay JSON.*lacks 'data'"),
        (shared_lists, "far more than it holds"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(relay.Error, match=message):
        relay.parse(of_one_input(body))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"root": 1,\n"nodes": [', "line 2, column 11: this is not valid JSON"),
        ('{"root": ' + "[" * 100_000, "nested too deep"),
        ('{"nodes": [], "arg_nodes": [], "heads": []}', "graph executor"),
    ],
    ids=["cut", "deep", "built"],
)
def test_other_json(text, message):
    with pytest.raises(relay.Error, match=message):
        relay.parse(text)


@given(st.data())
def test_any_edit_gives_a_module_or_an_error(data):
    document = json.loads(program())
    node = data.draw(st.sampled_from(document["nodes"]))
    table = node["attrs"] if node.get("attrs") and data.draw(st.booleans()) else node
    positions = st.integers(-1, len(document["nodes"]))
    values = positions.map(str) | st.lists(positions, max_size=3) | st.sampled_from([None, "", "1e999", 1.5, {}])
    table[data.draw(st.sampled_from(sorted(table)))] = data.draw(values)
    try:
        module = relay.parse(json.dumps(document))
    except relay.Error:
        return
    assert relay.parse(module.astext()) == module
