"""A module comes back from the cache as it went in."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.ir import operator
from relay_ops.ir.module import digest, expressions_of
from relay_ops.store.cache import Cache
from relay_ops.store.listing import program_key, read_module, write_module
from relay_ops.transform.pipeline import optimized

TEXT = """#[version = "0.0.5"]
def @twice(%a: Tensor[(?,), float32]) -> Tensor[(?,), float32] { add(%a, %a) }
def @main(%x: Tensor[(?,), float32], %flag: bool) {
  let %pair = (@twice(%x), clip(%x, a_min=-0f, a_max=inff));
  let %local = fn (%b) { nn.leaky_relu(%b, alpha=0.1f) };
  if (%flag) { %pair.0 } else { %local(%pair.1) }
}
"""


def assert_returns(module, tmp_path):
    def nodes(module):
        return [(type(e), e._type, repr(getattr(e, "attrs", None))) for e in expressions_of(module)]

    write_module(Cache(tmp_path), "0" * 64, module, ["notes"], "a module")
    found, notes = read_module(Cache(tmp_path), "0" * 64)
    assert (digest(found), nodes(found), str(found), notes) == (digest(module), nodes(module), str(module), ["notes"])


def test_every_kind_of_expression(tmp_path):
    assert_returns(relay.parse(TEXT), tmp_path)
    assert_returns(optimized(relay.parse(TEXT)), tmp_path)


def test_constants_keep_every_bit_and_their_sharing(tmp_path):
    bits = np.random.default_rng(0).integers(0, 256, 2**17, "uint8")
    arrays = [bits.view("float32"), bits.view("int64").reshape(2, -1), bits[:8].view("float16"), bits[:0], bits > 9]
    first, second = (list(map(relay.const, arrays)) for _ in range(2))
    assert_returns(relay.IRModule.from_expr(relay.Tuple([*first, *second, *first, relay.const(-0.0)])), tmp_path)


@pytest.mark.parametrize("name", ["yunet_n_dynamic.onnx", "deeplabv3_dm05_uint8.tflite"])
def test_imported_models(shared, tmp_path, name):
    module = relay.load(shared / "models" / name)
    assert_returns(module, tmp_path)
    assert_returns(optimized(module), tmp_path)


def test_a_module_with_a_user_s_operator_is_not_stored(tmp_path):
    op = relay.op.register("listing.own", relation=lambda call: call.type("data"), compute=abs, pattern="elemwise")
    module = relay.IRModule.from_expr(relay.Call(op, [relay.var("x", shape=(2,))]))
    write_module(Cache(tmp_path), "0" * 64, module, None, "a module")
    assert not Cache(tmp_path).entries()


def test_only_a_replaced_operator_makes_a_file_mean_something_else(tmp_path, monkeypatch):
    monkeypatch.setattr(operator, "_operators", dict(operator._operators))
    (path := tmp_path / "model.relay").write_text(TEXT)
    module, key = relay.load(path), program_key()
    record = {"relation": lambda call: call.type("data"), "compute": abs, "pattern": "elemwise"}
    relay.op.register("listing.unused", **record)
    assert program_key() == key
    relay.op.register("nn.leaky_relu", attributes={"alpha": 0.0}, replace=True, **record)
    assert "replacing.nn.leaky_relu" in str(relay.load(path)) != str(module)


def test_a_subclass_comes_back_as_the_expression_that_it_is(tmp_path):
    class Named(relay.Var):
        pass

    module = relay.IRModule.from_expr(-Named("x", relay.TensorType((2,))))
    write_module(Cache(tmp_path), "0" * 64, module, None, "a module")
    assert str(read_module(Cache(tmp_path), "0" * 64)[0]) == str(module)


def test_programs_that_differ_only_in_the_names_of_dims_do_not_share_an_entry():
    h, w = relay.Dim("h"), relay.Dim("w")
    image = np.zeros((1, 1, 4, 6), "float32")

    def resized(*dims):
        return relay.compile(relay.image.resize2d(relay.var("x", shape=(1, 1, *dims)), (h, w)), specialize=False)

    assert resized(h, w)(image).shape == (1, 1, 4, 6)
    assert resized(w, h)(image).shape == (1, 1, 6, 4)


def test_a_cached_import_keeps_the_names_and_formulas_of_dims(tmp_path):
    n = relay.Dim("n")
    x, y = relay.var("x", shape=(n, relay.Any())), relay.var("y", shape=(2 * n + 1, 3))
    (path := tmp_path / "model.relay").write_text(relay.IRModule.from_expr(relay.Tuple([x, y])).astext())
    first, cached = relay.load(path), relay.load(path)
    assert cached["main"].params[1].type_annotation.shape == (2 * n + 1, 3)
    assert cached.astext() == first.astext()
