import pickle

import cloudpickle
import pytest

import relay_ops as relay
from relay_ops.schedules.template import templates_in
from relay_ops.schedules.tuning import versions

MAIN = """from relay_ops.schedules.x86.helper import step
def emit(x):
    return f"{step(x):>{x}}"
T = Template("t", 0, emit)
"""
USER = """
SCALE = 2
class Helper:
    def twice(self, x): return x * SCALE
def emit(loops, knobs): return [Helper().twice(x) for x in loops]
"""


def test_a_built_in_version_follows_code_and_not_its_looks(tmp_path_factory):
    def version(main=MAIN, helper="step = abs", other=""):
        folder = tmp_path_factory.mktemp("x86")
        for name, text in {"main": main, "helper": helper, "other": other}.items():
            (folder / f"{name}.py").write_text(text)
        return versions._built_in_hash("t", folder)

    # The same under every supported Python.
    assert version() == "700eb55da4b8"
    assert (
        version(MAIN.replace("(x):\n", '(\n    x: int,\n) -> str:\n    """Says."""  # why\n'), other="1") == version()
    )
    assert len({version(), version(MAIN.replace("0", "1")), version(helper="step = int")}) == 3


def test_the_source_of_every_built_in_template_is_found():
    assert versions.version_of("no such template") not in map(
        versions.version_of, templates_in("relay_ops.schedules.x86")
    )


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
