"""Compares imported models with eager PyTorch."""

import io

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import relay_ops as relay
from relay_ops.graph.elaborate import Example, elaborate
from relay_ops.ir.expr import substitute
from tests import reference


class Lambda(torch.nn.Module):
    """A module of one function, which is given these layers by keyword."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleDict(layers)

    def forward(self, *inputs):
        return self.function(*inputs, **self.layers)


def trained(model):
    """The model for inference, with statistics and scales that are not the neutral ones of a new layer."""
    generator = torch.Generator().manual_seed(0)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor.copy_(torch.rand(tensor.shape, generator=generator) + 0.25)
    return model.eval()


def image(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def compiled(module, params):
    model = relay.compile(module, params=params, specialize=False)
    names = [item.name_hint for item in module["main"].params if item.name_hint not in params]
    return lambda *inputs: model.run(dict(zip(names, map(np.asarray, inputs), strict=True)))


def interpreted(module, params):
    """The same through the NumPy reference, which costs no compile. It makes no run-time checks."""
    main = module["main"]
    body = main.body
    while isinstance(body, relay.Let):
        body = body.value if body.var.name_hint == "result" else body.body
    names = [item.name_hint for item in main.params if item.name_hint not in params]
    unchecked = relay.IRModule.from_expr(relay.Function(main.params, body))
    return lambda *inputs: reference.run(unchecked, dict(zip(names, map(np.asarray, inputs), strict=True)) | params)


def type_at(module, *shapes):
    """With the shapes of the first inputs fixed, typing makes the checks on sizes that a call would."""
    main = module["main"]
    pairs = zip(main.params, shapes, strict=False)
    fixed = {item: relay.var(item.name_hint, shape=shape, dtype=item.type_annotation.dtype) for item, shape in pairs}
    function = relay.Function([*fixed.values(), *main.params[len(fixed) :]], substitute(main.body, fixed))
    return relay.transform.InferType()(relay.IRModule.from_expr(function))["main"].ret_type


def checked(module, params):
    """`interpreted`, after the checks on sizes."""

    def run(*inputs):
        # Unlike typing, a specialised graph leaves out the paths that these sizes do not take.
        elaborate(module, [Example(tuple(item.shape)) for item in (*inputs, *params.values())])
        return interpreted(module, params)(*inputs)

    return run


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue()))


def assert_same(run, model, *inputs):
    """Integers are equal. Floats differ by their dtype's rounding over some layers, as a share of their peak."""
    with torch.no_grad():
        outputs = model(*inputs)
    named = outputs.items() if isinstance(outputs, dict) else enumerate(tree_leaves(outputs))
    expected = [(name, np.asarray(leaf)) for name, item in named for leaf in tree_leaves(item)]
    for (name, wanted), actual in zip(expected, run(*tree_leaves(inputs)), strict=True):
        assert (name, actual.shape, actual.dtype) == (name, wanted.shape, wanted.dtype)
        peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if wanted.dtype.kind == "f" else 0
        share = 1e-13 if wanted.dtype == "float64" else 2e-5
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(actual, wanted, err_msg=f"output {name}")
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=share * peak, err_msg=f"output {name}")
