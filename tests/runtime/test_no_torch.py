"""PyTorch takes seconds to import, so all but one of these tests put a stand-in of that name on the path."""

import pytest

from tests.runtime.serving import ROOT, run


@pytest.fixture
def with_stand_in(tmp_path):
    (tmp_path / "torch.py").write_text("")
    return {"PYTHONPATH": f"{tmp_path}:{ROOT}"}


def test_a_cold_and_a_warm_compile_leave_it_alone(with_stand_in, tmp_path):
    code = """
        relay.compile(relay.nn.relu(relay.var("x", shape=(2,))))(np.ones(2, "float32"))
        print("tvm" in sys.modules, "torch" in sys.modules)
    """
    printed = [run(code, RELAY_OPS_CACHE=tmp_path / "cache", **with_stand_in) for _ in range(2)]
    assert printed == ["True False", "False False"]


def test_the_exported_loader_leaves_it_alone(with_stand_in, folder):
    code = f"""
        sys.path.append({str(folder / "python")!r})
        import relay_ops_loader
        check(relay_ops_loader.load({str(folder)!r}), 2, 3, 2)
        print("torch" in sys.modules)
    """
    assert run(code, **with_stand_in) == "False"


def test_the_program_s_own_import_of_tvm_still_finds_it(with_stand_in):
    code = """
        class Witness:
            def find_spec(self, name, *_):
                if name == "torch":
                    sys.exit(print("asked"))

        sys.meta_path.insert(1, Witness())
        import tvm_ffi
    """
    assert run(code, **with_stand_in) == "asked"


def test_once_the_program_has_imported_it_tvm_finds_its_parts_too(tmp_path):
    for name, text in {"torch/__init__.py": "", "torch/part.py": "", "tvm.py": "import torch.part"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    code = """
        import torch
        from relay_ops import workers
        workers._import_compiler()
        print(torch.part.__name__)
    """
    assert run(code, PYTHONPATH=f"{tmp_path}:{ROOT}") == "torch.part"


def test_another_thread_imports_it_in_the_middle_of_a_load_and_its_tensors_are_inputs(exported):
    code = f"""
        import importlib, threading

        class Interrupter:
            def find_spec(self, name, *_):
                if name == "tvm_ffi.container":
                    assert "torch" not in sys.modules
                    other.start()

        other = threading.Thread(target=importlib.import_module, args=["torch"])
        sys.meta_path.insert(0, Interrupter())
        model = relay.runtime.load({str(exported)!r})
        other.join()
        print(model(sys.modules["torch"].ones(1, 1, 2, 3), 2).sum())
    """
    assert run(code) == "24.0"
