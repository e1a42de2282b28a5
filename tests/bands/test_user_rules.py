import pytest

import relay_ops as relay
from relay_ops.graph.cut import Cut, Span
from relay_ops.ir import operator, scalar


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
