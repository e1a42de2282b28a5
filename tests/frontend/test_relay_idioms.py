"""The shape arithmetic that Relay 0.19's importers write for one operator of a framework needs no kernel."""

import numpy as np

import relay_ops as relay
from relay_ops.ir.expr import post_order
from relay_ops.plan.steps import make_plan
from relay_ops.transform.pipeline import optimized
from tests.support import assert_matches, random_data

X = "%x: Tensor[(?, 4, ?, ?), float32]"


def vector(*values):
    return np.array(values, "int64")


def bound(body, **constants):
    params = "".join(f", %{name}: {relay.const(value).checked_type}" for name, value in constants.items())
    module = relay.parse(f"def @main({X}{params}) {{ {body} }}")
    return relay.IRModule({"main": relay.bind_params_by_name(module["main"], constants)})


def check(module, expected):
    """Returns the operators that are left once the passes have run."""
    assert not make_plan(module).read_by_value
    model = relay.compile(module, specialize=False)
    for shape in [(1, 4, 5, 8), (2, 4, 1, 3)]:
        assert_matches(model(data := random_data(shape)), expected(data))
    return {expr.op.name for expr in post_order(optimized(module)["main"]) if isinstance(expr, relay.Call)}


def test_a_slice_of_a_free_axis():
    body = """
      %0 = shape_of(%x, dtype="int32");
      %1 = cast_like(%0, %begin);
      %2 = slice_like(%1, %begin, axes=None);
      %3 = where(less(%begin, cast_like(0, %begin)), add(%begin, %2), %begin);
      %4 = where(greater_equal(%3, %2), %2, %3);
      %5 = scatter_elements(shape_of(%x, dtype="int64"), %axes, %ends);
      dyn.strided_slice(%x, %4, %5, %steps, begin=None, end=None, strides=None, axes=None)
    """
    module = bound(
        body, begin=vector(0, 1, 0, 1), axes=vector(1, 3), ends=vector(3, 2**63 - 1), steps=vector(1, 1, 1, 2)
    )
    assert check(module, lambda x: x[:, 1:3, :, 1::2]) <= {"strided_slice", "ensure_sizes"}


def test_unsqueeze_with_axes_that_are_parameters():
    body = """
      %0 = split(sort(%axes, dtype=""), indices_or_sections=2);
      %1 = reshape(%0.0, newshape=[]);
      %2 = dyn.expand_dims(%x, where(greater_equal(%1, 0i64), %1, add(%1, 6i64)));
      dyn.expand_dims(%2, reshape(%0.1, newshape=[]))
    """
    check(bound(body, axes=vector(3, 1)), lambda x: np.expand_dims(x, (1, 3)))


def test_a_grid_of_the_size_of_an_image():
    body = """
      %0 = shape_of(%x, dtype="int32");
      %1 = arange(0f, cast(take(%0, 2), dtype="float32"), 1f, start=meta[relay.Call][0], dtype="float32");
      %2 = arange(0f, cast(take(%0, 3), dtype="float32"), 1f, stop=meta[relay.Call][1], dtype="float32");
      %3 = meshgrid((%1, %2));
      %4 = concatenate((%two, expand_dims(cast(take(%0, 2) * take(%0, 3), dtype="int64"), axis=0)));
      dyn.reshape(stack((%3.0, %3.1), axis=0), %4, newshape=[])
    """
    check(bound(body, two=vector(2)), lambda x: np.indices(x.shape[2:], "float32").reshape(2, -1))
