"""The object file of the thread pool, which every library of kernels for a CPU links."""

from pathlib import Path

import tvm

_SOURCE = Path(__file__).with_suffix(".ll")


def thread_pool_object(folder: Path) -> Path:
    """Writes it in `folder`, for any CPU of this machine's architecture."""
    source, output = folder / _SOURCE.name, folder / "thread_pool.o"
    source.write_text(f'target triple = "{tvm.target.codegen.llvm_get_system_triple()}"\n{_SOURCE.read_text()}')
    tvm.get_global_func("ffi.Module.load_from_file.ll")(str(source), "ll").write_to_file(str(output))
    return output
