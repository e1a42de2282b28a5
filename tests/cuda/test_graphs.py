"""Launches that are held back, and made as CUDA graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import relay_ops as relay
from tests.cuda.templates import var, whole_numbers
from tests.support import assert_matches


def chain(length):
    """Each link is a kernel, or where it is a long sum, two with scratch between them."""
    y = var(None, None)
    for link in range(length):
        y = relay.mod(y + relay.sum(y, [1], keepdims=True) if link == 5 else relay.cumsum(y, 0), relay.const(7.0))
    return relay.IRModule.from_expr(y)


def test_a_graph_serves_other_sizes_and_data_and_goes_with_its_model(gpu):
    gc.collect()
    module, allocated = chain(20), gpu.allocated
    model, expected = relay.compile(module, "cuda", specialize=False), relay.compile(module, specialize=False)
    replays = []
    for shape in [(3, 5), (2, 7), (4, 9), (300, 2), (1, 1), *[(1, 2100)] * 4]:
        data, before = whole_numbers(shape), gpu.graph_launches
        assert_matches(model(data), expected(data))
        replays.append(gpu.graph_launches - before)
    assert replays[:2] == [0, 0] and min(replays[2:5]) > 1 and replays[-1] > 1
    del model
    gc.collect()
    assert (gpu.graphs, gpu.allocated) == (0, allocated)


def test_threads_share_a_model_s_graphs(gpu):
    module = chain(6)
    model, expected = relay.compile(module, "cuda", specialize=False), relay.compile(module, specialize=False)
    inputs = [whole_numbers((2 + n % 5, 3)) + n for n in range(40)]
    with ThreadPoolExecutor(4) as threads:
        for found, data in zip(threads.map(model, inputs), inputs, strict=True):
            assert_matches(found, expected(data))


def test_the_host_reads_what_held_launches_compute_and_a_failed_call_leaves_nothing(gpu):
    x = var(None, dtype="int32")
    indices = relay.cumsum(relay.cumsum(relay.cumsum(relay.cumsum(x))))
    model = relay.compile(relay.cumsum(relay.gather(x, 0, indices)), "cuda", specialize=False)
    allocated = gpu.allocated
    for _ in range(4):
        assert_matches(model(np.int32([0, 0, 1])), np.int32([0, 0, 0]))
        with pytest.raises(relay.Error, match="gather"):
            model(np.int32([1, 1, 1]))
    gc.collect()
    assert gpu.allocated == allocated
