"""A tuning record names the version of its template, so no template's code may change unnoticed under one version."""

import pytest

from tests.schedules.generated import COMMAND, PAIRS, current, read_table


@pytest.mark.parametrize(("name", "target"), PAIRS)
def test_a_template_generates_the_code_of_its_version(name, target):
    version, digest = current(name, target)
    stored_version, stored_digest = read_table().get((name, target), (None, None))
    assert version == stored_version, f"Version {version} of {name} has no digest yet. Run `{COMMAND} {name}`."
    assert digest == stored_digest, (
        f"The code or the knobs of {name} on {target} have changed, and its version has not. If its best knobs may "
        "have moved, give it a new version in schedules/registry.py, which retires every record of it, those in "
        f"tune_logs/ too. If they cannot have, keep the version. In both cases, then run `{COMMAND} {name}`."
    )
