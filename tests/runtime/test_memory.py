import textwrap

import relay_ops as relay
from tests.runtime.serving import run, upscale

_SETUP = """
import resource
from relay_ops.runtime import pool
pool._MAX_SECONDS = float("inf")
model, source = relay.compile(module, specialize=False), np.ones(2**20, "float32")

def megabytes(mapped=False):
    # Pages of files are left out, since the system drops and reloads them as it likes.
    with open("/proc/self/statm") as file:
        size, resident, of_files = map(int, file.read().split()[:3])
    return (size if mapped else resident - of_files) * resource.getpagesize() // 2**20

def double(height, width):
    return model(source[: height * width].reshape(1, 1, height, width), 2)

double(2, 2)
"""


def measure(code):
    relay.compile(upscale())
    # glibc then returns each large buffer to the system as it is freed.
    return run(_SETUP + textwrap.dedent(code), MALLOC_MMAP_THRESHOLD_=2**17, TVM_NUM_THREADS=1)


def test_new_sizes_reuse_a_few_buffers():
    code = """
        before = megabytes()
        for height in range(100, 1000, 3):
            double(height, 1000)
        print(megabytes() - before)
    """
    assert int(measure(code)) < 40  # The largest result is 16 MB, so the powers of two up to it make 32.


def test_a_steady_workload_maps_no_new_pages():
    code = """
        address = double(1000, 1000).ctypes.data
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        assert {double(1000, 1000).ctypes.data for _ in range(5)} == {address}
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults)
    """
    assert int(measure(code)) < 100  # of 4000 pages a call


def test_idle_buffers_go_back_to_the_system_while_results_and_other_threads_are_unharmed():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        kept, before = double(1000, 1000), megabytes()
        burst = [double(1000, 1000) for _ in range(10)]
        del burst
        assert megabytes() - before > 100
        pool._MAX_SECONDS = 0
        with ThreadPoolExecutor(4) as callers:
            all(result.size for result in callers.map(lambda size: check(model, size, 50, 2), range(1, 200)))
        assert kept.min() == kept.max() == 1
        print(megabytes() - before)
    """
    assert int(measure(code)) < 15


def test_results_that_are_let_go_of_never_leave_more_than_the_bound_idle():
    code = """
        before = megabytes()
        burst = [double(1000, 1000)[0, 0, 5:] for _ in range(50)]
        assert megabytes() - before > 700
        while len(burst) > 1:
            burst.pop()
            assert megabytes() - before < 16 * len(burst) + 256 + 16
        print(burst[0].min(), burst[0].max())
    """
    assert measure(code).split() == ["1.0", "1.0"]


def test_running_out_of_memory_is_an_error_that_the_model_survives():
    code = """
        resource.setrlimit(resource.RLIMIT_AS, ((megabytes(mapped=True) + 100) * 2**20, resource.RLIM_INFINITY))
        os.dup2(1, 2)
        try:
            model(source.reshape(1, 1, 1024, 1024), 8)
        except relay.Error as error:
            print(error)
        check(model, 5, 5, 2)
    """
    assert "too little free memory" in measure(code)


_WORKSPACE = """
from relay_ops.plan.bands.settings import Banding, banding
x = relay.var("x", shape=(1, 1, relay.Any(), relay.Any()))
enlarged = relay.nn.upsampling(x, 10, 10)
with banding(Banding(enabled=False)):  # In bands it needs next to no workspace.
    network = relay.compile(relay.nn.upsampling(enlarged, 0.01, 0.01), specialize=False)

def through_400_megabytes(height=1000):
    return network(source[: height * 1000].reshape(1, 1, height, 1000))

through_400_megabytes(10)
before = megabytes()
"""


def test_a_large_workspace_stays_only_while_calls_of_its_size_follow_each_other():
    code = """
        pool._MAX_PAUSE_SECONDS = 600
        for height in (700, 1000, 900):
            through_400_megabytes(height)
            assert megabytes() - before < 30
        through_400_megabytes(900)
        assert megabytes() - before > 300
        through_400_megabytes(10)
        assert megabytes() - before < 30
    """
    measure(_WORKSPACE + textwrap.dedent(code))


def test_a_kept_workspace_goes_after_a_pause_and_any_goes_with_its_model():
    code = """
        import gc
        pool._MAX_PAUSE_SECONDS = 0.1
        for _ in range(3):
            through_400_megabytes()
        pool._sweeper.join()
        assert megabytes() - before < 30
        through_400_megabytes(300)
        assert megabytes() - before > 100
        del network
        gc.collect()
        assert megabytes() - before < 30
    """
    measure(_WORKSPACE + textwrap.dedent(code))


def test_a_large_result_that_outlives_its_model_gives_its_memory_back():
    code = """
        import gc
        before, result = megabytes(), model(source.reshape(1, 1, 1024, 1024), 9)
        del model
        gc.collect()
        assert result.min() == 1 and megabytes() - before > 300
        del result
        print(megabytes() - before)
    """
    assert int(measure(code)) < 30


def test_large_results_of_a_steady_stream_leave_nothing_behind():
    code = """
        before = megabytes()
        results = [model(source.reshape(1, 1, 1024, 1024), 9) for _ in range(3)]
        del results
        print(megabytes() - before)
    """
    assert int(measure(code)) < 30


def test_a_kernel_that_has_no_room_frees_its_scratch_on_every_thread():
    code = """
        order = relay.compile(relay.argsort(relay.var("x", shape=(relay.Any(), relay.Any()))), specialize=False)
        sizes = []
        for rows in (1, 2) * 6:
            try:
                order(np.zeros((rows, 10**7 // rows), "float32"))
            except relay.Error as error:
                assert "argsort: its scratch would take this call over the memory limit" in str(error)
                sizes.append(megabytes(mapped=True))
        print(len(sizes), sizes[-1] - sizes[3])
    """
    printed = run(_SETUP + textwrap.dedent(code), RELAY_OPS_MEMORY_LIMIT=200 * 2**20, TVM_NUM_THREADS=2)
    refusals, growth = printed.split()
    assert int(refusals) == 12 and int(growth) < 70


def test_what_the_heaps_of_calling_threads_keep_goes_back_with_the_pool():
    code = """
        import ctypes, threading
        ctypes.CDLL(None).mallopt(-3, 2**25)  # M_MMAP_THRESHOLD, as high as glibc raises it by itself
        ctypes.CDLL(None).mallopt(-1, 2**26)  # M_TRIM_THRESHOLD, likewise

        def serve():
            results = [double(1000, 1000) for _ in range(3)]
            del results
            held, pool._MAX_SECONDS = megabytes(), 0
            double(2, 2)
            print(held - megabytes())

        (thread := threading.Thread(target=serve)).start()
        thread.join()
    """
    assert int(measure(code)) > 30
