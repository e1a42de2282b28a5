"""Small networks, and the NumPy reference as the judge of whether a pass kept their results."""

from collections import Counter

import numpy as np

import relay_ops as relay
from relay_ops.graph.elaborate import Example, elaborate
from relay_ops.graph.nodes import flatten
from relay_ops.transform.flow import Flow, data_order, name_of
from tests import reference

ANY = relay.Any()


def call(name, *args, span=None, **attrs):
    return relay.Call(name, args, attrs, span=span)


def weights(*shape, low=-1.0):
    return relay.const(np.random.default_rng(sum(shape)).uniform(low, 1, shape).astype("float32"))


def conv(data, channels, filters, size=3, **attrs):
    """In NCHW, and padded to keep its size unless told otherwise."""
    attrs.setdefault("padding", [size // 2] * 2)
    return call("nn.conv2d", data, weights(filters, channels // attrs.get("groups", 1), size, size), **attrs)


def module_of(*results):
    return relay.IRModule.from_expr(results[0] if len(results) == 1 else relay.Tuple(results))


def rewritten(module, *rules):
    """With only these rules applied, as a compile would apply them."""
    flow = Flow(module, "main", expands=lambda op: True)
    flow.rewrite(*rules)
    return relay.IRModule({"main": flow.function(all_checks=True)})


def without_checks(module):
    main = module["main"]
    checked = isinstance(main.body, relay.Let) and name_of(main.body.value) == "ensure_sizes"
    return relay.IRModule({"main": relay.Function(main.params, main.body.body)}) if checked else module


def calls(module, name=None):
    """The calls whose data is needed."""
    found = [expr for expr in data_order(without_checks(module)["main"]) if name_of(expr)]
    return [expr for expr in found if name in (None, name_of(expr))]


def names(module):
    return Counter(map(name_of, calls(module)))


def assert_kept(before, after, *shapes, exact=False):
    """`after` is well typed and gives what `before` does, for inputs of these shapes or with these values."""
    random, inputs = np.random.default_rng(0), {}
    for param, given in zip(before["main"].params, shapes, strict=True):
        dtype = param.type_annotation.dtype
        limits = (-2, 2) if "float" in dtype else (0, 120)
        inputs[param.name_hint] = np.asarray(random.uniform(*limits, given) if type(given) is tuple else given, dtype)
    expected, actual = reference.run(before, inputs), reference.run(without_checks(after), inputs)
    typed = flatten(elaborate(after, [Example(x.shape, x if x.ndim == 0 else None) for x in inputs.values()]).result)
    for want, got, tensor in zip(expected, actual, typed, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype) == (tensor.type.shape, tensor.type.dtype)
        if exact or want.dtype.kind != "f":
            assert got.tobytes() == want.tobytes()
        else:
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want[np.isfinite(want)]).max())
