"""Our session, beside ONNX Runtime's own."""

import pickle

import numpy as np
import onnx.parser
import onnxruntime as theirs
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors

import relay_ops.onnxruntime as ours
from relay_ops.onnxruntime.capi import onnxruntime_pybind11_state as errors
from tests.runtime.serving import run

FEED = {"x": np.arange(6, dtype="float32").reshape(2, 3), "picks": np.array([2, 0])}
HEADER = '<ir_version: 8, opset_import: ["": 13], producer_name: "maker", domain: "d", doc_string: "text">'


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    model = onnx.parser.parse_model(f"""{HEADER}
        pick (float[batch, 3] x, int64[?] picks, float[3] by) => (float[batch, 3] y, float[batch, count] z)
        <float[3] by = {{1, 2, 3}}> {{ y = Add(x, by)  z = Gather<axis = 1>(y, picks) }}""")
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.helper.set_model_props(model, {"character": "a\n字"})
    onnx.save(model, path := tmp_path_factory.mktemp("session") / "pick.onnx")
    return path


@pytest.fixture(scope="module")
def both(file):
    return ours.InferenceSession(file), theirs.InferenceSession(file, providers=["CPUExecutionProvider"])


def described(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    fields = [name for name in dir(theirs.ModelMetadata) if not name.startswith("_")]
    metadata = [getattr(session.get_modelmeta(), name) for name in fields]
    return (
        [[(item.name, item.type, item.shape) for item in items] for items in lists],
        metadata,
        session.get_providers(),
    )


def test_a_path_of_any_name_or_bytes_is_described_as_onnx_runtime_describes_it(file, both, tmp_path):
    (tmp_path / "model.bin").write_bytes(file.read_bytes())
    for source in (str(file), tmp_path / "model.bin", file.read_bytes()):
        assert described(ours.InferenceSession(source)) == described(both[1])


@pytest.mark.parametrize("names", [None, [], ["z"], ["z", "y", "z"]])
@pytest.mark.parametrize("changed", [{}, {"speaker": None}, {"picks": [1, -1]}, {"by": np.ones(3, "float32")}])
def test_chosen_outputs_lists_and_defaults(both, names, changed):
    np.testing.assert_equal(*(session.run(names, FEED | changed) for session in both))


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (["w"], FEED),
        (None, {"x": FEED["x"]}),
        (None, FEED | {"w": FEED["x"]}),
        (None, FEED | {"x": FEED["x"].astype("float64")}),
        (None, FEED | {"x": FEED["x"].T}),
        (None, FEED | {"picks": np.array([3])}),
    ],
)
def test_a_bad_call_raises_the_class_that_onnx_runtime_raises(both, names, feed):
    with pytest.raises(Exception) as raised:
        both[1].run(names, feed)
    with pytest.raises(getattr(errors, raised.typename, raised.type)):
        both[0].run(names, feed)


def test_so_does_a_bad_model(file, tmp_path):
    unknown = onnx.parser.parse_model(f"{HEADER} g (float[1] x) => (float[1] y) {{ y = Unknown(x) }}")
    for source, name in [
        (tmp_path / "none.onnx", "NoSuchFile"),
        (file.read_bytes()[:-9], "InvalidProtobuf"),
        (unknown.SerializeToString(), "InvalidGraph"),
    ]:
        for runtime, family in ((ours, errors), (theirs, their_errors)):
            with pytest.raises(getattr(family, name)):
                runtime.InferenceSession(source)


