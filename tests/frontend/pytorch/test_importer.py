"""What `from_pytorch` takes and refuses, and how it holds inputs to what the export assumed."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import relay_ops as relay
from relay_ops.frontend import from_pytorch
from relay_ops.frontend.pytorch.tracing import assuming_little
from tests.frontend.pytorch.eager import Lambda, assert_same, checked, compiled, image, interpreted, reloaded, type_at

IMAGE = [("x", (1, 2, None, None))]


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.unused = nn.Parameter(image(3)), nn.Parameter(image(2))
        self.register_buffer("mean", image(1, 3), persistent=False)
        self.table = image(3, 1)

    def forward(self, images, gain):
        total = (images["left"] - self.mean) * self.weight + images["right"][0] * gain
        return {"sum": total, "more": (None, [total @ self.table, total.shape[0]], self.table)}


def test_nested_inputs_and_outputs_with_weights_of_every_kind():
    model, rows = Pair(), {0: Dim("rows")}
    example = ({"left": image(4, 3), "right": [image(4, 3) + 1]}, 2.5)
    program = torch.export.export(model, example, dynamic_shapes=({"left": rows, "right": [rows]}, None))
    module, params = from_pytorch(program)
    assert [item.name_hint for item in module["main"].params] == ["images_left", "images_right_0", "weight", "mean"]
    assert not np.shares_memory(params["weight"], model.weight.detach().numpy())
    run, left = compiled(relay.parse(module.astext()), params), image(7, 3)
    expected = model({"left": left, "right": [-left]}, 2.5)
    total, product, count, table = run(left, -left)
    np.testing.assert_allclose(total, expected["sum"].detach(), atol=1e-5)
    np.testing.assert_allclose(product, expected["more"][1][0].detach(), atol=1e-5)
    assert (count, table.tolist()) == (7, model.table.tolist())
    with pytest.raises(relay.Error, match=r"images_right_0.*\b1\b"):
        run(left, left[:1])


def branching(x):
    return (x + 1 if x.shape[2] % 2 == 0 and x.shape[2] != x.shape[3] else x - 1)[..., :9]


@pytest.mark.parametrize("form", ["program", "reloaded"])
def test_a_size_that_would_take_another_branch_of_a_program_is_refused(form):
    model = Lambda(branching)
    program = torch.export.export(model, (image(1, 2, 6, 12),), dynamic_shapes=(({2: Dim.AUTO, 3: Dim.AUTO},),))
    run = compiled(*from_pytorch(program if form == "program" else reloaded(program), IMAGE))
    assert_same(run, model, image(1, 2, 4, 11))
    for size in ((5, 11), (12, 12)):
        with pytest.raises(relay.Error, match=rf"assumption: .*x\.shape\[2\].* x has shape \(1, 2, {size[0]}, "):
            run(image(1, 2, *size))


def test_a_branch_is_followed_though_a_layer_had_asked_the_same():
    def head(x, conv):
        x = conv(x)
        return x + 1 if x.shape[2] > 1 else x - 1

    run = checked(*from_pytorch(model := Lambda(head, conv=nn.Conv2d(2, 2, 4, 4)), IMAGE))
    for size in ((8, 4), (4, 8)):
        assert_same(run, model, image(1, 2, *size))


def test_a_module_is_not_held_to_what_only_pytorchs_kernels_asked():
    def network(x, first, second):
        x = second(first(F.max_pool2d(x, 2, 2, 1, ceil_mode=True)).permute(0, 1, 3, 2))
        return x.reshape(1, -1, x.shape[2] * x.shape[3]), F.avg_pool2d(x, 3, 3, 1, ceil_mode=True)

    model = Lambda(network, first=nn.Conv2d(2, 3, 2, 2), second=nn.Conv2d(3, 2, 2, 2))
    run = compiled(*from_pytorch(model, IMAGE))
    for size in ((6, 7), (15, 22), (23, 31)):
        assert_same(run, model, image(1, 2, *size))


def test_the_pooled_length_that_is_traced_is_pytorchs():
    length = torch._meta_registrations.pooling_output_shape
    cases = itertools.product(range(1, 14), range(1, 6), range(3), range(1, 6), (1, 2), (False, True))
    cases = [case for case in cases if case[2] <= ((case[1] - 1) * case[4] + 1) // 2]
    with assuming_little():
        traced = [length(*case) for case in cases]
    assert traced == [length(*case) for case in cases]


def test_sizes_that_clash_name_their_node():
    module, _ = from_pytorch(Lambda(lambda x: x + F.interpolate(F.max_pool2d(x, 2), scale_factor=2)), IMAGE)
    with pytest.raises(relay.Error, match=r"^add \(add\): .*7.*6"):
        type_at(module, (1, 2, 7, 8))


def test_ranges_and_derived_dims_are_checked():
    model, half = Lambda(lambda x, y: y + x[0]), Dim("half", min=3, max=8)
    program = torch.export.export(model, (image(9), image(4)), dynamic_shapes=(({0: 2 * half + 1}, {0: half}),))
    run = compiled(*from_pytorch(program, [("x", [None]), ("y", [None])]))
    assert_same(run, model, image(17), image(8))
    for x, y, reason in ((8, 4, "multiple of 2"), (19, 9, "<= "), (5, 2, ">= "), (9, 5, r"y\.shape\[0\] == ")):
        with pytest.raises(relay.Error, match=reason):
            run(image(x), image(y))
    with pytest.raises(relay.Error, match="multiple of 2"):
        from_pytorch(program, [("x", [8]), ("y", [4])])


def test_a_size_read_from_the_data_and_its_assertion():
    def head(x, count):
        count = count.item()
        torch._check(count >= 0)
        torch._check(count <= 5)
        return x.narrow(0, 0, count) * 2

    run = compiled(*from_pytorch(model := Lambda(head), [("x", (6,)), ("count", ((), torch.int64))]))
    assert_same(run, model, image(6), torch.tensor(3))
    with pytest.raises(relay.Error, match="<= 5"):
        run(image(6), torch.tensor(6))


def test_a_size_given_as_an_integer_argument():
    model = Lambda(lambda x, size: F.interpolate(x, size))
    program = torch.export.export(model, (image(1, 2, 5), 7), dynamic_shapes=((None, Dim.DYNAMIC),))
    assert_same(interpreted(*from_pytorch(program)), model, image(1, 2, 5), 11)


def test_a_channels_last_model_but_no_other_use_of_strides():
    model, x = nn.AdaptiveAvgPool2d(1), image(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert_same(interpreted(*from_pytorch(torch.export.export(model, (x,)).run_decompositions())), model, x)
    with pytest.raises(relay.Error, match="depends on how the tensor is stored"):
        from_pytorch(Lambda(lambda x: x.as_strided((3, 3), (1, 3))), [("x", (3, 3))])


def test_inputs_take_the_dtype_of_the_weights_unless_given_one():
    model = Lambda(lambda x, mask, conv: conv(x) * mask, conv=nn.Conv2d(2, 2, 1).double())
    imported = from_pytorch(model, [("x", torch.Size([1, 2, 3, 3])), ("mask", ([3], "uint8"))])
    assert_same(interpreted(*imported), model, image(1, 2, 3, 3).double(), torch.arange(3).byte())


def test_every_unknown_operator_is_listed_with_its_nodes():
    inner = Lambda(lambda x: x.erfinv().lgamma().lgamma())
    with pytest.raises(relay.Error, match="nodes cannot be imported") as caught:
        from_pytorch(Lambda(lambda x, inner: inner(x) + x.digamma(), inner=inner), [("x", (3, 3))])
    lines = str(caught.value).splitlines()[1:]
    assert [line.split()[0].split(".")[1] for line in lines] == ["erfinv", "lgamma", "digamma"]
    assert "(lgamma in layers.inner, lgamma_1 in layers.inner): this operator is not supported" in lines[1]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        return x + self.calls.add_(1)


@pytest.mark.parametrize(
    ("model", "infos", "message"),
    [
        (nn.BatchNorm2d(2), IMAGE, r"training mode; call model\.eval\(\)"),
        (nn.Dropout(), IMAGE, r"training mode; call model\.eval\(\)"),
        (Counter(), IMAGE, "writes to its buffer 'calls'"),
        (Lambda(lambda x: x[0].relu_() + 1), IMAGE, "writes to its input"),
        (Lambda(lambda x: torch.fft.fft(x).tan().real), IMAGE, "not supported for complex tensors"),
        (Lambda(lambda x: x * len(range(x.shape[2]))), IMAGE, "axis 2 of input 'x' cannot be freed"),
        (Lambda(lambda x: x.bfloat16().float()), IMAGE, "dtype 'bfloat16' is not supported"),
        (nn.Conv2d(2, 2, 1, device="meta"), IMAGE, "has no values"),
        (nn.Conv2d(3, 2, 1), IMAGE, r"torch.export failed on inputs of shape \(1, 2, "),
        (nn.ReLU(), None, "needs input_infos"),
        (nn.ReLU(), [(1, 2, 3)], r"must be a list of \(name, shape\)"),
        (nn.ReLU(), [("x", (1, 2.5))], "a dim is 2.5"),
        (nn.ReLU(), [("x", ((1,), "complex64"))], "dtype 'complex64' is not supported"),
        (nn.ReLU(), IMAGE * 2, "names 'x' twice"),
        ("model.pt2", None, "pickles.*torch.export.export"),
        (nn.ReLU().state_dict(), None, "not a OrderedDict"),
    ],
)
def test_refusals(model, infos, message):
    with pytest.raises(relay.Error, match=message):
        from_pytorch(model, infos)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_refused_with_the_recipe():
    with pytest.raises(relay.Error, match=r"TorchScript.*torch\.export\.export"):
        from_pytorch(torch.jit.trace(nn.ReLU(), image(2)), [("x", (2,))])


def test_pytorch_is_needed_only_by_a_call():
    script = "import sys; sys.modules['torch'] = None; from relay_ops.frontend import from_pytorch; from_pytorch(0)"
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.stderr.splitlines()[-1].endswith("needs PyTorch: pip install 'relay-ops[torch]'")
