"""The functions that a program calls to run a section. They are the same for every model, so they are built once.

`PLAN` fills in a table and chooses. The program then takes the memory that the table asks for, and calls `RUN`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import ir, tirx

from relay_ops.codegen import dltensor, interrupts
from relay_ops.codegen.bands import merging
from relay_ops.codegen.bands.choosing import choose
from relay_ops.codegen.bands.records import Argument, Chain, DLTensor, Head
from relay_ops.codegen.bands.routines import HUGE, Code, Words, quotient, routine
from relay_ops.codegen.bands.tiles import activate
from relay_ops.codegen.bands.walking import measure, run_tiles
from relay_ops.codegen.lower import Functions, Lowered
from relay_ops.codegen.shape_function import capacity_of, refuse
from relay_ops.codegen.stretches import HEADER_WORDS, items_of
from relay_ops.plan.footprint import REFUSAL
from relay_ops.runtime.library import BAND_DRIVER
from relay_ops.schedules.backend import backend_for
from relay_ops.schedules.loops.builder import Array, Builder, pointer_type
from relay_ops.schedules.machine import Machine
from relay_ops.topi.arithmetic import Expr, equal, index

PLAN, RUN = f"{BAND_DRIVER}_plan", f"{BAND_DRIVER}_run"
_PLAN_TAKES = ("handle", "handle", "handle", "int64", "int64", "int64")
_MESSAGE_BYTES = 1024


def lower_driver(machine: Machine) -> Lowered:
    backend = backend_for(machine)
    code = Code(backend.builder(), gpu=bool(machine.cuda_arch))

    def run(code: Code, planned: Expr, workspace: Expr) -> None:
        head = Head(Words(dltensor.data_of(code.builder, planned, "int64")), 0)
        code.move(code.address(0), index(dltensor.first_byte(planned)), 8 * head.size)
        memory = dltensor.data_of(code.builder, workspace, "uint8")
        backend.prepare_output(code.builder, Array(memory, (head.workspace_bytes,), "uint8"))
        code.head.device = dltensor.device_of(workspace)
        _run(code, index(dltensor.first_byte(workspace)))

    entries = _entry(code, PLAN, _plan, _PLAN_TAKES) | _entry(code, RUN, run, ("handle", "handle"))
    return Lowered(code.builder.functions | entries)


def planning_functions(*, gpu: bool) -> Functions:
    """`PLAN` alone, which needs no GPU."""
    code = Code(Builder(), gpu=gpu)
    entry = _entry(code, PLAN, _plan, _PLAN_TAKES)
    return code.builder.functions | entry


def _entry(code: Code, symbol: str, write: Callable[..., None], kinds: Sequence[str]) -> Functions:
    """Its first argument is the table."""
    builder = code.builder
    table, *others = arguments = [tirx.Var("argument", kind) for kind in ("handle", *kinds)]
    with builder.block() as body:
        builder.emit(tirx.Bind(code.table, tirx.reinterpret(pointer_type("int64"), dltensor.first_byte(table))))
        builder.emit(code.declaration[0])
        write(code, *others)
    return {ir.GlobalVar(symbol): tirx.PrimFunc(arguments, body[0]).with_attr("global_symbol", symbol)}


def _fill(code: Code, content: Expr, heap: Expr, given: Expr) -> None:
    builder, head = code.builder, code.head
    words, items, slots = items_of(builder, content), items_of(builder, given), dltensor.data_of(builder, heap, "int64")
    code.move(code.address(0), tirx.reinterpret("int64", words.address()), 8 * Head(Words(words), 0).size)
    with builder.loop(head.patch_count) as number:
        patch = words + (head.size + 2 * number)
        code.words[patch[0]] = slots[patch[1]]
    with builder.loop(head.given_count) as number:
        item, at = (
            Argument(Words(items), 0).after(number),
            builder.let(words[head.size + 2 * head.patch_count + number]),
        )
        code.words[at] = item.value
        with builder.when(equal(item.kind, Argument.TENSOR_OBJECT)):
            address = tirx.reinterpret(pointer_type("int64"), item.value)
            tensor = DLTensor(Words(builder.pointer(address, "int64")), HEADER_WORDS)
            code.words[at] = tensor.data + tensor.byte_offset


def _plan(code: Code, content: Expr, heap: Expr, given: Expr, threads: Expr, room: Expr, limit: Expr) -> None:
    builder, head = code.builder, code.head
    _fill(code, content, heap, given)
    head.threads, head.room, head.low, head.high = tirx.max(threads, 1), room, head.links, head.links
    choose(code, limit < 0)
    with builder.when(head.workspace_bytes > room):
        text, limit = builder.stack("int8", _MESSAGE_BYTES), tirx.abs(limit)
        values = head.workspace_bytes + limit - room, limit, code.address(head.reason)
        spelled = text.address(), index(_MESSAGE_BYTES), "%lld".join(REFUSAL) + "%s"
        builder.emit(tirx.call_extern("int32", "snprintf", *spelled, *values))
        refuse(builder, text.address())
    head.capacity = head.workspace_bytes if code.gpu else capacity_of(head.workspace_bytes)


@routine
def _run(code: Code, workspace: Expr) -> None:
    builder, head = code.builder, code.head
    interrupts.poll(builder, code.words.pointer + head.clock.at, starts=True)
    with code.links() as link, builder.when(link.escapes < 1):
        link.address = workspace + link.offset
    with code.chains() as chain:
        activate(code, chain)
        code.assign(head.cutting, chain.chosen)
        measure(code, HUGE)
        _run_chain(code, chain, workspace + head.held_bytes)
        head.done_cycles += chain.chosen.cycles


def _run_chain(code: Code, chain: Chain, base: Expr) -> None:
    builder, head = code.builder, code.head
    tasks, tiles, size, words = chain.chosen.tasks, chain.chosen.tiles, head.bytes, head.task_words
    head.scratch = quotient(head.room - head.held_bytes - tasks * size, tasks)
    with code.active_links() as link, builder.when(link.merge > 0):
        merging.clear(code, link)
    with builder.loop(tasks) as task:
        own = Head(code.words, builder.let(task * words))
        code.move(code.address(own.at), code.address(0), 8 * words)
        own.root, own.base = -own.at, base + task * size

    def fail() -> None:
        head.has_failed = 1

    if code.gpu:
        run_tiles(code, 0, tiles)
    else:
        builder.threads = tasks
        with builder.parallel(tasks, cost=index(HUGE)) as (first, last), builder.loop(first, last) as task:
            bounds = (quotient(tiles * (task + end), tasks) for end in (0, 1))
            run_tiles(code, *bounds, table=task * words, fails=fail)  # type: ignore[call-arg]
    with code.active_links() as link, builder.when(link.merge > 0):
        merging.finish(code, link, tasks)
