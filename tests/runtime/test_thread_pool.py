"""The pool by itself, with tasks written in Python. Those that meet at a barrier must each have a thread."""

import textwrap

import pytest

from relay_ops.codegen.linker import link
from relay_ops.codegen.thread_pool import thread_pool_object
from tests.runtime.serving import run

_SETUP = """
import ctypes, signal, threading
from pathlib import Path
from relay_ops.runtime.library import ffi
signal.alarm(100)
tvm_ffi = ffi()
Task = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.c_void_p)
address = ctypes.c_void_p.in_dll(ctypes.CDLL(os.environ["POOL"]), "relay_ops_thread_pool_1").value
native = ctypes.CFUNCTYPE(ctypes.c_int, Task, ctypes.c_void_p)(address)

def launch(count, task):
    function = Task(lambda number, group, closure: task(number, group[2]) or 0)
    return native(function, ctypes.byref(ctypes.c_int64(count)))
"""


@pytest.fixture(scope="module")
def with_pool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    link(folder / "pool.so", [thread_pool_object(folder)])
    return lambda code: run(_SETUP + textwrap.dedent(code), POOL=folder / "pool.so")


def test_a_task_keeps_its_thread_which_takes_no_signals(with_pool):
    code = """
        import time
        places, blocked = set(), {}

        def task(number, count):
            together.wait()
            places.add((number, threading.get_native_id()))
            blocked[number] = signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])

        for count in (2, 4, 3, 4):
            together = threading.Barrier(count)
            assert launch(count, task) == 0
            time.sleep(0.05)
        print(len(places), (0, os.getpid()) in places, sorted(blocked.items()))
    """
    assert with_pool(code) == "4 True [(0, False), (1, True), (2, True), (3, True)]"


def test_the_error_of_any_task_reaches_the_caller_with_its_kind_and_only_once(with_pool):
    code = """
        together = threading.Barrier(3)

        def task(number, count):
            together.wait()
            if number == failing:
                tvm_ffi.LIB.TVMFFIErrorSetRaisedFromCStr(b"MemoryError", b"task %d" % number)
                return -1

        SafeCall = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
        kernel = SafeCall(lambda *_: launch(3, task))
        function = tvm_ffi.Function.__from_extern_c__(ctypes.cast(kernel, ctypes.c_void_p).value)
        for failing in (0, 1, 2, None):
            try:
                print(function())
            except MemoryError as error:
                print(error)
    """
    assert with_pool(code).splitlines() == ["task 0", "task 1", "task 2", "None"]


def test_overlapping_and_nested_launches_run_each_task_once_on_the_workers_of_the_largest(with_pool):
    code = """
        from concurrent.futures import ThreadPoolExecutor

        def counted(wanted, inner=lambda: None):
            seen = []
            launch(wanted, lambda *task: (seen.append(task), inner())[1])
            count = seen[0][1]
            assert count <= wanted and sorted(seen) == [(number, count) for number in range(count)]

        def serve(caller):
            for step in range(100):
                counted(2 + (caller + step) % 3, lambda: counted(2))

        with ThreadPoolExecutor(5) as callers:
            list(callers.map(serve, range(5)))
        together = threading.Barrier(4)
        launch(4, lambda *_: together.wait() and 0)
        names = [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]
        print(names.count("relay-ops"))
    """
    assert with_pool(code) == "3"


def test_tasks_run_where_no_thread_can_be_started(with_pool):
    code = """
        libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(2**60))
        libc.pthread_setattr_default_np(attributes)
        seen = []
        launch(3, lambda number, count: seen.append((number, threading.get_native_id() == os.getpid())))
        print(seen)
    """
    assert with_pool(code) == "[(0, True), (1, True), (2, True)]"
