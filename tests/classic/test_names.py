"""The paths that scripts for TVM 0.19 import."""

import importlib
import subprocess
import sys
from operator import attrgetter

import numpy as np
import pytest

import relay_ops
import relay_ops.classic as tvm
from docs import make_api
from relay_ops.classic import _paths, autotvm, relay, te
from relay_ops.classic._static import as_in_relay
from relay_ops.classic.contrib.download import download_testdata
from tests.support import assert_matches

# Relay's `op` holds builders, where ours has arithmetic on dims.
SHADOWED = {f"relay.op.{name}" for name in ("cast", "equal", "maximum", "minimum")}


def test_relay_shares_every_public_class_and_function():
    shown = {name: (attrgetter(name)(tvm), value) for name, value in make_api.public()}
    differing = {name for name, (found, value) in shown.items() if found is not as_in_relay(value)}
    importers = {f"relay.frontend.{name}" for name in relay_ops.frontend.__all__}
    assert differing == {"relay.const", "relay.load_param_dict", *importers} | SHADOWED
    assert relay.op.nn.conv2d is relay.nn.conv2d is relay_ops.nn.conv2d
    assert relay.op.cast is relay.op.tensor.cast is relay_ops.cast
    assert relay.ty.Any is relay.expr.Any is relay_ops.Any


@pytest.mark.parametrize("path", _paths._SOURCES)
def test_each_path_can_be_imported_with_a_star(path):
    module = importlib.import_module(f"relay_ops.classic.{path}")
    assert all(hasattr(module, name) for name in module.__all__) and "np" not in module.__all__


def test_importing_it_loads_no_compiler():
    script = "import sys; from relay_ops.classic import relay; relay.build; assert 'tvm' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("use", "feature"),
    [
        (lambda: relay.transform.gradient(None), "gradients"),
        (lambda: importlib.import_module("relay_ops.classic.relay.prelude").Prelude(), "algebraic data types"),
        (lambda: relay.nn.sparse_dense(None, None), "sparse operators"),
        (lambda: relay.op.get("nn.bitserial_dense"), "bit-serial operators"),
        (lambda: relay.transform.PartitionGraph(), "BYOC"),
        (lambda: tvm.micro.export_model_library_format(None), "microTVM"),
        (lambda: relay.frontend.from_keras(None), "importers"),
        (lambda: autotvm.template("name"), "tensor expressions"),
        (lambda: te.placeholder((1,)), "tensor expressions"),
    ],
)
def test_what_is_left_out_says_so(use, feature):
    with pytest.raises(tvm.TVMError, match=f"{feature}.* left out of relay-ops"):
        use()


def test_what_only_steers_a_build_is_accepted():
    x = relay.var("x")
    assert relay.annotation.stop_fusion(x) is x and tvm.get_global_func("tvm.contrib.cublas.matmul", True) is None
    with relay.build_config(opt_level=3):
        assert tvm.transform.PassContext.current().opt_level == 3


def test_an_unknown_name_is_missing_as_usual():
    assert not hasattr(relay.nn, "nonsense")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("relay_ops.classic.relay.nonsense")


def test_constants_narrow_as_in_relay():
    assert_matches(relay.const(np.ones(2)).data.numpy(), np.ones(2, "float32"))
    assert_matches(relay.const(np.arange(2)).data.numpy(), np.arange(2, dtype="int32"))
    assert_matches(relay.const(tvm.nd.array(np.ones(2))).data.numpy(), np.ones(2))
    with pytest.raises(tvm.TVMError, match="give dtype"):
        relay.const(np.array([2**40]))


def test_parameters_are_saved_and_loaded_as_arrays_of_relay_s(tmp_path):
    tvm.runtime.save_param_dict_to_file({"w": tvm.nd.array(np.arange(3))}, tmp_path / "params")
    assert_matches(tvm.runtime.load_param_dict_from_file(tmp_path / "params")["w"].numpy(), np.arange(3))


def test_the_type_and_value_of_an_expression():
    doubled = relay.concatenate([relay.var("x", shape=(2,))] * 2, 0)
    assert relay.frontend.common.infer_shape(doubled) == (4,)
    params = {"x": np.float32([1, 2]), "other": np.float32(0)}
    assert_matches(relay.frontend.common.infer_value(doubled, params).numpy(), np.float32([1, 2, 1, 2]))


def test_a_temporary_folder_goes_with_its_object():
    folder = tvm.contrib.utils.tempdir()
    (path := folder / "file").touch()
    assert folder.listdir() == ["file"] and folder.relpath("file") == str(path)
    del folder
    assert not path.parent.exists()


def test_a_file_is_downloaded_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_DATA_ROOT_PATH", str(tmp_path))
    (source := tmp_path / "source").write_text("first")
    download_testdata(source.as_uri(), "labels.txt", module="data")
    source.unlink()
    assert download_testdata(source.as_uri(), "labels.txt", module="data") == str(tmp_path / "data/labels.txt")
    assert (tmp_path / "data/labels.txt").read_text() == "first"
    with pytest.raises(tvm.TVMError, match="cannot be downloaded"):
        download_testdata(source.as_uri(), "other.txt")
