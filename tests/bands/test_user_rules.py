import pytest
from tvm import te

import relay_ops as relay
from relay_ops.graph.cut import Cut, Span
from relay_ops.ir import operator, scalar
from relay_ops.plan.bands.settings import Banding, banding
from tests.support import assert_matches, free_like, random_data


@pytest.fixture(autouse=True)
def _private_registry(monkeypatch):
    monkeypatch.setattr(operator, "_operators", dict(operator._operators))


def register(rule, compute=lambda data, radius=1: data):
    record = {"relation": lambda call: call.type("data"), "compute": compute, "pattern": "opaque"}
    return relay.op.register("my.op", **record, window_rule=rule)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda cut: cut.follow(0, cut.axis), "returned a Span; return a dict"),
        (lambda cut: {"radios": 2}, "changes 'radios', which is no keyword"),
        (lambda cut: cut.follow(1, 0), "names input 1; the compute's tensors are 0 to 0"),
        (lambda cut: cut.follow(0, 2), "names axis 2 of input 0; that has axes 0 to 1"),
        (lambda cut: [cut.follow(0, 0), cut.follow(0, 0)], "names input 0 twice"),
        (lambda cut: cut.follow(0, 0, per=0), "per=0; both must be fixed and at least 1"),
        (lambda cut: cut.read(0, 0, 0.5, cut.span.stop), "reads from 0.5 to .*must be integers"),
        (lambda cut: cut.read(0, 0, 9 - cut.span.stop, 9 - cut.span.start) and {}, "reads input 0 backwards"),
        (lambda cut: max(cut.span.start, 2), "raised TypeError: this value is known only at run time"),
    ],
)
def test_a_bad_rule_is_refused_by_name(rule, message):
    image = relay.TensorType((9, 9), "float32")
    cut = Cut({}, [image], image, 0, Span(*(scalar.leaf("dim", "int64", None, end) for end in range(2))))
    with pytest.raises(relay.Error, match=rf"my\.op: its window rule: it .*{message}"):
        cut.changes_by(register(rule))


def test_a_rule_must_be_a_function():
    with pytest.raises(relay.Error, match=r"my\.op: window_rule is 3; it must be a function"):
        register(3)


@pytest.mark.parametrize(
    "settings", [Banding(), Banding(rows=2), Banding(rows=1, columns=2)], ids=["whole", "bands", "strips"]
)
def test_a_rule_may_follow_an_input_that_has_pixels_to_spare(settings):
    def relation(call):
        return relay.TensorType([dim // 3 for dim in call.type("data").shape], "int32")

    def compute(data):
        return te.compute([dim // 3 for dim in data.shape], lambda y, x: data[3 * y + 1, 3 * x + 2])

    def rule(cut):
        cut.follow(0, cut.axis, times=3)
        return {}

    relay.op.register("my.thin", relation=relation, compute=compute, pattern="opaque", window_rule=rule)
    image, empty = random_data((11, 14), "int32"), relay.const([], "float32")
    doubled = relay.Call("image.onnx_resize", [free_like(image), empty, relay.const([2.0, 2.0]), empty])
    with banding(settings):
        model = relay.compile(relay.Call("my.thin", [doubled]), specialize=False)
    assert_matches(model(image), image.repeat(2, 0).repeat(2, 1)[1:21:3, 2:27:3])
