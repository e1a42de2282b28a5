import pickle

import cloudpickle
import pytest

import relay_ops as relay
from relay_ops.ir import operator
from relay_ops.schedules import registry
from relay_ops.schedules.tuning import versions

USER = """
SCALE = 2
class Helper:
    def twice(self, x): return x * SCALE
def emit(loops, knobs): return [Helper().twice(x) for x in loops]
"""


@pytest.mark.parametrize("table", [registry.CPU, registry.CUDA])
def test_every_registered_template_loads_under_its_name(table):
    assert [entry.load().name for entry in table.values()] == list(table)


def user_template(source=USER, values=(1, 2)):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return relay.op.template(namespace["emit"], knobs={"k": values})


def test_a_users_version_follows_all_that_the_template_names():
    version = versions.version_of(user_template())
    assert versions.version_of(user_template("OTHER = 1\n\n" + USER)) == version
    assert versions.version_of(pickle.loads(cloudpickle.dumps(user_template()))) == version
    assert versions.version_of(user_template(values=(2, 1))) != version
    for old, new in (("SCALE = 2", "SCALE = 3"), ("x * SCALE", "x + SCALE"), ("twice(x) for", "twice(-x) for")):
        assert versions.version_of(user_template(USER.replace(old, new))) != version


@pytest.mark.parametrize("knobs", [{"k": ()}, {"k": "ab"}, {"k": [object()]}, {1: [1]}, [1]])
def test_bad_knobs(knobs):
    with pytest.raises(relay.Error, match="knob"):
        relay.op.template(print, knobs=knobs)


def test_a_template_that_no_table_has_is_refused(monkeypatch):
    monkeypatch.setattr(operator, "_operators", dict(operator._operators))

    def relation(call):
        call.use_template("convolution")

    record = {"relation": relation, "compute": lambda data: data, "pattern": "opaque"}
    with pytest.raises(relay.Error, match=r"template is 'resise'.* resize"):
        relay.op.register("test.misspelt", template="resise", **record)
    relay.op.register("test.misspelt", **record)
    with pytest.raises(relay.Error, match=r"template is 'convolution'.* conv2d"):
        relay.transform.InferType()(relay.IRModule.from_expr(relay.Call("test.misspelt", [relay.const(1)], {})))
