"""The CUDA templates beyond 2^31 elements, and their tuning records."""

import numpy as np
import pytest
import tvm_ffi

import relay_ops as relay
from relay_ops.codegen.choices import Choices, this_device, workload_of
from relay_ops.plan.steps import make_plan
from relay_ops.schedules import registry
from relay_ops.schedules.cuda import launch
from relay_ops.schedules.machine import cuda_machine
from relay_ops.schedules.tuning.records import Record, to_line
from relay_ops.schedules.tuning.versions import version_of
from tests.cuda.libraries import Foreign
from tests.cuda.templates import check, var, whole_numbers
from tests.cuda.test_network_templates import SAME, layer
from tests.cuda.test_resize_template import interpolate, sizes
from tests.support import assert_matches, random_data


def test_the_kernels_with_64_bit_indices(monkeypatch):
    monkeypatch.setattr(launch, "NARROW_LIMIT", 0)
    results = [
        interpolate(var(1, 3, 19, 3, dtype="uint8"), sizes(4, 23)),
        relay.nn.depth_to_space(var(1, 8, 3, 19), 2),
        relay.nn.space_to_batch_nd(var(1, 3, 19, 2), (2, 2), ((0, 1), (1, 0))),
        relay.transpose(var(3, 19, 37), (0, 2, 1)),
        layer("nn.conv2d", var(1, 3, 19, 4), (3, 3, 4, 5), **SAME),
        layer("nn.conv2d_transpose", var(1, 3, 19, 4), (3, 3, 4, 5), strides=(2, 2)),
        layer("qnn.dense", var(19, 23, dtype="uint8"), (7, 23)),
        layer("nn.conv2d", var(1, 3, 19, 4), (3, 3, 1, 4), groups=4, **SAME),
        relay.nn.avg_pool2d(var(1, 2, 3, 19), (2, 2)),
        relay.sum(var(2, 2119), [1]),
        relay.nn.softmax(var(3, 19)),
    ]
    check(results, data=whole_numbers, tolerance=1e-6)


@pytest.mark.parametrize("name", ["resize", "conv2d"])
def test_more_than_two_billion_results(gpu, name):
    """Each fills its last image with that image's one value. Only the blocks at the ends of the grid run."""
    data, x = random_data((33_000, 1, 1, 1), "uint8"), var(33_000, 1, 1, 1, dtype="uint8")
    if name == "resize":
        y = interpolate(x, sizes(256, 256))
    else:
        numbers = map(relay.const, [np.ones((1, 1, 1, 1 << 16), "uint8"), 0, 0, 1.0, 1.0])
        y = relay.Call("qnn.conv2d", [x, *numbers], {"data_layout": "NHWC", "kernel_layout": "HWIO"})
    model = relay.compile(relay.cast(y, "uint8"), "cuda", specialize=False)
    gpu.edge_blocks = 64 if name == "resize" else 2
    result = model(Foreign(model, data))
    with result._stream:
        end = model._gpu.view(result._tensor, (33_000 << 16) - 99, tvm_ffi.Shape([99]), tvm_ffi.dtype("uint8"))
        assert_matches(model._gpu.download(end), np.full(99, data.flat[-1]))


def test_each_template_has_a_version_of_its_own_on_a_gpu():
    sm_90, names = cuda_machine(90), registry.CUDA
    on_a_gpu = {version_of(name, sm_90) for name in names}
    assert version_of("no such template", sm_90) not in on_a_gpu
    assert not on_a_gpu & set(map(version_of, names))


def test_a_record_serves_its_own_gpu_at_nearby_sizes(tmp_path):
    def kernel(width):
        return make_plan(relay.IRModule.from_expr(interpolate(var(1, 50, width, 3), sizes(90, 2 * width)))).kernels[0]

    sm_90, log = cuda_machine(90), tmp_path / "log.jsonl"
    record = Record(workload_of(kernel(60), sm_90), this_device(sm_90), True, {"rows": 64}, 1.0, 2.0, None, 1.0)
    log.write_text(to_line(record))
    assert Choices(sm_90, log).config(kernel(70))["rows"] == 64
    assert Choices(cuda_machine(80), log).config(kernel(70)) == {}
