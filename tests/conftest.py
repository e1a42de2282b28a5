import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keep out of the user's cache. Workers of one run share a folder, as do runs that set RELAY_OPS_CACHE."""
    base = tmp_path_factory.getbasetemp()
    run_folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELAY_OPS_CACHE", os.environ.get("RELAY_OPS_CACHE", str(run_folder / "cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of outside models, photos and recorded outputs, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the test data is not at {folder}")
    return folder
