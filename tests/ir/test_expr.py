import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import relay_ops as relay

X = relay.var("x", shape=(1, 3, relay.Any(), relay.Any()))


def chain(length, last=1.0):
    y = X
    for _ in range(length):
        y = relay.nn.relu(y)
    return relay.IRModule.from_expr(y + relay.const(last))


def test_depth_is_no_limit():
    module = chain(10_000)
    assert relay.transform.InferType()(module)["main"].ret_type == X.type_annotation
    assert pickle.loads(pickle.dumps(module)) == module


def test_modules_are_equal_by_structure():
    assert chain(3) == chain(3)
    assert relay.parse(chain(3).astext()) == chain(3)
    assert chain(3) != chain(4)
    assert chain(3) != chain(3, last=2.0)


def test_a_constant_keeps_its_own_copy():
    data = np.zeros(3, ">f4")
    constant = relay.const(data)
    data[0] = 1
    assert constant.data.tolist() == [0, 0, 0]
    assert constant.data.dtype == np.float32


def test_python_numbers_take_relays_dtypes():
    assert [relay.const(value).data.dtype for value in (1, 1.0, True, [1, 2])] == ["int32", "float32", "bool", "int32"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: relay.var("x", shape=(1, -1)), r"a dim is -1.*relay.Any\(\)"),
        (lambda: relay.var("x", shape=(1,), dtype="complex64"), "dtype 'complex64' is not supported"),
        (lambda: relay.var("x", shape=(1,) * 17), "rank 17; the limit is 16"),
        (lambda: relay.const("one"), "cannot hold 'one'"),
        (lambda: relay.const(2**40), "cannot hold"),
        (lambda: relay.nn.relu(np.zeros(3)), "wrap data in relay.const"),
        (lambda: relay.nn.upsampling(X, 2, 2, method="lanczos"), "method is 'lanczos'; it must be one of"),
        (lambda: relay.nn.upsampling(X, "2", 2), "scale_h is '2'; it must be a number"),
        (lambda: relay.image.resize2d(X, (4.5, 4)), r"size is \(4.5, 4\); it must be a list of 2"),
        (lambda: relay.Call("nn.relu", [X], {"alpha": 1}), "nn.relu has no attribute 'alpha'"),
        (lambda: relay.Call("nn.upsampling", [X, X]), "takes 1 arguments"),
        (lambda: relay.Call("nn.upsamplin", [X]), "did you mean nn.upsampling"),
        (lambda: relay.Function(X, X), r"it takes a list, such as \[x\]"),
        (lambda: relay.Tuple(X), "it takes a list"),
        (lambda: relay.TupleGetItem(X, "0"), "index is '0'"),
        (lambda: relay.compile(chain(1), params="w.params"), "params is a str"),
        (lambda: relay.compile(chain(1), tune_logs=5), "a tuning log is given as 5"),
        (lambda: relay.runtime.load("~no-such-user"), "no-such-user"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(relay.Error, match=message):
        build()


def test_importing_and_typing_need_only_numpy():
    script = (
        "import sys, relay_ops as relay\n"
        "relay.parse('def @main(%x: Tensor[(1, 1, ?, ?), float32]) { nn.upsampling(%x, scale_h=2f, scale_w=2f) }')\n"
        "print({'tvm', 'tvm_ffi', 'onnx', 'PIL', 'torch', 'xgboost'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda expr: pickle.loads(pickle.dumps(expr))])
def test_neither_attributes_nor_data_can_be_changed_under_the_cache_s_keys(copied):
    call = copied(relay.clip(relay.const([1.0, 2.0]), 0, 5))
    for method, *arguments in [("__setitem__", "a_max", 1), ("__setattr__", "a_max", 1), ("update", {"a_max": 1})]:
        with pytest.raises(TypeError, match="build a new call"):
            getattr(call.attrs, method)(*arguments)
    with pytest.raises(ValueError, match="read-only"):
        call.args[0].data[0] = 7
    assert (call.attrs.a_max, call.args[0].data.tolist()) == (5, [1, 2])