def test_options_are_honoured(file):
    options = ours.SessionOptions()
    options.intra_op_num_threads, options.use_deterministic_compute = 1, True
    options.graph_optimization_level = ours.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 2)
    providers = ["DmlExecutionProvider", ("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    with pytest.warns(match="DmlExecutionProvider is not available"):
        session = ours.InferenceSession(file, options, providers)
    assert session.get_providers() == ["CPUExecutionProvider"] and session.model._settings == (False, 0, 1)
    assert (session.get_inputs()[0].shape, session.get_outputs()[1].shape) == ([2, 3], [2, "count"])
    with pytest.raises(errors.InvalidArgument, match=r"must be Tensor\[\(2, 3\)"):
        session.run(None, FEED | {"x": FEED["x"][:1]})
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, FEED, ours.RunOptions(terminate=True))


def test_other_options_are_refused(file):
    for attempt in [
        lambda: ours.SessionOptions().add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda: ours.SessionOptions().register_custom_ops_library("custom.so"),
        lambda: ours.SessionOptions().add_initializer("by", None),
        lambda: ours.InferenceSession(file, ours.SessionOptions(optimized_model_filepath="saved.onnx")),
        lambda: ours.InferenceSession(file, None, ["CPUExecutionProvider"], [{"precision": "FP16"}]),
        lambda: ours.OrtValue.ortvalue_from_numpy(FEED["x"], "cuda"),
    ]:
        with pytest.raises(errors.NotImplemented, match="is not supported"):
            attempt()
    with pytest.raises(AttributeError):
        ours.SessionOptions().intra_op_threads = 1
    with pytest.raises(ValueError, match="must be a list"):
        ours.InferenceSession(file, providers="CPUExecutionProvider")


def test_values_and_bindings(both):
    def outcome(runtime, session):
        values = {name: runtime.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
        [z] = session.run_with_ort_values(["z"], values)
        binding, y = session.io_binding(), np.zeros((2, 3), "float32")
        binding.bind_input("x", "cpu", 0, np.float32, (2, 3), FEED["x"].ctypes.data)
        binding.bind_ortvalue_input("picks", values["picks"])
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        facts = z.shape(), z.data_type(), z.element_type(), z.device_name()
        return z.numpy().copy(), facts, y, binding.copy_outputs_to_cpu(), session.run(None, values)

    np.testing.assert_equal(*map(outcome, (ours, theirs), both))


def test_a_binding_follows_its_values_until_it_is_cleared(both):
    def outcome(runtime, session):
        x, y = (runtime.OrtValue.ortvalue_from_numpy(np.zeros((2, 3), "float32")) for _ in range(2))
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", x)
        binding.bind_cpu_input("picks", FEED["picks"])
        binding.bind_ortvalue_output("y", y)
        x.update_inplace(FEED["x"])
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        found = [value.numpy().copy() for value in (y, *binding.get_outputs())]
        binding.clear_binding_outputs()
        binding.bind_output("z")
        session.run_with_iobinding(binding)
        found += binding.copy_outputs_to_cpu()
        binding.clear_binding_inputs()
        with pytest.raises(Exception, match=r"(?i)input"):
            session.run_with_iobinding(binding)
        return found

    np.testing.assert_equal(*map(outcome, (ours, theirs), both))


@pytest.mark.parametrize("runtime", [ours, theirs])
def test_config_entries_are_kept(runtime):
    session, run = runtime.SessionOptions(), runtime.RunOptions()
    session.add_session_config_entry("session.disable_prepacking", "1")
    run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert session.get_session_config_entry("session.disable_prepacking") == "1"
    assert run.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    with pytest.raises(RuntimeError, match="absent"):
        run.get_run_config_entry("absent")


def test_an_input_of_no_declared_rank_takes_any():
    model = onnx.parser.parse_model(f"{HEADER} g (float[] x) => (float[] y) {{ y = Neg(x) }}")
    session = ours.InferenceSession(model.SerializeToString())
    assert described(session) == described(theirs.InferenceSession(model.SerializeToString()))
    for x in (FEED["x"], FEED["x"][0]):
        np.testing.assert_equal(session.run(None, {"x": x}), [-x])


def test_a_session_can_be_sent(both):
    np.testing.assert_equal(pickle.loads(pickle.dumps(both[0])).run(None, FEED), both[1].run(None, FEED))


def test_it_stands_in_for_onnx_runtime_and_never_imports_it(file, both):
    code = f"""
        import relay_ops.onnxruntime
        relay_ops.onnxruntime.install()
        from onnxruntime import InferenceSession, get_device
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        assert issubclass(NoSuchFile, relay.Error)
        print(InferenceSession({str(file)!r}).run(["z"], {{"x": [[1, 1, 1]], "picks": [2]}})[0].item(), get_device())
        assert "onnxruntime" not in open("/proc/self/maps").read() and "tvm" not in sys.modules
    """
    assert run(code) == "4.0 CPU"
    with pytest.raises(errors.Error, match="imported already"):
        ours.install()
