import pickle

import numpy as np
import pytest
from tvm import te

import relay_ops as relay
from relay_ops.ir import operator
from tests.support import assert_matches, both_tiers, free_like, random_data

DATA = random_data((3, 20))


@pytest.fixture(autouse=True)
def _private_registry(monkeypatch):
    monkeypatch.setattr(operator, "_operators", dict(operator._operators))


def register(compute, relation=lambda call: call.type("data"), pattern="elemwise"):
    relay.op.register("my.op", relation=relation, compute=compute, pattern=pattern, replace=True)
    return relay.Call("my.op", [free_like(DATA)])


def test_it_fuses_and_specialises():
    call = register(lambda data: te.compute(data.shape, lambda i, j: data[i, j] * 2))
    for (result,) in both_tiers(relay.nn.relu(call), {"x": DATA}):
        assert_matches(result, np.maximum(DATA * 2, 0))


def test_a_changed_compute_is_not_served_from_the_cache():
    for offset in (1, 2):
        call = register(lambda data, offset=offset: te.compute(data.shape, lambda i, j: data[i, j] + offset))
        assert_matches(relay.compile(call)(DATA), DATA + offset)


def test_a_compute_that_contradicts_its_relation_is_refused():
    wider = register(lambda data: te.compute((data.shape[0], data.shape[1] + 1), lambda i, j: data[i, 0]))
    with pytest.raises(relay.Error, match=r"my\.op: its compute and its relation disagree"):
        relay.compile(wider)(DATA)
    flat = register(lambda data: te.compute(data.shape[:1], lambda i: data[i, 0]))
    with pytest.raises(relay.Error, match="rank 1 and float32 from the compute"):
        relay.compile(flat)


def test_bad_registrations():
    with pytest.raises(relay.Error, match=r"already registered.*replace=True"):
        relay.op.register("nn.relu", relation=None, compute=None, pattern="elemwise")
    with pytest.raises(relay.Error, match="pattern is 'fast'"):
        register(None, pattern="fast")
    with pytest.raises(relay.Error, match="must return a TensorType"):
        relay.compile(register(None, relation=lambda call: (3, 20)))


def test_a_changed_relation_is_not_served_from_the_cache():
    def needing(rows):
        def relation(call):
            call.require(call.type("data").shape[0] >= rows, "too few rows")
            return call.type("data")

        return relay.compile(register(lambda data: te.compute(data.shape, lambda i, j: data[i, j]), relation))

    assert_matches(needing(2)(DATA), DATA)
    with pytest.raises(relay.Error, match="too few rows"):
        needing(4)(DATA)


def doubled(data):
    return te.compute(data.shape, lambda *at: data(*at) * 2)


def same_type(call):
    return call.type("data")


def replace_by_doubling(*names):
    for name in names:
        relay.op.register(name, relation=same_type, compute=doubled, pattern="elemwise", replace=True)


def test_a_replaced_name_is_the_users_in_programs_and_still_ours_in_builders():
    replace_by_doubling("sqrt", "rsqrt", "nn.pad")
    with pytest.raises(relay.Error, match="already registered"):
        relay.op.register("sqrt", relation=None, compute=None, pattern="elemwise")
    assert relay.parse("def @main(%x: float32) { sqrt(%x) }")["main"].body.op is relay.op.get("sqrt")

    x, nine = relay.var("x", shape=(1, 2)), relay.const(9.0)
    theirs = [relay.Call("sqrt", [x]), relay.Call("nn.pad", [x]), relay.Call("sqrt", [nine])]
    ours = [relay.sqrt(x), relay.nn.l2_normalize(x, 0, [1])]
    found = relay.compile(relay.Tuple(theirs + ours))(np.float32([[0, 16]]))
    assert [item.tolist() for item in found] == [[[0, 32]], [[0, 32]], 18, [[0, 4]], [[0, 1]]]


def test_nothing_that_holds_of_a_built_in_operator_is_assumed_of_its_replacement():
    x = free_like(DATA)
    built_in = relay.nn.relu(relay.nn.relu(relay.copy(x)))
    assert_matches(relay.compile(built_in)(DATA), np.maximum(DATA, 0))
    replace_by_doubling("nn.relu", "copy", "transpose")
    own = relay.Call("nn.relu", [relay.Call("nn.relu", [relay.Call("copy", [x])])])
    module = relay.IRModule.from_expr(relay.Call("transpose", [own]))
    assert relay.parse(module.astext()) == module
    assert_matches(relay.compile(own)(DATA), DATA * 8)
    assert_matches(relay.compile(pickle.loads(pickle.dumps(module)))(DATA), DATA * 16)


def test_an_operator_and_the_one_that_replaced_it_are_not_mixed():
    earlier, later = register(doubled), register(lambda data: te.compute(data.shape, data))
    with pytest.raises(relay.Error, match=r"my\.op: .* was replaced"):
        relay.compile(later.with_children([earlier]))


def test_a_layout_rule_does_not_part_an_image_from_a_second_one():
    relay.op.register(
        "my.blend",
        arguments=("data", "guide"),
        attributes={"layout": "NCHW"},
        relation=lambda call: call.type("data"),
        compute=lambda data, guide, layout: te.compute(data.shape, lambda *at: data(*at) + guide(*at)),
        pattern="injective",
        layout_rule=lambda attrs, layout: {**attrs, "layout": layout},
    )
    x, image = relay.var("x", shape=(1, 4, 4, 4)), random_data((1, 4, 4, 4))
    blended = relay.Call("my.blend", [relay.transpose(x, (0, 3, 1, 2)), x])
    model = relay.compile(relay.transpose(blended, (0, 2, 3, 1)))
    assert_matches(model(image), image + image.transpose(0, 2, 3, 1))
