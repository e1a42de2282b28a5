import shlex

import numpy as np

from relay_ops.store.cache import Cache
from tests.runtime.serving import ROOT, image, run

RUN = ["run", str(ROOT / "examples/cpp/upscale.relay"), "-i", "image=in.npy", "-i", "scale=2", "-o", "out.npy"]


def test_it_shows_lists_and_clears_what_a_run_left(command, tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_OPS_CACHE", str(tmp_path / "cache"))
    assert command("cache").out == f"{tmp_path}/cache: 0 entries, 0.0 MiB of at most 16384.0 MiB\n"
    assert not (tmp_path / "cache").exists()
    np.save("in.npy", image(2, 3))
    command(shlex.join(RUN))
    summary, module, kernel, program, imported = command("cache list").out.splitlines()
    assert ("4 entries" in summary, "for all inputs" in module, "kernel dyn.nn.upsampling" in kernel) == (True,) * 3
    assert "program" in program and "import of upscale.relay" in imported
    (path := Cache().entries()[0].path).chmod(0o600)
    path.write_bytes(b"")
    assert command(shlex.join(RUN)).err.startswith("relay-ops: warning: a damaged entry")
    assert "0 entries" in command("cache clear").out
    assert not list((tmp_path / "cache").iterdir())
    command("cache purge", fails="invalid choice")


def test_with_a_warm_cache_run_imports_neither_the_compiler_nor_torch(command):
    np.save("in.npy", image(2, 3))
    command(shlex.join(RUN))
    code = f"""
        from relay_ops.cli import main
        sys.argv[1:] = {RUN!r}
        print(main(), [name for name in ("tvm", "torch", "xgboost", "onnx") if sys.modules.get(name)])
    """
    assert run(code, PATH="").splitlines()[-1] == "0 []"
