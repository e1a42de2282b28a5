"""The builder of a kernel for a GPU: a function on the host, which chooses forms and launches device code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tvm import ir, tirx

from relay_ops.dtypes import DTYPES, item_bytes
from relay_ops.schedules.cuda.codegen import device_source
from relay_ops.schedules.loops.builder import Builder, Pointer, pointer_type
from relay_ops.topi.arithmetic import Expr, convert, element_dtype, equal, index, is_float

# Every tensor, scratch, shared and register array starts at a multiple of this.
VECTOR_BYTES = 16
_SOURCE = "cuda_source"


class CudaBuilder(Builder):
    """Its pointers are to the GPU's memory, which only device code may read."""

    def __init__(self) -> None:
        super().__init__()
        # While device code is being written, how many of the open blocks are the host's.
        self._host_blocks = 0

    def let(self, value: Expr) -> Expr:
        if not self._host_blocks or isinstance(value, int | tirx.Var | tirx.IntImm | tirx.FloatImm):
            return super().let(value)
        return self.bind(value)  # No pass of TVM's sees device code, so it needs no cell.

    def hidden(self, count: Any, *, bounded: bool = False) -> Expr:
        return count

    def _on_stack(self, dtype: str, count: int) -> tirx.Buffer:
        return self.declare(dtype, count, "local").buffer if self._host_blocks else super()._on_stack(dtype, count)

    def declare(self, dtype: str, count: int, scope: str) -> Pointer:
        """An array of the thread's (`local`) or of the block's (`shared`)."""
        buffer = tirx.decl_buffer([index(count)], dtype, scope, scope=scope, data_alignment=VECTOR_BYTES, layout=None)
        self.emit(tirx.AllocBuffer(buffer))
        return Pointer(self, buffer, dtype, index(0))

    def scratch(self, dtype: str, count: Any) -> Pointer:
        """Memory on the GPU for the launches up to the end of the current block."""
        assert not self._host_blocks, "scratch is taken on the host, before a launch"
        size = index(count) * item_bytes(dtype)
        self.claim(size)
        address = self.let(tirx.call_extern(pointer_type(dtype), "relay_ops_take_scratch", size))
        with self.when(tirx.isnullptr(address)):
            self.emit(tirx.tvm_throw_last_error())
        self._cleanups[-1].append(tirx.Evaluate(tirx.call_extern("void", "relay_ops_drop_scratch", address)))
        return self.pointer(address, dtype)

    def parallel(self, items: Any, **options: Any) -> Any:
        raise AssertionError("a GPU's kernel shares its work with `launch`")

    @contextmanager
    def on_host(self) -> Iterator[None]:
        """Within device code: write statements that the host runs before the launch."""
        depth, blocks, cleanups = self._host_blocks, self._blocks, self._cleanups
        self._host_blocks, self._blocks, self._cleanups = 0, blocks[:depth], cleanups[:depth]
        try:
            yield
        finally:
            self._host_blocks, self._blocks, self._cleanups = depth, blocks, cleanups

    @contextmanager
    def on_device(self, blocks: Expr, threads: int, *, roomy: bool = False) -> Iterator[tuple[Expr, Expr]]:
        """Write device code, given the numbers of its block and of its thread. What it uses becomes its arguments."""
        assert not self._host_blocks, "launches do not nest"
        # More blocks than one grid holds take several launches, each of which is told where it starts.
        first_block = tirx.Var("first_block", "int64")
        self._host_blocks = len(self._blocks)
        try:
            with self.block() as body:
                block, thread = (tirx.call_pure_extern("int32", f"{name}_number") for name in ("block", "thread"))
                yield self.let(first_block + index(block)), self.let(thread)
        finally:
            self._host_blocks = 0
        free = list(tirx.analysis.undefined_vars(body[0], [first_block]))
        arguments = list(dict.fromkeys(self._addresses.get(variable, variable) for variable in free))
        declarations = [tirx.DeclBuffer(v, data=self._addresses[v]) for v in free if v in self._addresses]
        function = tirx.PrimFunc([first_block, *arguments], tirx.stmt_seq(*declarations, body[0]))
        name, source = device_source(function, threads, roomy=roomy)
        self.functions[ir.GlobalVar(name)] = tirx.PrimFunc([], tirx.Evaluate(0)).with_attr(_SOURCE, source)
        slots = self.stack("int64", len(arguments) + 1)
        for place, argument in enumerate(arguments, 1):
            slots[place] = _as_slot(argument)
        launch = slots.address(), index(len(arguments) + 1), index(blocks), index(threads)
        with self.when(tirx.Not(equal(self.let(tirx.call_extern("int32", f"launch_{name}", *launch)), 0))):
            self.emit(tirx.tvm_throw_last_error())


def _as_slot(value: Expr) -> Expr:
    """An integer whose first bytes are the value's."""
    if not isinstance(value.ty, ir.PrimType):
        return tirx.reinterpret("int64", value)
    if is_float(value):
        value = tirx.reinterpret(f"int{DTYPES[element_dtype(value)].bits}", value)
    return convert(value, "int64")


def split_functions(functions: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[str, str]]:
    """What a builder wrote: the host's functions, and the source of each device function by its name."""
    sources = {name.name_hint: str(f.attrs[_SOURCE]) for name, f in functions.items() if _SOURCE in f.attrs}
    return {name: function for name, function in functions.items() if name.name_hint not in sources}, sources
